//! From the tables to a snapshot's rows.

use std::collections::BTreeMap;

use super::detect::blame::{fields_of, named};
use super::meter::Moment;
use super::traffic::{Group, Key, ResourceTraffic, Traffic};
use crate::model::{Database, EtcdStatus, GroupStats, KeyStats};

pub(super) fn key(key: &Key, at: Moment) -> KeyStats {
    let (fields, writers) = key.blame.get_or_init(|| {
        let changes = || key.changes.recent.iter().map(|(_, change)| &**change);
        let since = key.changes.recent.back().map_or(0, |(second, _)| second.saturating_sub(5));
        let deeds = key.deeds.0.iter().filter(|deed| deed.action.is_write() && deed.second >= since);
        let writers = || named(changes().map(|change| change.writer.as_deref()), deeds);
        (fields_of(changes()).into(), (key.activity.writes.total > 0).then(writers).unwrap_or_default().into())
    });
    KeyStats {
        key: key.shown.clone(),
        resource: key.names.resource.clone(),
        namespace: key.names.namespace.clone(),
        name: key.names.name.clone(),
        rates: key.activity.rates(at.second()),
        value_bytes: key.value_bytes,
        writes: key.activity.writes.total,
        revision: key.revision,
        encoding: key.changes.encoding.map(str::to_owned),
        followed: false,
        history: key.history.rates(at.second()),
        fields: fields.clone(),
        writers: writers.clone(),
        changes: key.changes.recent.iter().map(|(_, change)| change.clone()).collect(),
    }
}

pub(super) fn resource(ResourceTraffic { group, history, .. }: &ResourceTraffic, now: u32) -> GroupStats {
    let mut row = GroupStats { name: group.names.resource.clone(), history: history.rates(now), ..Default::default() };
    add(&mut row, group, now);
    row
}

pub(super) fn namespaces(traffic: &Traffic, now: u32) -> Vec<GroupStats> {
    let mut rows = BTreeMap::new();
    for scope in traffic.scopes.values() {
        if let Some(name) = &scope.names.namespace {
            add(
                rows.entry(name).or_insert_with(|| GroupStats { name: name.clone(), ..Default::default() }),
                scope,
                now,
            );
        }
    }
    rows.into_values().collect()
}

/// Three seconds late, as the latest commits have not been joined to their users yet.
pub(super) fn writers(traffic: &Traffic, now: u32) -> Vec<GroupStats> {
    let row = |writer: &Group| {
        let mut row = GroupStats { name: writer.names.resource.clone(), ..Default::default() };
        add(&mut row, writer, now.saturating_sub(3));
        row
    };
    traffic.writers.values().map(row).collect()
}

fn add(row: &mut GroupStats, group: &Group, now: u32) {
    let (sum, rates) = (&mut row.rates, group.activity.rates(now));
    sum.writes_per_second += rates.writes_per_second;
    sum.bytes_per_second += rates.bytes_per_second;
    sum.conflicts_per_second += rates.conflicts_per_second;
    sum.limited_per_second += rates.limited_per_second;
    sum.reads_per_second += rates.reads_per_second;
    sum.misses_per_second += rates.misses_per_second;
    row.value_bytes = row.value_bytes.max(group.largest.get(now));
    row.writes += group.activity.writes.total;
}

pub(super) fn database(etcd: &EtcdStatus) -> Option<Database> {
    let EtcdStatus { revision, db_bytes: bytes, db_bytes_in_use: bytes_in_use, quota_bytes, .. } = *etcd;
    (bytes > 0).then_some(Database { revision, bytes, bytes_in_use, quota_bytes })
}
