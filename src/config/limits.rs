//! The `[limits]` and `[shield]` sections.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::invalid::Invalid;
use crate::kube::key::KeyMap;
use crate::model::{Mode, Rule, Size};

/// kube-apiserver gives up on a write after 34 s, and a held write keeps one of its seats until then.
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// Half of the budget for requests in flight, so that held writes never starve the others of it.
const MAX_HELD_BYTES: Size = Size(8 << 20);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LimitSettings {
    pub(crate) mode: Mode,
    pub(crate) max_waiters: usize,
    pub(crate) max_waiters_per_bucket: usize,
    pub(crate) max_held_bytes: Size,
    pub(crate) rule: Vec<Rule>,
}

impl Default for LimitSettings {
    fn default() -> Self {
        Self {
            mode: Mode::Observe,
            max_waiters: 32,
            max_waiters_per_bucket: 8,
            max_held_bytes: MAX_HELD_BYTES,
            rule: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ShieldSettings {
    pub(crate) enabled: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct BrakeSettings {
    pub(crate) enabled: bool,
    pub(crate) prefix: String,
}

impl Default for BrakeSettings {
    fn default() -> Self {
        Self { enabled: true, prefix: "/levee/".into() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AutoBrakeSettings {
    pub(crate) mode: Mode,
}

impl BrakeSettings {
    /// No rule limits a key under the prefix, so it must not take in Kubernetes' keys.
    pub(super) fn validate(&self, keys: &KeyMap) -> Result<(), Invalid> {
        let covers = |known: &String| format!("{known}/").starts_with(&self.prefix);
        if !self.prefix.ends_with('/') || keys.prefixes().iter().any(covers) {
            return Err(Invalid::new(
                "brakes.prefix",
                "expected a prefix of levee's own that ends in /, such as /levee/",
            ));
        }
        Ok(())
    }
}

impl LimitSettings {
    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        if self.max_waiters > 1024 {
            return Err(Invalid::new("limits.max_waiters", "expected at most 1024"));
        }
        if self.max_held_bytes > MAX_HELD_BYTES {
            return Err(Invalid::new("limits.max_held_bytes", format!("expected at most {MAX_HELD_BYTES}")));
        }
        let (mut names, keys) = (HashSet::new(), KeyMap::default());
        for (index, rule) in self.rule.iter().enumerate() {
            let invalid = |setting, expected: &str| Invalid::new(format!("limits.rule[{index}].{setting}"), expected);
            let repeated = (!names.insert(&rule.name)).then_some(("name", "expected a name that no other rule has"));
            if let Some((setting, expected)) = repeated.or_else(|| rule.fault()) {
                return Err(invalid(setting, expected));
            }
            let selector = rule.selector(&keys).map_err(|(setting, expected)| invalid(setting, &expected))?;
            if rule.include_protected && !selector.names_its_keys() {
                let expected = "expected a resource, prefix or key too: a broader rule may not touch protected keys";
                return Err(invalid("include_protected", expected));
            }
        }
        Ok(())
    }
}

impl Rule {
    /// The first setting that is wrong, and what it should be.
    fn fault(&self) -> Option<(&'static str, &'static str)> {
        let empty = |text: &Option<String>| text.as_deref() == Some("");
        let outside = |value: Option<f64>, least, most| value.is_some_and(|value| !(least..=most).contains(&value));
        let (writes, bytes) = (self.writes_per_second, self.bytes_per_second);
        let bad_name = !(1..=200).contains(&self.name.len()) || self.name.contains(char::is_control);
        let is_blank = |text: &str| text.trim().is_empty();
        let bad_owner =
            self.owner.as_ref().is_some_and(|it| it.split('/').any(is_blank) || it.matches('/').count() > 1);
        let bad_fields = self
            .fields
            .as_ref()
            .is_some_and(|it| !(1..=64).contains(&it.len()) || it.iter().any(|path| is_blank(path)));
        let is_stop = writes == Some(0.0);
        let not_empty = "expected some text; leave the setting out to match everything";
        [
            (bad_name, "name", "expected 1 to 200 printable characters"),
            (empty(&self.resource), "resource", not_empty),
            (empty(&self.namespace), "namespace", not_empty),
            (empty(&self.prefix), "prefix", not_empty),
            (empty(&self.key), "key", not_empty),
            (bad_owner, "owner", "expected KIND/NAME, such as ReplicaSet/web-7d9c; namespace is a setting of its own"),
            (bad_fields, "fields", "expected 1 to 64 paths as `levee explain` shows them, such as spec.replicas"),
            (
                is_stop && !self.names_one_key_or_owner(),
                "writes_per_second",
                "expected a number from 0.0001 to 1000000000; 0 takes one key or owner",
            ),
            (self.operations.as_ref().is_some_and(Vec::is_empty), "operations", "expected at least one operation"),
            (outside(self.above_quota, 0.0, 1.0), "above_quota", "expected a share from 0 to 1, such as 0.8"),
            (writes.is_none() && bytes.is_none(), "writes_per_second", "expected this, bytes_per_second, or both"),
            (
                !is_stop && outside(writes, 1e-4, 1e9),
                "writes_per_second",
                "expected a number from 0.0001 to 1000000000",
            ),
            (bytes == Some(Size(0)), "bytes_per_second", "expected a size above zero"),
            (outside(self.burst, 1.0, 1e9), "burst", "expected a number of writes from 1 to 1000000000"),
            (
                self.burst.is_some() && writes.is_none(),
                "burst",
                "expected writes_per_second too; for bytes use burst_bytes",
            ),
            (self.burst_bytes == Some(Size(0)), "burst_bytes", "expected a size above zero"),
            (self.burst_bytes.is_some() && bytes.is_none(), "burst_bytes", "expected bytes_per_second too"),
            (self.max_delay.0 > LONGEST_DELAY, "max_delay", "expected at most 30s: kube-apiserver gives up after 34s"),
        ]
        .into_iter()
        .find_map(|(wrong, setting, expected)| wrong.then_some((setting, expected)))
    }
}
