//! A byte stream of any kind, and the options of a TCP one.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub(crate) type Stream = Box<dyn Io>;

/// Turns off Nagle's delay, and has the kernel notice a peer that vanished.
pub(crate) fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let five = Duration::from_secs(5);
    SockRef::from(stream)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(five * 3).with_interval(five).with_retries(3))
}
