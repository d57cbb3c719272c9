//! Large reads for h2 and rustls, which ask for 4 to 16 KiB at a time.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use bytes::BufMut;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::poll_read_buf;

use super::buffer_pool::{self, BUFFER_BYTES};

pub(crate) struct ReadAhead<T> {
    socket: T,
    buffer: Vec<u8>,
    /// How much of `buffer` has been handed on.
    taken: usize,
    /// The first read does not read ahead, so that thousands of new clients waiting for etcd hold no buffers.
    begun: bool,
    /// Set whenever the peer sends anything.
    heard: Option<Arc<AtomicBool>>,
}

impl<T> ReadAhead<T> {
    pub(crate) fn new(socket: T, heard: Option<Arc<AtomicBool>>) -> Self {
        Self { socket, buffer: Vec::new(), taken: 0, begun: false, heard }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for ReadAhead<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let mut result = Poll::Ready(Ok(()));
        if this.buffer.is_empty() {
            this.buffer = buffer_pool::for_socket();
            this.buffer.reserve_exact(BUFFER_BYTES);
            let most = if this.begun { BUFFER_BYTES } else { out.remaining() };
            result = poll_read_buf(Pin::new(&mut this.socket), cx, &mut (&mut this.buffer).limit(most)).map_ok(drop);
            this.begun |= result.is_ready();
            if let Some(heard) = this.heard.as_ref().filter(|_| !this.buffer.is_empty()) {
                heard.store(true, Ordering::Relaxed);
            }
        }
        let end = this.buffer.len().min(this.taken + out.remaining());
        out.put_slice(this.buffer.get(this.taken..end).unwrap_or_default());
        this.taken = end;
        if end == this.buffer.len() {
            this.taken = 0;
            buffer_pool::return_from_socket(std::mem::take(&mut this.buffer));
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

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn a_buffer_is_held_neither_after_the_first_read_nor_once_it_is_empty() {
        let mut reader = ReadAhead::new(&b"PRI * HTTP/2"[..], None);
        for (expected, holds_buffer) in [(b"PRI ", false), (b"* HT", true), (b"TP/2", false)] {
            let mut read = [0; 4];
            reader.read_exact(&mut read).await.unwrap();
            assert_eq!((&read, reader.buffer.capacity() > 0), (expected, holds_buffer));
        }
    }
}
