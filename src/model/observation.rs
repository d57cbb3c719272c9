//! What the proxy or a watch saw, and what etcd says of itself.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumCount, IntoStaticStr, VariantArray};

use super::space::{Alarm, NEARLY_FULL, SpaceSurvey};
pub(crate) use crate::wire::Operation;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumCount, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Outcome {
    Committed,
    /// etcd took the Txn's other branch.
    Conflict,
    /// levee did not forward it.
    Refused,
    /// etcd answered with an error that rules out a commit.
    Failed,
    /// No answer, or one (a timeout, say) that leaves the commit open.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) enum Source {
    Proxy,
    Watch,
}

/// Whether a decision is carried out or only reported.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumCount,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) enum Mode {
    #[default]
    Observe,
    Enforce,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumCount, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Decision {
    Delayed,
    Refused,
}

/// What a rule did to a write, or in observe mode would have done.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Limited {
    pub(crate) rule: Arc<str>,
    pub(crate) mode: Mode,
    pub(crate) decision: Decision,
    pub(crate) delay: Duration,
}

/// One key's part in a write request, or one watch event.
#[derive(Clone, Debug)]
pub(crate) struct Write {
    /// A slice of the request: copy it to keep it.
    pub(crate) key: Bytes,
    /// Not empty for a delete of `key..range_end`.
    pub(crate) range_end: Bytes,
    pub(crate) operation: Operation,
    pub(crate) outcome: Outcome,
    pub(crate) source: Source,
    /// The new value of a committed put, unless the queue shed it. A slice of the request, like `key`.
    pub(crate) value: Option<Bytes>,
    pub(crate) value_bytes: usize,
    /// The revision at which it committed.
    pub(crate) revision: Option<i64>,
    /// The revision that the writer expected the key to have (0: absent), and so, if committed, the one it replaced.
    pub(crate) previous_revision: Option<i64>,
    /// The value that it replaced, if a client's watch asked for that.
    pub(crate) previous_value: Option<Bytes>,
    /// What each rule did to it. The gravest decision that was carried out comes first.
    pub(crate) limited: Vec<Limited>,
    /// A request's decisions are counted once, with its first write. Later writes only repeat the gravest.
    pub(crate) is_later_in_txn: bool,
    /// The shield kept this conflict out of Raft (enforce), or would have (observe).
    pub(crate) shielded: Option<Mode>,
    /// What etcd said, if it answered with an error. Safe to show.
    pub(crate) error: Option<Arc<str>>,
    /// The keys that a delete of a range removed.
    pub(crate) deleted: Option<u64>,
    /// A put that is known to have attached its key to a lease.
    pub(crate) leased: bool,
}

impl Write {
    /// A watch event, which has no `value` for a delete. It shows no condition, so a put is a create or an update.
    pub(crate) fn watched(key: Bytes, value: Option<Bytes>, version: i64, revision: i64) -> Self {
        let operation = match version {
            _ if value.is_none() => Operation::Delete,
            1 => Operation::Create,
            _ => Operation::Update,
        };
        Self {
            previous_revision: (operation == Operation::Create).then_some(0),
            ..Self::committed(key, operation, value, revision)
        }
    }

    /// The bytes that it keeps alive.
    pub(crate) fn memory(&self) -> usize {
        let values = self.value.iter().chain(&self.previous_value).map(Bytes::len).sum::<usize>();
        size_of::<Self>() + self.key.len() + self.range_end.len() + values + size_of_val(self.limited.as_slice())
    }

    /// The decisions that are counted with this write.
    pub(crate) fn decisions(&self) -> &[Limited] {
        if self.is_later_in_txn { &[] } else { &self.limited }
    }

    /// A committed write with nothing else known about it.
    pub(crate) fn committed(key: Bytes, operation: Operation, value: Option<Bytes>, revision: i64) -> Self {
        Self {
            key,
            range_end: Bytes::new(),
            operation,
            outcome: Outcome::Committed,
            source: Source::Watch,
            value_bytes: value.as_ref().map_or(0, Bytes::len),
            value,
            revision: Some(revision),
            previous_revision: None,
            previous_value: None,
            limited: Vec::new(),
            is_later_in_txn: false,
            shielded: None,
            error: None,
            deleted: None,
            leased: false,
        }
    }
}

/// A client's request to end a lease, which deletes its keys.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Revocation {
    pub(crate) lease: u64,
    pub(crate) outcome: Outcome,
    /// etcd's revision after it.
    pub(crate) revision: Option<i64>,
    pub(crate) sent: SystemTime,
}

/// A Range that etcd answered, wholly or in part.
#[derive(Clone, Debug)]
pub(crate) struct Read {
    pub(crate) key: Bytes,
    /// Not empty for a list of `key..range_end`.
    pub(crate) range_end: Bytes,
    /// A get of a key that does not exist.
    pub(crate) missed: bool,
    pub(crate) reply_bytes: u64,
}

#[derive(Clone, Debug)]
pub(crate) enum Event {
    /// From the proxy or from levee's own watch, as its `source` says.
    Write(Write),
    /// From a client's watch.
    Tapped(Write),
    Read(Read),
    /// etcd granted a lease or, with no `ttl`, revoked one.
    Lease {
        ttl: Option<Duration>,
    },
    Revoked(Revocation),
    /// etcd may have stored a write that levee could not read.
    Unparsed,
    /// A small call waited this long for etcd.
    Slow {
        waited: Duration,
        answered: bool,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Observation {
    pub(crate) at: Instant,
    pub(crate) time: SystemTime,
    pub(crate) event: Event,
}

impl Observation {
    pub(crate) fn now(event: Event) -> Self {
        Self { at: Instant::now(), time: SystemTime::now(), event }
    }
}

/// What etcd last said of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct EtcdStatus {
    /// Zero until etcd has answered, like the figures below.
    pub(crate) id: u64,
    pub(crate) revision: i64,
    /// The entries applied from Raft's log, less the revision. No entry makes two revisions, so only a restore lowers it.
    pub(crate) idle_entries: Option<i64>,
    /// The size of the file, which is what the quota limits.
    pub(crate) db_bytes: u64,
    /// The part of the file that is not free pages: live data and history.
    pub(crate) db_bytes_in_use: u64,
    pub(crate) quota_bytes: Option<u64>,
    /// A member reports an alarm (NOSPACE, CORRUPT) or has no leader.
    pub(crate) troubled: bool,
    pub(crate) alarms: Vec<Alarm>,
    /// How far etcd has been compacted, by its metrics. Zero if never.
    pub(crate) compacted_revision: Option<i64>,
    /// The same by the apiservers' own record, which is read only if etcd has no metrics.
    pub(crate) apiservers_compacted: Option<i64>,
    /// Since when no member has answered.
    pub(crate) unreachable_since: Option<SystemTime>,
    pub(crate) survey: Option<Arc<SpaceSurvey>>,
    /// Checked only while the shield is enabled.
    pub(crate) auth_enabled: Option<bool>,
}

impl EtcdStatus {
    /// How full etcd is, from 0 to 1.
    pub(crate) fn quota_share(&self) -> Option<f64> {
        self.quota_bytes.map(|quota| self.db_bytes as f64 / quota as f64)
    }

    pub(crate) fn compacted(&self) -> Option<i64> {
        self.compacted_revision.or(self.apiservers_compacted)
    }

    /// With no quota to go by, only the alarm says so.
    pub(crate) fn is_nearly_full(&self) -> bool {
        let by_quota = self.quota_share().map(|share| share > NEARLY_FULL);
        by_quota.unwrap_or(self.alarms.contains(&Alarm::NoSpace))
    }
}
