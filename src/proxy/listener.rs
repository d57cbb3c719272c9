//! Takes connections, but only while etcd answers: a client then skips levee as it would a dead member.

use std::fs::{self, File, Permissions};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

use super::connection;
use super::state::Proxy;
use super::workers::Workers;
use crate::config::address::Address;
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
    /// The lock tells a socket in use from one that a killed levee left.
    Unix {
        path: PathBuf,
        _lock: File,
    },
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
        if let BindTarget::Unix { path, .. } = &self.target {
            _ = fs::remove_file(path);
        }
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
                let lock = File::create(path.with_added_extension("lock"))?;
                if lock.try_lock().is_err() || std::os::unix::net::UnixStream::connect(&path).is_ok() {
                    return Err(io::Error::new(io::ErrorKind::AddrInUse, "another program is using this socket"));
                }
                let target = Self::Unix { path: path.clone(), _lock: lock };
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
            Self::Unix { .. } => UnixListener::from_std(socket.into()).map(Listening::Unix),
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
            Self::Unix { path, .. } => {
                remove_socket(path)?;
                let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
                socket.bind(&SockAddr::unix(path)?)?;
                // Nobody can connect before `listen`, so the wider mode until now gave nothing away.
                fs::set_permissions(path, Permissions::from_mode(0o600))?;
                Ok(socket)
            }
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

fn remove_socket(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(file) if file.file_type().is_socket() => fs::remove_file(path),
        Ok(_) => Err(io::Error::other("a file that is not a socket is in the way")),
        Err(_) => Ok(()),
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
