//! A Unix socket that only levee's user and root can connect to.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use socket2::{Domain, SockAddr, Socket, Type};

/// Removes the socket when it is dropped.
pub(crate) struct SocketFile {
    path: PathBuf,
    /// Tells a socket in use from one that a killed levee left.
    _lock: File,
}

impl SocketFile {
    pub(crate) fn claim(path: &Path) -> io::Result<Self> {
        // Whoever can open the lock can also hold it, and keep levee from starting.
        let lock = File::options().create(true).append(true).mode(0o600).open(path.with_added_extension("lock"))?;
        if lock.try_lock().is_err() || UnixStream::connect(path).is_ok() {
            return Err(io::Error::new(io::ErrorKind::AddrInUse, "another program is using this socket"));
        }
        Ok(Self { path: path.into(), _lock: lock })
    }

    /// A new socket in place of any earlier one. It does not listen yet.
    pub(crate) fn bind(&self) -> io::Result<Socket> {
        self.remove()?;
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.bind(&SockAddr::unix(&self.path)?)?;
        // Nobody can connect before `listen`, so the wider mode until now gave nothing away.
        fs::set_permissions(&self.path, Permissions::from_mode(0o600))?;
        Ok(socket)
    }

    fn remove(&self) -> io::Result<()> {
        match fs::symlink_metadata(&self.path) {
            Ok(file) if file.file_type().is_socket() => fs::remove_file(&self.path),
            Ok(_) => Err(io::Error::other("a file that is not a socket is in the way")),
            Err(_) => Ok(()),
        }
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        _ = self.remove();
    }
}
