//! Wiring: threads, signals and the order of shutdown.

mod ports;
mod reload;
mod tasks;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use self::reload::Reloader;
use self::tasks::Tasks;
use crate::admin;
use crate::analysis::{self, Analysis};
use crate::audit::apiserver::{self, Callers};
use crate::audit::{self, Audit};
use crate::config::loader::Loader;
use crate::config::{Config, Live, LogLevel};
use crate::etcd::members::Members;
use crate::etcd::{self, Etcd};
use crate::limit::Gate;
use crate::model::Source;
use crate::net::tls;
use crate::proxy::{self, Listener, Proxy, Workers};
use crate::queue::ObservationQueue;
use crate::telemetry::log::Log;
use crate::telemetry::{Metrics, TrafficCounters};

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

/// Runs `serve` or `watch`, as `loader.role` says, until SIGTERM or SIGINT.
pub(crate) fn run(loader: Loader, history: bool) -> Result<(), Error> {
    let reloader = Reloader::load(loader).map_err(Error::settings)?;
    let log = Log::install(match reloader.live().borrow().log_level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    })?;
    let (tasks, lines) = (Tasks::start()?, log.clone());
    tasks.thread("log", move |pulse| lines.run(pulse))?;
    // Two descriptors a connection, and a connection for every CRD.
    let hard = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard });

    let runtime = Builder::new_current_thread().enable_all().build()?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, start(&tasks, reloader, history));
    runtime.shutdown_background();
    log.flush(TIME_FOR_LOG);
    result
}

async fn start(tasks: &Tasks, reloader: Reloader, history: bool) -> Result<(), Error> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangup = signal(SignalKind::hangup())?;
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        tasks.stop_restarting();
    };
    let (role, live) = (reloader.role(), reloader.live());
    let config = live.borrow().clone();
    let serves = role == Source::Proxy;
    let metrics = Metrics::install(role).map_err(Error::start)?;

    let etcd_tls = tls::towards_etcd(&config).map_err(Error::settings)?.map(Arc::new);
    let client_tls = if serves { tls::towards_clients(&config, etcd_tls.clone()) } else { Ok(None) };
    let client_tls = client_tls.map_err(Error::settings)?.map(Arc::new);
    let members = Arc::new(Members::new(&config.etcd, etcd_tls.clone()));
    let etcd = Etcd::new(members.clone(), config.etcd_credentials_file.clone());
    match etcd.check_credentials() {
        Err(error) if config.fail_open => tracing::warn!("{error}"),
        checked => checked.map_err(Error::Settings)?,
    }
    let listener = serves.then(|| Listener::claim(&config.listen)).transpose().map_err(Error::start)?;

    let audit = start_audit(tasks, &config)?;
    let callers = follow_apiserver_log(tasks, &config)?;
    let (observations, traffic) = (ObservationQueue::default(), TrafficCounters::new(config.key_map()));
    let analysis = Analysis::new(observations.clone(), role);
    let worker = analysis::Worker {
        analysis: analysis.clone(),
        audit: audit.clone(),
        config: live.clone(),
        source: role,
        etcd: etcd.cluster(),
        callers,
        has_run: false.into(),
    };
    tasks.thread("analysis", move |pulse| worker.run(pulse))?;
    let (any_up, open) = (members.any_up(), listener.as_ref().map(Listener::is_open));
    let watcher = analysis.clone();
    let ready = move || match &open {
        _ if !*any_up.borrow() => Err("no etcd member answers".into()),
        Some(open) if !open.load(Ordering::Relaxed) => Err("levee is not taking connections".into()),
        None if !watcher.is_watching() => Err("levee has not been able to watch etcd".into()),
        _ => Ok(()),
    };
    let render = {
        let (metrics, analysis, live) = (metrics.clone(), analysis.clone(), live.clone());
        move || metrics.render(&analysis.snapshot(), live.borrow().key_labels)
    };
    let checked = tasks.clone();
    let state = admin::State {
        analysis: analysis.clone(),
        config: live.clone(),
        metrics: Arc::new(render),
        live: Arc::new(move || checked.live()),
        ready: Arc::new(ready),
    };
    let _ports = ports::serve(tasks, role, state, metrics)?;

    let refresh_tls = {
        let client_tls = client_tls.clone();
        move || {
            etcd_tls.iter().for_each(|tls| tls.refresh());
            client_tls.iter().for_each(|tls| tls.refresh());
        }
    };
    reloader.start(tasks, analysis.clone(), hangup, refresh_tls)?;
    let inputs = (etcd.clone(), live.clone());
    tasks.future("members", move || etcd::health::run(inputs.0.clone(), inputs.1.clone()))?;
    if let Some(listener) = listener {
        let gate = Arc::new(Gate::new(config.key_map(), &config.limits));
        let inputs = (etcd.clone(), live.clone(), analysis.clone(), observations.clone(), gate.clone());
        tasks.future("etcd_client", move || {
            let (etcd, live, analysis, observations, gate) = inputs.clone();
            tokio::spawn(etcd::ranges::run(etcd.clone(), live, analysis.clone()));
            tokio::spawn(etcd::others::run(etcd.clone(), gate));
            etcd::follow::run(etcd, analysis, observations)
        })?;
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
        workers.spawn_on_each(|| tasks.forwarding_pulse());
        tokio::spawn(tasks.forwarding_pulse());
        tokio::select! {
            _ = listener.run(&proxy, &mut workers) => {}
            () = follow_limits(live, &gate) => {}
            () = stop => {}
        }
        proxy.drain().await;
        workers.stop();
    } else {
        let inputs = (etcd, live, analysis.clone(), observations.clone(), traffic);

        tasks.future("etcd_client", move || {
            let (etcd, live, analysis, observations, traffic) = inputs.clone();
            tokio::spawn(etcd::ranges::run(etcd.clone(), live, analysis.clone()));
            etcd::watch::run(etcd, analysis, observations, traffic, history)
        })?;
        stop.await;
    }
    analysis.close(TIME_FOR_ANALYSIS);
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

fn start_audit(tasks: &Tasks, config: &Config) -> Result<Audit, Error> {
    if !config.opens_audit_log() {
        return Ok(Audit::discard());
    }
    let (audit, writer) = audit::open(&config.audit_log, &config.audit, config.fail_open).map_err(Error::start)?;
    tasks.thread("audit", writer)?;
    Ok(audit)
}

fn follow_apiserver_log(tasks: &Tasks, config: &Config) -> io::Result<Callers> {
    if config.apiserver_audit_log.is_empty() {
        return Ok(Callers::default());
    }
    let (callers, paths) = (Callers::following(), config.apiserver_audit_log.clone());
    let shared = callers.clone();
    tasks.thread("apiserver_log", move |pulse| apiserver::follow(&paths, &shared, pulse))?;
    Ok(callers)
}
