//! The `[limits]`, `[shield]`, `[brakes]` and `[auto_brake]` sections.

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
    /// No rule limits a key under the prefix, so it must not cover Kubernetes' keys.
    pub(super) fn validate(&self, keys: &KeyMap) -> Result<(), Invalid> {
        let covers = |known: &String| format!("{known}/").starts_with(&self.prefix);
        let is_wrong = !self.prefix.ends_with('/') || keys.prefixes().iter().any(covers);
        Invalid::when(is_wrong, "brakes.prefix", "expected a prefix of levee's own that ends in /, such as /levee/")
    }
}

impl LimitSettings {
    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        Invalid::when(self.max_waiters > 1024, "limits.max_waiters", "expected at most 1024")?;
        let at_most = format!("expected at most {MAX_HELD_BYTES}");
        Invalid::when(self.max_held_bytes > MAX_HELD_BYTES, "limits.max_held_bytes", &at_most)?;
        let (mut names, keys) = (HashSet::new(), KeyMap::default());
        for (index, rule) in self.rule.iter().enumerate() {
            let in_rule = |it: Invalid| Invalid::new(format!("limits.rule[{index}].{}", it.setting), it.expected);
            let is_unique = Invalid::when(!names.insert(&rule.name), "name", "expected a name that no other rule has");
            is_unique.and_then(|()| validate_rule(rule, &keys)).map_err(in_rule)?;
        }
        Ok(())
    }
}

fn validate_rule(rule: &Rule, keys: &KeyMap) -> Result<(), Invalid> {
    let Rule { name, resource, namespace, prefix, key, owner, fields, operations, burst, burst_bytes, .. } = rule;
    let is_blank = |text: &str| text.trim().is_empty();
    let outside = |value: Option<f64>, least, most| value.is_some_and(|value| !(least..=most).contains(&value));
    let bad_name = !(1..=200).contains(&name.len()) || name.contains(char::is_control);
    Invalid::when(bad_name, "name", "expected 1 to 200 printable characters")?;
    for (setting, text) in [("resource", resource), ("namespace", namespace), ("prefix", prefix), ("key", key)] {
        let expected = "expected some text; leave the setting out to match everything";
        Invalid::when(text.as_deref() == Some(""), setting, expected)?;
    }
    let bad = owner.as_ref().is_some_and(|it| it.split('/').any(is_blank) || it.matches('/').count() > 1);
    Invalid::when(bad, "owner", "expected KIND/NAME, such as ReplicaSet/web-7d9c; namespace is a setting of its own")?;
    let bad = fields.as_ref().is_some_and(|it| !(1..=64).contains(&it.len()) || it.iter().any(|path| is_blank(path)));
    Invalid::when(bad, "fields", "expected 1 to 64 paths as `levee explain` shows them, such as spec.replicas")?;

    let (writes, bytes) = (rule.writes_per_second, rule.bytes_per_second);
    let (is_stop, rate) = (writes == Some(0.0), "expected a number from 0.0001 to 1000000000");
    let stops_many = is_stop && !rule.names_one_key_or_owner();
    Invalid::when(stops_many, "writes_per_second", &format!("{rate}; 0 takes one key or owner"))?;
    Invalid::when(operations.as_ref().is_some_and(Vec::is_empty), "operations", "expected at least one operation")?;
    Invalid::when(outside(rule.above_quota, 0.0, 1.0), "above_quota", "expected a share from 0 to 1, such as 0.8")?;
    let has_no_rate = writes.is_none() && bytes.is_none();
    Invalid::when(has_no_rate, "writes_per_second", "expected this, bytes_per_second, or both")?;
    Invalid::when(!is_stop && outside(writes, 1e-4, 1e9), "writes_per_second", rate)?;
    Invalid::when(bytes == Some(Size(0)), "bytes_per_second", "expected a size above zero")?;
    Invalid::when(outside(*burst, 1.0, 1e9), "burst", "expected a number of writes from 1 to 1000000000")?;
    let burst_lacks_rate = burst.is_some() && writes.is_none();
    Invalid::when(burst_lacks_rate, "burst", "expected writes_per_second too; for bytes use burst_bytes")?;
    Invalid::when(*burst_bytes == Some(Size(0)), "burst_bytes", "expected a size above zero")?;
    Invalid::when(burst_bytes.is_some() && bytes.is_none(), "burst_bytes", "expected bytes_per_second too")?;
    let too_long = rule.max_delay.0 > LONGEST_DELAY;
    Invalid::when(too_long, "max_delay", "expected at most 30s: kube-apiserver gives up after 34s")?;

    let selector = rule.selector(keys).map_err(|(setting, expected)| Invalid::new(setting, expected))?;
    let expected = "expected a resource, prefix or key too: a broader rule may not touch protected keys";
    Invalid::when(rule.include_protected && !selector.names_its_keys(), "include_protected", expected)
}
