//! Adds up any number of records in bounded memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hashbrown::HashMap;
use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Serialize;

use super::series::TimeStep;
use crate::audit::reader::{AuditEntry, RuleEntry};
use crate::model::{MinuteRow, WriteCounts};

const MAX_ROWS: usize = 8192;
const MAX_FINDINGS: usize = 1000;
const MAX_OUTCOMES: usize = 16;
const MAX_NAMES_PER_ROW: usize = 4;
/// levee writes nothing this long; another program might.
const MAX_TEXT_BYTES: usize = 4200;

#[derive(Default, Serialize)]
pub(super) struct Summary {
    pub(super) records_read: u64,
    pub(super) bad_lines: u64,
    /// Those that passed the filters, like everything below.
    pub(super) records: u64,
    pub(super) records_of_unknown_type: u64,
    pub(super) first: Option<Timestamp>,
    pub(super) last: Option<Timestamp>,
    #[serde(flatten)]
    pub(super) totals: WriteCounts,
    pub(super) allocated: u64,
    pub(super) released: u64,
    pub(super) outcomes: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) rules: Vec<RuleTally>,
    /// Limited writes that `rules` leaves out, because older records name one rule at most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) limited_by_unknown_rule: Option<u64>,
    pub(super) gaps: u64,
    pub(super) lost_records: u64,
    pub(super) resources: Vec<Row>,
    pub(super) keys: Vec<Row>,
    /// With more keys than the table holds, a row's `writes` may be short by up to this.
    pub(super) undercount: u64,
    pub(super) findings: Vec<FindingRow>,
    pub(super) findings_not_listed: u64,
    /// Deletes of ranges and the like, and their keys.
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) removals: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) removed_keys: u64,
    /// Commits that none of these levees carried.
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) direct: u64,
    /// By resource and namespace, with the writes that only a minute's record counts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) traffic: Vec<MinuteRow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) over_time: Option<Vec<TimeStep>>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

#[derive(Default, Serialize)]
pub(super) struct Row {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) key: Option<String>,
    pub(super) resource: String,
    #[serde(flatten)]
    pub(super) counts: WriteCounts,
    allocated: u64,
    released: u64,
    /// The most frequent first.
    pub(super) fields: FrequentNames,
    pub(super) writers: FrequentNames,
}

#[derive(Serialize)]
pub(super) struct RuleTally {
    pub(super) rule: String,
    pub(super) mode: String,
    pub(super) delayed: u64,
    pub(super) refused: u64,
}

#[derive(Serialize)]
pub(super) struct FindingRow {
    pub(super) kind: String,
    pub(super) resource: String,
    pub(super) key: Option<String>,
    pub(super) summary: String,
    /// The time and state of its last record.
    pub(super) time: Option<Timestamp>,
    pub(super) state: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) silenced: bool,
}

#[derive(Default)]
pub(super) struct AuditTally {
    summary: Summary,
    keys: BusiestRows,
    resources: BusiestRows,
    /// Delayed and refused, by rule and mode.
    rules: BTreeMap<(String, String), [u64; 2]>,
    unattributed: u64,
    /// By kind, resource, namespace and key. The most recently mentioned is last.
    findings: IndexMap<[String; 4], FindingRow>,
}

impl AuditTally {
    pub(super) fn add(&mut self, entry: &AuditEntry<'_>) {
        let summary = &mut self.summary;
        summary.records += 1;
        summary.direct += u64::from(entry.direct);
        summary.removals += u64::from(entry.deleted.is_some() && entry.range_end.is_some());
        summary.removed_keys = summary.removed_keys.saturating_add(entry.deleted.unwrap_or(0));
        summary.first = summary.first.into_iter().chain(entry.time).min();
        summary.last = summary.last.max(entry.time);
        match &*entry.record_type {
            _ if let Some(counts) = entry.write_counts() => self.add_writes(entry, counts),
            "finding" => self.add_finding(entry),
            "gap" => self.add_gap(entry),
            "removal" => summary.removals += 1,
            "config" | "rule" | "brake" | "minute" | "start" | "stop" | "carried" => {}
            _ => summary.records_of_unknown_type += 1,
        }
    }

    pub(super) fn add_gap(&mut self, entry: &AuditEntry<'_>) {
        self.summary.gaps += 1;
        self.summary.lost_records = self.summary.lost_records.saturating_add(entry.count);
    }

    fn add_writes(&mut self, entry: &AuditEntry<'_>, counts: WriteCounts) {
        let allocated = entry.allocated_total.unwrap_or(entry.allocated.len() as u64);
        let released = entry.released_total.unwrap_or(entry.released.len() as u64);
        self.summary.totals.add(counts);
        self.summary.allocated = self.summary.allocated.saturating_add(allocated);
        self.summary.released = self.summary.released.saturating_add(released);
        self.add_rules(entry, counts.limited);
        let outcomes = &mut self.summary.outcomes;
        if let Some(total) = outcomes.get_mut(&*entry.outcome) {
            *total = total.saturating_add(counts.writes);
        } else if outcomes.len() < MAX_OUTCOMES {
            outcomes.insert(cut(&entry.outcome).into(), counts.writes);
        }

        let (key, resource) = (cut(entry.key.as_deref().unwrap_or_default()), cut(&entry.resource));
        let new_row = |key| Row { key, resource: resource.into(), ..Row::default() };
        for row in [self.keys.row(key, || new_row(Some(key.into()))), self.resources.row(resource, || new_row(None))] {
            row.counts.add(counts);
            row.allocated = row.allocated.saturating_add(allocated);
            row.released = row.released.saturating_add(released);
            entry.fields.iter().for_each(|field| row.fields.add(field));
            entry.writer.iter().chain(&entry.user).for_each(|writer| row.writers.add(writer));
        }
    }

    fn add_rules(&mut self, entry: &AuditEntry<'_>, limited: u64) {
        let mut unknown = entry.limits.is_none();
        for RuleEntry { rule, mode, decision, delayed, refused, .. } in entry.limits.iter().flatten() {
            let name = (rule[..rule.floor_char_boundary(256)].to_owned(), mode[..mode.floor_char_boundary(16)].into());
            if self.rules.len() >= MAX_ROWS && !self.rules.contains_key(&name) {
                unknown = true;
                continue;
            }
            let totals = self.rules.entry(name).or_default();
            for (total, (kind, count)) in totals.iter_mut().zip([("delayed", delayed), ("refused", refused)]) {
                *total = total.saturating_add(if decision == kind { 1 } else { *count });
            }
        }
        self.unattributed = self.unattributed.saturating_add(if unknown { limited } else { 0 });
    }

    fn add_finding(&mut self, entry: &AuditEntry<'_>) {
        let text = |text: &Option<String>| cut(text.as_deref().unwrap_or_default()).to_owned();
        let finding = FindingRow {
            kind: text(&entry.kind),
            resource: cut(&entry.resource).into(),
            key: entry.key.as_deref().map(|key| cut(key).into()),
            summary: text(&entry.summary),
            time: entry.time,
            state: text(&entry.state),
            silenced: entry.silenced,
        };
        let identity = [text(&entry.kind), finding.resource.clone(), text(&entry.namespace), text(&entry.key)];
        self.findings.shift_remove(&identity);
        self.findings.insert(identity, finding);
        if self.findings.len() > MAX_FINDINGS {
            self.findings.shift_remove_index(0);
            self.summary.findings_not_listed += 1;
        }
    }

    pub(super) fn summary(self, limit: usize, records_read: u64, bad_lines: u64) -> Summary {
        let rule = |((rule, mode), [delayed, refused]): (_, [u64; 2])| RuleTally { rule, mode, delayed, refused };
        Summary {
            limited_by_unknown_rule: (!self.rules.is_empty()).then_some(self.unattributed),
            rules: self.rules.into_iter().map(rule).collect(),
            records_read,
            bad_lines,
            undercount: self.keys.undercount.max(self.resources.undercount),
            keys: self.keys.top(limit),
            resources: self.resources.top(limit),
            findings_not_listed: self.summary.findings_not_listed + self.findings.len().saturating_sub(limit) as u64,
            findings: self.findings.into_values().rev().take(limit).collect(),
            ..self.summary
        }
    }
}

/// Lossy counting: when the table is full its quieter half goes. A row is ranked by its count plus what
/// it may have lost before it came back, so a storm late in the log is not crowded out by earlier keys.
#[derive(Default)]
struct BusiestRows {
    rows: HashMap<String, (Row, u64)>,
    undercount: u64,
}

impl BusiestRows {
    fn row(&mut self, name: &str, new: impl FnOnce() -> Row) -> &mut Row {
        if self.rows.len() >= MAX_ROWS && !self.rows.contains_key(name) {
            let at_most = |(row, missed): &(Row, u64)| row.counts.writes.saturating_add(*missed);
            let mut bounds: Vec<_> = self.rows.values().map(at_most).collect();
            let median = *bounds.select_nth_unstable(MAX_ROWS / 2).1;
            self.rows.retain(|_, row| at_most(row) > median);
            self.undercount = median;
        }
        &mut self.rows.entry_ref(name).or_insert_with(|| (new(), self.undercount)).0
    }

    fn top(self, limit: usize) -> Vec<Row> {
        let mut rows: Vec<_> = self.rows.into_iter().collect();
        rows.sort_by(|(a, (row_a, _)), (b, (row_b, _))| (row_b.counts.writes, a).cmp(&(row_a.counts.writes, b)));
        rows.into_iter().take(limit).map(|(_, (row, _))| row).collect()
    }
}

/// The few most frequent names (the space-saving algorithm), serialised as a list.
#[derive(Clone, Default, Serialize)]
#[serde(into = "Vec<String>")]
pub(super) struct FrequentNames(Vec<(String, u64)>);

impl FrequentNames {
    fn add(&mut self, name: &str) {
        let name = &name[..name.floor_char_boundary(256)];
        if let Some((_, count)) = self.0.iter_mut().find(|(known, _)| known == name) {
            *count += 1;
        } else if self.0.len() < MAX_NAMES_PER_ROW {
            self.0.push((name.into(), 1));
        } else if let Some(rarest) = self.0.iter_mut().min_by_key(|(_, count)| *count) {
            *rarest = (name.into(), rarest.1 + 1);
        }
    }
}

impl From<FrequentNames> for Vec<String> {
    fn from(FrequentNames(mut names): FrequentNames) -> Self {
        names.sort_by_key(|(_, count)| Reverse(*count));
        names.into_iter().map(|(name, _)| name).collect()
    }
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_storm_is_found_among_more_keys_than_the_table_holds() {
        let mut table = BusiestRows::default();
        let mut write =
            |key: &str| table.row(key, || Row { key: Some(key.into()), ..Row::default() }).counts.writes += 1;
        for number in 0..200_000 {
            write(&number.to_string());
            if number >= 150_000 && number % 100 == 0 {
                write("storm");
            }
        }
        assert!(table.rows.len() <= MAX_ROWS);
        let undercount = table.undercount;
        let top = table.top(1).remove(0);
        assert_eq!(top.key.as_deref(), Some("storm"));
        assert!(undercount < 100 && (500 - undercount..=500).contains(&top.counts.writes));
    }
}
