//! Takes connections, but only while etcd answers: a client then skips levee as it would a dead member.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

use super::connection;
use super::state::Proxy;
use super::workers::Workers;
use crate::config::address::Address;
use crate::net::socket_file::SocketFile;
use crate::net::{self, ReadAhead, Stream};
use crate::telemetry::metric;

const BACKLOG: i32 = 4096;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}")]
pub(crate) struct Error {
    address: Address,
    cause: io::Error,
}

pub(crate) struct Listener {
    address: Address,
    target: BindTarget,
    open: Arc<AtomicBool>,
}

enum BindTarget {
    Tcp(SocketAddr),
    Unix(SocketFile),
}

impl Listener {
    /// Fails now, rather than when etcd first answers, if the address is taken.
    pub(crate) fn claim(address: &Address) -> Result<Self, Error> {
        let mut address = address.clone();
        match BindTarget::claim(&mut address) {
            Ok(target) => Ok(Self { address, target, open: Arc::default() }),
            Err(cause) => Err(Error { address, cause }),
        }
    }

    /// True while connections are being taken.
    pub(crate) fn is_open(&self) -> Arc<AtomicBool> {
        self.open.clone()
    }

    /// Takes connections until it is dropped.
    pub(crate) async fn run(self, proxy: &Arc<Proxy>, workers: &mut Workers) -> std::convert::Infallible {
        let mut any_up = proxy.parts.members.any_up();
        loop {
            // Bound but not listening: connecting is refused, and the kernel gives the port to no one else.
            let reserved = self.target.bind();
            _ = any_up.wait_for(|up| *up).await;
            let socket = match reserved.and_then(|socket| self.target.listen(socket)) {
                Ok(socket) => socket,
                Err(cause) => {
                    tracing::error!("{}", Error { address: self.address.clone(), cause });
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            tracing::info!("listening on {}", self.address);
            self.open.store(true, Ordering::Relaxed);
            tokio::select! {
                _ = self.accept(&socket, proxy, workers) => {}
                _ = any_up.wait_for(|up| !up) => tracing::warn!("taking no connections until an etcd member answers"),
            }
            self.open.store(false, Ordering::Relaxed);
        }
    }

    async fn accept(&self, listener: &Listening, proxy: &Arc<Proxy>, workers: &mut Workers) {
        let tcp = matches!(self.target, BindTarget::Tcp(_));
        loop {
            let socket = match listener.accept().await {
                Ok(socket) => socket,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            metrics::counter!(metric::CONNECTIONS_TOTAL).increment(1);
            let proxy = proxy.clone();
            workers.spawn(async move {
                match register(socket, tcp) {
                    Ok(stream) => connection::serve(proxy, stream).await,
                    Err(error) => tracing::debug!("a new connection failed: {error}"),
                }
            });
            tokio::task::coop::consume_budget().await;
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.open.store(false, Ordering::Relaxed);
    }
}

impl BindTarget {
    /// Also fills in the port, where `address` left it to the kernel.
    fn claim(address: &mut Address) -> io::Result<Self> {
        match address {
            Address::Tcp(address) => {
                let mut resolved = address.resolve()?;
                address.port = Self::Tcp(resolved).bind()?.local_addr()?.as_socket().map_or(0, |bound| bound.port());
                resolved.set_port(address.port);
                Ok(Self::Tcp(resolved))
            }
            Address::Unix(path) => {
                let target = Self::Unix(SocketFile::claim(path)?);
                target.bind().map(|_| target)
            }
        }
    }

    fn listen(&self, socket: Socket) -> io::Result<Listening> {
        socket.set_reuse_address(true)?;
        socket.listen(BACKLOG)?;
        socket.set_nonblocking(true)?;
        match self {
            Self::Tcp(_) => TcpListener::from_std(socket.into()).map(Listening::Tcp),
            Self::Unix(_) => UnixListener::from_std(socket.into()).map(Listening::Unix),
        }
    }

    fn bind(&self) -> io::Result<Socket> {
        match self {
            Self::Tcp(address) => {
                let bind = |reuse| {
                    let socket = Socket::new(Domain::for_address(*address), Type::STREAM, None)?;
                    socket.set_reuse_address(reuse)?;
                    socket.bind(&(*address).into()).map(|()| socket)
                };
                // Reuse is needed while old connections linger, but it would also let a second levee bind the port.
                bind(false).or_else(|_| bind(true))
            }
            Self::Unix(file) => file.bind(),
        }
    }
}

enum Listening {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listening {
    /// The socket belongs to no runtime, so that any thread can take it.
    async fn accept(&self) -> io::Result<Socket> {
        match self {
            Self::Tcp(listener) => Ok(listener.accept().await?.0.into_std()?.into()),
            Self::Unix(listener) => Ok(listener.accept().await?.0.into_std()?.into()),
        }
    }
}

/// Ties the socket to the runtime of the calling thread.
fn register(socket: Socket, tcp: bool) -> io::Result<Stream> {
    if !tcp {
        return Ok(Box::new(ReadAhead::new(UnixStream::from_std(socket.into())?, None)));
    }
    let stream = TcpStream::from_std(socket.into())?;
    net::tune(&stream)?;
    Ok(Box::new(ReadAhead::new(stream, None)))
}
