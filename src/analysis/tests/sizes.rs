//! Findings about the size of a value, and of the database.

use super::*;
use crate::model::Alarm;

const MIB: u64 = 1 << 20;

#[test]
fn a_value_that_only_grows_is_reported_before_it_is_large_and_then_as_both() {
    let mut sim = Sim::new();
    sim.run(30, 2.0, |sim, n| sim.put(KEY, object(json!({ "log": "x".repeat(n as usize * 10_000) }))));
    assert_eq!(sim.kinds(), ["growing_value", "large_value"]);
    let growing = &sim.snapshot.findings[0];
    assert_eq!(growing.fields, ["status.log"]);
    assert_eq!([&growing.evidence["bytes_per_write"], &growing.evidence["writes_until_limit"]], [10_000, 98]);
    sim.put(KEY, counted(0));
    sim.rest(12);
    assert!(sim.snapshot.findings.is_empty());
}

#[test]
fn a_value_is_large_from_512_kib_and_that_stands_beside_hot_key() {
    let mut sim = Sim::new();
    sim.put("/registry/secrets/a/just-under", vec![0; (512 << 10) - 1]);
    let large = Bytes::from(vec![0; 512 << 10]);
    sim.run(15, 5.0, |sim, _| sim.put(KEY, large.clone()));
    assert_eq!(sim.kinds(), ["large_value", "hot_key"]);
    sim.rest(135);
    assert!(sim.snapshot.findings.is_empty());
}

fn with_quota(quota: u64) -> Sim {
    let mut sim = Sim::new();
    sim.cluster =
        EtcdStatus { id: 1, db_bytes: MIB, db_bytes_in_use: MIB, quota_bytes: Some(quota), ..EtcdStatus::default() };
    sim
}

fn fill(sim: &mut Sim, key: &str, bytes: usize) {
    sim.put(key, vec![0; bytes]);
    sim.cluster.db_bytes_in_use += bytes as u64;
    sim.cluster.db_bytes = sim.cluster.db_bytes.max(sim.cluster.db_bytes_in_use);
}

fn forecast(sim: &Sim) -> Option<&Finding> {
    sim.snapshot.findings.iter().find(|finding| finding.kind == "quota_forecast")
}

#[test]
fn the_forecast_gives_the_time_left_and_splits_live_data_from_history() {
    let mut sim = with_quota(64 * MIB);
    sim.run(60, 20.0, |sim, n| match n % 4 {
        0 => fill(sim, KEY, 5000),
        _ => fill(sim, &format!("/registry/example.io/reports/a/r{n}"), 5000),
    });
    let finding = forecast(&sim).unwrap();
    assert_eq!(finding.evidence["seconds_until_full"], (63 * MIB - 6_000_000) / 100_000);
    assert_eq!([&finding.evidence["live_data_percent"], &finding.evidence["history_percent"]], [75, 25]);
    assert_eq!(finding.resource, "reports.example.io");
    sim.rest(25);
    assert!(forecast(&sim).is_none());
}

#[test]
fn the_forecast_does_not_wait_when_there_is_no_time_and_stays_while_etcd_is_full() {
    let mut sim = with_quota(64 * MIB);
    sim.run(15, 20.0, |sim, _| fill(sim, KEY, 100_000));
    assert_eq!(forecast(&sim).unwrap().evidence["history_percent"], 100);
    sim.cluster = EtcdStatus { db_bytes: 64 * MIB, alarms: vec![Alarm::NoSpace], ..sim.cluster };
    sim.rest(120);
    assert!(forecast(&sim).unwrap().summary.starts_with("etcd is full"));
}

#[test]
fn history_that_compaction_takes_away_is_no_threat() {
    let renew = |sim: &mut Sim, n| fill(sim, &format!("/registry/leases/kube-node-lease/n{}", n % 100), 10_000);
    let mut sim = with_quota(256 * MIB);
    (0..100).for_each(|n| renew(&mut sim, n));
    sim.rest(1);
    for _ in 0..2 {
        sim.cluster.db_bytes_in_use = MIB / 2;
        sim.run(300, 10.0, renew);
    }
    sim.assert_quiet();
    // The compactor has stopped.
    sim.run(620, 10.0, renew);
    assert_eq!(sim.kinds(), ["quota_forecast"]);
}

#[test]
fn the_forecasts_rule_follows_the_measured_rate_and_never_unprotects_a_resource() {
    let mut sim = with_quota(64 * MIB);
    sim.run(60, 80.0, |sim, n| fill(sim, &format!("/registry/pods/batch/p{n}"), 1000));
    let rule = forecast(&sim).unwrap().rule.as_ref().unwrap();
    assert!(rule.contains("namespace = \"batch\"") && rule.ends_with("writes_per_second = 8\n"), "{rule}");

    let mut sim = with_quota(64 * MIB);
    sim.run(60, 80.0, |sim, n| fill(sim, &format!("/registry/minions/n{}", n % 400), 1000));
    assert_eq!(forecast(&sim).unwrap().resource, "nodes");
    assert!(sim.snapshot.findings.iter().all(|finding| finding.rule.is_none()));
}

#[test]
fn an_open_forecast_names_whoever_writes_the_most_now() {
    let mut sim = with_quota(64 * MIB);
    sim.run(60, 20.0, |sim, _| fill(sim, KEY, 5000));
    sim.run(30, 20.0, |sim, _| fill(sim, "/registry/secrets/a/b", 5000));
    let finding = forecast(&sim).unwrap();
    assert!(finding.resource == "secrets" && finding.summary.contains("go to secrets"), "{finding:?}");
}

#[test]
fn a_large_value_is_held_against_the_limit_that_applies_and_says_where_its_bytes_are() {
    let mut sim = Sim::new();
    sim.put("/registry/configmaps/a/c", json!({ "data": { "a": "x".repeat(1_030_000) } }).to_string());
    sim.rest(1);
    let finding = sim.only("large_value", 1);
    assert!(finding.summary.contains("98% of the 1 MiB") && finding.severity == Severity::Warning, "{finding:?}");

    let mut sim = Sim::new();
    let metadata = json!({ "managedFields": [{ "fieldsV1": { "f:spec": "x".repeat(300_000) } }] });
    for n in 0..2 {
        sim.put(
            KEY,
            json!({ "metadata": metadata, "spec": { "nodes": "x".repeat(235_000) }, "status": { "n": n } }).to_string(),
        );
    }
    sim.rest(1);
    let finding = sim.only("large_value", 1);
    assert_eq!(finding.fields, ["metadata.managedFields", "spec.nodes"]);
    assert!(finding.summary.contains("293.0 KiB in metadata.managedFields"), "{}", finding.summary);
}

#[test]
fn a_custom_resource_named_like_endpoints_grows_as_any_other() {
    let mut sim = Sim::new();
    let grown = |n: u64| object(json!({ "log": "x".repeat(n as usize * 10_000) }));
    sim.run(10, 2.0, |sim, n| sim.put("/registry/example.io/endpointmonitors/a/m", grown(n)));
    sim.only("growing_value", 10);
}

#[test]
fn a_field_is_counted_once_for_a_write_however_many_items_change() {
    let mut sim = Sim::new();
    let data =
        |n: u64| json!({ "kind": "Secret", "data": { "a": n.to_string(), "b": n.to_string(), "c": n.to_string() } });
    sim.run(11, 1.0, |sim, n| sim.put(KEY, data(n).to_string()));
    let key = sim.snapshot.key(KEY).unwrap();
    assert_eq!((&*key.fields[0].name, key.fields[0].count, key.changes.len()), ("data[*]", 10, 11));
}
