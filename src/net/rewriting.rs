//! Reads a client's HTTP/2 connection through an [`AuthorityRewriter`].

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

use crate::wire::authority::AuthorityRewriter;
use crate::wire::frames::PREFACE_BYTES;

pub(crate) struct RewritingReader<R> {
    stream: R,
    rewriter: AuthorityRewriter,
    /// Empty unless a read ended in the middle of some headers. The first `done` bytes are ready to hand on.
    held: Vec<u8>,
    done: usize,
}

impl<R> RewritingReader<R> {
    pub(crate) fn new(stream: R) -> Self {
        Self { stream, rewriter: AuthorityRewriter::new(PREFACE_BYTES), held: Vec::new(), done: 0 }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for RewritingReader<R> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (this, start) = (self.get_mut(), out.filled().len());
        while this.done == 0 {
            ready!(Pin::new(&mut this.stream).poll_read(cx, out))?;
            let Some(new @ [_, ..]) = out.filled_mut().get_mut(start..) else { return Poll::Ready(Ok(())) };
            let passed = if this.held.is_empty() { this.rewriter.rewrite(new) } else { 0 };
            this.held.extend_from_slice(new.get(passed..).unwrap_or_default());
            out.set_filled(start + passed);
            if passed > 0 {
                return Poll::Ready(Ok(()));
            }
            this.done = this.rewriter.rewrite(&mut this.held);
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
            let (mut rewritten, mut read) = (RewritingReader::new([0; PREFACE_BYTES].chain(server)), Vec::new());
            let mut buffer = vec![0; read_size];
            while let count @ 1.. = rewritten.read(&mut buffer).await.unwrap() {
                read.extend_from_slice(&buffer[..count]);
            }
            assert_eq!(read[PREFACE_BYTES..], stream(b"xxxx"));
        }
    }
}
