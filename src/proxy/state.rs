//! What all connections share, and how they are drained at shutdown.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use metrics::{Gauge, gauge};
use rustls::ServerConfig;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::inspect::InspectLayer;
use super::request::RequestBudget;
use super::stalls::Stalls;
use super::swaps::SwapTracker;
use crate::config::Live;
use crate::etcd::members::Members;
use crate::limit::Gate;
use crate::model::EtcdStatus;
use crate::net::tls::Rotating;
use crate::queue::ObservationQueue;
use crate::telemetry::{TrafficCounters, metric};

const CALLS_TIMEOUT: Duration = Duration::from_millis(2500);
const STREAMS_TIMEOUT: Duration = Duration::from_millis(500);

/// What the rest of levee gives the proxy.
pub(crate) struct Parts {
    pub(crate) config: Live,
    pub(crate) members: Arc<Members>,
    pub(crate) tls: Option<Arc<Rotating<ServerConfig>>>,
    pub(crate) cluster: watch::Receiver<EtcdStatus>,
    pub(crate) gate: Arc<Gate>,
    pub(crate) traffic: TrafficCounters,
    pub(crate) observations: ObservationQueue,
    /// While set, calls are forwarded unread, so no rule or analysis sees them.
    pub(crate) bypass: Arc<AtomicBool>,
}

pub(crate) struct Proxy {
    pub(super) parts: Parts,
    pub(super) inspect: InspectLayer,
    pub(super) stalls: Arc<Stalls>,
    pub(super) swaps: Arc<SwapTracker>,
    /// Cancelled to take no new calls.
    pub(super) draining: CancellationToken,
    /// Cancelled to end watches and other long-lived streams.
    pub(super) ending: CancellationToken,
    pub(super) connections: OpenCount,
    pub(super) calls: OpenCount,
    pub(super) long_lived_streams: OpenCount,
}

impl Proxy {
    pub(crate) fn new(parts: Parts) -> Arc<Self> {
        let stalls = Arc::<Stalls>::default();
        let budget = RequestBudget::new(stalls.clone());
        Arc::new(Self {
            inspect: InspectLayer::new(budget, parts.traffic.clone(), parts.observations.clone(), parts.bypass.clone()),
            parts,
            stalls,
            swaps: Arc::default(),
            draining: CancellationToken::new(),
            ending: CancellationToken::new(),
            connections: OpenCount::new(gauge!(metric::CONNECTIONS)),
            calls: OpenCount::new(gauge!(metric::STREAMS)),
            long_lived_streams: OpenCount::new(gauge!(metric::STREAMS)),
        })
    }

    /// Sends GOAWAY, frees held writes, lets calls finish, then ends the streams that never would.
    pub(crate) async fn drain(&self) {
        self.draining.cancel();
        self.parts.gate.set_limits(&Default::default());
        self.calls.until_none(CALLS_TIMEOUT).await;
        self.ending.cancel();
        self.connections.until_none(STREAMS_TIMEOUT).await;
    }
}

/// How many of something are open.
pub(super) struct OpenCount {
    open: AtomicUsize,
    gauge: Gauge,
}

pub(super) struct OpenGuard<'a>(&'a OpenCount);

impl OpenCount {
    fn new(gauge: Gauge) -> Self {
        Self { open: AtomicUsize::new(0), gauge }
    }

    pub(super) fn enter(&self) -> OpenGuard<'_> {
        self.open.fetch_add(1, Ordering::Relaxed);
        self.gauge.increment(1);
        OpenGuard(self)
    }

    async fn until_none(&self, max_wait: Duration) {
        let deadline = Instant::now() + max_wait;
        while self.open.load(Ordering::Relaxed) > 0 && Instant::now() < deadline {
            sleep(Duration::from_millis(5)).await;
        }
    }
}

impl Drop for OpenGuard<'_> {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Ordering::Relaxed);
        self.0.gauge.decrement(1);
    }
}
