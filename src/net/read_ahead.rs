//! Large reads for h2 and rustls, which ask for 4 to 16 KiB at a time.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{BUFFER_BYTES, SPARE_BUFFERS};

thread_local!(static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });

pub(crate) struct ReadAhead<T> {
    socket: T,
    buffer: Vec<u8>,
    unread: Range<usize>,
    /// Set whenever the peer sends anything.
    heard: Option<Arc<AtomicBool>>,
}

impl<T> ReadAhead<T> {
    pub(crate) fn new(socket: T, heard: Option<Arc<AtomicBool>>) -> Self {
        Self { socket, buffer: Vec::new(), unread: 0..0, heard }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for ReadAhead<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let mut result = Poll::Ready(Ok(()));
        if this.unread.is_empty() {
            this.buffer = SPARE.with_borrow_mut(Vec::pop).unwrap_or_else(|| vec![0; BUFFER_BYTES]);
            let mut buffer = ReadBuf::new(&mut this.buffer);
            result = Pin::new(&mut this.socket).poll_read(cx, &mut buffer);
            this.unread = 0..buffer.filled().len();
            if let Some(heard) = this.heard.as_ref().filter(|_| !this.unread.is_empty()) {
                heard.store(true, Ordering::Relaxed);
            }
        }
        let end = this.unread.end.min(this.unread.start + out.remaining());
        out.put_slice(this.buffer.get(this.unread.start..end).unwrap_or_default());
        this.unread.start = end;
        if this.unread.is_empty() {
            let buffer = std::mem::take(&mut this.buffer);
            SPARE.with_borrow_mut(|spare| spare.extend((spare.len() < SPARE_BUFFERS).then_some(buffer)));
        }
        result
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for ReadAhead<T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
