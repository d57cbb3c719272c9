//! The `[findings]` section.

use std::sync::Arc;
use std::time::Duration;

use serde::de::{Error, Unexpected};
use serde::{Deserialize, Deserializer, Serialize};

use super::invalid::Invalid;
use crate::kube::key::{KeyMap, KeyParts, Resource};
use crate::kube::selector::Selector;
use crate::model::{Size, Span};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct FindingSettings {
    /// A loop that sleeps 200 ms between writes stays just under 5 a second, so the default leaves room.
    #[serde(deserialize_with = "rate")]
    pub(crate) hot_writes_per_second: f64,
    /// Below this rate, a key's wasted writes are not reported. Absent, they are at any rate.
    #[serde(deserialize_with = "some_rate", skip_serializing_if = "Option::is_none")]
    pub(crate) loop_writes_per_second: Option<f64>,
    #[serde(deserialize_with = "rate")]
    pub(crate) resource_updates_per_second: f64,
    /// This many keys of one resource with the same trouble are one `resource_storm`.
    #[serde(deserialize_with = "key_count")]
    pub(crate) crowd_keys: usize,
    #[serde(deserialize_with = "rate")]
    pub(crate) creates_per_second: f64,
    #[serde(deserialize_with = "rate")]
    pub(crate) conflicts_per_second: f64,
    #[serde(deserialize_with = "rate")]
    pub(crate) misses_per_second: f64,
    #[serde(deserialize_with = "rate")]
    pub(crate) lists_per_second: f64,
    #[serde(deserialize_with = "size")]
    pub(crate) list_bytes_per_second: Size,
    #[serde(deserialize_with = "size")]
    pub(crate) watch_bytes_per_second: Size,
    #[serde(deserialize_with = "size")]
    pub(crate) large_value_bytes: Size,
    #[serde(deserialize_with = "size")]
    pub(crate) growth_bytes: Size,
    /// A finding that costs this much is a warning, and at a hundred times as much it is critical.
    #[serde(deserialize_with = "rate")]
    pub(crate) warning_writes_per_day: f64,
    #[serde(deserialize_with = "size")]
    pub(crate) warning_history_bytes_per_day: Size,
    #[serde(deserialize_with = "rate")]
    pub(crate) warning_objects_per_day: f64,
    pub(crate) quota_horizon: Span,
    pub(crate) close_after: Span,
    pub(crate) silence: Vec<Silence>,
    #[serde(skip)]
    selectors: SilenceSelectors,
}

impl Default for FindingSettings {
    fn default() -> Self {
        Self {
            hot_writes_per_second: 4.0,
            loop_writes_per_second: None,
            resource_updates_per_second: 25.0,
            crowd_keys: 10,
            creates_per_second: 10.0,
            conflicts_per_second: 5.0,
            misses_per_second: 0.3,
            lists_per_second: 20.0,
            list_bytes_per_second: Size(5 << 20),
            watch_bytes_per_second: Size(2 << 20),
            large_value_bytes: Size(512 << 10),
            growth_bytes: Size(64 << 10),
            warning_writes_per_day: 150_000.0,
            warning_history_bytes_per_day: Size(2 << 30),
            warning_objects_per_day: 10_000.0,
            quota_horizon: Span(Duration::from_secs(3600)),
            close_after: Span(Duration::from_secs(10)),
            silence: Vec::new(),
            selectors: SilenceSelectors::default(),
        }
    }
}

/// What each silence names. It follows from the settings, so comparing them ignores it.
#[derive(Clone, Debug, Default)]
struct SilenceSelectors(Arc<(KeyMap, Vec<Option<Selector>>)>);

impl PartialEq for SilenceSelectors {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl FindingSettings {
    /// From this rate, a pattern in most of a key's changes is enough. Below it, they must come in a row.
    pub(crate) fn loop_rate(&self) -> f64 {
        self.loop_writes_per_second.unwrap_or(0.4)
    }

    /// `kinds` are the kinds of finding that exist.
    pub(super) fn validate(&self, kinds: &[&str]) -> Result<(), Invalid> {
        for (index, silence) in self.silence.iter().enumerate() {
            let setting = format!("findings.silence[{index}]");
            let expected = "expected a key, prefix, resource, namespace or kinds to silence";
            Invalid::when(*silence == Silence::default(), &setting, expected)?;
            let has_unknown = silence.kinds.iter().any(|kind| !kinds.contains(&kind.as_str()));
            Invalid::when(has_unknown, &(setting + ".kinds"), &format!("expected some of `{}`", kinds.join("`, `")))?;
        }
        Ok(())
    }

    /// Reads the silences' names as a rule's are read.
    pub(super) fn resolve_names(&mut self, keys: KeyMap) {
        let selector = |it: &Silence| Selector::new([&it.resource, &it.namespace, &it.prefix, &it.key], &keys).ok();
        let selectors = self.silence.iter().map(selector).collect();
        self.selectors = SilenceSelectors(Arc::new((keys, selectors)));
    }

    /// `key` is as levee shows it.
    pub(crate) fn silences(&self, kind: &str, resource: &str, namespace: Option<&str>, key: Option<&str>) -> bool {
        let ((keys, selectors), key) = (&*self.selectors.0, key.unwrap_or_default().as_bytes());
        self.silence.iter().zip(selectors).any(|(silence, selector)| {
            let parts = KeyParts { resource: Resource::named(resource), namespace, ..keys.parse(key) };
            (silence.kinds.is_empty() || silence.kinds.iter().any(|named| named == kind))
                && selector.as_ref().is_some_and(|selector| selector.matches(key, &parts))
        })
    }
}

/// Hides the findings that match everything it names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Silence {
    pub(crate) key: Option<String>,
    pub(crate) prefix: Option<String>,
    pub(crate) resource: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) kinds: Vec<String>,
}

fn rate<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    match f64::deserialize(deserializer)? {
        rate if rate.is_finite() && rate > 0.0 => Ok(rate),
        rate => Err(Error::invalid_value(Unexpected::Float(rate), &"a rate above zero")),
    }
}

fn some_rate<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    rate(deserializer).map(Some)
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Size, D::Error> {
    match Size::deserialize(deserializer)? {
        Size(0) => Err(Error::invalid_value(Unexpected::Unsigned(0), &"a size above zero")),
        size => Ok(size),
    }
}

fn key_count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    match i64::deserialize(deserializer)? {
        keys @ 2..=256 => Ok(keys as usize),
        keys => Err(Error::invalid_value(Unexpected::Signed(keys), &"a number of keys from 2 to 256")),
    }
}
