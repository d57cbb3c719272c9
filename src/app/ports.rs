//! Opens the admin and metrics ports.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use super::Error;
use super::tasks::Tasks;
use crate::admin::{self, Scope};
use crate::config::address::HostPort;
use crate::config::{SERVE_ADMIN_PORT, WATCH_ADMIN_PORT};
use crate::model::Source;
use crate::telemetry::{self, Metrics};

const UPKEEP: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// A port that could be opened at start stays open while its task is restarted.
struct Port {
    part: &'static str,
    address: HostPort,
    scope: Scope,
    listener: Option<TcpListener>,
}

pub(super) fn serve(tasks: &Tasks, role: Source, state: admin::State, metrics: Metrics) -> Result<(), Error> {
    let config = state.config.borrow().clone();
    let default = HostPort::loopback(if role == Source::Proxy { SERVE_ADMIN_PORT } else { WATCH_ADMIN_PORT });
    let admin = ("admin", config.admin.clone().unwrap_or(default), Scope::Full);
    let scrapes = config.metrics.clone().map(|address| ("metrics", address, Scope::Metrics));
    let mut ports = Vec::new();
    for (part, address, scope) in [admin].into_iter().chain(scrapes) {
        let bound = bind(&address);
        let problem = bound.as_ref().err().map(|error| format!("cannot listen on {address} (--{part}): {error}"));
        match &problem {
            Some(problem) if !config.fail_open => return Err(Error::Start(problem.clone())),
            Some(problem) => tracing::error!("{problem}; going on without it until it is free"),
            None => {}
        }
        telemetry::degraded(part, problem.map(|problem| format!("levee {problem}.")));
        ports.push(Arc::new(Port { part, address, scope, listener: bound.ok() }));
    }
    Ok(tasks.future("http", move || {
        ports.iter().for_each(|port| _ = tokio::spawn(port.clone().serve(state.clone())));
        let metrics = metrics.clone();
        async move {
            loop {
                tokio::time::sleep(UPKEEP).await;
                metrics.upkeep();
            }
        }
    })?)
}

impl Port {
    async fn serve(self: Arc<Self>, state: admin::State) {
        let listener = loop {
            let bound = self.listener.as_ref().map_or_else(|| bind(&self.address), TcpListener::try_clone);
            match bound.and_then(tokio::net::TcpListener::from_std) {
                Ok(listener) => break listener,
                Err(_) => tokio::time::sleep(RETRY_AFTER).await,
            }
        };
        telemetry::degraded(self.part, None);
        let port = listener.local_addr().map_or(self.address.port, |bound| bound.port());
        tracing::info!("{} port at http://{}", self.part, HostPort { port, ..self.address.clone() });
        admin::serve(listener, state, self.scope).await;
    }
}

fn bind(address: &HostPort) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address.resolve()?)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}
