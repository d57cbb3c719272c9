//! Something wrong that levee has noticed, as the API shows it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::kind::Kind;

/// Stands in `writers` for those that nothing names.
pub(crate) const UNKNOWN: &str = "unknown";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NamedRange {
    pub(crate) name: String,
    pub(crate) range: String,
}

/// Two findings with the same `kind`, `resource`, `namespace` and `key` are one finding at different times.
/// All text has been through [`crate::kube::key::printable`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Finding {
    pub(crate) kind: Kind,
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
    /// Prose; then, if there is a `rule`, an empty line and that rule.
    pub(crate) advice: String,
    /// Lines of TOML to paste into the configuration.
    pub(crate) rule: Option<String>,
    /// When it opened. Absent only if it was found in replayed history, which has no times.
    pub(crate) since: Option<Timestamp>,
    /// When it was last true, once it has closed.
    pub(crate) until: Option<Timestamp>,
}

impl Finding {
    /// The book of findings sets `since` and `until`.
    pub(crate) fn new(kind: Kind, resource: impl Into<String>, summary: String, advice: String) -> Self {
        Self {
            kind,
            resource: resource.into(),
            namespace: None,
            key: None,
            fields: Vec::new(),
            writers: Vec::new(),
            ranges: Vec::new(),
            summary,
            evidence: Map::new(),
            advice,
            rule: None,
            since: None,
            until: None,
        }
    }

    /// Adds a piece of evidence.
    pub(crate) fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.evidence.insert(name.to_owned(), value.into());
        self
    }
}
