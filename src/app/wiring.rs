//! Starts a worker's parts, and connects them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::error::Error;
use super::preflight::{self, Preflight};
use super::reload::Reloader;
use super::supervisor::{Restarts, STARTED};
use super::tasks::Tasks;
use super::{audit_log, limits, ports, shutdown};
use crate::analysis::{self, Analysis};
use crate::audit::Audit;
use crate::audit::apiserver::{self, Callers};
use crate::config::{AuditLevel, Live};
use crate::etcd::brakes::BrakeKeys;
use crate::etcd::commits::CommitReader;
use crate::etcd::members::Members;
use crate::limit::Gate;
use crate::model::{Record, Source};
use crate::net::handover;
use crate::proxy::{self, Listener, Proxy, ProxyThreads};
use crate::queue::ObservationQueue;
use crate::telemetry::{self, Metrics, TrafficCounters, metric};
use crate::{admin, etcd};

/// A proxy is ready once its stream of commits has begun, or after this long: etcd may refuse levee's own reads.
const WAIT_FOR_STREAM: Duration = Duration::from_secs(2);

/// Runs until SIGTERM or SIGINT.
pub(super) async fn run(tasks: &Tasks, reloader: Reloader, restarts: Restarts, history: bool) -> Result<(), Error> {
    let (stop, hangup) = (shutdown::requested()?, signal(SignalKind::hangup())?);
    let (role, live) = (reloader.role(), reloader.live());
    let config = live.borrow().clone();
    let metrics = Metrics::install(role).map_err(Error::start)?;
    for (cause, count) in [("crash", restarts.crashes), ("hang", restarts.hangs)] {
        metrics::counter!(metric::RESTARTS_TOTAL, "cause" => cause).increment(count);
    }
    // A restarted worker must forward even if a file or a port has broken since levee started.
    let keep_trying = config.fail_open || restarts.cause.is_some();
    let Preflight { etcd_tls, client_tls, members, etcd, listener } = preflight::check(&config, role, keep_trying)?;
    let bypass = Arc::new(AtomicBool::new(!restarts.bypass.is_zero()));
    let bypass_notice = announce_bypass(restarts.bypass);
    let gap = restarts.cause.map(|cause| format!("{cause}, and its last records may be lost{bypass_notice}"));
    let observations = ObservationQueue::default();
    let (analysis, (ended, log_end)) = (Analysis::new(observations.clone(), role), watch::channel(None));
    let audit = match reloader.has_audit_log {
        true => audit_log::start(tasks, (&live, role), &analysis, keep_trying, gap, ended)?,
        false => Audit::default(),
    };
    let traffic = TrafficCounters::new(config.key_map());
    let feeds = Feeds {
        reader: CommitReader { etcd, config: live, analysis, observations, role, history, log_end },
        gate: Arc::new(Gate::new(config.key_map(), &config.limits)),
        brakes: watch::Sender::new(Err("levee has not read them from etcd yet".into())),
        callers: if config.apiserver_audit_log.is_empty() { Callers::default() } else { Callers::following() },
    };
    let CommitReader { etcd, config: live, analysis, observations, .. } = &feeds.reader;
    let worker = analysis::Worker {
        analysis: analysis.clone(),
        audit: audit.clone(),
        config: live.clone(),
        source: role,
        etcd: etcd.cluster(),
        callers: feeds.callers.clone(),
        gate: feeds.gate.clone(),
        counters: traffic.clone(),
        has_run: false.into(),
    };
    tasks.thread("analysis", move |pulse| worker.run(pulse))?;
    let state = admin_state(analysis, live, &metrics, &members, listener.as_ref());
    let _ports = ports::serve(tasks, role, state, metrics, keep_trying)?;

    let tls = client_tls.clone();
    reloader.start(tasks, analysis.clone(), hangup, move || {
        etcd_tls.iter().for_each(|tls| tls.refresh());
        client_tls.iter().for_each(|tls| tls.refresh());
    })?;
    let inputs = (etcd.clone(), live.clone());
    tasks.future("members", move || etcd::health::run(inputs.0.clone(), inputs.1.clone()))?;
    let inputs = (etcd.clone(), live.clone(), analysis.clone());
    tasks.future("survey", move || {
        let (etcd, live, analysis) = inputs.clone();
        etcd::survey::run(etcd, live, move || analysis.snapshot().findings.iter().any(|it| it.kind == "etcd_slow"))
    })?;
    let mut forwarding = None;
    if listener.is_some() {
        let (gate, observations, bypass) = (feeds.gate.clone(), observations.clone(), bypass.clone());
        let (config, cluster) = (live.clone(), etcd.cluster());
        let threads = ProxyThreads::start(config.borrow().threads, || tasks.forwarding_pulse())?;
        let proxy = Proxy::new(proxy::Parts { config, members, tls, cluster, gate, traffic, observations, bypass });
        forwarding = Some((proxy, threads));
    }
    if restarts.bypass.is_zero() {
        feeds.start(tasks)?;
    }
    tokio::spawn(tasks.forwarding_pulse().keep_beating());
    handover::keep(STARTED, "", None);

    let forward = async {
        match listener.zip(forwarding.as_mut()) {
            Some((listener, (proxy, threads))) => listener.run(proxy, threads).await,
            None => std::future::pending().await,
        }
    };
    let analyse = async {
        if !restarts.bypass.is_zero() {
            tokio::time::sleep(restarts.bypass).await;
            feeds.start(tasks)?;
            bypass.store(false, Ordering::Relaxed);
            announce_bypass(Duration::ZERO);
            tracing::warn!("trying analysis and rules again");
            analysis.record(Record::gap(SystemTime::now(), 0, "levee ran without analysis or rules until now"));
        }
        if role == Source::Proxy {
            match limits::follow(live.clone(), feeds.brakes.subscribe(), analysis, &feeds.gate).await {}
        }
        std::future::pending::<io::Result<()>>().await
    };
    tokio::select! {
        _ = forward => {}
        failed = analyse => failed?,
        () = stop => {}
    }
    let is_audited = live.borrow().audit_level != AuditLevel::None;
    shutdown::run(tasks, forwarding, analysis, &audit, is_audited).await;
    Ok(())
}

/// The tasks that read etcd and the apiserver's log for the analysis and the rules. A bypass puts them off.
struct Feeds {
    reader: CommitReader,
    gate: Arc<Gate>,
    brakes: watch::Sender<BrakeKeys>,
    callers: Callers,
}

impl Feeds {
    fn start(&self, tasks: &Tasks) -> io::Result<()> {
        let (reader, brakes, callers) = (self.reader.clone(), self.brakes.clone(), self.callers.clone());
        let paths = reader.config.borrow().apiserver_audit_log.clone();
        if !paths.is_empty() {
            tasks.thread("apiserver_log", move |pulse| apiserver::follow(&paths, &callers, pulse))?;
        }
        let etcd = reader.etcd.clone();
        self.gate.read_with(move |key| etcd.clone().value_of(key));
        tasks.future("etcd_client", move || {
            let (reader, brakes) = (reader.clone(), brakes.clone());
            async move {
                if reader.role == Source::Proxy {
                    tokio::task::spawn_local(etcd::brakes::follow(reader.etcd.clone(), reader.config.clone(), brakes));
                }
                reader.run().await;
            }
        })
    }
}

/// Reports a bypass of this length, or none, and gives the words for the audit log.
fn announce_bypass(length: Duration) -> String {
    let minutes = length.as_secs_f64() / 60.;
    let notice = (!length.is_zero())
        .then(|| format!("levee keeps crashing, so it runs without analysis or rules for {} min", minutes.ceil()));
    notice.iter().for_each(|notice| tracing::error!("{notice}; please report this"));
    telemetry::degraded("crash_loop", notice.as_ref().map(|notice| format!("{notice}.")));
    notice.map(|notice| format!("; {notice}")).unwrap_or_default()
}

fn admin_state(
    analysis: &Analysis,
    config: &Live,
    metrics: &Metrics,
    members: &Members,
    listener: Option<&Listener>,
) -> admin::State {
    let (any_up, open, watcher) = (members.any_up(), listener.map(Listener::is_open), analysis.clone());
    let started = Instant::now();
    let ready = move || match &open {
        _ if !*any_up.borrow() => Err("no etcd member answers".into()),
        Some(open) if !open.load(Ordering::Relaxed) => Err("levee is not taking connections".into()),
        Some(_) if !watcher.is_watching() && started.elapsed() < WAIT_FOR_STREAM => Err("levee is starting".into()),
        None if !watcher.is_watching() => Err("levee has not been able to watch etcd".into()),
        _ => Ok(()),
    };
    let (metrics, source, live) = (metrics.clone(), analysis.clone(), config.clone());
    let metrics = Arc::new(move || metrics.render(&source.snapshot(), live.borrow().key_labels));
    admin::State { analysis: analysis.clone(), config: config.clone(), metrics, ready: Arc::new(ready) }
}
