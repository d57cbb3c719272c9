//! Opens the admin and metrics ports.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::runtime::Handle;

use super::Error;
use crate::admin::{self, Scope};
use crate::analysis::Analysis;
use crate::config::address::HostPort;
use crate::config::{Live, SERVE_ADMIN_PORT, WATCH_ADMIN_PORT};
use crate::observation::Source;
use crate::telemetry::{self, Metrics};

const UPKEEP: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(super) fn serve(
    runtime: &Handle,
    role: Source,
    live: &Live,
    analysis: &Analysis,
    metrics: Metrics,
    ready: Arc<dyn Fn() -> Result<(), String> + Send + Sync>,
) -> Result<(), Error> {
    let render = {
        let (metrics, analysis) = (metrics.clone(), analysis.clone());
        move || metrics.render() + &analysis.metrics()
    };
    let state = admin::State { analysis: analysis.clone(), config: live.clone(), metrics: Arc::new(render), ready };
    runtime.spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP).await;
            metrics.upkeep();
        }
    });

    let config = live.borrow().clone();
    let default = HostPort::loopback(if role == Source::Proxy { SERVE_ADMIN_PORT } else { WATCH_ADMIN_PORT });
    let admin = ("admin", config.admin.clone().unwrap_or(default), Scope::Full);
    let scrapes = config.metrics.clone().map(|address| ("metrics", address, Scope::Metrics));
    let _on_that_runtime = runtime.enter();
    for (part, address, scope) in [admin].into_iter().chain(scrapes) {
        let mut bound = bind(&address);
        if let Err(error) = &bound {
            let problem = format!("cannot listen on {address} (--{part}): {error}");
            if !config.fail_open {
                return Err(Error::Start(problem));
            }
            tracing::error!("{problem}; going on without it until it is free");
        }
        telemetry::degraded(part, bound.is_err());
        let state = state.clone();
        runtime.spawn(async move {
            let listener = loop {
                match bound {
                    Ok(listener) => break listener,
                    Err(_) => tokio::time::sleep(RETRY_AFTER).await,
                }
                bound = bind(&address);
            };
            telemetry::degraded(part, false);
            let port = listener.local_addr().map_or(address.port, |bound| bound.port());
            tracing::info!("{part} port at http://{}", HostPort { port, ..address });
            admin::serve(listener, state, scope).await;
        });
    }
    Ok(())
}

fn bind(address: &HostPort) -> io::Result<TcpListener> {
    let listener = std::net::TcpListener::bind(address.resolve()?)?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}
