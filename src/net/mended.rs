//! A client's HTTP/2 connection, read through [`Mender`].

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Stream;
use crate::wire::authority::Mender;
use crate::wire::frames::PREFACE_BYTES;

pub(crate) struct Mended {
    stream: Stream,
    mender: Mender,
    /// Empty unless a read ended in the middle of some headers. The first `done` bytes are ready to hand on.
    held: Vec<u8>,
    done: usize,
}

impl Mended {
    pub(crate) fn wrap(stream: Stream, bytes_already_read: usize) -> Stream {
        let mender = Mender::new(PREFACE_BYTES.saturating_sub(bytes_already_read));
        Box::new(Self { stream, mender, held: Vec::new(), done: 0 })
    }
}

impl AsyncRead for Mended {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (this, start) = (self.get_mut(), out.filled().len());
        while this.done == 0 {
            ready!(Pin::new(&mut this.stream).poll_read(cx, out))?;
            let Some(new @ [_, ..]) = out.filled_mut().get_mut(start..) else { return Poll::Ready(Ok(())) };
            let passed = if this.held.is_empty() { this.mender.mend(new) } else { 0 };
            this.held.extend_from_slice(new.get(passed..).unwrap_or_default());
            out.set_filled(start + passed);
            if passed > 0 {
                return Poll::Ready(Ok(()));
            }
            this.done = this.mender.mend(&mut this.held);
        }
        let count = this.done.min(out.remaining());
        out.put_slice(this.held.drain(..count).as_slice());
        this.done -= count;
        if this.held.is_empty() {
            this.held = Vec::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Mended {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn every_byte_comes_out_whatever_the_sizes_of_writes_and_reads() {
        let stream = |authority: &[u8]| {
            [b"\0\0\x06\x01\x04\0\0\0\x01\x41\x04", authority, b"\0\0\x01\0\0\0\0\0\x01/"].concat().repeat(3)
        };
        for (write_size, read_size) in (1..40).flat_map(|write| (1..40).map(move |read| (write, read))) {
            let (mut client, server) = tokio::io::duplex(write_size);
            tokio::spawn(async move { client.write_all(&stream(b"/a/b")).await });
            let (mut mended, mut read) = (Mended::wrap(Box::new(server), PREFACE_BYTES), Vec::new());
            let mut buffer = vec![0; read_size];
            while let count @ 1.. = mended.read(&mut buffer).await.unwrap() {
                read.extend_from_slice(&buffer[..count]);
            }
            assert_eq!(read, stream(b"xxxx"));
        }
    }
}
