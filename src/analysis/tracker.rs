//! Decides when findings open and close, and which are silenced.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::detect::detection::{Candidate, Cause};
use super::meter::Moment;
use super::table::Id;
use crate::config::findings::FindingSettings;
use crate::kube::key::Resource;
use crate::kube::policy::{self, Role};
use crate::model::{Finding, FindingState, Record};

/// Each open finding is a metric series, so there is a cap. It is for each kind, so that no kind crowds out another.
const MAX_OF_A_KIND: usize = 32;
const MAX_RECENT: usize = 200;
/// After levee was blind, clients need this long to reconnect, and their rates to show again.
const TIME_TO_SEE_AGAIN: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(crate) struct FindingTracker {
    /// Silenced ones included.
    open: Vec<OpenFinding>,
    recent: VecDeque<Arc<Finding>>,
    /// Not yet taken for the audit log.
    pub(super) records: Vec<Record>,
}

#[derive(Debug)]
struct OpenFinding {
    candidate: Candidate,
    last_true: Moment,
    /// `close_after` counts from here, in time since the analysis started.
    absent_since: Duration,
}

impl FindingTracker {
    /// Takes all that is true now. `is_blind_to` says, by rank, which kinds could be true unseen.
    pub(super) fn update(
        &mut self,
        at: Moment,
        mut found: Vec<Candidate>,
        settings: &FindingSettings,
        is_blind_to: impl Fn(usize) -> bool,
    ) {
        found.iter_mut().for_each(|new| new.finding.silenced = is_silenced(new, settings));
        for mut entry in std::mem::take(&mut self.open) {
            if is_blind_to(entry.candidate.rank) {
                entry.absent_since = at.elapsed + TIME_TO_SEE_AGAIN;
            }
            let old = &mut entry.candidate;
            let expired = at.elapsed.saturating_sub(entry.absent_since) > settings.close_after.0;
            if is_silenced(old, settings) != old.finding.silenced {
                // It opens anew below, on the other list.
                self.close(at, entry, true);
            } else if let Some(index) = found.iter().position(|new| is_same(new, old)) {
                let since = old.finding.since;
                *old = found.remove(index);
                old.finding.since = since;
                self.open.push(OpenFinding {
                    last_true: at,
                    absent_since: entry.absent_since.max(at.elapsed),
                    ..entry
                });
            } else {
                // As a storm dies away, the evidence for its pattern goes first. That is no reason to rename it.
                found.retain(|new| expired || !(new.detection.cause == Cause::Rate && replaces(old, new)));
                if entry.absent_since > at.elapsed {
                    old.finding.unconfirmed_since = Timestamp::try_from(entry.last_true.time).ok();
                }
                if expired || found.iter().any(|new| replaces(new, old)) {
                    self.close(at, entry, false);
                } else {
                    self.open.push(entry);
                }
            }
        }
        found.sort_by(|a, b| b.detection.weight.total_cmp(&a.detection.weight));
        for mut new in found {
            let alike = |open: &&Candidate| (open.rank, open.finding.silenced) == (new.rank, new.finding.silenced);
            if self.open().filter(alike).count() < MAX_OF_A_KIND && !self.open().any(|open| is_same(open, &new)) {
                new.finding.since = Timestamp::try_from(at.time).ok();
                if !new.finding.silenced {
                    self.records.push(Record::finding(at.time, new.finding.clone(), FindingState::Open));
                }
                self.open.push(OpenFinding { candidate: new, last_true: at, absent_since: at.elapsed });
            }
        }
        self.open.sort_by_key(|entry| (entry.candidate.rank, entry.candidate.finding.since));
    }

    /// One that was silenced already has no record to close.
    fn close(&mut self, at: Moment, OpenFinding { candidate, last_true, .. }: OpenFinding, silenced: bool) {
        if !candidate.finding.silenced {
            let until = Timestamp::try_from(last_true.time).ok();
            self.add_recent(at, Finding { until, silenced, ..candidate.finding });
        }
    }

    /// What replayed history shows was never open here, and has no times.
    pub(super) fn add_replayed(&mut self, at: Moment, mut found: Vec<Candidate>, settings: &FindingSettings) {
        found.retain(|candidate| !is_silenced(candidate, settings));
        found.sort_by(|a, b| a.rank.cmp(&b.rank).then(b.detection.weight.total_cmp(&a.detection.weight)));
        for of_a_kind in found.chunk_by(|a, b| a.rank == b.rank).rev() {
            of_a_kind.iter().take(MAX_OF_A_KIND).rev().for_each(|it| self.add_recent(at, it.finding.clone()));
        }
    }

    fn add_recent(&mut self, at: Moment, finding: Finding) {
        self.records.push(Record::finding(at.time, finding.clone(), FindingState::Closed));
        self.recent.truncate(MAX_RECENT - 1);
        self.recent.push_front(Arc::new(finding));
    }

    pub(super) fn open(&self) -> impl Iterator<Item = &Candidate> {
        self.open.iter().map(|entry| &entry.candidate)
    }

    pub(super) fn recent(&self) -> Vec<Arc<Finding>> {
        self.recent.iter().cloned().collect()
    }

    /// Whether a finding about how often this key is written is open.
    pub(super) fn explains_writes(&self, key: Id) -> bool {
        self.open().any(|open| open.detection.row == Some(key) && open.detection.cause != Cause::Other)
    }
}

fn is_same(one: &Candidate, other: &Candidate) -> bool {
    let Finding { kind, resource, namespace, key, .. } = &other.finding;
    (one.detection.cause, other.detection.cause) == (Cause::Quota, Cause::Quota)
        || one.finding.is(kind, resource, namespace.as_deref(), key.as_deref())
}

/// Whether `new` is a newer or more specific account of the same writes.
fn replaces(Candidate { detection: new, .. }: &Candidate, Candidate { detection: old, .. }: &Candidate) -> bool {
    match (new.cause, old.cause) {
        (Cause::Conflicts, Cause::Rate) | (Cause::Rate | Cause::Pattern, Cause::Rate | Cause::Pattern) => {
            new.key == old.key
        }
        (Cause::Churn, Cause::Rate | Cause::Pattern) => policy::of(Resource::named(&old.resource)).1 == Role::Allocator,
        _ => false,
    }
}

fn is_silenced(Candidate { finding, detection, .. }: &Candidate, settings: &FindingSettings) -> bool {
    let namespace = finding.namespace.as_deref().or(detection.main_namespace.as_deref());
    settings.silences(&finding.kind, &finding.resource, namespace, finding.key.as_deref())
}
