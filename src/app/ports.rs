//! Opens the admin and metrics listeners.

use std::fs::{DirBuilder, Permissions};
use std::io;
use std::net::TcpListener;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use parking_lot::Mutex;
use rustix::fs::Access;
use socket2::Socket;
use tempfile::TempDir;

use super::tasks::Tasks;
use crate::admin::guard::Gatekeeper;
use crate::admin::{self, Scope, listen};
use crate::config::address::{Address, HostPort};
use crate::config::admin::{self as defaults, SOCKET_FOLDER};
use crate::model::Source;
use crate::net::socket_file::SocketFile;
use crate::telemetry::{self, Metrics};

const UPKEEP: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const BACKLOG: i32 = 1024;

/// Removes the admin socket when it is dropped.
pub(super) struct Ports {
    all: Vec<Arc<Port>>,
    _temporary: Option<TempDir>,
}

struct Port {
    part: &'static str,
    address: Address,
    router: Router,
    /// Kept here so that the port stays open while its task is restarted.
    open: Mutex<Option<(Socket, Option<SocketFile>)>>,
}

pub(super) fn serve(tasks: &Tasks, role: Source, state: admin::State, metrics: Metrics) -> io::Result<Ports> {
    let config = state.config.borrow().clone();
    let (socket, temporary) = config.has_private_admin().then(|| private_socket(role)).unzip();
    let gatekeeper = Gatekeeper::new(state.config.clone(), socket.clone())?;
    let full = admin::router(state.clone(), Scope::Full).merge(gatekeeper.link_route());
    let address = config.admin.clone().unwrap_or(Address::Tcp(defaults::port(role)));
    if matches!(config.admin, Some(Address::Tcp(_))) && config.has_etcd_credential() {
        tracing::warn!(
            "anyone who reaches {address} can read key names, field paths and users; \
             without --admin, only levee's user and root can"
        );
    }
    let wanted = [
        ("admin", Some(address), gatekeeper.restrict(full.clone())),
        ("admin_socket", socket.map(Address::Unix), full),
        ("metrics", config.metrics.clone().map(Address::Tcp), admin::router(state, Scope::Metrics)),
    ];
    let mut ports = Ports { all: Vec::new(), _temporary: temporary.flatten() };
    for (part, address, router) in wanted {
        let Some(address) = address else { continue };
        let port = Port { part, address, router, open: Mutex::default() };
        if let Err(error) = port.open() {
            let problem = format!("cannot listen on {} (--{}): {error}", port.address, part.replace("_socket", ""));
            // Nobody asked for the default socket, so a read-only file system must not stop a start.
            if !config.fail_open && part != "admin_socket" {
                return Err(io::Error::other(problem));
            }
            tracing::error!("{problem}; going on without it until it can");
            telemetry::degraded(part, Some(format!("levee {problem}.")));
        }
        ports.all.push(Arc::new(port));
    }
    let all = ports.all.clone();
    tasks.future("http", move || {
        all.iter().for_each(|port| _ = tokio::spawn(port.clone().serve(gatekeeper.clone())));
        let metrics = metrics.clone();
        async move {
            loop {
                tokio::time::sleep(UPKEEP).await;
                metrics.upkeep();
            }
        }
    })?;
    Ok(ports)
}

/// A temporary folder has a random name, so that no other user can take its place.
fn private_socket(role: Source) -> (PathBuf, Option<TempDir>) {
    _ = DirBuilder::new().recursive(true).mode(0o700).create(SOCKET_FOLDER);
    let temporary = rustix::fs::access(SOCKET_FOLDER, Access::WRITE_OK).err().and_then(|_| {
        tempfile::Builder::new().prefix("levee-").permissions(Permissions::from_mode(0o700)).tempdir().ok()
    });
    (defaults::socket(temporary.as_ref().map_or(SOCKET_FOLDER.as_ref(), TempDir::path), role), temporary)
}

impl Port {
    fn open(&self) -> io::Result<Socket> {
        let mut open = self.open.lock();
        let (socket, file) = match (open.take(), &self.address) {
            (Some(kept), _) => kept,
            (None, Address::Tcp(address)) => (TcpListener::bind(address.resolve()?)?.into(), None),
            (None, Address::Unix(path)) => {
                let file = SocketFile::claim(path)?;
                (file.bind()?, Some(file))
            }
        };
        socket.listen(BACKLOG)?;
        socket.set_nonblocking(true)?;
        open.insert((socket, file)).0.try_clone()
    }

    async fn serve(self: Arc<Self>, gatekeeper: Gatekeeper) {
        while self.try_serve(&gatekeeper).await.is_err() {
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    async fn try_serve(&self, gatekeeper: &Gatekeeper) -> io::Result<()> {
        let (socket, router) = (self.open()?, self.router.clone());
        telemetry::degraded(self.part, None);
        let Address::Tcp(address) = &self.address else {
            tracing::info!("page and API at {}", self.address);
            return listen::accept(tokio::net::UnixListener::from_std(socket.into())?, router).await;
        };
        let listener = tokio::net::TcpListener::from_std(socket.into())?;
        let address = HostPort { port: listener.local_addr()?.port(), ..address.clone() };
        tracing::info!("{} port at http://{address}", self.part);
        if self.part == "admin" {
            gatekeeper.listens_at(address.reachable());
        }
        listen::accept(listener, router).await
    }
}

impl Drop for Ports {
    fn drop(&mut self) {
        self.all.iter().for_each(|port| *port.open.lock() = None);
    }
}
