//! `levee watch --history`, and catching up after a restart: says where the replay begins and ends, and logs its progress.

use std::time::{Duration, Instant};

use crate::analysis::{Analysis, Notice};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
/// Where the last revision may be another tenant's, a replay ends after this long without an event.
const IDLE: Duration = Duration::from_secs(5);

pub(super) struct Replay {
    analysis: Analysis,
    wanted: bool,
    /// It takes up from the audit log's last revision, so whatever etcd no longer holds is lost.
    pub(super) resumes: bool,
    running: Option<RunningReplay>,
}

struct RunningReplay {
    /// Not known until etcd sends its oldest event.
    first_revision: Option<i64>,
    last_revision: i64,
    ends_when_idle: bool,
    reported: Instant,
}

impl Replay {
    pub(super) fn new(analysis: Analysis, wanted: bool) -> Self {
        Self { analysis, wanted, resumes: false, running: None }
    }

    /// Gives the revision after which the stream starts, if it has not yet. etcd's first write makes revision 2.
    pub(super) fn begin(&mut self, last_revision: i64, recorded: Option<i64>, ends_when_idle: bool) -> i64 {
        let history = std::mem::take(&mut self.wanted).then_some(1);
        let Some(start) = history.or(recorded.filter(|recorded| *recorded < last_revision)) else {
            return last_revision;
        };
        self.resumes = history.is_none();
        self.running =
            Some(RunningReplay { first_revision: None, last_revision, ends_when_idle, reported: Instant::now() });
        start
    }

    pub(super) fn is_starting(&self) -> bool {
        self.running.as_ref().is_some_and(|replay| replay.first_revision.is_none())
    }

    /// Whether a compaction up to `oldest` is only where history begins. If so, it may move `oldest` on: a delete at
    /// that very revision is no longer sent, and a replay of nothing else would wait for ever.
    pub(super) fn starts_at(&self, oldest: &mut i64) -> bool {
        let replay = self.running.as_ref().filter(|replay| self.is_starting() && *oldest <= replay.last_revision);
        replay.inspect(|replay| *oldest += i64::from(*oldest == replay.last_revision)).is_some()
    }

    /// To be called before each event is passed on.
    pub(super) async fn event(&mut self, revision: i64) {
        let Some(replay) = &mut self.running else { return };
        let last_revision = replay.last_revision;
        match replay.first_revision {
            _ if revision > last_revision => self.end().await,
            None => {
                tracing::info!("replaying revisions {revision} to {last_revision}");
                replay.first_revision = Some(revision);
                self.analysis.notify(Notice::ReplayBegins { first_revision: revision, last_revision }).await;
            }
            Some(first) if replay.reported.elapsed() >= PROGRESS_INTERVAL => {
                replay.reported = Instant::now();
                tracing::info!("replayed {} of {} revisions", revision - first, last_revision - first + 1);
            }
            Some(_) => {}
        }
    }

    /// Every event up to `revision` has been passed on.
    pub(super) async fn reached(&mut self, revision: i64) {
        if self.running.as_ref().is_some_and(|replay| revision >= replay.last_revision) {
            self.end().await;
        }
    }

    pub(super) async fn unless_idle<T>(&mut self, next: impl Future<Output = T>) -> T {
        let mut next = std::pin::pin!(next);
        if self.running.as_ref().is_some_and(|replay| replay.ends_when_idle) {
            match tokio::time::timeout(IDLE, &mut next).await {
                Ok(next) => return next,
                Err(_) => self.end().await,
            }
        }
        next.await
    }

    pub(super) async fn end(&mut self) {
        let Some(RunningReplay { first_revision, last_revision, .. }) = self.running else { return };
        if first_revision.is_none() {
            self.analysis.notify(Notice::ReplayBegins { first_revision: last_revision + 1, last_revision }).await;
        }
        self.analysis.notify(Notice::ReplayEnds).await;
        self.running = None;
        let revisions = first_revision.map_or(0, |first| last_revision - first + 1);
        tracing::info!("replayed {revisions} revisions; watching etcd from revision {}", last_revision + 1);
    }
}
