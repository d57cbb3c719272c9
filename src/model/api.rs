//! The JSON API's replies. Each carries the status, so that it says when it was true and what levee could not see.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::finding::Finding;
use super::range::RangeView;
use super::snapshot::{Change, FieldCount, GroupStats, Rates, Status};
use super::space::SpaceView;

/// The highest `limit` of a list.
pub(crate) const MAX_ROWS: usize = 1000;

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct Overview {
    pub(crate) status: Status,
    pub(crate) version: String,
    pub(crate) total: GroupStats,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct FindingList {
    pub(crate) findings: Vec<Finding>,
    pub(crate) recent: Vec<Arc<Finding>>,
    /// True now, but hidden by a silence.
    #[serde(default)]
    pub(crate) silenced: Vec<Finding>,
    pub(crate) status: Status,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct RangeList {
    pub(crate) ranges: Vec<RangeView>,
    pub(crate) status: Status,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct KeyList {
    pub(crate) keys: Vec<KeyRow>,
    /// The share of all traffic that these rows cover, from 0 to 1, by what they are sorted by. Absent with no traffic.
    pub(crate) share: Option<f64>,
    pub(crate) status: Status,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct NamespaceList {
    pub(crate) namespaces: Vec<GroupStats>,
    /// As in [`KeyList`].
    pub(crate) share: Option<f64>,
    pub(crate) status: Status,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct WriterList {
    pub(crate) writers: Vec<GroupStats>,
    /// As in [`KeyList`].
    pub(crate) share: Option<f64>,
    pub(crate) status: Status,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct ResourceList {
    pub(crate) resources: Vec<GroupStats>,
    /// As in [`KeyList`].
    pub(crate) share: Option<f64>,
    pub(crate) status: Status,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct KeyRow {
    pub(crate) key: String,
    pub(crate) resource: String,
    pub(crate) namespace: Option<String>,
    pub(crate) name: Option<String>,
    #[serde(flatten)]
    pub(crate) rates: Rates,
    pub(crate) value_bytes: u64,
    pub(crate) writes: u64,
    /// The kinds of its open findings.
    pub(crate) findings: Vec<String>,
    pub(crate) history: Vec<f32>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct Explanation {
    pub(crate) key: String,
    pub(crate) resource: String,
    pub(crate) namespace: Option<String>,
    pub(crate) name: Option<String>,
    /// What the key is, in a sentence or two.
    pub(crate) about: String,
    /// False for a key too quiet to be followed. It then has no rates: they are unknown, not zero.
    pub(crate) tracked: bool,
    #[serde(flatten)]
    #[cfg_attr(test, ts(skip))]
    pub(crate) activity: Option<KeyActivity>,
    /// About this key, or about its resource as a whole.
    pub(crate) findings: Vec<Finding>,
    pub(crate) recent: Vec<Arc<Finding>>,
    /// True now, but hidden by a silence.
    #[serde(default)]
    pub(crate) silenced: Vec<Finding>,
    pub(crate) ranges: Vec<RangeView>,
    /// For a shell, quoted.
    pub(crate) commands: Vec<String>,
    /// Tracked keys that may have been meant, if this one is not.
    pub(crate) similar: Vec<String>,
    pub(crate) status: Status,
}

/// As in [`KeyStats`].
#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct KeyActivity {
    #[serde(flatten)]
    pub(crate) rates: Rates,
    pub(crate) value_bytes: u64,
    pub(crate) writes: u64,
    pub(crate) revision: Option<i64>,
    pub(crate) encoding: Option<String>,
    pub(crate) followed: bool,
    pub(crate) history: Vec<f32>,
    pub(crate) fields: Vec<FieldCount>,
    pub(crate) writers: Vec<String>,
    pub(crate) changes: Vec<Arc<Change>>,
}

/// The body of a 400.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{error}")]
pub(crate) struct ApiError {
    pub(crate) error: String,
    pub(crate) parameter: String,
}

impl ApiError {
    pub(crate) fn new(parameter: &str, problem: impl AsRef<str>) -> Self {
        Self { error: format!("the parameter `{parameter}` {}", problem.as_ref()), parameter: parameter.into() }
    }
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct SpaceReply {
    #[serde(flatten)]
    pub(crate) space: SpaceView,
    pub(crate) status: Status,
}
