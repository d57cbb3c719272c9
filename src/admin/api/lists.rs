//! The routes that list things. Each reply carries the status, so that it says when it was true.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Error;
use super::query::Query;
use crate::kube::names::names_resource;
use crate::model::{Finding, GroupStats, KeyStats, RangeView, Rates, Snapshot, Status, groups_by};

#[derive(Serialize, Deserialize)]
pub(crate) struct Overview {
    pub(crate) status: Status,
    pub(crate) version: String,
    pub(crate) total: GroupStats,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Findings {
    pub(crate) findings: Vec<Finding>,
    pub(crate) recent: Vec<Arc<Finding>>,
    pub(crate) status: Status,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ranges {
    pub(crate) ranges: Vec<RangeView>,
    pub(crate) status: Status,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Keys {
    pub(crate) keys: Vec<KeyRow>,
    pub(crate) status: Status,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Namespaces {
    pub(crate) namespaces: Vec<GroupStats>,
    pub(crate) status: Status,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Resources {
    pub(crate) resources: Vec<GroupStats>,
    pub(crate) status: Status,
}

#[derive(Serialize, Deserialize)]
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

pub(super) fn overview(snapshot: &Snapshot) -> Overview {
    let version = env!("CARGO_PKG_VERSION").into();
    Overview { status: snapshot.status.clone(), version, total: snapshot.total.clone() }
}

pub(super) fn findings(snapshot: &Snapshot) -> Findings {
    Findings { findings: snapshot.findings.clone(), recent: snapshot.recent.clone(), status: snapshot.status.clone() }
}

pub(super) fn ranges(snapshot: &Snapshot) -> Ranges {
    Ranges { ranges: snapshot.ranges.clone(), status: snapshot.status.clone() }
}

pub(super) fn keys(snapshot: &Snapshot, query: &Query) -> Result<Keys, Error> {
    let mut keys = snapshot.keys_by(query.by()?);
    keys.retain(|key| query.get("resource").is_none_or(|wanted| names_resource(wanted, &key.resource)));
    keys.retain(|key| query.get("namespace").is_none_or(|wanted| key.namespace.as_deref() == Some(wanted)));
    Ok(rows(snapshot, keys, query.limit()?))
}

/// The keys written most over their whole history, so that a storm that has ended still shows.
pub(super) fn heat(snapshot: &Snapshot, query: &Query) -> Result<Keys, Error> {
    let area = |key: &KeyStats| key.history.iter().sum::<f32>();
    let mut keys: Vec<_> = snapshot.keys.iter().filter(|key| area(key) > 0.0).collect();
    keys.sort_by(|a, b| area(b).total_cmp(&area(a)).then_with(|| a.key.cmp(&b.key)));
    Ok(rows(snapshot, keys, query.limit()?))
}

pub(super) fn namespaces(snapshot: &Snapshot, query: &Query) -> Result<Namespaces, Error> {
    Ok(Namespaces { namespaces: groups(&snapshot.namespaces, query)?, status: snapshot.status.clone() })
}

pub(super) fn resources(snapshot: &Snapshot, query: &Query) -> Result<Resources, Error> {
    Ok(Resources { resources: groups(&snapshot.resources, query)?, status: snapshot.status.clone() })
}

fn groups(groups: &[GroupStats], query: &Query) -> Result<Vec<GroupStats>, Error> {
    Ok(groups_by(groups, query.by()?).into_iter().take(query.limit()?).cloned().collect())
}

fn rows(snapshot: &Snapshot, keys: Vec<&KeyStats>, limit: usize) -> Keys {
    let row = |key: &KeyStats| KeyRow {
        key: key.key.clone(),
        resource: key.resource.clone(),
        namespace: key.namespace.clone(),
        name: key.name.clone(),
        rates: key.rates,
        value_bytes: key.value_bytes,
        writes: key.writes,
        findings: snapshot
            .findings
            .iter()
            .filter(|f| f.key.as_ref() == Some(&key.key))
            .map(|f| f.kind.clone())
            .collect(),
        history: key.history.clone(),
    };
    Keys { keys: keys.into_iter().take(limit).map(row).collect(), status: snapshot.status.clone() }
}
