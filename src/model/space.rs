//! What holds etcd's space. All text is safe to show.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// From this share of the quota on, levee says what holds the space.
pub(crate) const NEARLY_FULL: f64 = 0.7;

/// Spelled as etcd does.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum Alarm {
    NoSpace,
    Corrupt,
}

/// Bytes are those of values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct UsageRow {
    pub(crate) name: String,
    pub(crate) objects: u64,
    pub(crate) live_bytes: u64,
    pub(crate) history_bytes: Option<u64>,
}

/// The database's bytes, keys and part-filled pages included, by what would free them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct PageSplit {
    /// Deleting.
    pub(crate) live: u64,
    /// Compacting.
    pub(crate) history: u64,
    /// Defragmenting.
    pub(crate) free: u64,
}

/// An estimate from exact counts of keys and a sample of values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct SpaceSurvey {
    #[cfg_attr(test, ts(type = "string"))]
    pub(crate) time: Timestamp,
    pub(crate) revision: i64,
    pub(crate) pages: PageSplit,
    /// The heaviest first.
    pub(crate) resources: Vec<UsageRow>,
    pub(crate) namespaces: Vec<UsageRow>,
    pub(crate) most_live: Option<Holder>,
    /// Judged by how often the sampled keys have been written. Absent if that explains little of the history.
    pub(crate) most_history: Option<Holder>,
    /// What the survey cost etcd.
    pub(crate) requests: u32,
    pub(crate) bytes_read: u64,
}

/// A resource, or its part in the namespace that has most of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct Holder {
    pub(crate) resource: String,
    pub(crate) namespace: Option<String>,
    /// What all its keys start with.
    pub(crate) prefix: Option<String>,
    pub(crate) objects: u64,
    pub(crate) bytes: u64,
    /// The key, the owner and the field managers that have half of those bytes or more.
    pub(crate) key: Option<String>,
    pub(crate) owner: Option<String>,
    pub(crate) writers: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct SpaceView {
    /// Absent while etcd does not say.
    pub(crate) alarms: Option<Vec<Alarm>>,
    pub(crate) survey: Option<Arc<SpaceSurvey>>,
}

impl UsageRow {
    pub(crate) fn heaviest(rows: impl IntoIterator<Item = Self>, limit: usize) -> Vec<Self> {
        let bytes = |row: &Self| row.live_bytes + row.history_bytes.unwrap_or(0);
        let mut rows: Vec<_> = rows.into_iter().collect();
        rows.sort_by(|a, b| bytes(b).cmp(&bytes(a)).then_with(|| a.name.cmp(&b.name)));
        rows.truncate(limit);
        rows
    }
}

impl PageSplit {
    /// Whether compaction would free too little.
    pub(crate) fn is_mostly_live(&self) -> bool {
        self.live >= self.history * 2
    }

    /// What is in use and not live is history.
    pub(crate) fn new(bytes: u64, in_use: u64, live: u64) -> Self {
        Self { live: live.min(in_use), history: in_use.saturating_sub(live), free: bytes.saturating_sub(in_use) }
    }
}
