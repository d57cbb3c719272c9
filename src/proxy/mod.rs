//! The data path. Connections and streams map one to one onto etcd's, and bytes pass unchanged.
//!
//! Each call goes through one tower stack: inspect, admit, shield, forward.

mod admit;
mod connection;
mod exchange;
mod forward;
mod inspect;
mod listener;
mod request;
mod shield;
mod spare;
mod upstream;
mod web;
mod workers;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use metrics::{Gauge, Histogram, gauge, histogram};
use rustls::ServerConfig;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

pub(crate) use self::listener::Listener;
pub(crate) use self::workers::Workers;
use strum::VariantArray;

use strum::EnumCount;

use crate::config::Live;
use crate::etcd::members::Members;
use crate::limit::Gate;
use crate::limit::shield::SwapTracker;
use crate::model::EtcdStatus;
use crate::net::tls::Rotating;
use crate::queue::ObservationQueue;
use crate::telemetry::{TrafficCounters, metric};
use crate::wire::Method;

const TIME_FOR_CALLS: Duration = Duration::from_millis(2500);
const TIME_FOR_STREAMS: Duration = Duration::from_millis(500);

/// What the rest of levee gives the proxy.
pub(crate) struct Parts {
    pub(crate) config: Live,
    pub(crate) members: Arc<Members>,
    pub(crate) tls: Option<Arc<Rotating<ServerConfig>>>,
    pub(crate) cluster: watch::Receiver<EtcdStatus>,
    pub(crate) gate: Arc<Gate>,
    pub(crate) traffic: TrafficCounters,
    pub(crate) observations: ObservationQueue,
}

/// Shared by all connections.
pub(crate) struct Proxy {
    parts: Parts,
    budget: request::Budget,
    shield: SwapTracker,
    /// Take no new calls.
    draining: CancellationToken,
    /// End watches and other endless streams.
    ending: CancellationToken,
    connections: Tally,
    calls: Tally,
    endless_streams: Tally,
    /// By method.
    durations: [Histogram; Method::COUNT],
}

impl Proxy {
    pub(crate) fn new(parts: Parts) -> Arc<Self> {
        Arc::new(Self {
            parts,
            budget: request::Budget::default(),
            shield: SwapTracker::default(),
            draining: CancellationToken::new(),
            ending: CancellationToken::new(),
            connections: Tally::new(gauge!(metric::CONNECTIONS)),
            calls: Tally::new(gauge!(metric::STREAMS)),
            endless_streams: Tally::new(gauge!(metric::STREAMS)),
            durations: std::array::from_fn(
                |index| histogram!(metric::REQUEST_DURATION_SECONDS, "method" => <&str>::from(Method::VARIANTS[index])),
            ),
        })
    }

    /// Sends GOAWAY, frees held writes, lets calls finish, then ends the streams that never would.
    pub(crate) async fn drain(&self) {
        self.draining.cancel();
        self.parts.gate.set_limits(&Default::default());
        self.calls.until_none(TIME_FOR_CALLS).await;
        self.ending.cancel();
        self.connections.until_none(TIME_FOR_STREAMS).await;
    }
}

/// How many of something are open.
struct Tally {
    open: AtomicUsize,
    gauge: Gauge,
}

struct Counted<'a>(&'a Tally);

impl Tally {
    fn new(gauge: Gauge) -> Self {
        Self { open: AtomicUsize::new(0), gauge }
    }

    fn enter(&self) -> Counted<'_> {
        self.open.fetch_add(1, Ordering::Relaxed);
        self.gauge.increment(1);
        Counted(self)
    }

    async fn until_none(&self, patience: Duration) {
        let deadline = Instant::now() + patience;
        while self.open.load(Ordering::Relaxed) > 0 && Instant::now() < deadline {
            sleep(Duration::from_millis(5)).await;
        }
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Ordering::Relaxed);
        self.0.gauge.decrement(1);
    }
}
