//! Joins h2's writes, one for each DATA frame, into one for each turn of the connection.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{BUFFER_BYTES, SPARE_BUFFERS, Stream};

thread_local!(static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });

/// Ignores flushes. Give h2 one clone, and call [`Cork::poll_release`] on another after each poll of h2.
#[derive(Clone)]
pub(crate) struct Cork(Arc<Mutex<Inner>>);

struct Inner {
    stream: Stream,
    /// Taken from the stream already, to tell HTTP/2 from HTTP/1.
    sniffed: Vec<u8>,
    buffer: Vec<u8>,
    written: usize,
}

impl Cork {
    pub(crate) fn new(stream: Stream, sniffed: &[u8]) -> Self {
        Self(Arc::new(Mutex::new(Inner { stream, sniffed: sniffed.to_vec(), buffer: Vec::new(), written: 0 })))
    }

    pub(crate) fn poll_release(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().poll_drain(cx)
    }
}

impl Inner {
    fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.buffer.is_empty() {
            return Poll::Ready(Ok(()));
        }
        while let Some(rest @ [_, ..]) = self.buffer.get(self.written..) {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, rest))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                bytes => self.written += bytes,
            }
        }
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        self.written = 0;
        self.buffer.clear();
        let buffer = std::mem::take(&mut self.buffer);
        SPARE.with_borrow_mut(|spare| spare.extend((spare.len() < SPARE_BUFFERS).then_some(buffer)));
        Poll::Ready(Ok(()))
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
        if inner.buffer.len() >= BUFFER_BYTES {
            ready!(inner.poll_drain(cx))?;
        }
        if inner.buffer.capacity() == 0 {
            inner.buffer = SPARE.with_borrow_mut(Vec::pop).unwrap_or_else(|| Vec::with_capacity(BUFFER_BYTES));
        }
        let before = inner.buffer.len();
        for slice in slices {
            inner.buffer.extend_from_slice(slice.get(..BUFFER_BYTES - inner.buffer.len()).unwrap_or(slice));
        }
        Poll::Ready(Ok(inner.buffer.len() - before))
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
