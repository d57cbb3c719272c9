//! The clients' watchers that pass through the proxy, so that the analysis knows which keys they cover.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;

use crate::model::KeyRange;

/// Past this, a watcher is not read. An apiserver has one for each resource.
const MAX_WATCHERS: usize = 4096;

#[derive(Clone, Default)]
pub(crate) struct Watchers(Arc<Mutex<Vec<Weak<Watcher>>>>);

/// Lives for as long as its watch does.
pub(crate) struct Watcher {
    pub(crate) range: KeyRange,
    /// The first revision whose events levee reads from it.
    pub(crate) since: i64,
    pub(crate) state: Mutex<WatcherState>,
    /// What etcd has sent on it, until the analysis takes the counts.
    pub(crate) events: AtomicU64,
    pub(crate) bytes: AtomicU64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WatcherState {
    Complete,
    /// Its client has taken no bytes since then, so later events wait in etcd.
    Blocked(Instant),
    /// It filters events, or levee has skipped one.
    Partial,
}

impl Watcher {
    pub(crate) fn new(range: KeyRange, since: i64, state: WatcherState) -> Arc<Self> {
        Arc::new(Self { range, since, state: state.into(), events: AtomicU64::new(0), bytes: AtomicU64::new(0) })
    }
}

impl Watchers {
    /// False if there is no room.
    pub(crate) fn add(&self, watcher: &Arc<Watcher>) -> bool {
        let mut all = self.0.lock();
        if all.len() >= MAX_WATCHERS {
            all.retain(|watcher| watcher.strong_count() > 0);
        }
        (all.len() < MAX_WATCHERS).then(|| all.push(Arc::downgrade(watcher))).is_some()
    }

    pub(crate) fn open(&self) -> Vec<Arc<Watcher>> {
        let mut open = Vec::new();
        self.0.lock().retain(|watcher| watcher.upgrade().map(|watcher| open.push(watcher)).is_some());
        open
    }
}
