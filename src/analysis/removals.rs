//! Revisions that remove many keys at once, and lease revocations. Only the stream of commits can name their keys.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::time::Duration;

use hashbrown::HashSet;

use super::meter::Moment;
use crate::kube::key::{Resource, shown};
use crate::kube::policy;
use crate::model::{Operation, Outcome, Record, RecordBody, RemovalRecord, Revocation, Source, Write};

/// How long after its last delete a revision is taken to be whole.
const SETTLE: Duration = Duration::from_secs(1);
/// How long a revocation waits for the stream to reach it.
const WAIT_FOR_STREAM: Duration = Duration::from_secs(5);
const MAX_LISTED_KEYS: usize = 64;
const MAX_REVISIONS: usize = 1024;
/// Between this many and twice as many keys are known to be on a lease.
const MAX_LEASED: usize = 50_000;

#[derive(Default)]
pub(super) struct Removals {
    /// The deletes that no reply has explained, by revision.
    recent: BTreeMap<i64, Removed>,
    revocations: Vec<(Moment, Revocation)>,
    /// Hashes of keys, the newer first.
    leased: [HashSet<u64>; 2],
}

struct Removed {
    /// When its last delete was seen, and when that left the stream.
    at: Moment,
    replayed: bool,
    record: RemovalRecord,
    all_leased: bool,
    /// A delete of a range has its own record.
    is_recorded: bool,
}

impl Removals {
    /// Takes every commit. True for a delete that may be the end of a lease.
    pub(super) fn commit(&mut self, at: Moment, replayed: bool, write: &Write, resource: Resource<'_>) -> bool {
        let Some(revision) = write.revision.filter(|_| write.range_end.is_empty()) else { return false };
        let id = || foldhash::quality::FixedState::default().hash_one(&write.key);
        let was_leased =
            self.leased.iter_mut().filter(|keys| !keys.is_empty()).fold(false, |was, keys| keys.remove(&id()) | was);
        if write.leased && !policy::expires(resource) {
            if self.leased[0].len() >= MAX_LEASED {
                self.leased = [HashSet::new(), std::mem::take(&mut self.leased[0])];
            }
            self.leased[0].insert(id());
        }
        if write.operation != Operation::Delete || write.source != Source::Watch {
            return false;
        }
        let (leased, key) = (was_leased || policy::expires(resource), shown(&write.key));
        let removed = self.at(revision, at);
        (removed.at, removed.replayed, removed.all_leased) = (at, replayed, removed.all_leased && leased);
        let record = &mut removed.record;
        *record.deleted.get_or_insert(0) += 1;
        record.key = record.key.take().into_iter().chain([key.clone()]).min();
        record.last_key = record.last_key.take().max(Some(key.clone()));
        record.keys.extend((record.keys.len() < MAX_LISTED_KEYS).then_some(key));
        leased
    }

    pub(super) fn range_deleted(&mut self, at: Moment, revision: i64) {
        self.at(revision, at).is_recorded = true;
    }

    pub(super) fn revoked(&mut self, at: Moment, revocation: Revocation) {
        self.revocations.push((at, revocation));
    }

    fn at(&mut self, revision: i64, at: Moment) -> &mut Removed {
        let record = RemovalRecord { revision: Some(revision), ..RemovalRecord::default() };
        let new = Removed { at, replayed: false, record, all_leased: true, is_recorded: false };
        self.recent.entry(revision).or_insert(new)
    }

    /// Adds the records that are due by `now`; with no time, all. The stream has every commit `through` a revision.
    pub(super) fn settle(&mut self, now: Option<Moment>, through: Option<i64>, records: &mut Vec<Record>) {
        let is_past = |at: Moment, wait| now.is_none_or(|now| now.elapsed >= at.elapsed + wait);
        let has_come = |revision: Option<i64>| revision.is_some() && revision <= through;
        let too_many = self.revocations.len() > MAX_REVISIONS;
        let recent = &mut self.recent;
        self.revocations.retain(|(at, Revocation { lease, outcome, revision, sent })| {
            let latest = revision.and_then(|revision| recent.get(&revision)).map_or(*at, |removed| removed.at);
            let wait = if has_come(*revision) || revision.is_none() { SETTLE } else { WAIT_FOR_STREAM };
            if !too_many && !is_past(latest, wait) {
                return true;
            }
            // A lease without keys makes no revision, and its reply has that of an earlier commit.
            let own = revision.filter(|revision| recent.get(revision).is_some_and(|it| it.at.time >= *sent));
            let deleted = (has_come(*revision) || *outcome == Outcome::Failed).then_some(0);
            let found = own.and_then(|revision| recent.remove(&revision)).map(|removed| removed.record);
            let found = found.unwrap_or(RemovalRecord { deleted, ..RemovalRecord::default() });
            let record = RemovalRecord {
                lease: Some(format!("{lease:016x}")),
                outcome: Some(*outcome),
                source: Some(Source::Proxy),
                ..found
            };
            records.push(Record::new(at.time, RecordBody::Removal(Box::new(record))));
            false
        });
        let mut excess = self.recent.len().saturating_sub(MAX_REVISIONS);
        let is_due = |revision: &i64, removed: &mut Removed| {
            let is_excess = excess > 0;
            excess = excess.saturating_sub(1);
            let is_awaited = self.revocations.iter().any(|(_, revocation)| revocation.revision == Some(*revision));
            is_excess || !is_awaited && is_past(removed.at, SETTLE * 2)
        };
        for (_, Removed { at, replayed, record, all_leased, is_recorded }) in self.recent.extract_if(.., is_due) {
            if record.deleted > Some(1) && !all_leased && !is_recorded {
                let record = RemovalRecord { outcome: Some(Outcome::Committed), source: Some(Source::Watch), ..record };
                records.push(Record::new((!replayed).then_some(at.time), RecordBody::Removal(Box::new(record))));
            }
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.recent.len().max(self.revocations.len()) > 2 * MAX_REVISIONS
    }
}
