//! The file of a Unix socket that only levee's user and root can connect to.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use socket2::{Domain, SockAddr, Socket, Type};

/// Removes the file when it is dropped.
pub(super) struct SocketFile {
    path: PathBuf,
    /// Tells this file from another that has taken its place.
    pub(super) inode: String,
    /// Tells a socket in use from one that a killed levee left.
    _lock: Option<File>,
}

impl SocketFile {
    /// A new socket, in place of one that nobody uses. It does not listen yet.
    pub(super) fn bind(path: &Path) -> io::Result<(Socket, Self)> {
        let lock = lock(path)?;
        if lock.is_none() || UnixStream::connect(path).is_ok() {
            return Err(io::Error::new(io::ErrorKind::AddrInUse, "another program is using this socket"));
        }
        match fs::symlink_metadata(path) {
            Ok(file) if file.file_type().is_socket() => fs::remove_file(path)?,
            Ok(_) => return Err(io::Error::other("a file that is not a socket is in the way")),
            Err(_) => {}
        }
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.bind(&SockAddr::unix(path)?)?;
        // Nobody can connect before `listen`, so the wider mode until now gave nothing away.
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        Ok((socket, Self { path: path.into(), inode: inode(path)?, _lock: lock }))
    }

    /// The file that an earlier worker made.
    pub(super) fn adopt(path: &Path, inode: String) -> Self {
        Self { path: path.into(), inode, _lock: lock(path).ok().flatten() }
    }

    pub(super) fn is_in_place(&self) -> bool {
        inode(&self.path).is_ok_and(|inode| inode == self.inode)
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        // After a panic, clients wait at this socket for the next worker.
        if self.is_in_place() && !std::thread::panicking() {
            _ = fs::remove_file(&self.path);
        }
    }
}

/// `None` if another process holds it.
fn lock(socket: &Path) -> io::Result<Option<File>> {
    // Whoever can open the lock can also hold it, and keep levee from starting.
    let lock = File::options().create(true).append(true).mode(0o600).open(socket.with_added_extension("lock"))?;
    Ok(lock.try_lock().is_ok().then_some(lock))
}

fn inode(path: &Path) -> io::Result<String> {
    fs::symlink_metadata(path).map(|file| format!("{}:{}", file.dev(), file.ino()))
}
