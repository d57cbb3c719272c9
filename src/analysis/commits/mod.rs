//! The one stream of commits: every commit in etcd, once, and in order for its key.
//!
//! Commits come from three places: the replies to this proxy's own writes, clients' watches that pass through it,
//! and a watch of levee's own. [`ledger`] knows which have come, and [`plan`] what that watch must bring.

mod ledger;
mod plan;
mod replies;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use self::ledger::{Ledger, Place};
use self::plan::Planner;
pub(crate) use self::plan::{ClientWatch, WatchPlan};
use self::replies::WaitingReplies;
use super::meter::Moment;
use crate::model::{KeyRange, KeySet, Source, Write};

/// How long an event waits for a reply to show that its commit is this proxy's own.
const WAIT_FOR_REPLY: Duration = Duration::from_millis(400);
/// How long a reply waits for its event, or for the commits before it.
const WAIT_FOR_EVENT: Duration = Duration::from_secs(2);
/// For each of those two kinds of waiting. Past either, the oldest goes on at once.
const MAX_WAITING_BYTES: usize = 3 << 20;
const MAX_WAITING: usize = 2000;

pub(crate) struct CommitStream {
    role: Source,
    ledger: Ledger,
    planner: Planner,
    /// Replies whose commits are not in the ledger yet.
    replies: WaitingReplies,
    /// In the ledger, and not yet taken. One that no reply has matched has [`Source::Watch`].
    admitted: VecDeque<(Moment, Write)>,
    admitted_bytes: usize,
    last_put: Option<LastPut>,
}

/// To check after a reconnection that etcd still has the same history.
#[derive(Clone)]
pub(crate) struct LastPut {
    pub(crate) key: Bytes,
    pub(crate) value: Bytes,
    pub(crate) revision: i64,
}

impl CommitStream {
    pub(super) fn new(role: Source) -> Self {
        let (ledger, replies, admitted, admitted_bytes, last_put) = Default::default();
        Self { role, ledger, planner: Planner::new(role), replies, admitted, admitted_bytes, last_put }
    }

    /// Takes the reply to a write that committed. Gives it back if its commit has been taken as another's already.
    pub(super) fn reply(&mut self, at: Moment, reply: Write) -> Option<Write> {
        let place = self.ledger.place(&reply);
        if self.ledger.has(place) {
            let Some(index) = self.find_admitted(&reply) else { return Some(reply) };
            self.amend(index, |event| merge(event, reply));
        } else if self.replies.len() == 0 && self.is_due(place, &reply) {
            self.admit(at, place, reply);
        } else if self.planner.sees(&reply.key) && !self.ledger.is_forgotten(place) {
            self.ledger.heard_of(place.0);
            self.replies.insert(place, at, reply);
            self.admit_replies(at);
        } else {
            self.admit(at, place, reply);
        }
        None
    }

    /// Only a watch can say which keys a delete of a range removed. False if none will.
    pub(super) fn range_deleted(&mut self, at: Moment, reply: &Write) -> bool {
        self.planner.saw_other_writer(at);
        self.ledger.heard_of(reply.revision.unwrap_or_default());
        self.planner.sees(&reply.key)
    }

    /// Takes an event of a client's watch.
    pub(super) fn tapped(&mut self, at: Moment, event: Write) {
        let place = self.ledger.place(&event);
        self.ledger.heard_of(place.0);
        if self.ledger.has(place) {
            // levee's own watch was first, but asks for no previous value.
            if let Some(index) = self.find_admitted(&event).filter(|_| event.previous_value.is_some()) {
                self.amend(index, |first| {
                    (first.previous_revision, first.previous_value) = (event.previous_revision, event.previous_value)
                });
            }
            return;
        }
        // A new watcher may be ahead of levee's own watch, which is still bringing that key's earlier commits.
        if self.ledger.is_next(place.0) || !self.planner.relies_on_own_watch(&event.key) {
            self.new_event(at, place, event);
        }
    }

    /// Takes an event of levee's own watch.
    pub(super) fn event(&mut self, at: Moment, event: Write) {
        let place = self.ledger.place(&event);
        if !self.ledger.has(place) {
            self.new_event(at, place, event);
        }
    }

    fn new_event(&mut self, at: Moment, place: Place, mut event: Write) {
        if self.ledger.is_forgotten(place) {
            return;
        }
        // The key's earlier commits may be older than the watcher, so that only their replies will come.
        while let Some((at, reply)) = self.replies.take_earlier(&event) {
            self.admit(at, self.ledger.place(&reply), reply);
        }
        if let Some((_, reply)) = self.replies.take(place) {
            merge(&mut event, reply);
        }
        self.planner.saw_event(at, place.0);
        self.admit(at, place, event);
        self.admit_replies(at);
    }

    /// A reply stands for its commit once all earlier ones have come, unless an event with the previous value is due.
    fn is_due(&self, (revision, _): Place, reply: &Write) -> bool {
        self.ledger.is_next(revision) && !self.planner.is_tapped(&reply.key)
    }

    fn admit_replies(&mut self, now: Moment) {
        while let Some((place, (at, reply))) = self.replies.first() {
            let has_room = self.replies.bytes <= MAX_WAITING_BYTES && self.replies.len() <= MAX_WAITING;
            if !self.is_due(place, reply) && has_room && now.elapsed < at.elapsed + WAIT_FOR_EVENT {
                return;
            }
            self.replies.take(place).into_iter().for_each(|(at, reply)| self.admit(at, place, reply));
        }
    }

    fn find_admitted(&self, commit: &Write) -> Option<usize> {
        self.admitted.iter().rposition(|(_, other)| other.revision == commit.revision && other.key == commit.key)
    }

    fn amend(&mut self, index: usize, change: impl FnOnce(&mut Write)) {
        let (_, commit) = &mut self.admitted[index];
        self.admitted_bytes -= commit.memory();
        change(commit);
        self.admitted_bytes += commit.memory();
    }

    fn admit(&mut self, at: Moment, place: Place, commit: Write) {
        self.ledger.add(place);
        if let Some(value) = &commit.value
            && self.last_put.as_ref().is_none_or(|last| last.revision <= place.0)
        {
            self.last_put = Some(LastPut { key: commit.key.clone(), value: value.clone(), revision: place.0 });
        }
        self.admitted_bytes += commit.memory();
        self.admitted.push_back((at, commit));
    }

    /// The next commit that is ready, with the moment at which it was seen. With `flush`, all are.
    pub(super) fn take(&mut self, now: Moment, flush: bool) -> Option<(Moment, Write)> {
        self.admit_replies(if flush { Moment { elapsed: Duration::MAX, ..now } } else { now });
        let hurried = flush || self.admitted_bytes > MAX_WAITING_BYTES || self.admitted.len() > MAX_WAITING;
        let is_ready = |(at, commit): &mut (Moment, Write)| {
            commit.source == self.role || hurried || now.elapsed >= at.elapsed + WAIT_FOR_REPLY
        };
        let (at, commit) = self.admitted.pop_front_if(is_ready)?;
        self.admitted_bytes -= commit.memory();
        if commit.source == Source::Watch {
            self.planner.saw_other_writer(now);
        }
        Some((at, commit))
    }

    /// etcd is at `revision`, and levee may watch `scope`. The first time, the stream starts after `start`.
    pub(super) fn polled(&mut self, scope: KeySet, start: i64, revision: i64) {
        self.ledger.start(start);
        self.ledger.heard_of(revision);
        self.planner.polled(scope, revision);
    }

    pub(super) fn disconnected(&mut self) {
        self.planner.disconnected();
    }

    /// Gives up on all that has not come up to `revision`, and says how many revisions that is.
    pub(super) fn skip_to(&mut self, revision: i64) -> u64 {
        self.ledger.skip_to(revision)
    }

    /// etcd has another history now. The next poll starts the stream anew.
    pub(super) fn restored(&mut self) {
        let watches = std::mem::take(&mut self.planner.client_watches);
        (self.ledger, self.planner, self.last_put) = (Ledger::default(), Planner::new(self.role), None);
        self.planner.set_client_watches(watches);
    }

    /// The queue has shed observations. To fetch those again would only add to the load.
    pub(super) fn overloaded(&mut self, at: Moment) {
        self.planner.overloaded(at);
    }

    /// The analysis has a backlog.
    pub(super) fn behind(&mut self, at: Moment) {
        self.planner.behind(at);
    }

    /// levee's own watch brings too many bytes, most of them from `range`. True if it now leaves that out.
    pub(super) fn too_heavy(&mut self, at: Moment, range: KeyRange) -> bool {
        self.planner.too_heavy(at, range, self.has_unmatched())
    }

    /// To be called several times a second. If commits were given up on, gives their number, or zero if that is unknown.
    pub(super) fn replan(&mut self, at: Moment) -> Option<u64> {
        let has_unmatched = self.has_unmatched();
        self.planner.update(at, &mut self.ledger, has_unmatched);
        self.ledger.lost.take()
    }

    fn has_unmatched(&self) -> bool {
        self.admitted.iter().any(|(_, commit)| commit.source == Source::Watch)
    }

    pub(super) fn set_client_watches(&mut self, watches: Vec<ClientWatch>) {
        self.planner.set_client_watches(watches);
    }

    pub(super) fn plan(&self) -> &WatchPlan {
        &self.planner.plan
    }

    /// Whether other writers' commits to `key` are in the stream.
    pub(super) fn sees(&self, key: &[u8]) -> bool {
        self.planner.sees(key)
    }

    pub(super) fn sees_all(&self) -> bool {
        self.planner.watchable.is_all()
    }

    /// The ranges that levee's own watch leaves out for being too heavy.
    pub(super) fn resting(&self) -> impl Iterator<Item = &KeyRange> {
        self.planner.resting.iter().map(|(range, _)| range)
    }

    /// Every commit up to this revision has been taken. Absent until etcd has answered.
    pub(super) fn through(&self) -> Option<i64> {
        let waiting = self.admitted.iter().filter_map(|(_, commit)| Some(commit.revision? - 1));
        Some(waiting.fold(self.ledger.frontier?, i64::min))
    }

    /// The highest revision heard of, and the last put.
    pub(crate) fn position(&self) -> (i64, Option<LastPut>) {
        (self.ledger.highest, self.last_put.clone())
    }
}

/// Adds what only the proxy knows of a commit.
fn merge(event: &mut Write, reply: Write) {
    (event.source, event.operation, event.limited) = (reply.source, reply.operation, reply.limited);
    event.leased |= reply.leased;
    (event.shielded, event.is_later_in_txn) = (reply.shielded, reply.is_later_in_txn);
    event.previous_revision = event.previous_revision.or(reply.previous_revision);
}
