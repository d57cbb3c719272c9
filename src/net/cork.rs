//! Joins h2's writes, one for each DATA frame, into one for each turn of the connection.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Stream;
use super::backlog::Backlog;
use super::probe::{ANSWER, LateAnswer};
use crate::wire::frames::PREFACE_BYTES;

/// Less than this is cheaper to copy than to lend.
const SMALLEST_LOAN: usize = 64 << 10;
/// Two for each frame of a full backlog.
const SLICES_A_WRITE: usize = 130;

/// Ignores flushes. Give h2 one clone, and call [`Cork::poll_release`] on another after each poll of h2.
#[derive(Clone)]
pub(crate) struct Cork(Arc<Mutex<Inner>>);

struct Inner {
    stream: Stream,
    /// Taken from the stream already, to tell HTTP/2 from HTTP/1.
    sniffed: Vec<u8>,
    backlog: Backlog,
    /// TLS may still hold what it was given.
    unflushed: bool,
    loans: Vec<Bytes>,
    answer: LateAnswer,
}

/// Does not keep the socket open: that must close with its connection, however long a call lingers.
pub(crate) struct Lender(Weak<Mutex<Inner>>);

/// While this lives, whatever is written out of the lent bytes goes to the socket with no copy.
pub(crate) struct Loan<'a> {
    lender: &'a Lender,
    address: usize,
}

impl Cork {
    pub(crate) fn to_client(stream: Stream, sniffed: &[u8]) -> Self {
        Self::new(stream, sniffed, LateAnswer::new(0))
    }

    pub(crate) fn to_server(stream: Stream) -> Self {
        Self::new(stream, &[], LateAnswer::new(PREFACE_BYTES))
    }

    fn new(stream: Stream, sniffed: &[u8], answer: LateAnswer) -> Self {
        let (sniffed, backlog) = (sniffed.to_vec(), Backlog::default());
        Self(Arc::new(Mutex::new(Inner { stream, sniffed, backlog, unflushed: false, loans: Vec::new(), answer })))
    }

    pub(crate) fn poll_release(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let inner = &mut *self.0.lock();
        if inner.answer.take_if_due(cx) {
            inner.backlog.share(Bytes::from_static(ANSWER));
        }
        inner.poll_drain(cx)
    }

    pub(crate) fn lender(&self) -> Lender {
        Lender(Arc::downgrade(&self.0))
    }
}

impl Lender {
    /// h2 writes plain slices, so only by their address can they be known as parts of `bytes`.
    pub(crate) fn lend(&self, bytes: &Bytes) -> Option<Loan<'_>> {
        if bytes.len() < SMALLEST_LOAN {
            return None;
        }
        self.0.upgrade()?.lock().loans.push(bytes.clone());
        Some(Loan { lender: self, address: bytes.as_ptr().addr() })
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        if let Some(cork) = self.lender.0.upgrade() {
            cork.lock().loans.retain(|loan| loan.as_ptr().addr() != self.address);
        }
    }
}

impl Inner {
    fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.backlog.has_remaining() {
            let stream = Pin::new(&mut self.stream);
            let written = if self.backlog.is_contiguous() {
                stream.poll_write(cx, self.backlog.chunk())
            } else {
                let mut slices = [IoSlice::new(&[]); SLICES_A_WRITE];
                let count = self.backlog.chunks_vectored(&mut slices);
                stream.poll_write_vectored(cx, slices.get(..count).unwrap_or_default())
            };
            match ready!(written)? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                bytes => self.backlog.advance(bytes),
            }
            self.unflushed = true;
        }
        if self.unflushed {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    /// Says how much of `slice` there was room for.
    fn push(&mut self, slice: &[u8]) -> usize {
        let wanted = slice.as_ptr_range();
        let holds_it = |loan: &&Bytes| loan.as_ptr() <= wanted.start && wanted.end <= loan.as_ptr_range().end;
        let Some(loan) = self.loans.iter().find(holds_it) else { return self.backlog.copy(slice) };
        self.backlog.share(loan.slice_ref(slice));
        slice.len()
    }
}

impl AsyncRead for Cork {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let inner = &mut *self.0.lock();
        if inner.sniffed.is_empty() {
            return Pin::new(&mut inner.stream).poll_read(cx, out);
        }
        out.put_slice(inner.sniffed.drain(..inner.sniffed.len().min(out.remaining())).as_slice());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Cork {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let inner = &mut *self.0.lock();
        if slices.first().is_some_and(|first| inner.answer.keep(first)) {
            return Poll::Ready(Ok(ANSWER.len()));
        }
        if inner.backlog.is_full() {
            ready!(inner.poll_drain(cx))?;
        }
        let before = inner.backlog.remaining();
        for slice in slices {
            let taken = inner.push(slice);
            inner.answer.follow(slice.get(..taken).unwrap_or_default());
            if taken < slice.len() {
                break;
            }
        }
        Poll::Ready(Ok(inner.backlog.remaining() - before))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let inner = &mut *self.0.lock();
        ready!(inner.poll_drain(cx))?;
        Pin::new(&mut inner.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn lent_and_copied_bytes_arrive_in_order_and_no_loan_keeps_the_socket_open() {
        let lent: Bytes = (0..3_000_000_u32).map(|n| (n % 251) as u8).collect();
        let (near, mut far) = tokio::io::duplex(10_000);
        let reader = tokio::spawn(async move {
            let mut read = Vec::new();
            far.read_to_end(&mut read).await.map(|_| read)
        });
        let cork = Cork::to_server(Box::new(near));
        let lender = cork.lender();
        let (loan, mut expected) = (lender.lend(&lent), Vec::new());
        for (number, frame) in lent.chunks(16 << 10).enumerate() {
            // Some fill the buffer, and the lent bytes after them must wait their turn.
            let head = vec![number as u8; if number % 50 == 49 { 200_000 } else { 9 }];
            cork.clone().write_all_buf(&mut Buf::chain(head.as_slice(), frame)).await.unwrap();
            expected.extend([&head, frame].concat());
        }
        drop(loan);
        assert!(!lent.is_unique(), "nothing is copied, so the backlog still refers to it");
        poll_fn(|cx| cork.poll_release(cx)).await.unwrap();
        assert!(lent.is_unique());
        let _outlives_the_connection = lender.lend(&lent);
        drop(cork);
        assert!(reader.await.unwrap().unwrap() == expected);
    }

    #[tokio::test]
    async fn h2_writes_a_request_from_the_bytes_that_it_was_given() {
        let (near, _far) = tokio::io::duplex(1);
        let cork = Cork::to_server(Box::new(near));
        let (mut sender, connection) = h2::client::handshake(cork.clone()).await.unwrap();
        let (lender, body) = (cork.lender(), Bytes::from(vec![1; SMALLEST_LOAN]));
        let _loan = lender.lend(&body);
        let (_response, mut upload) =
            sender.send_request(http::Request::post("http://a/").body(()).unwrap(), false).unwrap();
        upload.send_data(body.clone(), true).unwrap();
        assert!(futures_util::poll!(std::pin::pin!(connection)).is_pending());

        let (backlog, mut slices) = (&cork.0.lock().backlog, [IoSlice::new(&[]); SLICES_A_WRITE]);
        backlog.chunks_vectored(&mut slices);
        let shared = slices.iter().filter(|slice| body.as_ptr_range().contains(&slice.as_ptr()));
        assert!(shared.map(|slice| slice.len()).sum::<usize>() > 60_000);
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_answer_to_a_probe_is_late_and_it_never_splits_a_frame() {
        let (near, mut far) = tokio::io::duplex(1000);
        let mut cork = Cork::to_client(Box::new(near), &[]);
        let mut send = async |writes: &[&[u8]]| {
            for bytes in writes {
                cork.write_all(bytes).await.unwrap();
            }
            poll_fn(|cx| cork.poll_release(cx)).await.unwrap();
            let mut arrived = Vec::new();
            futures_util::FutureExt::now_or_never(far.read_buf(&mut arrived));
            arrived
        };
        let keepalive = [&ANSWER[..9], &[0; 8]].concat();
        let data_header: &[u8] = &[0, 0, ANSWER.len() as u8, 0, 0, 0, 0, 0, 1];
        assert_eq!(send(&[&keepalive]).await, keepalive);
        // A stored value may look like anything.
        assert_eq!(send(&[data_header, ANSWER]).await, [data_header, ANSWER].concat());

        assert_eq!(send(&[&[ANSWER, data_header].concat()]).await, data_header);
        tokio::time::advance(crate::net::probe::DELAY).await;
        assert_eq!(send(&[&[7; 16]]).await, [7; 16]);
        assert_eq!(send(&[&[7]]).await, [&[7], ANSWER].concat());

        assert_eq!(send(&[ANSWER, ANSWER]).await, ANSWER);
        tokio::time::advance(crate::net::probe::DELAY).await;
        assert_eq!(send(&[]).await, ANSWER);
        assert_eq!(send(&[]).await, b"");
    }
}
