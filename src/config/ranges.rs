//! The `[ranges]` section.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use crate::kube::bitmap::Range;
use crate::model::Span;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RangeSettings {
    /// Unless empty, `range_mismatch` opens when the cluster's Service ranges are not exactly these.
    pub(crate) expected_service_cidrs: Vec<ExpectedCidr>,
    pub(crate) expected_node_ports: Option<ExpectedPorts>,
    /// How full a range is when `range_filling` opens.
    #[serde(deserialize_with = "percent")]
    pub(crate) filling_percent: u8,
    /// How many allocations given back unused open `range_churn`.
    #[serde(deserialize_with = "positive")]
    pub(crate) churn_per_minute: u32,
    /// How long an allocation may have no Service before it is a leak.
    #[serde(deserialize_with = "at_least::<1000, _>")]
    pub(crate) leak_grace: Span,
    /// How often levee asks etcd for the bitmaps' revisions.
    #[serde(deserialize_with = "poll_interval")]
    pub(crate) poll_interval: Span,
}

impl Default for RangeSettings {
    fn default() -> Self {
        Self {
            expected_service_cidrs: Vec::new(),
            expected_node_ports: None,
            filling_percent: 80,
            churn_per_minute: 30,
            // The longest that the apiserver, by default, takes from allocating to storing the Service.
            leak_grace: Span(Duration::from_secs(60)),
            poll_interval: Span(Duration::from_secs(1)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ExpectedCidr(#[serde(deserialize_with = "cidr")] pub(crate) Range);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ExpectedPorts(#[serde(deserialize_with = "ports")] pub(crate) Range);

fn cidr<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Range, D::Error> {
    let text = String::deserialize(deserializer)?;
    let range = text.parse().ok().filter(|range| matches!(range, Range::Cidr(_)));
    range.ok_or_else(|| D::Error::custom(format!(r#"expected one CIDR such as "10.96.0.0/12", not {text:?}"#)))
}

fn ports<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Range, D::Error> {
    let text = String::deserialize(deserializer)?;
    let range = text.parse().ok().filter(|range| matches!(range, Range::Ports { .. }));
    range.ok_or_else(|| D::Error::custom(format!(r#"expected ports such as "30000-32767", not {text:?}"#)))
}

fn percent<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u8, D::Error> {
    let percent = u8::deserialize(deserializer).ok().filter(|percent| (1..=100).contains(percent));
    percent.ok_or_else(|| D::Error::custom("expected a whole number from 1 to 100"))
}

fn positive<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let number = u32::deserialize(deserializer).ok().filter(|number| *number > 0);
    number.ok_or_else(|| D::Error::custom("expected a whole number above 0"))
}

pub(super) fn at_least<'de, const MILLIS: u64, D: Deserializer<'de>>(deserializer: D) -> Result<Span, D::Error> {
    let least = Span(Duration::from_millis(MILLIS));
    let span = Some(Span::deserialize(deserializer)?).filter(|span| *span >= least);
    span.ok_or_else(|| D::Error::custom(format!("expected at least {least}")))
}

/// Writes that wait for a poll give up after a while, and etcd compacts what they wait for.
fn poll_interval<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Span, D::Error> {
    let span = Some(at_least::<100, D>(deserializer)?).filter(|span| span.0 <= Duration::from_secs(10));
    span.ok_or_else(|| D::Error::custom("expected at most 10s"))
}
