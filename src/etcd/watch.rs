//! `levee watch`: every commit in etcd, from one watch on all keys.

mod position;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytes::Bytes;
use etcd_client::{Error, EventType, GetOptions, WatchOptions, WatchResponse, WatchStream};

use self::position::{Arrival, Position};
use super::{Etcd, Session};
use crate::analysis::{Analysis, Notice};
use crate::model::{Event, Observation, Operation, Write};
use crate::queue::ObservationQueue;
use crate::telemetry::{self, TrafficCounters};

/// After this long away, the time at which a write arrives says nothing of when it happened.
const AWAY: Duration = Duration::from_secs(5);
/// A member that is cut off from the others keeps a watch open and sends nothing.
const SILENCE: Duration = Duration::from_secs(10);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
const RESTORED: &str = "etcd was restored or replaced, so some writes were undone and others may have been missed";

pub(crate) async fn run(
    etcd: Etcd,
    analysis: Analysis,
    observations: ObservationQueue,
    traffic: TrafficCounters,
    history: bool,
) {
    // A restart of this task has lost its place.
    let restarted = analysis.is_watching();
    if restarted {
        analysis.notify(Notice::Gap { revisions: 0, reason: "levee's watch failed, and began again".into() }).await;
    }
    let history = history && !restarted;
    let mut watcher =
        Watcher { etcd, analysis, observations, traffic, history, position: None, replay: None, heard: Instant::now() };
    loop {
        set_blind(true);
        let session = watcher.etcd.session().await;
        tokio::select! {
            Err(error) = watcher.watch(session.clone()) => { set_blind(true); watcher.etcd.failed(&session, &error).await }
            () = session.lost() => {}
        }
    }
}

fn set_blind(blind: bool) {
    telemetry::blind("watch", blind.then(|| "levee has no watch on etcd, so it sees no writes.".into()));
}

struct Watcher {
    etcd: Etcd,
    analysis: Analysis,
    observations: ObservationQueue,
    traffic: TrafficCounters,
    history: bool,
    position: Option<Position>,
    replay: Option<ReplayState>,
    /// When the watch was last known to be up to date.
    heard: Instant,
}

struct ReplayState {
    /// Not known until etcd sends its oldest event.
    first_revision: Option<i64>,
    last_revision: i64,
    reported: Instant,
}

impl Watcher {
    async fn watch(&mut self, mut session: Session) -> Result<Infallible, Error> {
        // A linearizable read, so that a member which lags is not taken for a restore.
        let reply = session.kv.get("\0", Some(GetOptions::new().with_count_only())).await?;
        let header = reply.header().ok_or_else(|| Error::WatchError("etcd sent no header".into()))?;
        let mut position = self.orient(header.cluster_id(), header.revision()).await;
        loop {
            let options = WatchOptions::new().with_all_keys().with_fragment().with_start_revision(position.resume());
            let stream = session.watch.watch("", Some(options)).await?;
            set_blind(false);
            self.analysis.set_watching();
            let compacted = self.relay(stream, &mut position).await?;
            position = self.skip_to(compacted, &position).await;
        }
    }

    /// Decides where to watch from, now that etcd is known to be at `revision`.
    async fn orient(&mut self, cluster_id: u64, revision: i64) -> Position {
        let position = match self.position {
            // The first write to a new etcd makes revision 2.
            None if self.history => {
                self.replay =
                    Some(ReplayState { first_revision: None, last_revision: revision, reported: Instant::now() });
                Position::at(cluster_id, 2)
            }
            None => {
                tracing::info!("watching etcd from revision {}", revision + 1);
                Position::at(cluster_id, revision + 1)
            }
            Some(position) if position.cluster_id != cluster_id || position.reached() > revision => {
                self.end_replay().await;
                self.gap(0, RESTORED.to_owned()).await;
                Position::at(cluster_id, revision + 1)
            }
            Some(position) => {
                if self.heard.elapsed() > AWAY && revision > position.reached() {
                    self.analysis.notify(Notice::CatchingUp { last_revision: revision }).await;
                }
                position
            }
        };

        *self.position.insert(position)
    }

    /// Passes events on until etcd has compacted the next one, and gives the oldest revision that it still holds.
    async fn relay(&mut self, mut stream: WatchStream, position: &mut Position) -> Result<i64, Error> {
        let cluster = self.etcd.cluster();
        loop {
            if self.replay.as_ref().is_some_and(|replay| position.reached() >= replay.last_revision) {
                self.end_replay().await;
            }
            let behind = cluster.borrow().revision > position.reached();
            let response = match tokio::time::timeout(SILENCE, next_events(&mut stream)).await {
                Ok(response) => response?,
                Err(_) if behind => return Err(Error::WatchError("the watch has fallen silent".into())),
                Err(_) => continue,
            };
            if response.compact_revision() > 0 {
                return Ok(response.compact_revision());
            }
            for write in response.events().iter().filter_map(to_write) {
                let arrival = position.arrive(&write);
                if arrival == Arrival::Rewritten {
                    self.gap(0, RESTORED.to_owned()).await;
                }
                if arrival != Arrival::Repeated {
                    self.deliver(write).await;
                }
                // No wait comes between the delivery and this, so a session that is lost meanwhile repeats nothing.
                self.position = Some(*position);
                wait_for_room(&self.observations).await;
            }
            self.heard = Instant::now();
        }
    }

    async fn deliver(&mut self, write: Write) {
        let revision = write.revision.unwrap_or_default();
        if self.replay.as_ref().is_some_and(|replay| revision > replay.last_revision) {
            self.end_replay().await;
        }
        let Some(replay) = &mut self.replay else {
            // Replayed writes are left out of the counters, where they would make a rate.
            self.traffic.write(&write);
            return self.observations.push(Observation::now(Event::Write(write)));
        };
        let last_revision = replay.last_revision;
        match replay.first_revision {
            None => {
                tracing::info!("replaying revisions {revision} to {last_revision}");
                self.analysis.notify(Notice::ReplayBegins { first_revision: revision, last_revision }).await;
                replay.first_revision = Some(revision);
            }
            Some(first) if replay.reported.elapsed() >= PROGRESS_INTERVAL => {
                replay.reported = Instant::now();
                tracing::info!("replayed {} of {} revisions", revision - first, last_revision - first + 1);
            }
            Some(_) => {}
        }
        self.observations.push(Observation::now(Event::Write(write)));
    }

    async fn end_replay(&mut self) {
        let Some(ReplayState { first_revision, last_revision, .. }) = self.replay else { return };
        if first_revision.is_none() {
            self.analysis.notify(Notice::ReplayBegins { first_revision: last_revision + 1, last_revision }).await;
        }
        self.analysis.notify(Notice::ReplayEnds).await;
        self.replay = None;
        let revisions = first_revision.map_or(0, |first| last_revision - first + 1);
        tracing::info!("replayed {revisions} revisions; watching etcd from revision {}", last_revision + 1);
    }

    async fn skip_to(&mut self, oldest: i64, position: &Position) -> Position {
        let mut next = oldest;
        match &self.replay {
            // This is only where history begins. A delete at that very revision is no longer sent, so a replay
            // of nothing else could wait for ever.
            Some(replay) if replay.first_revision.is_none() && oldest <= replay.last_revision => {
                next += i64::from(oldest == replay.last_revision);
            }
            _ if oldest > position.reached() + 1 => {
                let (first, last) = (position.reached() + 1, oldest - 1);
                let reason = format!("etcd compacted revisions {first} to {last} before levee had seen them");
                self.gap((last - first + 1) as u64, reason).await;
                let last_revision = self.etcd.cluster().borrow().revision;
                self.analysis.notify(Notice::CatchingUp { last_revision }).await;
            }
            _ => {}
        }
        *self.position.insert(Position::at(position.cluster_id, next))
    }

    async fn gap(&self, revisions: u64, reason: String) {
        tracing::warn!("{reason}");
        self.analysis.notify(Notice::Gap { revisions, reason }).await;
    }
}

/// The next response that has events or tells of a compaction.
pub(super) async fn next_events(stream: &mut WatchStream) -> Result<WatchResponse, Error> {
    loop {
        let response = stream.message().await?.ok_or_else(|| Error::WatchError("etcd ended the watch".into()))?;
        if response.compact_revision() > 0 || !response.events().is_empty() {
            return Ok(response);
        }
        if response.canceled() {
            return Err(Error::WatchError(response.cancel_reason().into()));
        }
    }
}

/// A watch does not show a write's condition, so a put is a create if the key was absent and an update if not.
pub(super) fn to_write(event: &etcd_client::Event) -> Option<Write> {
    let kv = event.kv()?;
    let value = || Some(Bytes::copy_from_slice(kv.value()));
    let (operation, value) = match (event.event_type(), kv.version()) {
        (EventType::Delete, _) => (Operation::Delete, None),
        (EventType::Put, 1) => (Operation::Create, value()),
        (EventType::Put, _) => (Operation::Update, value()),
    };
    Some(Write::committed(Bytes::copy_from_slice(kv.key()), operation, value, kv.mod_revision()))
}

/// Unlike the proxy, a watch can wait for the analysis, and so loses nothing to it.
pub(super) async fn wait_for_room(observations: &ObservationQueue) {
    while observations.is_backed_up() {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
