//! The one read model: what the analysis knows, published about once a second.
//!
//! All text has been through [`crate::kube::key::printable`]. Rates are means over the last [`RATE_SECONDS`].

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::brake::InForce;
use super::finding::Finding;
use super::observation::{Mode, Operation, Source};
use super::range::RangeView;
use super::space::SpaceView;
use crate::kube::fields;

pub(crate) const RATE_SECONDS: u32 = 10;
/// A `history` has this many steps of [`HISTORY_STEP_SECONDS`]: 15 minutes.
pub(crate) const HISTORY_STEPS: usize = 90;
pub(crate) const HISTORY_STEP_SECONDS: u32 = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub(crate) status: Status,
    /// All traffic together.
    pub(crate) total: GroupStats,
    /// The busiest few hundred keys, in no order.
    pub(crate) keys: Vec<KeyStats>,
    /// In no order. These count every key, not only those in `keys`.
    pub(crate) namespaces: Vec<GroupStats>,
    pub(crate) resources: Vec<GroupStats>,
    /// Commits by user, or else by field manager, or else under `unknown`.
    pub(crate) writers: Vec<GroupStats>,
    /// Open, the gravest first.
    pub(crate) findings: Vec<Finding>,
    /// Closed, or found in replayed history; the latest first.
    pub(crate) recent: Vec<Arc<Finding>>,
    /// True now, but hidden by a silence.
    pub(crate) silenced: Vec<Finding>,
    pub(crate) ranges: Vec<RangeView>,
    /// Only the rules that have delayed or refused a write, or would have.
    pub(crate) rules: Vec<RuleEffect>,
    pub(crate) in_force: InForce,
    pub(crate) shield: ShieldEffect,
    pub(crate) space: SpaceView,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct Status {
    #[cfg_attr(test, ts(type = "string"))]
    pub(crate) time: Timestamp,
    #[cfg_attr(test, ts(type = "string"))]
    pub(crate) started: Timestamp,
    /// `proxy` in `levee serve`, `watch` in `levee watch`.
    pub(crate) source: Source,
    /// Findings that cannot be made in this mode or with these settings.
    pub(crate) unavailable: Vec<Unavailable>,
    /// Present once `--history` has begun.
    pub(crate) replay: Option<ReplayProgress>,
    /// Reads and writes that the analysis had to skip.
    pub(crate) skipped: u64,
    /// Absent until etcd has answered.
    pub(crate) database: Option<Database>,
    /// The share of etcd's recent commits that the figures cover, from 0 to 1. Absent if unknown.
    pub(crate) share_of_commits: Option<f64>,
    /// The share that passed through this proxy. Reads, conflicts and limited writes are those of that traffic alone.
    pub(crate) share_carried: Option<f64>,
    /// While this is not empty, the absence of a finding proves nothing.
    #[serde(default)]
    pub(crate) blind: Vec<BlindSpot>,
}

/// Something that levee cannot see or do at the moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct BlindSpot {
    /// `etcd`, `watch`, `config`, or a `part` of `levee_degraded`.
    pub(crate) part: String,
    pub(crate) reason: String,
    #[cfg_attr(test, ts(type = "string"))]
    pub(crate) since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct Unavailable {
    pub(crate) kind: String,
    pub(crate) reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct ReplayProgress {
    pub(crate) first_revision: i64,
    pub(crate) last_revision: i64,
    /// How far the replay has come.
    pub(crate) revision: i64,
    pub(crate) done: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct Database {
    pub(crate) revision: i64,
    pub(crate) bytes: u64,
    pub(crate) bytes_in_use: u64,
    pub(crate) quota_bytes: Option<u64>,
}

/// A watch sees only commits, so in `levee watch` the last four are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct Rates {
    /// Committed writes, and the bytes of their values.
    pub(crate) writes_per_second: f64,
    pub(crate) bytes_per_second: f64,
    pub(crate) conflicts_per_second: f64,
    pub(crate) limited_per_second: f64,
    /// Gets, misses included; for a group, lists too.
    pub(crate) reads_per_second: f64,
    pub(crate) misses_per_second: f64,
}

/// A namespace, a resource or everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct GroupStats {
    pub(crate) name: String,
    #[serde(flatten)]
    pub(crate) rates: Rates,
    /// The largest value committed in the last minute.
    pub(crate) value_bytes: u64,
    /// Committed writes since levee began to count this group, replayed ones included.
    pub(crate) writes: u64,
    /// As [`KeyStats::history`]. Empty for a namespace.
    pub(crate) history: Vec<f32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeyStats {
    pub(crate) key: String,
    pub(crate) resource: String,
    pub(crate) namespace: Option<String>,
    pub(crate) name: Option<String>,
    #[serde(flatten)]
    pub(crate) rates: Rates,
    /// Of the last value committed; zero if none was seen or the key has been deleted.
    pub(crate) value_bytes: u64,
    /// Committed writes since levee began to count this key, replayed ones included.
    pub(crate) writes: u64,
    /// The last one committed.
    pub(crate) revision: Option<i64>,
    /// `protobuf`, `json`, `cbor`, `encrypted` or `unknown`; absent until a value has been seen.
    pub(crate) encoding: Option<String>,
    /// Commits that did not pass through this levee are included.
    pub(crate) followed: bool,
    /// Writes a second, oldest first, ending now. Shorter than [`HISTORY_STEPS`] if the key was not counted earlier.
    pub(crate) history: Vec<f32>,
    /// The fields in `changes`, most often changed first.
    pub(crate) fields: Arc<[FieldCount]>,
    /// The writers of `changes`, busiest first, then the users that the apiserver's audit log names.
    pub(crate) writers: Arc<[String]>,
    /// The latest first. On a fast or large key, a sample.
    pub(crate) changes: Vec<Arc<Change>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct FieldCount {
    pub(crate) name: String,
    pub(crate) count: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct Change {
    /// Absent for a replayed write.
    #[cfg_attr(test, ts(type = "string | null"))]
    pub(crate) time: Option<Timestamp>,
    pub(crate) revision: i64,
    pub(crate) operation: Operation,
    pub(crate) value_bytes: u64,
    pub(crate) fields: Vec<ChangedField>,
    /// How many more fields changed.
    pub(crate) more_fields: usize,
    pub(crate) writer: Option<String>,
    /// Why there are no fields, as a clause: `the value is encrypted (aescbc)`.
    pub(crate) note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct ChangedField {
    pub(crate) path: String,
    pub(crate) change: fields::ChangeKind,
}

/// What a rule has done in one mode since the start or, in observe mode, would have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct RuleEffect {
    pub(crate) rule: String,
    pub(crate) mode: Mode,
    pub(crate) delayed: u64,
    pub(crate) refused: u64,
    pub(crate) delayed_per_second: f64,
    pub(crate) refused_per_second: f64,
    /// All its delays together.
    pub(crate) held_seconds: f64,
    pub(crate) last_key: String,
    /// The keys, or for creates the owners, that it acted on most, the commonest first.
    pub(crate) affected: Vec<FieldCount>,
}

/// Doomed swaps since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct ShieldEffect {
    /// Kept out of Raft.
    pub(crate) saved: Savings,
    /// Sent through Raft while the shield was off.
    pub(crate) would_save: Savings,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct Savings {
    pub(crate) writes: u64,
    pub(crate) bytes: u64,
    pub(crate) writes_per_second: f64,
    pub(crate) bytes_per_second: f64,
}

/// What to rank keys and groups by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum By {
    #[default]
    Writes,
    Bytes,
    Size,
    Conflicts,
    Limited,
    Reads,
    Misses,
}

impl By {
    pub(crate) fn measure(self, rates: &Rates, value_bytes: u64) -> f64 {
        match self {
            Self::Writes => rates.writes_per_second,
            Self::Bytes => rates.bytes_per_second,
            Self::Size => value_bytes as f64,
            Self::Conflicts => rates.conflicts_per_second,
            Self::Limited => rates.limited_per_second,
            Self::Reads => rates.reads_per_second,
            Self::Misses => rates.misses_per_second,
        }
    }
}

impl Snapshot {
    pub(crate) fn empty(source: Source, started: Timestamp) -> Self {
        Self {
            status: Status {
                time: started,
                started,
                source,
                unavailable: Vec::new(),
                replay: None,
                skipped: 0,
                database: None,
                share_of_commits: None,
                share_carried: None,
                blind: Vec::new(),
            },
            total: GroupStats::default(),
            keys: Vec::new(),
            namespaces: Vec::new(),
            resources: Vec::new(),
            writers: Vec::new(),
            findings: Vec::new(),
            recent: Vec::new(),
            silenced: Vec::new(),
            ranges: Vec::new(),
            rules: Vec::new(),
            in_force: InForce::default(),
            shield: ShieldEffect::default(),
            space: SpaceView::default(),
        }
    }

    pub(crate) fn key(&self, key: &str) -> Option<&KeyStats> {
        self.keys.iter().find(|known| known.key == key)
    }

    /// Every key, highest first. Ties go to the key with more writes so far, which ranks keys that have gone quiet.
    pub(crate) fn keys_by(&self, by: By) -> Vec<&KeyStats> {
        ranked(&self.keys, |key| (by.measure(&key.rates, key.value_bytes), key.writes, &key.key))
    }
}

/// As [`Snapshot::keys_by`], for namespaces or resources.
pub(crate) fn groups_by(groups: &[GroupStats], by: By) -> Vec<&GroupStats> {
    ranked(groups, |group| (by.measure(&group.rates, group.value_bytes), group.writes, &group.name))
}

fn ranked<T>(rows: &[T], rank: impl Fn(&T) -> (f64, u64, &String)) -> Vec<&T> {
    let mut rows: Vec<_> = rows.iter().collect();
    rows.sort_by(|a, b| {
        let (a, b) = (rank(a), rank(b));
        b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)).then(a.2.cmp(b.2))
    });
    rows
}
