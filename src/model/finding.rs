//! Something wrong that levee has noticed, as the API shows it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::rule::Rule;

/// Stands in `writers` for those that nothing names.
pub(crate) const UNKNOWN: &str = "unknown";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct NamedRange {
    pub(crate) name: String,
    pub(crate) range: String,
}

/// `info` raises no alert.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) enum Severity {
    Info,
    Critical = 2,
    #[default]
    #[serde(other)]
    Warning = 1,
}

/// What a trouble would cost in a day, at its present rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct DailyCost {
    pub(crate) writes_per_day: u64,
    pub(crate) history_bytes_per_day: u64,
    /// Created and not deleted.
    pub(crate) objects_per_day: u64,
}

/// A trouble from its start, which is before its finding opened. `count` is of writes, or of reads for a read storm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct Totals {
    #[cfg_attr(test, ts(type = "string"))]
    pub(crate) start: Timestamp,
    /// The last second in which it was seen.
    #[cfg_attr(test, ts(type = "string"))]
    pub(crate) end: Timestamp,
    pub(crate) count: u64,
    pub(crate) bytes: u64,
    pub(crate) peak_per_second: f64,
    /// At that peak.
    pub(crate) peak_bytes_per_second: f64,
}

/// What an alert says besides the finding's own fields. It goes only to metrics, which decide what may be public.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct AlertDetails {
    pub(crate) topic: &'static str,
    /// Where most of a resource's traffic is.
    pub(crate) main_namespace: Option<String>,
    /// As `Kind/name`.
    pub(crate) owner: Option<String>,
    /// The writers that are field managers, and not users.
    pub(crate) managers: Vec<String>,
}

/// Two findings with the same `kind`, `resource`, `namespace` and `key` are one finding at different times.
/// All text is safe to show.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct Finding {
    /// Made from those four, so it is the same on every instance and after a restart.
    pub(crate) id: String,
    pub(crate) severity: Severity,
    /// Text, so that a kind from a later levee can be read.
    pub(crate) kind: String,
    pub(crate) resource: String,
    pub(crate) namespace: Option<String>,
    /// An etcd key, or the prefix of a list.
    pub(crate) key: Option<String>,
    pub(crate) fields: Vec<String>,
    /// Field managers, then `user (user agent)` from the apiserver's audit log; or [`UNKNOWN`].
    pub(crate) writers: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) ranges: Vec<NamedRange>,
    /// One sentence.
    pub(crate) summary: String,
    /// The figures behind the summary, by name.
    pub(crate) evidence: Map<String, Value>,
    pub(crate) cost: Option<DailyCost>,
    pub(crate) totals: Option<Totals>,
    /// The `id` of an open finding about this one's owner or trigger.
    pub(crate) caused_by: Option<String>,
    /// `todo`; then, if there is a `rule`, an empty line and that rule.
    pub(crate) advice: String,
    /// What to do, in prose.
    pub(crate) todo: String,
    /// Lines of TOML to paste into the configuration.
    pub(crate) rule: Option<String>,
    /// The rule that `levee brake` applies. Unlike `rule`, it stays while the writes are held back.
    pub(crate) remedy: Option<Rule>,
    /// Its writes are proven waste: a fight, or changes that do not matter.
    pub(crate) wasted: bool,
    /// A rule or a brake is holding or refusing its writes, so its figures understate it.
    pub(crate) held_back: bool,
    /// The shipped alert that it raises, unless it is only `info`.
    pub(crate) alert: Option<String>,
    #[serde(skip)]
    #[cfg_attr(test, ts(skip))]
    pub(crate) details: AlertDetails,
    /// When it opened. Absent only if it was found in replayed history, which has no times.
    #[cfg_attr(test, ts(type = "string | null"))]
    pub(crate) since: Option<Timestamp>,
    /// When it was last known to be true, once it has closed.
    #[cfg_attr(test, ts(type = "string | null"))]
    pub(crate) until: Option<Timestamp>,
    /// It rests on calls that passed through this levee, which no other levee sees.
    pub(crate) local: bool,
    /// A silence closed it, or hides it. It need not have ended.
    pub(crate) silenced: bool,
    /// When it was last known to be true, if levee has been blind to it since.
    #[cfg_attr(test, ts(type = "string | null"))]
    pub(crate) unconfirmed_since: Option<Timestamp>,
}

impl NamedRange {
    pub(crate) fn new(name: &str, range: impl ToString) -> Self {
        Self { name: name.into(), range: range.to_string() }
    }
}

impl Finding {
    pub(crate) fn is(&self, kind: &str, resource: &str, namespace: Option<&str>, key: Option<&str>) -> bool {
        (&*self.kind, &*self.resource, self.namespace.as_deref(), self.key.as_deref())
            == (kind, resource, namespace, key)
    }
}
