//! The signals that stop a worker, and the order in which it stops.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::tasks::Tasks;
use crate::analysis::Analysis;
use crate::audit::Audit;
use crate::proxy::{Proxy, ProxyThreads};

/// With the proxy's own drain, these add up to less than the supervisor waits.
const TIME_FOR_ANALYSIS: Duration = Duration::from_millis(700);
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
pub(super) async fn run(tasks: &Tasks, proxy: Option<(Arc<Proxy>, ProxyThreads)>, analysis: &Analysis, audit: &Audit) {
    tracing::info!("stopping");
    tasks.stop_restarting();
    if let Some((proxy, threads)) = proxy {
        proxy.drain().await;
        threads.stop();
    }
    analysis.close(TIME_FOR_ANALYSIS);
    audit.close(TIME_FOR_AUDIT);
}
