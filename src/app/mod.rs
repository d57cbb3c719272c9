//! Wiring: threads, signals and the order of shutdown.

mod ports;
mod reload;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use self::reload::Reloader;
use crate::analysis;
use crate::audit::{self, Audit};
use crate::config::source::Source;
use crate::config::{AuditLevel, Config, Live, LogLevel};
use crate::etcd::members::Members;
use crate::etcd::{self, Etcd};
use crate::limit::Gate;
use crate::net::tls;
use crate::observation::{self, Observations};
use crate::proxy::{self, Listener, Proxy, Workers};
use crate::telemetry::log::Log;
use crate::telemetry::{Metrics, Traffic};

/// With the proxy's own drain, these add up to less than 5 s.
const TIME_FOR_ANALYSIS: Duration = Duration::from_millis(700);
const TIME_FOR_AUDIT: Duration = Duration::from_millis(700);
const TIME_FOR_LOG: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The settings, or a file that they name, are wrong.
    #[error("{0}")]
    Settings(String),
    #[error("{0}")]
    Start(String),
}

impl Error {
    fn settings(error: impl ToString) -> Self {
        Self::Settings(error.to_string())
    }

    fn start(error: impl ToString) -> Self {
        Self::Start(error.to_string())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Start(format!("cannot start: {error}"))
    }
}

/// Runs `serve` or `watch`, as `source.role` says, until SIGTERM or SIGINT.
pub(crate) fn run(source: Source, history: bool) -> Result<(), Error> {
    let reloader = Reloader::load(source).map_err(Error::settings)?;
    let log = Log::install(match reloader.live().borrow().log_level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    })?;
    // Two descriptors a connection, and a connection for every CRD.
    let hard = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard });

    let runtime = Builder::new_current_thread().enable_all().build()?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, start(reloader, history));
    runtime.shutdown_background();
    log.flush(TIME_FOR_LOG);
    result
}

async fn start(reloader: Reloader, history: bool) -> Result<(), Error> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangup = signal(SignalKind::hangup())?;
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    };
    let (role, live) = (reloader.role(), reloader.live());
    let config = live.borrow().clone();
    let serves = role == observation::Source::Proxy;
    let metrics = Metrics::install(role).map_err(Error::start)?;

    let etcd_tls = tls::towards_etcd(&config).map_err(Error::settings)?.map(Arc::new);
    let client_tls = if serves { tls::towards_clients(&config).map_err(Error::settings)?.map(Arc::new) } else { None };
    let members = Arc::new(Members::new(&config.etcd, etcd_tls.clone()));
    let etcd = Etcd::new(members.clone(), config.etcd_credentials_file.clone());
    match etcd.check_credentials() {
        Err(error) if config.fail_open => tracing::warn!("{error}"),
        checked => checked.map_err(Error::Settings)?,
    }
    let listener = serves.then(|| Listener::claim(&config.listen)).transpose().map_err(Error::start)?;

    let audit = start_audit(&config)?;
    let (observations, traffic) = (Observations::default(), Traffic::new(config.key_map()));
    let analysis = analysis::start(analysis::Inputs {
        observations: observations.clone(),
        audit: audit.clone(),
        config: live.clone(),
        source: role,
        cluster: etcd.cluster(),
    });
    let (any_up, open) = (members.any_up(), listener.as_ref().map(Listener::is_open));
    let watcher = analysis.clone();
    let ready = move || match &open {
        _ if !*any_up.borrow() => Err("no etcd member answers".into()),
        Some(open) if !open.load(Ordering::Relaxed) => Err("levee is not taking connections".into()),
        None if !watcher.is_watching() => Err("levee has not been able to watch etcd".into()),
        _ => Ok(()),
    };
    ports::serve(&background("admin")?, role, &live, &analysis, metrics, Arc::new(ready))?;

    let refresh_tls = {
        let client_tls = client_tls.clone();
        move || {
            etcd_tls.iter().for_each(|tls| tls.refresh());
            client_tls.iter().for_each(|tls| tls.refresh());
        }
    };
    reloader.start(audit.clone(), hangup, refresh_tls)?;
    etcd::health::spawn(&etcd, &live);
    let reads = background("etcd")?;
    reads.spawn(etcd::ranges::run(etcd.clone(), live.clone(), analysis.ranges_feed()));

    if let Some(listener) = listener {
        reads.spawn(etcd::follow::run(etcd.clone(), analysis.clone(), observations.clone()));
        let gate = Arc::new(Gate::new(config.key_map(), &config.limits));
        reads.spawn(etcd::others::run(etcd.clone(), gate.clone()));
        let proxy = Proxy::new(proxy::Parts {
            config: live.clone(),
            members,
            tls: client_tls,
            cluster: etcd.cluster(),
            gate: gate.clone(),
            traffic,
            observations: observations.clone(),
        });
        let mut workers = Workers::start(config.threads)?;
        tokio::select! {
            _ = listener.run(&proxy, &mut workers) => {}
            () = follow_limits(live, &gate) => {}
            () = stop => {}
        }
        proxy.drain().await;
        workers.stop();
    } else {
        reads.spawn(etcd::watch::run(etcd, analysis.clone(), observations.clone(), traffic, history));
        stop.await;
    }
    observations.close();
    analysis.join(TIME_FOR_ANALYSIS);
    audit.close(TIME_FOR_AUDIT);
    Ok(())
}

async fn follow_limits(mut live: Live, gate: &Gate) {
    loop {
        gate.set_limits(&live.borrow_and_update().limits);
        if live.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}

fn start_audit(config: &Config) -> Result<Audit, Error> {
    if config.audit_level == AuditLevel::None {
        return Ok(Audit::discard());
    }
    audit::start(&config.audit_log, &config.audit, config.fail_open).map_err(Error::start)
}

/// A runtime on a thread of its own, so that its work cannot delay forwarding or health checks.
fn background(name: &str) -> io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}
