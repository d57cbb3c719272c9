//! Findings about etcd's own state, and the forecast's view of compaction.

use super::*;
use crate::model::{Alarm, Holder, PageSplit, SpaceSurvey};

const MIB: u64 = 1 << 20;
/// Two writes of this size a second, to thirty keys.
const VALUE: u64 = 35_000;

/// An etcd with ten minutes of those writes behind it, of which the older five have just been compacted.
fn compacted_on_schedule(quota: u64) -> Sim {
    let mut sim = Sim::new();
    (0..30).for_each(|n| _ = sim.commit(&format!("{KEY}{n}"), Some(Bytes::new())));
    let (db_bytes, db_bytes_in_use) = (1200 * VALUE, 600 * VALUE);
    let (quota_bytes, compacted_revision) = (Some(quota), Some(600));
    sim.cluster =
        EtcdStatus { id: 1, revision: 1200, db_bytes, db_bytes_in_use, quota_bytes, compacted_revision, ..sim.cluster };
    sim
}

fn write_for(sim: &mut Sim, seconds: u64, compacts: bool) {
    sim.run(seconds, 2.0, |sim, n| {
        sim.put(&format!("{KEY}{}", n % 30), vec![0; VALUE as usize]);
        let etcd = &mut sim.cluster;
        etcd.revision += 1;
        if compacts && etcd.revision % 600 == 0 {
            etcd.compacted_revision = Some(etcd.revision - 600);
        }
        etcd.db_bytes_in_use = (etcd.revision - etcd.compacted_revision.unwrap()) as u64 * VALUE;
        etcd.db_bytes = etcd.db_bytes.max(etcd.db_bytes_in_use);
    });
}

fn of_etcd(sim: &Sim) -> Vec<&str> {
    let kinds = ["etcd_", "quota_", "compaction_"];
    sim.kinds().into_iter().filter(|kind| kinds.iter().any(|start| kind.starts_with(start))).collect()
}

#[test]
fn an_etcd_that_is_compacted_on_schedule_gets_no_finding_even_at_two_thirds_of_its_quota() {
    for quota in [200 * MIB, 60 * MIB] {
        let mut sim = compacted_on_schedule(quota);
        write_for(&mut sim, 1000, true);
        assert!(of_etcd(&sim).is_empty(), "{:#?}", sim.opened);
    }
}

#[test]
fn compaction_that_has_stopped_is_named_and_then_history_counts() {
    let mut sim = compacted_on_schedule(200 * MIB);
    write_for(&mut sim, 890, false);
    assert!(of_etcd(&sim).is_empty(), "{:#?}", sim.opened);
    write_for(&mut sim, 20, false);
    assert_eq!(of_etcd(&sim), ["quota_forecast", "compaction_stopped"]);
    write_for(&mut sim, 320, true);
    assert!(sim.snapshot.findings.iter().all(|it| it.resource != "other" && it.kind != "quota_forecast"));
}

#[test]
fn an_etcd_that_was_last_compacted_long_ago_is_forecast_at_once() {
    let mut sim = compacted_on_schedule(300 * MIB);
    sim.cluster = EtcdStatus { revision: 4600, db_bytes: 4000 * VALUE, db_bytes_in_use: 4000 * VALUE, ..sim.cluster };
    write_for(&mut sim, 70, false);
    assert_eq!(of_etcd(&sim), ["quota_forecast"]);
}

#[test]
fn an_etcd_at_98_percent_that_loses_its_leader_and_then_vanishes_is_not_called_full() {
    let mut sim = compacted_on_schedule(100 * MIB);
    sim.cluster = EtcdStatus { db_bytes: 99 * MIB, db_bytes_in_use: 99 * MIB, troubled: true, ..sim.cluster };
    sim.rest(20);
    let calm = sim.cluster.clone();
    sim.cluster =
        EtcdStatus { db_bytes: 0, db_bytes_in_use: 0, unreachable_since: Some(sim.now().time), ..calm.clone() };
    sim.blind = vec![BlindSpot { part: "etcd".into(), reason: String::new(), since: Default::default() }];
    sim.rest(9);
    assert_eq!(sim.kinds(), ["etcd_nearly_full"]);
    sim.rest(60);
    assert_eq!(sim.kinds(), ["etcd_nearly_full", "etcd_unreachable"]);
    assert_eq!(sim.snapshot.findings[0].summary, "No etcd member has answered levee since 1970-01-01T00:00:20Z.");
    (sim.cluster, sim.blind) = (calm, Vec::new());
    sim.rest(12);
    assert_eq!((&*sim.snapshot.recent[0].kind, sim.snapshot.recent[0].unconfirmed_since), ("etcd_unreachable", None));
}

#[test]
fn an_alarm_gives_only_the_steps_that_are_left_even_with_no_quota_known() {
    for quota_bytes in [Some(100 * MIB), None] {
        let mut sim = Sim::new();
        for (file, in_use, expected) in
            [(100, 99, "compact defrag alarm"), (100, 10, "defrag alarm"), (10, 10, "alarm")]
        {
            let (db_bytes, db_bytes_in_use, alarms) = (file * MIB, in_use * MIB, vec![Alarm::NoSpace]);
            sim.cluster = EtcdStatus { db_bytes, db_bytes_in_use, alarms, quota_bytes, ..EtcdStatus::default() };
            sim.rest(1);
            let commands = sim.snapshot.findings[0].todo.split("`etcdctl ").skip(1);
            assert_eq!(commands.map(|it| it.split(' ').next().unwrap()).collect::<Vec<_>>().join(" "), expected);
        }
    }
}

#[test]
fn no_step_deletes_wholesale_what_the_cluster_runs_on() {
    for (resource, namespace, is_offered) in [
        ("configmaps", Some("scans"), true),
        ("reports.example.io", None, true),
        ("events", Some("default"), true),
        ("configmaps", Some("kube-system"), false),
        ("leases", Some("scans"), false),
        ("secrets", None, false),
        ("customresourcedefinitions.apiextensions.k8s.io", None, false),
    ] {
        let (mut sim, namespace) = (compacted_on_schedule(600 * VALUE), namespace.map(String::from));
        let holder = Holder { resource: resource.into(), namespace, prefix: Some("/a/".into()), ..Holder::default() };
        let pages = PageSplit { live: 600 * VALUE, ..PageSplit::default() };
        sim.cluster.survey = Some(Arc::new(SpaceSurvey { pages, most_live: Some(holder), ..SpaceSurvey::default() }));
        sim.cluster.db_bytes = 600 * VALUE;
        sim.rest(1);
        assert_eq!(sim.only("etcd_nearly_full", 1).todo.contains("etcdctl del"), is_offered, "{resource}");
    }
}
