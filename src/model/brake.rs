//! Brakes: as etcd stores them, as `levee brake` plans them, and as the API lists them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::rule::Rule;

/// The value of a brake's key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct Brake {
    /// An etcd key in printable form, or else a finding's `id`.
    pub(crate) target: String,
    /// The finding whose remedy it is.
    pub(crate) finding: Option<String>,
    pub(crate) rule: Rule,
    #[cfg_attr(test, ts(type = "string"))]
    pub(crate) since: Timestamp,
    /// The lease cannot say this: etcd renews it at each election. Absent for an automatic brake.
    #[cfg_attr(test, ts(type = "string | null"))]
    pub(crate) until: Option<Timestamp>,
    /// The login name of whoever set it, by their own word.
    pub(crate) by: Option<String>,
}

/// The reply of `/api/v1/brake`: all that `levee brake` needs, which then acts with its own rights.
#[derive(Serialize, Deserialize)]
pub(crate) struct BrakePlan {
    /// Absent with no target, or if there is a `refusal`.
    pub(crate) brake: Option<Brake>,
    /// Why the target cannot be braked.
    pub(crate) refusal: Option<String>,
    /// The target as a [`Brake`] would have it.
    pub(crate) target: Option<String>,
    pub(crate) prefix: String,
    pub(crate) key_prefixes: Vec<String>,
    pub(crate) etcd: Vec<String>,
    pub(crate) etcd_cafile: Option<PathBuf>,
    pub(crate) etcd_certfile: Option<PathBuf>,
    pub(crate) etcd_keyfile: Option<PathBuf>,
    pub(crate) etcd_credentials_file: Option<PathBuf>,
}

/// What one instance applies, besides the settings of its file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct InForce {
    /// Automatic ones included, even those that are only reported.
    pub(crate) brakes: Vec<Brake>,
    /// A sentence for each key under the prefix that is no brake here.
    pub(crate) ignored: Vec<String>,
    /// Why this instance applies no brake from etcd, if so.
    pub(crate) brakes_unavailable: Option<String>,
    /// When each rule of the file was loaded or last changed.
    pub(crate) since: BTreeMap<String, Timestamp>,
    pub(crate) demand: BTreeMap<String, Demand>,
    /// Equal on instances with the same rules and brakes. Absent in `levee watch`.
    pub(crate) checksum: Option<u32>,
}

/// The most that any one budget of a rule has been asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct Demand {
    pub(crate) peak_writes_per_second: f64,
    pub(crate) peak_bytes_per_second: f64,
    /// The smallest `burst` that would have let every write pass at the rule's rate.
    pub(crate) peak_burst: f64,
    pub(crate) peak_burst_bytes: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LimitEvent {
    Added,
    Changed,
    Removed,
    Applied,
    Released,
    Expired,
    Ignored,
}

/// The audit record of a change to a rule or a brake.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LimitRecord {
    pub(crate) event: LimitEvent,
    pub(crate) name: Option<String>,
    /// With its `mode` filled in.
    pub(crate) settings: Option<Rule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) target: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) until: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) by: Option<String>,
    /// Why a key was ignored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) note: Option<String>,
}

impl Brake {
    pub(crate) const NAME_PREFIX: &str = "brake-";
    pub(crate) const MAX_SECONDS: i64 = 24 * 3600;

    pub(crate) fn is_automatic(&self) -> bool {
        self.until.is_none()
    }
}
