//! Format 1. Fields may be added; none may change its meaning.
//!
//! Keys, field paths and writers are other people's text, stored as [`crate::kube::key::printable`] gives them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::brake::LimitRecord;
use super::finding::{DailyCost, Finding, NamedRange, Severity, Totals};
use super::observation::{Decision, Limited, Mode, Operation, Outcome, Source, Write};
use crate::kube::key::{Resource, shown};

pub(crate) const AUDIT_FORMAT: u32 = 1;
/// Ends the `instance` of a `levee watch`.
pub(crate) const WATCH_INSTANCE: &str = "/watch";
/// Stands in a minute's row for the namespaces or resources that have no row of their own.
pub(crate) const REST: &str = "*";
/// The most addresses or ports that one record lists in each direction.
const MAX_LISTED: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    v: u32,
    /// Absent in what was replayed from etcd's history, which has no times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) time: Option<Timestamp>,
    #[serde(flatten)]
    pub(crate) body: RecordBody,
    /// The levee that wrote it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) instance: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub(crate) enum RecordBody {
    Write(Box<WriteRecord>),
    Finding(Box<FindingRecord>),
    Config(ConfigRecord),
    Rule(Box<LimitRecord>),
    Brake(Box<LimitRecord>),
    Summary(SummaryRecord),
    Gap(GapRecord),
    Start(StartRecord),
    /// Every commit up to `revision` has been dealt with.
    Stop {
        #[serde(skip_serializing_if = "Option::is_none")]
        revision: Option<i64>,
    },
    Minute(Box<MinuteRecord>),
    Removal(Box<RemovalRecord>),
    /// This levee carried a commit that it has recorded with `source` `watch`, because the reply was late.
    Carried {
        revision: i64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StartRecord {
    pub(crate) version: String,
    /// levee can read this log back, and so writes a gap itself if the last run left one.
    pub(crate) resumes: bool,
}

/// The writes from `since` to the record's time: a proxy's own, or all that a watch saw.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MinuteRecord {
    pub(crate) since: Timestamp,
    pub(crate) source: Source,
    /// As in a `stop`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) revision: Option<i64>,
    pub(crate) rows: Vec<MinuteRow>,
    /// The totals so far of the open findings, by `id`, in case levee is killed before they close.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) open: BTreeMap<String, Totals>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct MinuteRow {
    pub(crate) resource: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) namespace: String,
    #[serde(flatten)]
    pub(crate) counts: WriteCounts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct WriteCounts {
    /// Of any outcome.
    pub(crate) writes: u64,
    pub(crate) committed: u64,
    /// Of committed values.
    pub(crate) bytes: u64,
    pub(crate) conflicts: u64,
    pub(crate) limited: u64,
}

impl WriteCounts {
    pub(crate) fn add(&mut self, more: Self) {
        self.writes = self.writes.saturating_add(more.writes);
        self.committed = self.committed.saturating_add(more.committed);
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.conflicts = self.conflicts.saturating_add(more.conflicts);
        self.limited = self.limited.saturating_add(more.limited);
    }
}

/// The revocation of a `lease`, or a revision that removed several keys and did not pass through this levee.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RemovalRecord {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) lease: Option<String>,
    pub(crate) outcome: Option<Outcome>,
    pub(crate) source: Option<Source>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) revision: Option<i64>,
    /// Absent if it is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) deleted: Option<u64>,
    /// The lowest and the highest of the keys, and the first few.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) last_key: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) keys: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WriteRecord {
    pub(crate) key: String,
    /// For a delete of `key..range_end`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) range_end: Option<String>,
    pub(crate) resource: String,
    pub(crate) operation: Operation,
    pub(crate) outcome: Outcome,
    pub(crate) value_bytes: u64,
    pub(crate) source: Source,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) revision: Option<i64>,
    /// The keys that a delete of a range removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) deleted: Option<u64>,
    /// A delete of a key that was on a lease, which may have expired.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) leased: bool,
    /// levee caught up on it, so it happened before its `time`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) late: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) rule: Option<String>,
    /// In `observe` mode the rule's `decision` was not carried out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) mode: Option<Mode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) decision: Option<Decision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) delayed_ms: Option<u64>,
    /// Every rule's decision, of which the four fields above are the gravest. Empty after a Txn's first write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) limits: Option<Vec<DecisionRecord>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) shield: Option<Mode>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) fields: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) writer: Option<String>,
    /// These four come from the request in the apiserver's audit log that made this commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) user_agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pod: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) audit_id: Option<String>,
    /// What etcd said, if it answered with an error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
    /// The range that `allocated` and `released` belong to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) range: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) allocated: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) allocated_total: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) released: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) released_total: Option<u64>,
    /// Why something is not known, such as what a write changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct DecisionRecord {
    pub(crate) rule: String,
    pub(crate) mode: Mode,
    pub(crate) decision: Decision,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) delayed_ms: Option<u64>,
}

/// How many requests one rule delayed and refused in one mode.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RuleTotals {
    pub(crate) rule: String,
    pub(crate) mode: Mode,
    pub(crate) delayed: u64,
    pub(crate) refused: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum FindingState {
    Open,
    Closed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FindingRecord {
    pub(crate) state: FindingState,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) severity: Option<Severity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cost: Option<DailyCost>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) totals: Option<Totals>,
    pub(crate) kind: String,
    pub(crate) resource: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) namespace: Option<String>,
    pub(crate) key: Option<String>,
    pub(crate) fields: Vec<String>,
    pub(crate) writers: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) ranges: Vec<NamedRange>,
    pub(crate) summary: String,
    #[serde(default)]
    pub(crate) evidence: serde_json::Map<String, serde_json::Value>,
    pub(crate) advice: String,
    pub(crate) since: Option<Timestamp>,
    /// A silence closed it. It need not have ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) silenced: bool,
    /// When it was last known to be true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) until: Option<Timestamp>,
    /// It was still open when levee stopped or lost sight of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) interrupted: bool,
}

impl From<FindingRecord> for Finding {
    fn from(record: FindingRecord) -> Self {
        let FindingRecord {
            id,
            cost,
            totals,
            kind,
            resource,
            namespace,
            key,
            fields,
            writers,
            ranges,
            summary,
            evidence,
            advice,
            since,
            silenced,
            until,
            ..
        } = record;
        // `advice` is the prose and then, after an empty line, the rule.
        let (todo, rule) = advice.split_once("\n\n").map_or((&*advice, None), |(todo, rule)| (todo, Some(rule.into())));
        Self {
            severity: record.severity.unwrap_or_default(),
            unconfirmed_since: until.filter(|_| record.interrupted),
            todo: todo.into(),
            rule,
            id,
            cost,
            totals,
            kind,
            resource,
            namespace,
            key,
            fields,
            writers,
            ranges,
            summary,
            evidence,
            advice,
            since,
            silenced,
            until,
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ConfigEvent {
    Loaded,
    Reloaded,
    /// The previous configuration stays in force.
    Rejected,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ConfigRecord {
    pub(crate) event: ConfigEvent,
    /// The mode, rule names and shield in force after the event.
    pub(crate) mode: Mode,
    pub(crate) rules: Vec<String>,
    pub(crate) shield: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
}

/// Stands for `count` writes to one key, all with one outcome, that have no record of their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SummaryRecord {
    pub(crate) key: String,
    pub(crate) resource: String,
    pub(crate) outcome: Outcome,
    pub(crate) count: u64,
    /// Of all their values together.
    pub(crate) bytes: u64,
    /// How many of them a rule delayed or refused, or would have.
    pub(crate) limited: u64,
    /// Present if any were `limited`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) limits: Option<Vec<RuleTotals>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GapRecord {
    /// Zero where the number is not known, as after a restore of etcd.
    pub(crate) count: u64,
    pub(crate) reason: String,
    /// Where only one key's records are missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<String>,
}

impl Record {
    pub(crate) fn write(time: impl Into<Option<SystemTime>>, write: WriteRecord) -> Self {
        Self::new(time, RecordBody::Write(Box::new(write)))
    }

    /// What was found in replayed history has no time.
    pub(crate) fn finding(time: SystemTime, finding: Finding, state: FindingState) -> Self {
        let Finding {
            kind,
            resource,
            namespace,
            key,
            fields,
            writers,
            ranges,
            summary,
            evidence,
            advice,
            since,
            silenced,
            ..
        } = finding;
        let record = FindingRecord {
            state,
            id: finding.id,
            until: finding.until,
            interrupted: finding.unconfirmed_since.is_some(),
            severity: Some(finding.severity),
            cost: finding.cost,
            totals: finding.totals,
            kind,
            resource,
            namespace,
            key,
            fields,
            writers,
            ranges,
            summary,
            evidence,
            advice,
            since,
            silenced,
        };
        Self::new(since.and(Some(time)), RecordBody::Finding(Box::new(record)))
    }

    pub(crate) fn config(time: impl Into<Option<SystemTime>>, config: ConfigRecord) -> Self {
        Self::new(time, RecordBody::Config(config))
    }

    pub(crate) fn summary(time: impl Into<Option<SystemTime>>, summary: SummaryRecord) -> Self {
        Self::new(time, RecordBody::Summary(summary))
    }

    pub(crate) fn gap(time: impl Into<Option<SystemTime>>, count: u64, reason: impl Into<String>) -> Self {
        Self::new(time, RecordBody::Gap(GapRecord { count, reason: reason.into(), key: None }))
    }

    pub(crate) fn gap_in(key: String, time: SystemTime, count: u64, reason: impl Into<String>) -> Self {
        Self::new(time, RecordBody::Gap(GapRecord { count, reason: reason.into(), key: Some(key) }))
    }

    pub(crate) fn new(time: impl Into<Option<SystemTime>>, body: RecordBody) -> Self {
        Self { v: AUDIT_FORMAT, time: time.into().and_then(|time| time.try_into().ok()), body, instance: None }
    }

    pub(crate) fn append_to(&self, lines: &mut Vec<u8>) {
        // Neither these types nor a Vec can make this fail.
        _ = serde_json::to_writer(&mut *lines, self);
        lines.push(b'\n');
    }
}

impl WriteRecord {
    /// All that the observation says. The analysis adds what the write changed.
    pub(crate) fn new(write: &Write, resource: Resource<'_>) -> Self {
        let limited = write.limited.first();
        let delayed_ms = |limited: &Limited| Some(limited.delay.as_micros().div_ceil(1000) as u64).filter(|ms| *ms > 0);
        let decisions = write.decisions().iter().map(|limited| DecisionRecord {
            rule: limited.rule.to_string(),
            mode: limited.mode,
            decision: limited.decision,
            delayed_ms: delayed_ms(limited),
        });
        Self {
            key: shown(&write.key),
            range_end: (!write.range_end.is_empty()).then(|| shown(&write.range_end)),
            resource: resource.to_string(),
            operation: write.operation,
            outcome: write.outcome,
            value_bytes: write.value_bytes as u64,
            source: write.source,
            revision: write.revision,
            deleted: write.deleted,
            leased: false,
            late: false,
            rule: limited.map(|limited| limited.rule.to_string()),
            mode: limited.map(|limited| limited.mode),
            decision: limited.map(|limited| limited.decision),
            delayed_ms: limited.and_then(delayed_ms),
            limits: limited.map(|_| decisions.collect()),
            shield: write.shielded,
            fields: Vec::new(),
            writer: None,
            user: None,
            user_agent: None,
            pod: None,
            audit_id: None,
            error: write.error.as_deref().map(Into::into),
            range: None,
            allocated: None,
            allocated_total: None,
            released: None,
            released_total: None,
            note: None,
        }
    }

    /// Lists the first 256 of `total`; the rest of `addresses` is never made.
    pub(crate) fn allocated(self, addresses: impl IntoIterator<Item = String>, total: u64) -> Self {
        let allocated = Some(addresses.into_iter().take(MAX_LISTED).collect());
        Self { allocated, allocated_total: Some(total), ..self }
    }

    /// As [`Self::allocated`].
    pub(crate) fn released(self, addresses: impl IntoIterator<Item = String>, total: u64) -> Self {
        let released = Some(addresses.into_iter().take(MAX_LISTED).collect());
        Self { released, released_total: Some(total), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kept_sample_of_format_1_reads_and_writes_back_unchanged() {
        let sample = include_str!("../audit/format-1.jsonl");
        let mut written = Vec::new();
        for line in sample.lines() {
            serde_json::from_str::<Record>(line).unwrap().append_to(&mut written);
        }
        assert_eq!(String::from_utf8(written).unwrap(), sample);
    }

    #[test]
    fn a_write_has_the_size_of_its_value_and_the_first_256_addresses() {
        let write = Write::committed("k\x1b".into(), Operation::Put, Some("hunter2".into()), 7);
        let write = WriteRecord::new(&write, Resource::OTHER).allocated((0..).map(|port| port.to_string()), 1000);
        let json = serde_json::to_value(Record::write(SystemTime::UNIX_EPOCH, write)).unwrap();
        assert_eq!(json["key"], r"k\x1b");
        assert_eq!(json["value_bytes"], 7);
        assert_eq!(json["allocated"].as_array().unwrap().len(), 256);
        assert_eq!(json["allocated_total"], 1000);
        assert!(!json.to_string().contains("hunter2"));
    }
}
