//! A rule, as the configuration file holds it and as a finding suggests it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::observation::{Mode, Operation};
use super::units::{Size, Span};
use crate::kube::key::KeyMap;
use crate::kube::key_pattern::redacted;
use crate::kube::selector::Selector;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) enum Per {
    #[default]
    Key,
    Owner,
    Namespace,
    Resource,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct Rule {
    pub(crate) name: String,
    pub(crate) resource: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) prefix: Option<String>,
    pub(crate) key: Option<String>,
    /// The controlling owner, as `Kind/name`.
    pub(crate) owner: Option<String>,
    /// Apply only to writes that change one of these paths.
    pub(crate) fields: Option<Vec<String>>,
    /// Absent means all of them.
    pub(crate) operations: Option<Vec<Operation>>,
    /// Apply only while etcd's database is above this share of its quota.
    pub(crate) above_quota: Option<f64>,
    #[serde(default)]
    pub(crate) per: Per,
    pub(crate) writes_per_second: Option<f64>,
    pub(crate) burst: Option<f64>,
    #[cfg_attr(test, ts(type = "number | null"))]
    pub(crate) bytes_per_second: Option<Size>,
    #[cfg_attr(test, ts(type = "number | null"))]
    pub(crate) burst_bytes: Option<Size>,
    #[serde(default = "one_second")]
    #[cfg_attr(test, ts(type = "string"))]
    pub(crate) max_delay: Span,
    pub(crate) mode: Option<Mode>,
    #[serde(default)]
    pub(crate) include_protected: bool,
}

fn one_second() -> Span {
    Span(Duration::from_secs(1))
}

impl Rule {
    /// Every setting has its default, so it has no budget yet.
    pub(crate) fn named(name: String) -> Self {
        Self {
            name,
            resource: None,
            namespace: None,
            prefix: None,
            key: None,
            owner: None,
            fields: None,
            operations: None,
            above_quota: None,
            per: Per::Key,
            writes_per_second: None,
            burst: None,
            bytes_per_second: None,
            burst_bytes: None,
            max_delay: one_second(),
            mode: None,
            include_protected: false,
        }
    }

    pub(crate) fn names_one_key_or_owner(&self) -> bool {
        self.key.iter().chain(&self.owner).any(|name| !name.contains('*') && !name.ends_with('/'))
    }

    /// See [`Selector::new`].
    pub(crate) fn selector(&self, keys: &KeyMap) -> Result<Selector, (&'static str, String)> {
        Selector::new([&self.resource, &self.namespace, &self.prefix, &self.key], keys)
    }

    /// For showing: without a name that is a credential.
    pub(crate) fn redacted(&self, keys: &KeyMap) -> Self {
        let [prefix, key] = [&self.prefix, &self.key].map(|typed| typed.as_ref().map(|typed| redacted(typed, keys)));
        Self { prefix, key, ..self.clone() }
    }

    pub(crate) fn covers(&self, operation: Operation) -> bool {
        self.operations.as_ref().is_none_or(|operations| operations.contains(&operation))
    }
}
