//! What is wrong with a cluster's ranges, in words.

mod setup;
mod usage;

use std::fmt::Display;
use std::time::Instant;

use super::cluster::Cluster;
use super::pool::Pool;
use crate::config::ranges::RangeSettings;
use crate::model::{Finding, Kind, NamedRange};

pub(super) fn find(cluster: &Cluster, settings: &RangeSettings, now: Instant) -> Vec<Finding> {
    let all = (usage::churn(cluster, settings, now).into_iter())
        .chain(usage::leaks(cluster, settings, now))
        .chain(usage::filling(cluster, settings, now))
        .chain(setup::changed(cluster, now))
        .chain(setup::flag_mismatch(cluster))
        .chain(setup::unexpected(cluster, settings));
    // Kind and key identify a finding, and the two families of a ServiceCIDR share a key.
    let mut findings: Vec<Finding> = Vec::new();
    for finding in all {
        match findings.iter_mut().find(|other| (other.kind, &other.key) == (finding.kind, &finding.key)) {
            Some(first) => merge(first, finding),
            None => findings.push(finding),
        }
    }
    findings
}

fn merge(first: &mut Finding, second: Finding) {
    first.summary = format!("{} {}", first.summary, second.summary);
    let others: Vec<_> = second.ranges.into_iter().filter(|range| !first.ranges.contains(range)).collect();
    first.ranges.extend(others);
    for (name, value) in second.evidence {
        first.evidence.entry(name).or_insert(value);
    }
}

/// A finding about these ranges, filed under the key of the first.
fn about(kind: Kind, pools: &[&Pool], summary: String, advice: &str) -> Finding {
    Finding {
        key: pools.first().map(|pool| pool.key.clone()),
        ranges: pools
            .iter()
            .map(|pool| NamedRange { name: pool.name.clone(), range: pool.range.to_string() })
            .collect(),
        ..Finding::new(kind, "ranges", summary, advice.to_owned())
    }
}

fn names(pools: &[&Pool]) -> String {
    list(pools.iter().map(|pool| format!("{} ({})", pool.name, pool.range)))
}

/// `a`, `a and b`, `a, b and c`; a long one ends in `and 12 more`.
fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<_> = items.by_ref().take(8).map(|item| item.to_string()).collect();
    shown.extend(Some(items.count()).filter(|more| *more > 0).map(|more| format!("{more} more")));
    match shown.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => shown.concat(),
    }
}

fn texts(items: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    items.into_iter().take(64).map(|item| item.to_string()).collect()
}
