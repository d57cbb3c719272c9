//! Reads commits from a client's watch as they pass. It never changes or holds back a byte.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use foldhash::HashMap;
use metrics::Counter;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::model::{Event, KeyRange, Observation, Write};
use crate::queue::{ObservationQueue, Watcher, WatcherState};
use crate::telemetry::{self, TrafficCounters};
use crate::wire::watch::{
    WatchCreateRequest, WatchEvent, WatchHead, WatchListener, WatchRequestReader, WatchResponseReader,
};

/// For the events being gathered on all streams. It holds etcd's largest value twice, as new and as previous.
const GATHERING_BYTES: usize = 4 << 20;
/// Smaller events need no part of that.
const SMALL_EVENT_BYTES: usize = 2 << 10;
const MAX_UNANSWERED_CREATES: usize = 256;

/// What all taps share.
pub(super) struct Taps {
    observations: ObservationQueue,
    traffic: TrafficCounters,
    gathering: Arc<Semaphore>,
    /// Hashes of recent events, so that a thousand watchers of one key put one event in the queue.
    recent: [AtomicU64; 1024],
}

impl Taps {
    pub(super) fn new(observations: ObservationQueue, traffic: TrafficCounters) -> Self {
        let gathering = Arc::new(Semaphore::new(GATHERING_BYTES));
        Self { observations, traffic, gathering, recent: std::array::from_fn(|_| AtomicU64::new(0)) }
    }
}

/// The tap on one Watch call.
pub(super) struct Tap {
    /// Absent once the call has turned out to be unreadable.
    readers: Option<(WatchRequestReader, WatchResponseReader)>,
    stream: TappedStream,
}

struct TappedStream {
    taps: Arc<Taps>,
    /// etcd answers these in order.
    unanswered: VecDeque<WatchCreateRequest>,
    watchers: HashMap<i64, TappedWatcher>,
    gathering: Option<OwnedSemaphorePermit>,
    blocked: bool,
}

struct TappedWatcher {
    watcher: Arc<Watcher>,
    /// Whether its events are read.
    is_read: bool,
    sent_bytes: Counter,
}

impl Tap {
    pub(super) fn new(taps: Arc<Taps>) -> Box<Self> {
        let (unanswered, watchers, gathering, blocked) = Default::default();
        Box::new(Self {
            readers: Some(Default::default()),
            stream: TappedStream { taps, unanswered, watchers, gathering, blocked },
        })
    }

    pub(super) fn request(&mut self, chunk: &[u8]) {
        let Some((requests, _)) = &mut self.readers else { return };
        match requests.feed(chunk) {
            Ok(creates) if self.stream.unanswered.len() < MAX_UNANSWERED_CREATES => {
                self.stream.unanswered.extend(creates)
            }
            _ => self.give_up(),
        }
    }

    pub(super) fn response(&mut self, chunk: &[u8]) {
        if self.readers.as_mut().is_some_and(|(_, responses)| responses.feed(chunk, &mut self.stream).is_err()) {
            self.give_up();
        }
    }

    /// Whether the client is taking no more bytes.
    pub(super) fn set_blocked(&mut self, blocked: bool) {
        if std::mem::replace(&mut self.stream.blocked, blocked) != blocked {
            let states = self.stream.watchers.values().map(|tapped| tapped.watcher.state.lock());
            let now = if blocked { WatcherState::Blocked(Instant::now()) } else { WatcherState::Complete };
            states.filter(|state| **state != WatcherState::Partial).for_each(|mut state| *state = now);
        }
    }

    /// Its watchers then cover nothing, so levee's own watch takes their place.
    fn give_up(&mut self) {
        telemetry::unparsed("watch");
        (self.readers, self.stream.unanswered, self.stream.watchers, self.stream.gathering) = Default::default();
    }
}

impl WatchListener for TappedStream {
    fn wants_event(&mut self, head: WatchHead, bytes: usize) -> bool {
        let Some(TappedWatcher { watcher, is_read, .. }) = self.watchers.get(&head.watch_id) else { return false };
        watcher.events.fetch_add(1, Ordering::Relaxed);
        if *is_read && bytes > SMALL_EVENT_BYTES {
            self.gathering = u32::try_from(bytes)
                .ok()
                .and_then(|bytes| self.taps.gathering.clone().try_acquire_many_owned(bytes).ok());
            if self.gathering.is_none() {
                *watcher.state.lock() = WatcherState::Partial;
                return false;
            }
        }
        *is_read
    }

    fn event(&mut self, head: WatchHead, WatchEvent { deleted, kv, prev_kv }: WatchEvent) {
        self.gathering = None;
        if let Some((TappedWatcher { watcher, is_read, .. }, kv)) =
            self.watchers.get_mut(&head.watch_id).zip(kv.as_ref())
            && *watcher.state.lock() == WatcherState::Partial
        {
            // It skipped an event, and covers its range again from the next revision on.
            *watcher =
                Watcher::new(watcher.range.clone(), watcher.since.max(kv.mod_revision + 1), WatcherState::Complete);
            *is_read = self.taps.observations.watchers.add(watcher);
        }
        // A watch that resumes from an old revision brings commits that are no news.
        let is_new = |revision| self.watchers.get(&head.watch_id).is_some_and(|it| revision >= it.watcher.since);
        let Some(kv) = kv.filter(|kv| is_new(kv.mod_revision)) else { return };
        let hash = foldhash::quality::FixedState::default().hash_one((&kv.key, kv.mod_revision, prev_kv.is_some()));
        let slot = self.taps.recent.get(hash as usize % self.taps.recent.len());
        if slot.is_some_and(|slot| slot.swap(hash, Ordering::Relaxed) != hash) {
            let mut write = Write::watched(kv.key, (!deleted).then_some(kv.value), kv.version, kv.mod_revision);
            if let Some(previous) = prev_kv {
                (write.previous_revision, write.previous_value) = (Some(previous.mod_revision), Some(previous.value));
            }
            self.taps.observations.push(Observation::now(Event::Tapped(write)));
        }
    }

    fn response_ended(&mut self, head: WatchHead, bytes: usize) {
        if let Some(request) = head.created.then(|| self.unanswered.pop_front()).flatten().filter(|_| !head.canceled) {
            let state = if request.filters.is_empty() { WatcherState::Complete } else { WatcherState::Partial };
            let since = request.start_revision.max(head.revision + 1);
            let watcher = Watcher::new(KeyRange::new(&request.key, &request.range_end), since, state);
            let is_read = self.taps.observations.watchers.add(&watcher) && request.filters.is_empty();
            let sent_bytes = self.taps.traffic.watch_bytes(&watcher.range.start);
            self.watchers.insert(head.watch_id, TappedWatcher { watcher, is_read, sent_bytes });
        }
        if let Some(TappedWatcher { watcher, sent_bytes, .. }) = self.watchers.get(&head.watch_id) {
            watcher.bytes.fetch_add(bytes as u64, Ordering::Relaxed);
            sent_bytes.increment(bytes as u64);
        }
        // A create that is refused has no ID of its own.
        if head.canceled && !head.created {
            self.watchers.remove(&head.watch_id);
        }
    }
}
