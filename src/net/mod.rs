//! Sockets, TLS, and buffering that saves system calls.

mod backlog;
mod cork;
mod mended;
mod probe;
mod read_ahead;
pub(crate) mod tls;

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub(crate) use self::cork::{Cork, Lender};
pub(crate) use self::mended::Mended;
pub(crate) use self::read_ahead::ReadAhead;

/// The size of a read buffer, and the limit of the one that small writes are copied into.
const BUFFER_BYTES: usize = 128 << 10;
/// Buffers belong to a connection only while they hold bytes. A thread keeps this many of each kind spare.
const SPARE_BUFFERS: usize = 4;

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub(crate) type Stream = Box<dyn Io>;

/// Turns off Nagle's delay, and has the kernel notice a peer that vanished. HTTP/2 pings would do
/// that too, but etcd punishes them on an idle connection.
pub(crate) fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let five = Duration::from_secs(5);
    SockRef::from(stream)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(five * 3).with_interval(five).with_retries(3))
}
