//! levee's own part in the stream of commits: it asks etcd for its revision, and watches what the analysis plans.

mod history;
mod replay;
mod weight;

use std::convert::Infallible;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use etcd_client::{Error, EventType, GetOptions, WatchOptions, WatchStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::history::{RESTORED, Sighting};
use self::replay::Replay;
use self::weight::Scale;
use super::client::{Etcd, Session};
use super::scope;
use crate::analysis::{Analysis, Notice, WatchPlan};
use crate::audit::recall::LogEnd;
use crate::config::{AuditLevel, Live};
use crate::model::{Event, KeyRange, KeySet, Observation, Record, Source, Write};
use crate::queue::ObservationQueue;
use crate::telemetry;

/// After this long away, the time at which a commit arrives says nothing of when it happened.
const AWAY: Duration = Duration::from_secs(5);
/// A member that is cut off from the others keeps a watch open and sends nothing, but answers no poll either.
const POLL_TIMEOUT: Duration = Duration::from_secs(10);

const LOG_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct CommitReader {
    pub(crate) etcd: Etcd,
    pub(crate) config: Live,
    pub(crate) analysis: Analysis,
    pub(crate) observations: ObservationQueue,
    pub(crate) role: Source,
    /// Begin with the revisions that etcd still holds.
    pub(crate) history: bool,
    /// How the audit log ended before this run, once that has been read.
    pub(crate) log_end: watch::Receiver<Option<LogEnd>>,
}

impl CommitReader {
    pub(crate) async fn run(self) {
        tokio::spawn(super::ranges::run(self.etcd.clone(), self.config.clone(), self.analysis.clone()));
        let mut replay = Replay::new(self.analysis.clone(), self.history && !self.analysis.is_watching());
        let mut last = None;
        loop {
            self.set_connected(false).await;
            let session = self.etcd.session().await;
            tokio::select! {
                Err(error) = self.follow(&session, &mut last, &mut replay) => {
                    self.set_connected(false).await;
                    self.etcd.failed(&session, &error).await;
                }
                () = session.lost() => {}
            }
        }
    }

    async fn set_connected(&self, connected: bool) {
        if !connected {
            self.analysis.notify(Notice::Disconnected).await;
        }
        if self.role == Source::Watch {
            telemetry::blind("watch", (!connected).then(|| "levee has no watch on etcd, so it sees no writes.".into()));
        }
    }

    async fn follow(
        &self,
        session: &Session,
        last: &mut Option<Sighting>,
        replay: &mut Replay,
    ) -> Result<Infallible, Error> {
        let prefixes = self.config.borrow().key_map().prefixes().to_vec();
        let scope = scope::find(session, &prefixes).await?;
        let (known, last_put) = self.analysis.position().await;
        let now = self.poll(session, &scope).await?;
        let before = last.filter(|_| known > 0);
        if before.is_some_and(|before| now.cannot_follow(&Sighting { revision: known, ..before }))
            || history::is_rewritten(session, last_put).await?
        {
            replay.end().await;
            self.restored().await;
        } else if before.is_some_and(|before| before.at.elapsed() > AWAY) {
            self.analysis.notify(Notice::CatchingUp { last_revision: now.revision }).await;
        }
        let recorded = if self.analysis.is_watching() { None } else { self.last_recorded(&now).await };
        let start = replay.begin(now.revision, recorded, !scope.is_all());
        self.analysis.notify(Notice::Polled { scope: scope.clone(), start, revision: now.revision }).await;
        if last.replace(now).is_none() && start == now.revision && self.role == Source::Watch {
            tracing::info!("watching etcd from revision {}", start + 1);
        }
        self.set_connected(true).await;
        telemetry::degraded("etcd_reads", None);
        self.analysis.set_watching();
        tokio::select! {
            failed = self.keep_polling(session, &scope, last) => failed,
            failed = self.watch_as_planned(session, &scope, before, replay) => failed,
        }
    }

    /// The revision to resume after. A proxy's log promises other writers' commits only at level `all`.
    async fn last_recorded(&self, now: &Sighting) -> Option<i64> {
        let level = self.config.borrow().audit_level;
        if level == AuditLevel::None || self.role == Source::Proxy && level != AuditLevel::All {
            return None;
        }
        let gap = |reason: &str| self.analysis.record(Record::gap(SystemTime::now(), 0, reason));
        let mut log_end = self.log_end.clone();
        let end = timeout(LOG_TIMEOUT, log_end.wait_for(Option::is_some)).await;
        let LogEnd { time, revision, .. } =
            (*end.inspect_err(|_| gap("the audit log was not read back in time to resume")).ok()?.ok()?)?;
        let away = jiff::Timestamp::now().duration_since(time?).unsigned_abs();
        if history::could_grow(revision?, now.revision, away) {
            return revision;
        }
        gap(RESTORED);
        None
    }

    /// A linearizable read, so that a member which lags is not taken for a restore.
    async fn poll(&self, session: &Session, scope: &KeySet) -> Result<Sighting, Error> {
        let reply =
            timeout(POLL_TIMEOUT, session.kv.clone().get(any_key(scope), Some(GetOptions::new().with_count_only())))
                .await;
        let reply = reply.map_err(|_| Error::WatchError("etcd does not answer".into()))??;
        let header = reply.header().ok_or_else(|| Error::WatchError("etcd sent no header".into()))?;
        let idle_entries = self.etcd.cluster().borrow().idle_entries;
        Ok(Sighting { cluster_id: header.cluster_id(), revision: header.revision(), at: Instant::now(), idle_entries })
    }

    async fn keep_polling(
        &self,
        session: &Session,
        scope: &KeySet,
        last: &mut Option<Sighting>,
    ) -> Result<Infallible, Error> {
        loop {
            let interval = self.config.borrow().ranges.poll_interval.0;
            sleep(interval).await;
            let now = self.poll(session, scope).await?;
            if last.is_some_and(|last| now.cannot_follow(&last)) {
                return Err(Error::WatchError(RESTORED.into()));
            }
            *last = Some(now);
            self.analysis
                .notify(Notice::Polled { scope: scope.clone(), start: now.revision, revision: now.revision })
                .await;
        }
    }

    /// `before` is the last sighting of etcd on an earlier connection.
    async fn watch_as_planned(
        &self,
        session: &Session,
        scope: &KeySet,
        before: Option<Sighting>,
        replay: &mut Replay,
    ) -> Result<Infallible, Error> {
        let (mut plans, mut oldest, mut scale) = (self.analysis.plans(), 0, Scale::new(self.config.borrow().key_map()));
        loop {
            let mut plan = plans.borrow_and_update().clone();
            plan.from_revision = plan.from_revision.max(oldest);
            oldest = tokio::select! {
                compacted = self.relay(session, scope, &plan, replay, &mut scale) => compacted?,
                _ = plans.changed() => continue,
            };
            let now = self.poll(session, scope).await?;
            if let Some(before) = before
                && history::was_bumped(&self.etcd, &before, &now).await
            {
                self.restored().await;
                return Err(Error::WatchError(RESTORED.into()));
            }
            let is_loss = !replay.starts_at(&mut oldest) || replay.resumes;
            self.analysis.notify(Notice::Compacted { through: oldest - 1, is_loss }).await;
            self.analysis.notify(Notice::CatchingUp { last_revision: if is_loss { now.revision } else { 0 } }).await;
            replay.reached(oldest - 1).await;
        }
    }

    /// Passes events on until etcd has compacted the next one, and gives the oldest revision that it still holds.
    async fn relay(
        &self,
        session: &Session,
        scope: &KeySet,
        plan: &WatchPlan,
        replay: &mut Replay,
        scale: &mut Scale,
    ) -> Result<i64, Error> {
        replay.reached(plan.from_revision - 1).await;
        let mut stream = open(session, plan, scope).await?;
        let mut last_revision = plan.from_revision - 1;
        loop {
            let response = replay.unless_idle(stream.message()).await?;
            let response = response.ok_or_else(|| Error::WatchError("etcd ended the watch".into()))?;
            if response.compact_revision() > 0 {
                return Ok(response.compact_revision());
            } else if response.canceled() {
                return Err(Error::WatchError(response.cancel_reason().into()));
            }
            for (event, kv) in response.events().iter().filter_map(|event| Some((event, event.kv()?))) {
                let revision = kv.mod_revision();
                // etcd does not send a delete at the very revision to which it has compacted.
                if plan.keys.is_all() && revision > std::mem::replace(&mut last_revision, revision) + 1 {
                    self.analysis
                        .notify(Notice::Compacted {
                            through: revision - 1,
                            is_loss: !replay.is_starting() || replay.resumes,
                        })
                        .await;
                }
                replay.event(revision).await;
                let value = (event.event_type() == EventType::Put).then(|| Bytes::copy_from_slice(kv.value()));
                let mut write = Write::watched(Bytes::copy_from_slice(kv.key()), value, kv.version(), revision);
                write.leased = kv.lease() != 0;
                let heaviest = (self.role == Source::Proxy).then(|| scale.add(&write, Instant::now())).flatten();
                self.observations.push(Observation::now(Event::Write(write)));
                if let Some(range) = heaviest {
                    self.analysis.notify(Notice::TooHeavy(range)).await;
                    // The new plan ends this watch, and until it comes there is no use in taking more.
                    sleep(Duration::from_secs(1)).await;
                }
                // Unlike the proxy, a watch of levee's own can wait for the analysis, and so loses nothing to it.
                while self.observations.is_backed_up() {
                    sleep(Duration::from_millis(2)).await;
                }
            }
            if plan.keys.is_all() && !response.events().is_empty() {
                replay.reached(last_revision).await;
            }
        }
    }

    async fn restored(&self) {
        self.analysis.notify(Notice::Restored { reason: RESTORED.into() }).await;
    }
}

/// One stream with a watcher for each range. With nothing to watch it stays open with none, since its end shows that
/// etcd has restarted.
async fn open(session: &Session, plan: &WatchPlan, scope: &KeySet) -> Result<WatchStream, Error> {
    let options = |range: &KeyRange| {
        WatchOptions::new().with_range(range.range_end()).with_start_revision(plan.from_revision).with_fragment()
    };
    let Some((first, others)) = plan.keys.ranges().split_first() else {
        let mut stream = session.watch.clone().watch(any_key(scope), None).await?;
        while let Some(response) = stream.message().await?.filter(|response| !response.canceled()) {
            stream.cancel(response.watch_id()).await?;
        }
        return Ok(stream);
    };
    let mut stream = session.watch.clone().watch(&*first.start, Some(options(first))).await?;
    for range in others {
        stream.watch(&*range.start, Some(options(range))).await?;
    }
    Ok(stream)
}

/// A key that levee may read, and that nobody writes.
fn any_key(scope: &KeySet) -> Vec<u8> {
    scope.ranges().first().map(|range| range.start.to_vec()).unwrap_or_default()
}
