//! What reaches the audit log, the snapshot and the metrics.

use super::*;
use crate::model::{By, Decision, Limited, Mode};
use crate::testing::series;

fn limited(sim: &Sim, key: &str) -> Event {
    let limited = Limited { rule: "r".into(), mode: Mode::Enforce, decision: Decision::Refused, delay: Duration::ZERO };
    Event::Write(Write { limited: vec![limited], ..sim.uncommitted(key, Outcome::Refused) })
}

#[test]
fn each_level_records_what_it_promises_and_never_a_value() {
    for (level, expected) in [
        ("none", &[][..]),
        ("notable", &["large", "limited", "unknown"]),
        ("all", &["plain", "large", "limited", "unknown"]),
    ] {
        let mut sim = Sim::with(Source::Proxy, &format!("audit_level = '{level}'"));
        sim.put("plain", object(json!("hunter2")));
        sim.put("large", "hunter2".repeat(100_000));
        sim.observe(limited(&sim, "limited"));
        sim.observe(Event::Write(sim.uncommitted("unknown", Outcome::Unknown)));
        sim.rest(1);
        let records = sim.records(&["write", "finding"]);
        let keys: Vec<_> =
            records.iter().filter(|record| record["type"] == "write").map(|record| &record["key"]).collect();
        assert_eq!((keys.len(), records.is_empty()), (expected.len(), level == "none"));
        assert!(keys.iter().zip(expected).all(|(key, expected)| *key == expected), "{keys:?}");
        assert!(!format!("{records:?}{:?}", sim.snapshot).contains("hunter2"));
    }
}

#[test]
fn past_fifty_a_second_a_keys_writes_are_summarised() {
    let mut sim = Sim::new();
    sim.run(1, 200.0, |sim, n| sim.put(KEY, counted(n)));
    sim.records(&[]);
    sim.run(2, 200.0, |sim, n| sim.put(KEY, counted(n)));
    let (writes, summaries): (Vec<_>, Vec<_>) =
        sim.records(&["write", "summary"]).into_iter().partition(|record| record["type"] == "write");
    assert_eq!(writes.len(), 100);
    assert!(writes.iter().any(|record| record["fields"] == json!(["status.count"])));
    assert_eq!(summaries.iter().map(|record| &record["count"]).collect::<Vec<_>>(), [150, 150]);
}

#[test]
fn a_panic_costs_one_keys_state_and_lost_observations_leave_a_gap() {
    let mut sim = Sim::new();
    sim.run(1, 5.0, |sim, n| [KEY, "doomed"].into_iter().for_each(|key| sim.put(key, counted(n))));
    sim.analyst.panic_on_key = Some("doomed".into());
    sim.put("doomed", counted(0));
    sim.analyst.lost(sim.now(), 7);
    sim.rest(1);
    assert!(matches!(&*sim.snapshot.keys, [key] if key.key == KEY && key.writes == 5));
    assert_eq!(sim.records(&["gap"]).iter().map(|record| &record["count"]).collect::<Vec<_>>(), [7, 1]);
    assert_eq!(sim.snapshot.status.skipped, 8);
}

#[test]
fn replayed_history_gives_findings_and_records_with_no_times_or_rates() {
    let mut sim = Sim::with(Source::Watch, "");
    sim.notice(Notice::ReplayBegins { first_revision: 2, last_revision: 2401 });
    // The table is full long before the fight begins.
    (0..2000).for_each(|n| sim.put(&format!("/registry/leases/a/l{}", n % 1000), stamped(n)));
    for n in 0..200 {
        sim.put(KEY, flipped(n));
        sim.put("/registry/leases/a/leader", stamped(n));
    }
    sim.rest(1);
    sim.records(&[]);
    sim.notice(Notice::ReplayEnds);
    sim.rest(5);
    sim.assert_quiet();
    let fight = sim.snapshot.recent.iter().find(|finding| finding.kind == "fight").unwrap();
    assert_eq!((fight.since, fight.until, &*fight.fields), (None, None, &["status.mode".to_owned()][..]));
    assert!(!serde_json::to_string(&(&fight.summary, &fight.evidence)).unwrap().contains("second"));
    assert!(sim.snapshot.recent.iter().all(|finding| finding.key.as_deref() != Some("/registry/leases/a/leader")));
    let key = sim.snapshot.key(KEY).unwrap();
    assert!(key.writes > 190 && key.rates.writes_per_second == 0.0 && key.history.is_empty());
    assert!(key.changes.iter().all(|change| change.time.is_none()));
    assert!(sim.records(&["finding"]).iter().all(|record| record.get("time").is_none()));
    assert_eq!(sim.snapshot.status.unavailable.iter().filter(|it| it.reason.contains("a watch")).count(), 3);
}

#[test]
fn the_snapshot_ranks_keys_and_totals_groups() {
    let mut sim = Sim::new();
    sim.run(20, 10.0, |sim, n| {
        sim.put("/registry/configmaps/a/fast", "1");
        if n % 10 == 0 {
            sim.put("/registry/secrets/a/heavy", vec![0; 1000]);
            sim.observe(limited(sim, "/registry/pods/b/limited"));
            sim.read("/registry/pods/b/missing", "", 0);
        }
    });
    let snapshot = &sim.snapshot;
    let top = [By::Writes, By::Bytes, By::Size, By::Limited, By::Misses]
        .map(|by| snapshot.keys_by(by)[0].name.clone().unwrap());
    assert_eq!(top, ["fast", "heavy", "heavy", "limited", "missing"]);
    let a = snapshot.namespaces.iter().find(|group| group.name == "a").unwrap();
    assert_eq!((a.rates.writes_per_second, a.value_bytes, a.writes), (11.0, 1000, 220));
    assert_eq!((snapshot.resources.len(), &*snapshot.total.history), (3, &[11.0, 11.0][..]));
}

#[test]
fn series_are_few_distinct_and_escaped_and_can_go_without_keys() {
    let mut sim = Sim::new();
    let long = "\"\\\n".repeat(200);
    sim.run(15, 500.0, |sim, n| sim.put(&format!("/registry/r{}/a/{long}{}", n % 50, n % 100), "v"));
    for key_labels in [true, false] {
        let text = series(&sim.snapshot, key_labels);
        let lines: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        let distinct: std::collections::HashSet<_> =
            lines.iter().map(|line| line.rsplit_once(' ').unwrap().0).collect();
        assert!(lines.len() == distinct.len() && (20..=3 * 30 + 32).contains(&lines.len()), "{text}");
        assert!(lines.iter().all(|line| line.starts_with("levee_") && line.len() < 700));
        assert_eq!(text.contains(r#"/a/\"\\\\\\x0a"#), key_labels);
        assert_eq!(text.contains("key="), key_labels);
    }
    sim.rest(30);
    assert!(series(&sim.snapshot, true).lines().all(|line| line.starts_with('#')));
}

#[test]
fn a_replayed_rollout_is_no_flood_and_what_is_found_may_be_normal() {
    for (pods, expected) in [(600, &["timestamp_only"][..]), (3000, &["timestamp_only", "create_flood"])] {
        let mut sim = Sim::with(Source::Watch, "");
        sim.notice(Notice::ReplayBegins { first_revision: 2, last_revision: 26 + pods });
        (0..25).for_each(|n| sim.put(KEY, stamped(n)));
        (0..pods).for_each(|n| sim.put(&format!("/registry/pods/a/p{n}"), counted(0)));
        sim.notice(Notice::ReplayEnds);
        sim.rest(1);
        let recent = &sim.snapshot.recent;
        assert_eq!(recent.iter().map(|finding| finding.kind.as_str()).collect::<Vec<_>>(), expected);
        assert!(recent.iter().all(|finding| finding.summary.ends_with("so this may be normal traffic.")));
    }
}

#[test]
fn a_finding_stays_open_for_as_long_as_levee_is_blind_and_survives_it_if_the_storm_does() {
    let mut sim = Sim::new();
    sim.run(15, 5.0, |sim, n| sim.put(KEY, counted(n)));
    sim.blind = vec![BlindSpot { part: "etcd".into(), reason: String::new(), since: Default::default() }];
    sim.rest(3600);
    assert!(sim.only("hot_key", 15).unconfirmed_since.is_some());
    sim.blind.clear();
    sim.rest(20);
    sim.run(15, 5.0, |sim, n| sim.put(KEY, counted(n)));
    assert_eq!((sim.only("hot_key", 15).unconfirmed_since, sim.snapshot.recent.len()), (None, 0));
    sim.rest(30);
    assert_eq!((sim.snapshot.findings.len(), sim.snapshot.recent[0].unconfirmed_since), (0, None));
}
