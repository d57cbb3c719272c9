//! The book of findings: opens, closes, silences and audits them.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;

use super::auditing::Auditor;
use super::meter::Moment;
use crate::config::findings::FindingSettings;
use crate::model::{Finding, Kind};

/// Each open finding is a metric series, so there is a cap; being for each kind, it lets no kind crowd out another.
const MAX_OF_A_KIND: usize = 32;
const MAX_RECENT: usize = 200;

#[derive(Debug, Default)]
pub(super) struct Book {
    open: Vec<Entry>,
    recent: VecDeque<Arc<Finding>>,
}

#[derive(Debug)]
struct Entry {
    finding: Finding,
    last_true: Moment,
}

impl Finding {
    fn is(&self, kind: Kind, resource: &str, namespace: Option<&str>, key: Option<&str>) -> bool {
        // There is one quota, whichever resource is filling it.
        self.kind == kind
            && (kind == Kind::QuotaForecast
                || (self.key.as_deref() == key && self.resource == resource && self.namespace.as_deref() == namespace))
    }

    fn is_same(&self, other: &Self) -> bool {
        self.is(other.kind, &other.resource, other.namespace.as_deref(), other.key.as_deref())
    }

    /// Whether this is a newer or more specific account of the same writes.
    fn replaces(&self, other: &Self) -> bool {
        match self.kind {
            Kind::ConflictStorm => other.kind == Kind::HotKey && self.key == other.key,
            Kind::RangeChurn => other.kind.is_a_pattern() && super::detect::is_allocator(&other.resource),
            kind => kind.is_a_pattern() && other.kind.is_a_pattern() && self.key == other.key,
        }
    }

    fn is_silenced(&self, settings: &FindingSettings) -> bool {
        let main_namespace = || self.evidence.get("main_namespace")?.as_str();
        let namespace = self.namespace.as_deref().or_else(main_namespace);
        settings.silences(self.kind, &self.resource, namespace, self.key.as_deref())
    }
}

impl Book {
    pub(super) fn is_open(&self, kind: Kind, resource: &str, namespace: Option<&str>, key: Option<&str>) -> bool {
        self.open.iter().any(|entry| entry.finding.is(kind, resource, namespace, key))
    }

    /// Takes all that is true now.
    pub(super) fn update(
        &mut self,
        at: Moment,
        mut found: Vec<Finding>,
        settings: &FindingSettings,
        auditor: &Auditor,
    ) {
        for entry in std::mem::take(&mut self.open) {
            let Entry { finding, last_true } = &entry;
            let still = found.iter().position(|new| new.is_same(finding));
            let expired = at.elapsed.saturating_sub(last_true.elapsed) > settings.close_after.0;
            // As a storm dies away the evidence for its pattern goes first, which is no reason to rename it.
            let fading = |new: &Finding| new.kind == Kind::HotKey && finding.replaces(new);
            if still.is_none() && !expired {
                found.retain(|new| !fading(new));
            }
            if finding.is_silenced(settings) {
                self.close(at, entry, auditor);
            } else if let Some(index) = still {
                let finding = Finding { since: finding.since, ..found.remove(index) };
                self.open.push(Entry { finding, last_true: at });
            } else if expired || found.iter().any(|new| new.replaces(finding)) {
                self.close(at, entry, auditor);
            } else {
                self.open.push(entry);
            }
        }
        found.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        for mut finding in found.into_iter().filter(|finding| !finding.is_silenced(settings)) {
            let of_its_kind = self.open.iter().filter(|entry| entry.finding.kind == finding.kind);
            if of_its_kind.clone().count() < MAX_OF_A_KIND && !of_its_kind.clone().any(|e| e.finding.is_same(&finding))
            {
                finding.since = Timestamp::try_from(at.time).ok();
                auditor.finding(at.time, &finding, true);
                self.open.push(Entry { finding, last_true: at });
            }
        }
        self.open.sort_by_key(|entry| (entry.finding.kind, entry.finding.since));
    }

    fn close(&mut self, at: Moment, Entry { mut finding, last_true }: Entry, auditor: &Auditor) {
        finding.until = Timestamp::try_from(last_true.time).ok();
        self.shelve(at, finding, auditor);
    }

    /// What replayed history shows was never open here, and has no times.
    pub(super) fn add_replayed(
        &mut self,
        at: Moment,
        mut found: Vec<Finding>,
        settings: &FindingSettings,
        auditor: &Auditor,
    ) {
        found.retain(|finding| !finding.is_silenced(settings));
        found.sort_by(|a, b| a.kind.cmp(&b.kind).then(weight(b).total_cmp(&weight(a))));
        for of_a_kind in found.chunk_by(|a, b| a.kind == b.kind).rev() {
            for finding in of_a_kind.iter().take(MAX_OF_A_KIND).rev() {
                self.shelve(at, finding.clone().with("replayed", true), auditor);
            }
        }
    }

    fn shelve(&mut self, at: Moment, finding: Finding, auditor: &Auditor) {
        auditor.finding(at.time, &finding, false);
        self.recent.truncate(MAX_RECENT - 1);
        self.recent.push_front(Arc::new(finding));
    }

    pub(super) fn open(&self) -> impl Iterator<Item = &Finding> {
        self.open.iter().map(|entry| &entry.finding)
    }

    pub(super) fn recent(&self) -> Vec<Arc<Finding>> {
        self.recent.iter().cloned().collect()
    }
}

/// Which findings of a kind to keep when there are too many.
fn weight(finding: &Finding) -> f64 {
    let figure = |name: &&str| finding.evidence.get(*name)?.as_f64();
    ["bytes_per_second", "bytes", "misses_per_second"].iter().find_map(figure).unwrap_or(0.0)
}
