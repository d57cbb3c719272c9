//! Where the page and the API are when `--admin` does not say.

use std::path::{Path, PathBuf};

use super::address::HostPort;
use crate::model::Source;

/// A levee that cannot write here makes a private temporary folder instead.
pub(crate) const SOCKET_FOLDER: &str = "/run/levee/admin";
/// With this header, a port that keeps the API private names the socket that serves it.
pub(crate) const SOCKET_HEADER: &str = "levee-admin-socket";

pub(crate) fn port(role: Source) -> HostPort {
    HostPort::loopback(if role == Source::Proxy { 23791 } else { 23793 })
}

pub(crate) fn socket(folder: impl AsRef<Path>, role: Source) -> PathBuf {
    folder.as_ref().join(if role == Source::Proxy { "serve.sock" } else { "watch.sock" })
}
