//! h2 writes once for each DATA frame. This gathers those writes into one system call for each poll of h2.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::backlog::Backlog;
use super::delayed_ack::{DelayedAck, PROBE_ACK};
use super::socket::Stream;

/// A smaller request is cheaper to copy.
const MIN_ZERO_COPY_BYTES: usize = 64 << 10;
/// Two for each frame of a full backlog.
const SLICES_PER_WRITE: usize = 130;

/// Passes reads through and ignores flushes. Give h2 one clone, and call [`CoalescingWriter::poll_send`] on another after each poll of h2.
#[derive(Clone)]
pub(crate) struct CoalescingWriter(Arc<Mutex<WriterState>>);

struct WriterState {
    stream: Stream,
    backlog: Backlog,
    /// The socket did not take the whole backlog. Gathering more would save nothing, and costs memory.
    blocked: bool,
    /// The calls that wait for `blocked` to end.
    waiting: Vec<Waker>,
    /// TLS may still hold what it was given.
    unflushed: bool,
    /// The requests whose bytes are sent without a copy.
    zero_copy: Vec<Bytes>,
    ack: DelayedAck,
    heard: bool,
}

/// A call's access to a writer. Weak, so that a lingering call cannot keep the socket open.
#[derive(Default)]
pub(crate) struct WriterHandle(Weak<Mutex<WriterState>>);

/// Unregisters a request when dropped.
pub(crate) struct ZeroCopyGuard<'a> {
    writer: &'a WriterHandle,
    address: usize,
}

impl CoalescingWriter {
    /// `preface_bytes` is how much h2 will write before its first frame.
    pub(crate) fn new(stream: Stream, preface_bytes: usize) -> Self {
        let (backlog, ack) = (Backlog::default(), DelayedAck::new(preface_bytes));
        Self(Arc::new(Mutex::new(WriterState {
            stream,
            backlog,
            blocked: false,
            waiting: Vec::new(),
            unflushed: false,
            zero_copy: Vec::new(),
            ack,
            heard: false,
        })))
    }

    pub(crate) fn poll_send(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let inner = &mut *self.0.lock();
        if inner.ack.take_if_due(cx, inner.backlog.has_remaining()) {
            inner.backlog.share(Bytes::from_static(PROBE_ACK));
        }
        inner.poll_drain(cx)
    }

    /// Whether anything was read since the last call.
    pub(crate) fn take_heard(&self) -> bool {
        std::mem::take(&mut self.0.lock().heard)
    }

    pub(crate) fn handle(&self) -> WriterHandle {
        WriterHandle(Arc::downgrade(&self.0))
    }
}

impl WriterHandle {
    /// Pending while the socket is full. With `may_wait_long`, the backlog then moves into a memory mapping.
    pub(crate) fn poll_writable(&self, cx: &Context<'_>, may_wait_long: bool) -> Poll<()> {
        let Some(writer) = self.0.upgrade() else { return Poll::Ready(()) };
        let inner = &mut *writer.lock();
        if !inner.blocked {
            return Poll::Ready(());
        }
        if may_wait_long {
            inner.backlog.move_to_mapping();
        }
        if !inner.waiting.iter().any(|waker| waker.will_wake(cx.waker())) {
            inner.waiting.push(cx.waker().clone());
        }
        Poll::Pending
    }

    /// Sends `bytes` without a copy. h2 writes plain slices, so the writer recognizes their parts by address.
    pub(crate) fn zero_copy(&self, bytes: &Bytes) -> Option<ZeroCopyGuard<'_>> {
        if bytes.len() < MIN_ZERO_COPY_BYTES {
            return None;
        }
        self.0.upgrade()?.lock().zero_copy.push(bytes.clone());
        Some(ZeroCopyGuard { writer: self, address: bytes.as_ptr().addr() })
    }
}

impl Drop for ZeroCopyGuard<'_> {
    fn drop(&mut self) {
        if let Some(writer) = self.writer.0.upgrade() {
            writer.lock().zero_copy.retain(|request| request.as_ptr().addr() != self.address);
        }
    }
}

impl WriterState {
    fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.backlog.has_remaining() {
            self.blocked = true;
            let stream = Pin::new(&mut self.stream);
            let written = if self.backlog.is_contiguous() {
                stream.poll_write(cx, self.backlog.chunk())
            } else {
                let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
                let count = self.backlog.chunks_vectored(&mut slices);
                stream.poll_write_vectored(cx, slices.get(..count).unwrap_or_default())
            };
            match ready!(written)? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                bytes => self.backlog.advance(bytes),
            }
            self.unflushed = true;
        }
        self.blocked = false;
        self.waiting.drain(..).for_each(Waker::wake);
        if self.unflushed {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    /// Says how much of `slice` there was room for.
    fn push(&mut self, slice: &[u8]) -> usize {
        let wanted = slice.as_ptr_range();
        let holds_it = |request: &&Bytes| request.as_ptr() <= wanted.start && wanted.end <= request.as_ptr_range().end;
        let Some(request) = self.zero_copy.iter().find(holds_it) else { return self.backlog.copy(slice) };
        self.backlog.share(request.slice_ref(slice));
        slice.len()
    }
}

impl AsyncRead for CoalescingWriter {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let inner = &mut *self.0.lock();
        let read = Pin::new(&mut inner.stream).poll_read(cx, out);
        inner.heard |= read.is_ready();
        read
    }
}

impl AsyncWrite for CoalescingWriter {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let inner = &mut *self.0.lock();
        if slices.first().is_some_and(|first| inner.ack.hold_back(first)) {
            return Poll::Ready(Ok(PROBE_ACK.len()));
        }
        if inner.blocked || inner.backlog.is_full() {
            ready!(inner.poll_drain(cx))?;
        }
        let before = inner.backlog.remaining();
        for slice in slices {
            let taken = inner.push(slice);
            inner.ack.follow(slice.get(..taken).unwrap_or_default());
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
    use crate::net::delayed_ack::{DELAY, MAX_DELAY, TELLING_BYTES};
    use crate::wire::frames::PREFACE_BYTES;

    #[tokio::test]
    async fn shared_and_copied_bytes_arrive_in_order_and_no_guard_keeps_the_socket_open() {
        let shared: Bytes = (0..3_000_000_u32).map(|n| (n % 251) as u8).collect();
        let (near, mut far) = tokio::io::duplex(10_000);
        let reader = tokio::spawn(async move {
            let mut read = Vec::new();
            far.read_to_end(&mut read).await.map(|_| read)
        });
        let writer = CoalescingWriter::new(Box::new(near), PREFACE_BYTES);
        let socket = writer.handle();
        let (guard, mut expected) = (socket.zero_copy(&shared), Vec::new());
        for (number, frame) in shared.chunks(16 << 10).enumerate() {
            // Some fill the buffer, and the shared bytes after them must wait their turn.
            let head = vec![number as u8; if number % 50 == 49 { 200_000 } else { 9 }];
            writer.clone().write_all_buf(&mut Buf::chain(head.as_slice(), frame)).await.unwrap();
            expected.extend([&head, frame].concat());
        }
        drop(guard);
        assert!(!shared.is_unique(), "nothing is copied, so the backlog still refers to it");
        poll_fn(|cx| writer.poll_send(cx)).await.unwrap();
        assert!(shared.is_unique());
        let _outlives_the_connection = socket.zero_copy(&shared);
        drop(writer);
        assert!(reader.await.unwrap().unwrap() == expected);
    }

    #[tokio::test]
    async fn h2_writes_a_request_from_the_bytes_that_it_was_given() {
        let (near, _far) = tokio::io::duplex(1);
        let writer = CoalescingWriter::new(Box::new(near), PREFACE_BYTES);
        let (mut sender, connection) = h2::client::handshake(writer.clone()).await.unwrap();
        let (socket, body) = (writer.handle(), Bytes::from(vec![1; MIN_ZERO_COPY_BYTES]));
        let _guard = socket.zero_copy(&body);
        let (_response, mut upload) =
            sender.send_request(http::Request::post("http://a/").body(()).unwrap(), false).unwrap();
        upload.send_data(body.clone(), true).unwrap();
        assert!(futures_util::poll!(std::pin::pin!(connection)).is_pending());

        let (backlog, mut slices) = (&writer.0.lock().backlog, [IoSlice::new(&[]); SLICES_PER_WRITE]);
        backlog.chunks_vectored(&mut slices);
        let shared = slices.iter().filter(|slice| body.as_ptr_range().contains(&slice.as_ptr()));
        assert!(shared.map(|slice| slice.len()).sum::<usize>() > 60_000);
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_answer_to_a_probe_is_late_and_it_never_splits_a_frame() {
        let (near, mut far) = tokio::io::duplex(1 << 20);
        let mut writer = CoalescingWriter::new(Box::new(near), 0);
        let mut send = async |writes: &[&[u8]]| {
            for bytes in writes {
                writer.write_all(bytes).await.unwrap();
            }
            poll_fn(|cx| writer.poll_send(cx)).await.unwrap();
            let mut arrived = Vec::with_capacity(1 << 20);
            futures_util::FutureExt::now_or_never(far.read_buf(&mut arrived));
            arrived
        };
        let keepalive = [&PROBE_ACK[..9], &[0; 8]].concat();
        let data_header: &[u8] = &[0, 0, PROBE_ACK.len() as u8, 0, 0, 0, 0, 0, 1];
        assert_eq!(send(&[&keepalive]).await, keepalive);
        // A stored value may look like anything.
        assert_eq!(send(&[data_header, PROBE_ACK]).await, [data_header, PROBE_ACK].concat());

        assert_eq!(send(&[&[PROBE_ACK, data_header].concat()]).await, data_header);
        tokio::time::advance(MAX_DELAY).await;
        assert_eq!(send(&[&[7; 16]]).await, [7; 16]);
        assert_eq!(send(&[&[7]]).await, [&[7], PROBE_ACK].concat());

        assert_eq!(send(&[PROBE_ACK, PROBE_ACK]).await, PROBE_ACK);
        tokio::time::advance(DELAY).await;
        assert_eq!(send(&[&keepalive]).await, keepalive, "so few bytes would tell the peer nothing");
        tokio::time::advance(MAX_DELAY - DELAY).await;
        assert_eq!(send(&[]).await, PROBE_ACK);
        assert_eq!(send(&[]).await, b"");

        let bulk = [data_header, PROBE_ACK].concat().repeat(TELLING_BYTES / PROBE_ACK.len());
        assert!(send(&[PROBE_ACK, &bulk]).await == bulk);
        tokio::time::advance(DELAY).await;
        assert_eq!(send(&[]).await, b"");
        assert_eq!(send(&[&keepalive]).await, [&keepalive, PROBE_ACK].concat());
    }
}
