//! The analysis thread: turns observations into findings, audit records and a [`Snapshot`].

pub(crate) mod finding;
pub(crate) mod ranges;
pub(crate) mod snapshot;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

pub(crate) use self::finding::{Finding, Kind};
pub(crate) use self::snapshot::Snapshot;
use crate::config::Live;
use crate::observation::{Cluster, Observations, Source};

pub(crate) struct Inputs {
    pub(crate) observations: Observations,
    pub(crate) audit: crate::audit::Audit,
    pub(crate) config: Live,
    pub(crate) source: Source,
    pub(crate) cluster: watch::Receiver<Cluster>,
}

/// A handle on the thread.
#[derive(Clone)]
pub(crate) struct Analysis(Arc<Snapshot>);

pub(crate) fn start(inputs: Inputs) -> Analysis {
    Analysis(Arc::new(Snapshot::empty(inputs.source, jiff::Timestamp::now())))
}

impl Analysis {
    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.0.clone()
    }

    /// The hot-key, finding and range series, in Prometheus' text format.
    pub(crate) fn metrics(&self) -> String {
        String::new()
    }

    /// Waits for the thread to finish what was queued when the observations were closed.
    pub(crate) fn join(&self, _timeout: Duration) {}
}
