//! Decides when findings open and close, and which are silenced.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::detect::blame::by;
use super::detect::detection::{Candidate, Detection};
use super::detect::open::{Cause, StillOpen};
use super::detect::words::in_the_past;
use super::meter::Moment;
use crate::config::findings::FindingSettings;
use crate::kube::key::Resource;
use crate::kube::policy::{self, Role};
use crate::model::{Finding, FindingState, Record, Totals};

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
    /// The second of the last update.
    pub(super) updated: u32,
}

#[derive(Debug)]
struct OpenFinding {
    candidate: Candidate,
    last_true: Moment,
    /// `close_after` counts from here, in time since the analysis started.
    absent_since: Duration,
    /// As it stood when its rate was highest, which is how it is remembered.
    peak: Option<Finding>,
    /// Events and bytes since `totals.end`, too few to show that the trouble goes on.
    trickle: (u64, u64),
}

impl OpenFinding {
    fn new(at: Moment, mut candidate: Candidate) -> Self {
        let now = Timestamp::try_from(at.time).unwrap_or_default();
        candidate.finding.since = Some(now);
        candidate.finding.totals = candidate.detection.flow.map(|flow| {
            let start = now.checked_sub(Duration::from_secs_f64(flow.age.max(0.0))).unwrap_or(now);
            Totals { start, end: now, count: flow.so_far.0, bytes: flow.so_far.1, ..Totals::default() }
        });
        let mut open = Self { candidate, last_true: at, absent_since: at.elapsed, peak: None, trickle: (0, 0) };
        open.note_peak();
        open
    }

    fn confirm(&mut self, at: Moment, new: Candidate) {
        let Finding { since, mut totals, held_back, .. } = self.candidate.finding;
        if let Some((totals, flow)) = totals.as_mut().zip(new.detection.flow) {
            self.trickle = (self.trickle.0 + flow.latest.0, self.trickle.1 + flow.latest.1);
            if flow.latest.0 > 0 && flow.latest.0 as f64 >= flow.pace.amount() / 4.0 {
                let (count, bytes) = std::mem::take(&mut self.trickle);
                let end = Timestamp::try_from(at.time).unwrap_or(totals.end);
                *totals = Totals { end, count: totals.count + count, bytes: totals.bytes + bytes, ..*totals };
            }
        }
        let mut finding = Finding { since, totals, held_back, ..new.finding };
        // What gets through says little of the trouble, so it is still judged as it was before.
        if held_back {
            let old = &mut self.candidate.finding;
            if old.severity > finding.severity {
                (finding.severity, finding.alert) = (old.severity, old.alert.take());
            }
            finding.remedy = old.remedy.take().or(finding.remedy);
        }
        self.candidate = Candidate { finding, ..new };
        (self.last_true, self.absent_since) = (at, self.absent_since.max(at.elapsed));
        self.note_peak();
    }

    fn note_peak(&mut self) {
        let Candidate { finding, detection, .. } = &mut self.candidate;
        if let Some((totals, flow)) = finding.totals.as_mut().zip(detection.flow)
            && flow.pace.amount() >= totals.peak_per_second
        {
            (totals.peak_per_second, totals.peak_bytes_per_second) = (flow.pace.amount(), flow.bytes.amount());
            self.peak = Some(finding.clone());
        }
    }

    /// Its last figures are those of a storm dying away, so it is told by its peak and its totals.
    fn ended(self) -> Finding {
        let Candidate { finding: last, detection, .. } = self.candidate;
        let (Some(peak), Some(totals), Some(flow)) = (self.peak, last.totals, detection.flow) else { return last };
        let summary =
            format!("{}{}.", in_the_past(&detection.object, flow.verb, &totals), by(flow.verb, &last.writers));
        let Finding { severity, alert, cost, evidence, .. } = peak;
        Finding { summary, severity, alert, cost, evidence, ..last }
    }
}

impl FindingTracker {
    /// A finding stays open for as long as its writes are being held or refused.
    pub(super) fn hold_back(&mut self, at: Moment, is_held: impl Fn(&Detection) -> bool) {
        for entry in &mut self.open {
            entry.candidate.finding.held_back = is_held(&entry.candidate.detection);
            if entry.candidate.finding.held_back {
                (entry.last_true, entry.absent_since) = (at, entry.absent_since.max(at.elapsed));
            }
        }
    }

    /// Takes all that is true now. `is_blind_to` says which open findings could be true unseen.
    pub(super) fn update(
        &mut self,
        at: Moment,
        mut found: Vec<Candidate>,
        settings: &FindingSettings,
        is_blind_to: impl Fn(&Candidate) -> bool,
    ) {
        found.iter_mut().for_each(|new| new.finding.silenced = is_silenced(new, settings));
        for mut entry in std::mem::take(&mut self.open) {
            if is_blind_to(&entry.candidate) {
                entry.absent_since = at.elapsed + TIME_TO_SEE_AGAIN;
            }
            let old = &mut entry.candidate;
            let expired = at.elapsed.saturating_sub(entry.absent_since) > settings.close_after.0;
            if is_silenced(old, settings) != old.finding.silenced {
                // It opens anew below, on the other list.
                self.close(at, entry, true);
            } else if let Some(index) = found.iter().position(|new| new.finding.id == old.finding.id) {
                entry.confirm(at, found.remove(index));
                self.open.push(entry);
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
        for new in found {
            let alike = |open: &&Candidate| (open.rank, open.finding.silenced) == (new.rank, new.finding.silenced);
            if self.open().filter(alike).count() < MAX_OF_A_KIND
                && !self.open().any(|open| open.finding.id == new.finding.id)
            {
                let entry = OpenFinding::new(at, new);
                if !entry.candidate.finding.silenced {
                    self.records.push(Record::finding(at.time, entry.candidate.finding.clone(), FindingState::Open));
                }
                self.open.push(entry);
            }
        }
        self.open.sort_by_key(|entry| (entry.candidate.rank, entry.candidate.finding.since));
        self.updated = at.second();
    }

    /// One that was silenced already has no record to close.
    fn close(&mut self, at: Moment, entry: OpenFinding, silenced: bool) {
        if !entry.candidate.finding.silenced {
            let until = Timestamp::try_from(entry.last_true.time).ok();
            let finding = if silenced { entry.candidate.finding } else { entry.ended() };
            self.add_recent(at, Finding { until, silenced, held_back: false, ..finding });
        }
    }

    /// levee is stopping, so nothing may stay open in the log.
    pub(super) fn interrupt(&mut self, at: Moment) {
        for mut entry in std::mem::take(&mut self.open) {
            entry.candidate.finding.unconfirmed_since = Timestamp::try_from(entry.last_true.time).ok();
            self.close(at, entry, false);
        }
    }

    /// Takes earlier runs' findings, the oldest first, and closes those that are still open in the log.
    pub(super) fn recall(&mut self, at: Moment, mut earlier: Vec<(Finding, bool)>) {
        for (finding, _) in earlier.iter_mut().filter(|(_, is_open)| *is_open) {
            finding.unconfirmed_since = finding.until;
            self.records.push(Record::finding(at.time, finding.clone(), FindingState::Closed));
        }
        self.recent.extend(earlier.into_iter().rev().map(|(finding, _)| Arc::new(finding)));
        self.recent.truncate(MAX_RECENT);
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

    pub(super) fn still_open(&self) -> Vec<StillOpen<'_>> {
        self.open()
            .map(|Candidate { finding, detection: it, .. }| StillOpen {
                finding,
                cause: it.cause,
                row: it.row,
                members: &it.members,
            })
            .collect()
    }
}

/// Whether `new` is a newer or more specific account of the same writes.
fn replaces(Candidate { detection: new, .. }: &Candidate, Candidate { detection: old, .. }: &Candidate) -> bool {
    match (new.cause, old.cause) {
        (_, Cause::Pattern) if old.row.is_some_and(|row| new.members.contains(&row)) => true,
        (Cause::Conflicts, Cause::Rate) | (Cause::Rate | Cause::Pattern, Cause::Rate | Cause::Pattern) => {
            new.key == old.key
        }
        (Cause::Churn, Cause::Rate | Cause::Pattern) => policy::of(Resource::named(&old.resource)).1 == Role::Allocator,
        _ => false,
    }
}

fn is_silenced(Candidate { finding, detection, .. }: &Candidate, settings: &FindingSettings) -> bool {
    let main_namespace = detection.main_namespace.as_deref().filter(|_| detection.cause != Cause::Quota);
    let namespace = finding.namespace.as_deref().or(main_namespace);
    settings.silences(&finding.kind, &finding.resource, namespace, finding.key.as_deref())
}
