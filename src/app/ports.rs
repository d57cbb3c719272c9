//! Opens the admin and metrics listeners.

use std::fs::{DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use parking_lot::Mutex;
use rustix::fs::Access;
use tempfile::TempDir;

use super::tasks::Tasks;
use crate::admin::guard::Gatekeeper;
use crate::admin::{self, Scope, listen};
use crate::config::address::Address;
use crate::config::admin::{self as defaults, SOCKET_FOLDER};
use crate::model::Source;
use crate::net::handover;
use crate::net::listen::{Acceptor, ListenSocket, file_lost};
use crate::telemetry::{self, Metrics};

const UPKEEP: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const TEMPORARY_FOLDER: &str = "temporary_folder";

/// Removes the admin socket when it is dropped.
pub(super) struct Ports {
    all: Vec<Arc<Port>>,
    temporary: Option<PathBuf>,
}

struct Port {
    part: &'static str,
    address: Address,
    router: Router,
    /// Kept here so that the port stays open while its task is restarted. `None` once levee stops.
    socket: Mutex<Option<ListenSocket>>,
}

/// With `keep_trying`, a port that cannot be opened yet is no error.
pub(super) fn serve(
    tasks: &Tasks,
    role: Source,
    state: admin::State,
    metrics: Metrics,
    keep_trying: bool,
) -> io::Result<Ports> {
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
    let mut ports = Ports { all: Vec::new(), temporary: temporary.flatten() };
    for (part, address, router) in wanted {
        let Some(address) = address else { continue };
        let port = Port { part, socket: Mutex::new(Some(ListenSocket::new(part, address.clone()))), address, router };
        if let Err(error) = port.listen() {
            let problem = port.describe(&error);
            // Nobody asked for the default socket, so a read-only file system must not stop a start.
            if !keep_trying && part != "admin_socket" {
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
fn private_socket(role: Source) -> (PathBuf, Option<PathBuf>) {
    let temporary = handover::take(TEMPORARY_FOLDER).map(|kept| PathBuf::from(kept.text)).or_else(|| {
        _ = DirBuilder::new().recursive(true).mode(0o700).create(SOCKET_FOLDER);
        rustix::fs::access(SOCKET_FOLDER, Access::WRITE_OK).err()?;
        let folder = tempfile::Builder::new().prefix("levee-").permissions(Permissions::from_mode(0o700)).tempdir();
        folder.ok().map(TempDir::keep)
    });
    if let Some(folder) = temporary.as_ref().and_then(|folder| folder.to_str()) {
        handover::keep(TEMPORARY_FOLDER, folder, None);
    }
    (defaults::socket(temporary.as_deref().unwrap_or(SOCKET_FOLDER.as_ref()), role), temporary)
}

impl Port {
    fn listen(&self) -> io::Result<(Acceptor, Address)> {
        let mut socket = self.socket.lock();
        let socket = socket.as_mut().ok_or_else(|| io::Error::other("levee is stopping"))?;
        Ok((socket.listen()?, socket.address()))
    }

    fn describe(&self, error: &io::Error) -> String {
        format!("cannot listen on {} (--{}): {error}", self.address, self.part.replace("_socket", ""))
    }

    async fn serve(self: Arc<Self>, gatekeeper: Gatekeeper) {
        loop {
            if let Err(error) = self.try_serve(&gatekeeper).await {
                telemetry::degraded(self.part, Some(format!("levee {}.", self.describe(&error))));
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }

    /// Returns when the socket's file is gone.
    async fn try_serve(&self, gatekeeper: &Gatekeeper) -> io::Result<()> {
        let (listener, address) = self.listen()?;
        telemetry::degraded(self.part, None);
        match &address {
            Address::Unix(_) => tracing::info!("page and API at {address}"),
            Address::Tcp(address) => {
                tracing::info!("{} port at http://{address}", self.part);
                if self.part == "admin" {
                    gatekeeper.listens_at(address.reachable());
                }
            }
        }
        tokio::select! {
            () = listen::accept(listener, self.router.clone()) => {}
            () = file_lost(&address, || self.socket.lock().as_ref().is_some_and(ListenSocket::has_lost_its_file)) => {}
        }
        Ok(())
    }
}

impl Drop for Ports {
    fn drop(&mut self) {
        self.all.iter().for_each(|port| *port.socket.lock() = None);
        self.temporary.iter().for_each(|folder| _ = std::fs::remove_dir_all(folder));
    }
}
