//! The signals that stop a worker, and the order in which it stops.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::signal::unix::{SignalKind, signal};

use super::tasks::Tasks;
use crate::analysis::Analysis;
use crate::audit::Audit;
use crate::model::Record;
use crate::proxy::{Proxy, ProxyThreads};

/// These add up to less than the supervisor waits. The analysis gets what the proxy's drain, of 3 s at most, leaves.
const TIME_FOR_DRAIN_AND_ANALYSIS: Duration = Duration::from_millis(3700);
const TIME_FOR_AUDIT: Duration = Duration::from_millis(700);

/// Ends on SIGTERM or SIGINT, which are caught from this call on.
pub(super) fn requested() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Each part stops after the one that feeds it, so that the last writes reach the audit log.
pub(super) async fn run(
    tasks: &Tasks,
    proxy: Option<(Arc<Proxy>, ProxyThreads)>,
    analysis: &Analysis,
    audit: &Audit,
    is_audited: bool,
) {
    tracing::info!("stopping");
    let started = Instant::now();
    tasks.stop_restarting();
    if let Some((proxy, threads)) = proxy {
        proxy.drain().await;
        threads.stop();
    }
    if !analysis.close(TIME_FOR_DRAIN_AND_ANALYSIS.saturating_sub(started.elapsed())) && is_audited {
        audit.record(Record::gap(SystemTime::now(), 0, "levee stopped before the analysis had caught up"));
    }
    audit.close(TIME_FOR_AUDIT);
}
