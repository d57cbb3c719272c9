//! A Unix socket that wakes its thread only when there is something to do.
//!
//! Linux reports room to write each time the peer reads, so tokio's own `UnixStream` wakes once more for every write.
//! tokio watches a pipe's reading end for input alone, so the socket passes for one until a write has to wait.

use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;
use tokio::net::unix::pipe::Receiver;

/// After this many writes in a row that did not wait, room to write is no longer watched for.
const CALM_WRITES: u8 = 16;

/// One task must do both its reading and its writing.
pub(super) enum UnixSocket {
    Calm(Receiver),
    /// With the writes since one last had to wait.
    Congested(UnixStream, u8),
    /// Changing between those two failed.
    Closed,
}

impl UnixSocket {
    /// The socket must be non-blocking.
    pub(super) fn new(socket: OwnedFd) -> io::Result<Self> {
        Receiver::from_owned_fd_unchecked(socket).map(Self::Calm)
    }

    fn switch(&mut self, cx: &Context<'_>) -> io::Result<()> {
        *self = match std::mem::replace(self, Self::Closed) {
            Self::Calm(socket) => Self::Congested(UnixStream::from_std(socket.into_nonblocking_fd()?.into())?, 0),
            Self::Congested(socket, _) => Self::new(socket.into_std()?.into())?,
            Self::Closed => Self::Closed,
        };
        // A read that was waiting must ask the new registration.
        cx.waker().wake_by_ref();
        Ok(())
    }
}

impl AsyncRead for UnixSocket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Calm(socket) => {
                ready!(Pin::new(&mut *socket).poll_read(cx, out))?;
                // A short read has emptied the socket. tokio does not assume that of a pipe, and would read again.
                if out.remaining() > 0 {
                    _ = socket.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
                }
                Poll::Ready(Ok(()))
            }
            Self::Congested(socket, _) => Pin::new(socket).poll_read(cx, out),
            Self::Closed => Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
        }
    }
}

impl AsyncWrite for UnixSocket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        loop {
            match this {
                Self::Calm(socket) => match SockRef::from(&*socket).send_vectored(slices) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => this.switch(cx)?,
                    sent => return Poll::Ready(sent),
                },
                Self::Congested(_, CALM_WRITES) => this.switch(cx)?,
                Self::Congested(socket, calm_writes) => {
                    let before = std::mem::take(calm_writes);
                    let sent = ready!(Pin::new(socket).poll_write_vectored(cx, slices));
                    *calm_writes = before + 1;
                    return Poll::Ready(sent);
                }
                Self::Closed => return Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Calm(socket) => Poll::Ready(SockRef::from(&*socket).shutdown(std::net::Shutdown::Write)),
            Self::Congested(socket, _) => Pin::new(socket).poll_shutdown(cx),
            Self::Closed => Poll::Ready(Ok(())),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn bytes_pass_both_ways_while_it_is_congested_and_after() {
        let (near, mut far) = UnixStream::pair().unwrap();
        let near = UnixSocket::new(near.into_std().unwrap().into()).unwrap();
        tokio::spawn(async move {
            let (mut from, mut to) = far.split();
            tokio::io::copy(&mut from, &mut to).await
        });
        let (mut from, mut to) = tokio::io::split(near);
        let bulk: Vec<_> = (0..3_000_000_u32).map(|n| (n % 251) as u8).collect();
        for (size, times, is_calm) in [(10, 1, true), (bulk.len(), 1, false), (10, 20, true), (bulk.len(), 1, false)] {
            for _ in 0..times {
                let mut echo = vec![0; size];
                tokio::try_join!(from.read_exact(&mut echo), to.write_all(&bulk[..size])).unwrap();
                assert!(echo == bulk[..size]);
            }
            let near = from.unsplit(to);
            assert_eq!(matches!(near, UnixSocket::Calm(_)), is_calm);
            (from, to) = tokio::io::split(near);
        }
        to.shutdown().await.unwrap();
        assert_eq!(from.read(&mut [0]).await.unwrap(), 0);
    }
}
