//! A listening socket that outlives the worker, and comes back if its file is removed.

use std::fs::{self, DirBuilder};
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener};

use super::handover::{self, Parcel};
use super::read_ahead::ReadAhead;
use super::socket::{Stream, tune};
use super::socket_file::SocketFile;
use super::unix::UnixSocket;
use crate::config::address::Address;

const BACKLOG: i32 = 4096;
const FILE_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct ListenSocket {
    /// What the supervisor keeps it under.
    name: &'static str,
    address: Address,
    bound: Option<(Socket, Option<SocketFile>)>,
    /// Who owned the socket's folder when levee first used it.
    folder_owner: Option<u32>,
}

impl ListenSocket {
    /// Takes over the socket of the last worker, if there is one.
    pub(crate) fn new(name: &'static str, address: Address) -> Self {
        let mut new = Self { name, address, bound: None, folder_owner: None };
        if let Some(Parcel { text, socket: Some(socket) }) = handover::take(name) {
            let mut file = None;
            if let Address::Unix(path) = &new.address {
                let (owner, inode) = text.split_once(' ').unwrap_or_default();
                (new.folder_owner, file) = (owner.parse().ok(), Some(SocketFile::adopt(path, inode.into())));
            }
            new.bound = Some((socket.into(), file));
        }
        new
    }

    /// With the real port, where that was left to the kernel.
    pub(crate) fn address(&self) -> Address {
        let mut address = self.address.clone();
        let bound = self.bound.as_ref().and_then(|(socket, _)| socket.local_addr().ok()?.as_socket());
        if let (Address::Tcp(address), Some(bound)) = (&mut address, bound) {
            address.port = bound.port();
        }
        address
    }

    /// Takes the address, unless levee has it. Until [`Self::listen`], connecting is refused.
    pub(crate) fn bind(&mut self) -> io::Result<&Socket> {
        let is_lost = self.has_lost_its_file();
        if let Some(bound) = self.bound.take().filter(|_| !is_lost) {
            return Ok(&self.bound.insert(bound).0);
        }
        let (socket, file, text) = match &self.address {
            Address::Tcp(address) => (bind_tcp(address.resolve()?)?, None, String::new()),
            Address::Unix(path) => {
                let folder = path.with_file_name(".");
                let owner = restore_folder(folder.components().as_path(), self.folder_owner)?;
                let (socket, file) = SocketFile::bind(path)?;
                self.folder_owner = Some(owner);
                let text = format!("{owner} {}", file.inode);
                (socket, Some(file), text)
            }
        };
        handover::keep(self.name, &text, Some(socket.as_fd()));
        Ok(&self.bound.insert((socket, file)).0)
    }

    pub(crate) fn listen(&mut self) -> io::Result<Acceptor> {
        let socket = self.bind()?.try_clone()?;
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.listen(BACKLOG)?;
        match self.address {
            Address::Tcp(_) => TcpListener::from_std(socket.into()).map(Acceptor::Tcp),
            Address::Unix(_) => UnixListener::from_std(socket.into()).map(Acceptor::Unix),
        }
    }

    pub(crate) fn is_listening(&self) -> bool {
        self.bound.as_ref().is_some_and(|(socket, _)| socket.is_listener().unwrap_or(false))
    }

    /// Refuses connections but keeps the address. Closing the socket would do nothing, as the supervisor holds it too.
    pub(crate) fn refuse(&mut self) -> io::Result<()> {
        if let Some((socket, None)) = &self.bound {
            socket.shutdown(Shutdown::Read)?;
            return socket.set_reuse_address(false);
        }
        // A Unix socket cannot listen a second time.
        self.bound = None;
        self.bind().map(drop)
    }

    pub(crate) fn has_lost_its_file(&self) -> bool {
        matches!(&self.bound, Some((_, Some(file))) if !file.is_in_place())
    }
}

/// Ends once `is_lost` says that the file of the socket at `address` is gone.
pub(crate) async fn file_lost(address: &Address, is_lost: impl Fn() -> bool) {
    if let Address::Tcp(_) = address {
        return std::future::pending().await;
    }
    while !is_lost() {
        tokio::time::sleep(FILE_CHECK_INTERVAL).await;
    }
    tracing::warn!("{address} was removed or replaced; making it again");
}

pub(crate) enum Acceptor {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Acceptor {
    /// The new socket belongs to no runtime, so that any thread can take it.
    pub(crate) async fn accept(&self) -> io::Result<Socket> {
        match self {
            Self::Tcp(listener) => Ok(listener.accept().await?.0.into_std()?.into()),
            Self::Unix(listener) => Ok(listener.accept().await?.0.into_std()?.into()),
        }
    }
}

/// Ties an accepted socket to the runtime of the calling thread.
pub(crate) fn register(socket: Socket) -> io::Result<Stream> {
    if socket.domain()? == Domain::UNIX {
        return Ok(Box::new(ReadAhead::new(UnixSocket::new(socket.into())?, None)));
    }
    let stream = TcpStream::from_std(socket.into())?;
    tune(&stream)?;
    Ok(Box::new(ReadAhead::new(stream, None)))
}

fn bind_tcp(mut address: SocketAddr) -> io::Result<Socket> {
    let bind = |address: SocketAddr, reuse| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(reuse)?;
        socket.bind(&address.into()).map(|()| socket)
    };
    // The kernel takes back a port of its own choosing when the socket stops listening.
    if address.port() == 0 {
        address = bind(address, false)?.local_addr()?.as_socket().unwrap_or(address);
    }
    // Reuse is needed while old connections linger, but it would also let a second levee bind the port.
    bind(address, false).or_else(|_| bind(address, true))
}

/// Makes a folder that levee has used before, if it is gone, and gives its owner.
fn restore_folder(folder: &Path, first_owner: Option<u32>) -> io::Result<u32> {
    if first_owner.is_some() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    }
    let owner = fs::metadata(folder)?.uid();
    // Under /tmp, anyone can make a folder of the same name, and later swap the socket for one of their own.
    if first_owner.is_some_and(|first| ![first, 0, rustix::process::geteuid().as_raw()].contains(&owner)) {
        return Err(io::Error::other("its folder now belongs to another user"));
    }
    Ok(owner)
}
