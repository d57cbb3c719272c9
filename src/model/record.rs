//! Format 1. Fields may be added; none may change its meaning.
//!
//! Keys, field paths and writers are other people's text, stored as [`crate::kube::key::printable`] gives them.

use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::brake::LimitRecord;
use super::finding::{DailyCost, Finding, NamedRange, Severity, Totals};
use super::observation::{Decision, Limited, Mode, Operation, Outcome, Source, Write};
use crate::kube::key::{Resource, shown};

pub(crate) const AUDIT_FORMAT: u32 = 1;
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
        Self { v: AUDIT_FORMAT, time: time.into().and_then(|time| time.try_into().ok()), body }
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
