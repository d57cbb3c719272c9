//! Counts over time, and by resource and namespace.
//!
//! Three accounts may cover the same writes: their own records, the proxies' minutes, and a watch's minutes. Each can
//! miss writes and none counts one twice, so the one with the most is taken.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::filter::{Filter, namespace_of};
use crate::audit::reader::AuditEntry;
use crate::model::{MinuteRow, REST, WriteCounts};

/// Past this, steps are made twice as long.
const MAX_STEPS: usize = 10_000;
const MAX_GROUPS: usize = 8192;

type Accounts = [WriteCounts; 3];

pub(crate) struct TrafficSeries {
    pub(crate) step_seconds: i64,
    steps: BTreeMap<i64, Accounts>,
    groups: BTreeMap<(String, String), Accounts>,
    pub(crate) has_minutes: bool,
}

#[derive(Serialize)]
pub(crate) struct TimeStep {
    pub(crate) time: Timestamp,
    #[serde(flatten)]
    pub(crate) counts: WriteCounts,
}

impl TrafficSeries {
    pub(crate) fn new(step: Duration) -> Self {
        let step_seconds = step.as_secs().clamp(1, u32::MAX.into()) as i64;
        Self { step_seconds, steps: BTreeMap::new(), groups: BTreeMap::new(), has_minutes: false }
    }

    /// Takes a record that has passed the `filter`.
    pub(crate) fn add(&mut self, entry: &AuditEntry<'_>, filter: &Filter) {
        if let Some(counts) = entry.write_counts() {
            self.count(0, entry.time, &entry.resource, namespace_of(entry).unwrap_or_default(), counts);
        } else if entry.record_type == "minute" {
            self.has_minutes = true;
            let account = if entry.source == "watch" { 2 } else { 1 };
            let time = entry.since.filter(|_| self.step_seconds % 60 == 0);
            for row in entry.rows.iter().filter(|row| filter.admits_row(row)) {
                self.count(account, time, &row.resource, &row.namespace, row.counts);
            }
        }
    }

    fn count(&mut self, account: usize, time: Option<Timestamp>, resource: &str, namespace: &str, counts: WriteCounts) {
        let cut = |text: &str| text[..text.floor_char_boundary(256)].to_owned();
        let mut group = (cut(resource), cut(namespace));
        if self.groups.len() >= MAX_GROUPS && !self.groups.contains_key(&group) {
            group = (REST.into(), REST.into());
        }
        self.groups.entry(group).or_default()[account].add(counts);
        if let Some(time) = time {
            self.steps.entry(time.as_second().div_euclid(self.step_seconds)).or_default()[account].add(counts);
            self.widen_to(MAX_STEPS);
        }
    }

    pub(crate) fn widen_to(&mut self, max_steps: usize) {
        while self.steps.len() > max_steps {
            self.step_seconds *= 2;
            for (step, accounts) in std::mem::take(&mut self.steps) {
                let wider = self.steps.entry(step.div_euclid(2)).or_default();
                wider.iter_mut().zip(accounts).for_each(|(sum, counts)| sum.add(counts));
            }
        }
    }

    /// Steps with no write are left out.
    pub(crate) fn steps(&self) -> Vec<TimeStep> {
        let time = |step: i64| Timestamp::from_second(step.saturating_mul(self.step_seconds)).unwrap_or_default();
        self.steps.iter().map(|(step, accounts)| TimeStep { time: time(*step), counts: fullest(accounts) }).collect()
    }

    pub(crate) fn busiest(&self, limit: usize) -> Vec<MinuteRow> {
        let row = |((resource, namespace), accounts): (&(String, String), _)| MinuteRow {
            resource: resource.clone(),
            namespace: namespace.clone(),
            counts: fullest(accounts),
        };
        let mut rows: Vec<_> = self.groups.iter().map(row).collect();
        rows.sort_by_key(|row| Reverse(row.counts.writes));
        rows.truncate(limit);
        rows
    }
}

fn fullest(accounts: &Accounts) -> WriteCounts {
    accounts.iter().copied().max_by_key(|counts| counts.writes).unwrap_or_default()
}
