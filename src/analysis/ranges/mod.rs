//! What is allocated in each range of Service IPs, node ports and UIDs, and whether that is wrong.
//!
//! Two threads share the state. The analysis brings the writes that levee saw, through [`Ranges`]; levee's own
//! reads bring the rest, through [`Feed`]. Whichever brings a revision first accounts for it.

mod addresses;
mod allocator;
mod chain;
mod churn;
mod cluster;
mod feed;
mod findings;
mod journal;
mod metrics;
mod objects;
mod pool;
mod replay;
mod services;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use self::chain::Follows;
use self::cluster::Cluster;
pub(crate) use self::feed::{Collection, Feed, Listing, Object, Position};
use self::journal::Journal;
pub(crate) use self::metrics::metrics;
use self::replay::Replay;
use crate::audit::Audit;
use crate::config::{AuditLevel, Live};
use crate::kube::key::KeyParts;
use crate::model::{Finding, Observation, Operation, Outcome, RangeView, Record, Source, Write};

/// Where bitmaps are stored below a prefix: by Kubernetes, by OpenShift, and by OpenShift as custom resources.
pub(crate) const BITMAP_PATHS: [&str; 3] =
    ["ranges/", "rangeallocations/", "security.internal.openshift.io/rangeallocations/"];
/// How long a write waits for the revision before it while levee's own reads work, and while they do not.
const PATIENCE_READING: Duration = Duration::from_secs(20);
const PATIENCE_ALONE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
struct Moment {
    at: Instant,
    time: SystemTime,
}

impl Moment {
    fn now() -> Self {
        Self { at: Instant::now(), time: SystemTime::now() }
    }
}

/// Gives back the oldest entry if there is no room for it.
fn push_capped<T>(queue: &mut VecDeque<T>, entry: T, most: usize) -> Option<T> {
    let oldest = (queue.len() >= most).then(|| queue.pop_front()).flatten();
    queue.push_back(entry);
    oldest
}

/// A write that bears on ranges.
enum Tracked {
    Bitmap,
    /// Its IPAddress was created or deleted.
    Address(IpAddr),
    Service,
}

impl Tracked {
    fn of(write: &Write, parts: &KeyParts<'_>) -> Option<Self> {
        let deletes = write.operation == Operation::Delete;
        // A delete without a condition also commits when there is nothing to delete.
        if deletes && write.source == Source::Proxy && write.previous_revision.is_none_or(|revision| revision == 0) {
            return None;
        }
        match (parts.resource.plural, parts.resource.group, parts.namespace) {
            ("ranges" | "rangeallocations", None, None)
            | ("rangeallocations", Some("security.internal.openshift.io"), None) => parts.name.and(Some(Self::Bitmap)),
            ("ipaddresses", None, None) if deletes || write.operation == Operation::Create => {
                parts.name?.parse().ok().map(Self::Address)
            }
            ("services", None, Some(_)) if !deletes => Some(Self::Service),
            _ => None,
        }
    }
}

struct State {
    config: Live,
    audit: Audit,
    /// By etcd prefix, and so no more than are configured.
    clusters: BTreeMap<String, Cluster>,
    last_poll: Option<Instant>,
}

impl State {
    fn record(&self, record: Record) {
        if self.config.borrow().audit_level != AuditLevel::None {
            self.audit.record(record);
        }
    }

    fn cluster(&mut self, prefix: &str) -> &mut Cluster {
        let new = || Cluster::new(Journal::new(self.audit.clone(), self.config.clone()));
        self.clusters.entry(prefix.to_owned()).or_insert_with(new)
    }
}

pub(crate) struct Ranges {
    state: Arc<Mutex<State>>,
    /// Every revision from the first to the second has come by, in order.
    unbroken: (i64, i64),
    replay: Replay,
}

impl Ranges {
    pub(crate) fn new(config: Live, audit: Audit) -> Self {
        let state = State { config, audit, clusters: BTreeMap::new(), last_poll: None };
        Self { state: Arc::new(Mutex::new(state)), unbroken: (0, 0), replay: Replay::default() }
    }

    pub(crate) fn feed(&self) -> Feed {
        Feed(self.state.clone())
    }

    /// Takes every write. True if its audit record is made here, now or once the revision before it is known.
    pub(crate) fn on_write(&mut self, observation: &Observation, write: &Write, parts: &KeyParts<'_>) -> bool {
        let Some(revision) = write.revision.filter(|_| write.outcome == Outcome::Committed) else { return false };
        let (first, last) = self.unbroken;
        if !write.range_end.is_empty() {
            self.unbroken = (revision + 1, revision);
            return false;
        }
        self.unbroken = (if revision == last || revision == last + 1 { first } else { revision }, revision);

        let Some(tracked) = Tracked::of(write, parts) else { return false };
        let moment = Moment { at: observation.at, time: observation.time };
        let state = &mut *self.state.lock();
        let cluster = state.cluster(parts.prefix);
        match tracked {
            Tracked::Bitmap => {
                let follows = write.previous_revision.map_or(Follows::Quiet(self.unbroken.0 - 1), Follows::Revision);
                cluster.on_bitmap(write, parts.resource, follows, moment)
            }
            Tracked::Address(ip) => {
                cluster.audit_address(ip, write, moment, false);
                true
            }
            Tracked::Service => {
                cluster.services.passed_by(revision);
                false
            }
        }
    }

    /// As [`Self::on_write`], for history, which has no times.
    pub(crate) fn on_replayed(&mut self, write: &Write, parts: &KeyParts<'_>) -> bool {
        let record = self.replay.take(write, parts);
        record.map(|record| self.state.lock().record(Record::write(None, record))).is_some()
    }

    pub(crate) fn tick(&mut self, now: Instant) {
        let state = &mut *self.state.lock();
        let reading = state.last_poll.is_some_and(|at| now.saturating_duration_since(at) < PATIENCE_READING);
        let patience = if reading { PATIENCE_READING } else { PATIENCE_ALONE };
        state.clusters.values_mut().for_each(|cluster| cluster.tick(now, patience));
    }

    /// Those that are true now.
    pub(crate) fn findings(&self, now: Instant) -> Vec<Finding> {
        let state = self.state.lock();
        let config = state.config.borrow().clone();
        state.clusters.values().flat_map(|cluster| findings::find(cluster, &config.ranges, now)).collect()
    }

    pub(crate) fn views(&self, now: Instant) -> Vec<RangeView> {
        let state = self.state.lock();
        let grace = state.config.borrow().ranges.leak_grace.0;
        let mut views: Vec<RangeView> = Vec::new();
        for mut view in state.clusters.values().flat_map(|cluster| cluster.views(grace, now)) {
            // Name and range identify a series, also where several clusters share one etcd.
            if views.iter().any(|other| (&other.name, &other.range) == (&view.name, &view.range)) {
                view.name = view.key.clone();
            }
            views.push(view);
        }
        views
    }
}

impl Drop for Ranges {
    /// Audits the writes that are still waiting.
    fn drop(&mut self) {
        self.state.lock().clusters.values_mut().for_each(Cluster::flush);
    }
}
