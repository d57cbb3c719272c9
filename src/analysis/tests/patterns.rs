//! Findings about one key's writes and reads.

use super::*;
use crate::model::{Decision, Limited, Mode};

#[test]
fn each_loop_gets_its_most_specific_finding_in_time_whatever_its_rate() {
    let reordered = |n: u64| {
        let mut items: Vec<_> = (0..20).map(|item| json!({ "name": format!("item-{item}") })).collect();
        items.rotate_left(n as usize % 2);
        object(json!({ "items": items }))
    };
    // These three also keep returning to earlier values, and are also hot.
    type Values = fn(u64) -> String;
    let loops: [(&str, Values, &str); 3] = [
        ("order_only", reordered, "status.items"),
        ("timestamp_only", |n| stamped(n % 2), STAMP),
        ("fight", flipped, "status.mode"),
    ];
    for (kind, value, field) in loops {
        for (rate, within) in [(0.5, 60), (1.0, 60), (3.9, 60), (4.8, 15), (5.0, 15), (300.0, 15)] {
            let mut sim = Sim::new();
            sim.run(within + 5, rate, |sim, n| sim.put(KEY, value(n)));
            let finding = sim.only(kind, within);
            assert_eq!((finding.key.as_deref(), &*finding.fields), (Some(KEY), &[field.to_owned()][..]), "{rate}");
            let said = finding.evidence["writes_per_second"].as_f64().unwrap();
            assert!((said / rate - 1.0).abs() < 0.05, "{said} for {rate}");
            assert_eq!(finding.writers, ["unknown"]);
        }
    }
}

#[test]
fn a_key_that_only_moves_on_is_hot_when_fast_and_nothing_when_slow_or_brief() {
    let mut sim = Sim::new();
    sim.run(120, 2.0, |sim, n| sim.put(KEY, counted(n)));
    sim.rest(60);
    sim.run(3, 500.0, |sim, n| sim.put(KEY, flipped(n)));
    sim.rest(60);
    sim.assert_quiet();
    sim.run(20, 5.0, |sim, n| sim.put(KEY, counted(1000 + n)));
    assert_eq!(sim.only("hot_key", 243 + 15).fields, ["status.count"]);
}

#[test]
fn a_slow_fight_shows_through_a_fast_counter_and_a_large_value_through_sampling() {
    let mut sim = Sim::new();
    sim.run(15, 20.0, |sim, n| sim.put(KEY, object(json!({ "count": n, "mode": n / 20 % 3 }))));
    assert_eq!(sim.only("fight", 15).fields, ["status.mode"]);

    let mut sim = Sim::new();
    let values = [0, 1].map(|mode| Bytes::from(object(json!({ "mode": mode, "bulk": "x".repeat(400_000) }))));
    sim.run(15, 50.0, |sim, n| sim.put(KEY, values[n as usize % 2].clone()));
    let compared = sim.only("fight", 15).evidence["changes_compared"].as_u64().unwrap();
    assert!(compared < 50, "{compared} of 750 values were compared");
}

#[test]
fn a_finding_closes_by_itself_is_audited_both_times_and_stays_recent() {
    let mut sim = Sim::new();
    sim.run(30, 20.0, |sim, n| sim.put(KEY, flipped(n)));
    // A pause, or a rule that slows the loop, does not end it.
    sim.rest(12);
    sim.run(60, 1.0, |sim, n| sim.put(KEY, flipped(n)));
    let since = sim.only("fight", 15).since;
    sim.rest(25);
    assert_eq!((sim.kinds(), sim.snapshot.findings.len()), (vec!["fight"], 0));
    assert!(matches!(&*sim.snapshot.recent, [closed] if closed.since == since && closed.until > since));
    let states: Vec<_> = sim.records(&["finding"]).iter().map(|record| record["state"].clone()).collect();
    assert_eq!(states, ["open", "closed"]);
}

#[test]
fn a_pattern_that_appears_replaces_hot_key() {
    let mut sim = Sim::new();
    sim.run(20, 10.0, |sim, n| sim.put(KEY, counted(n)));
    sim.run(5, 10.0, |sim, n| sim.put(KEY, flipped(n)));
    assert_eq!(sim.kinds(), ["hot_key", "fight"]);
    assert_eq!((sim.snapshot.findings.len(), sim.snapshot.recent[0].kind.as_str()), (1, "hot_key"));
}

#[test]
fn thresholds_are_settings_and_a_silence_hides_only_what_it_names() {
    let loops = |sim: &mut Sim, n| {
        sim.put(KEY, counted(n));
        sim.put("/registry/configmaps/noisy/c", flipped(n));
    };
    for (settings, expected) in [
        ("", &["fight"][..]),
        ("hot_writes_per_second = 1", &["hot_key", "fight"]),
        ("loop_writes_per_second = 3", &[]),
        ("silence = [{ key = '/registry/configmaps/noisy/c' }]", &[]),
        ("silence = [{ prefix = '/registry/configmaps/', kinds = ['fight'] }]", &[]),
        ("silence = [{ namespace = 'noisy', resource = 'configmaps' }]", &[]),
        ("silence = [{ namespace = 'noisy', kinds = ['hot_key'] }, { resource = 'secrets' }]", &["fight"]),
    ] {
        let mut sim = Sim::with(Source::Proxy, &format!("[findings]\n{settings}"));
        sim.run(60, 2.0, loops);
        let mut kinds = sim.kinds();
        kinds.sort_by_key(|name| kind_names().iter().rev().position(|kind| kind == name));
        assert_eq!(kinds, expected, "{settings}");
    }

    let mut sim = Sim::new();
    sim.run(60, 2.0, loops);
    sim.analyst.configure(&parse_config("[[findings.silence]]\nnamespace = 'noisy'"));
    sim.run(1, 2.0, loops);
    assert_eq!((sim.snapshot.findings.len(), sim.snapshot.recent.len()), (0, 1));
}

#[test]
fn opaque_values_are_named_and_reported_by_rate_and_size() {
    for (start, said) in [(&b"k8s:enc:aescbc:v1:k:"[..], "encrypted (aescbc)"), (b"\xd9\xd9\xf7", "CBOR")] {
        let mut sim = Sim::new();
        sim.run(15, 5.0, |sim, n| sim.put(KEY, [start, &[n as u8 % 2; 6000]].concat()));
        let finding = sim.only("hot_key", 15);
        assert!(finding.summary.contains(said) && finding.summary.contains("5.9 KiB"), "{}", finding.summary);
        assert!(finding.fields.is_empty());
    }
}

#[test]
fn a_suggested_rule_names_an_awkward_key_exactly_and_spares_a_lease() {
    let key = "/registry/configmaps/a/\"\n[shield]\nenabled = true\x1b[2J\\'é";
    let mut sim = Sim::new();
    sim.run(15, 5.0, |sim, n| sim.put(key, counted(n)));
    let finding = sim.only("hot_key", 15);
    let config = parse_config(finding.rule.as_ref().unwrap());
    assert_eq!((config.limits.rule[0].key.as_deref(), config.shield.enabled), (Some(key), false));
    assert!(!format!("{}{}", finding.summary, finding.advice).contains('\x1b'));

    let mut sim = Sim::new();
    sim.run(15, 5.0, |sim, n| sim.put("/registry/leases/kube-system/leader", stamped(n)));
    assert_eq!(sim.only("timestamp_only", 15).rule, None);
}

#[test]
fn no_second_rule_is_suggested_for_what_a_rule_already_holds() {
    let mut sim = Sim::new();
    sim.run(15, 5.0, |sim, n| {
        let held =
            Limited { rule: "r".into(), mode: Mode::Enforce, decision: Decision::Delayed, delay: Duration::ZERO };
        let write = sim.commit(KEY, Some(flipped(n).into()));
        sim.observe(Event::Write(Write { limited: vec![held], ..write }));
    });
    let finding = sim.only("fight", 15);
    assert!(finding.rule.is_none() && finding.advice.contains("already applies"), "{}", finding.advice);
}

#[test]
fn lost_swaps_are_a_conflict_storm_only_when_they_outnumber_the_won() {
    for (losses, kind) in [(1, "hot_key"), (20, "conflict_storm")] {
        let mut sim = Sim::new();
        sim.run(15, 10.0, |sim, n| {
            sim.put(KEY, counted(n));
            let lost = Write { shielded: Some(Mode::Observe), ..sim.uncommitted(KEY, Outcome::Conflict) };
            (0..losses).for_each(|_| sim.observe(Event::Write(lost.clone())));
        });
        let finding = sim.only(kind, 15);
        assert_eq!(finding.evidence["conflicts_per_second"], f64::from(losses * 10));
        if kind == "conflict_storm" {
            assert_eq!(finding.evidence["shield_would_save_bytes_per_second"], 200_000.0);
            assert!(parse_config(finding.rule.as_ref().unwrap()).shield.enabled);
            assert_eq!(sim.snapshot.shield.would_save.bytes, 3_000_000);
        }
    }
}

#[test]
fn the_other_apiservers_side_of_a_fight_comes_from_the_stream_and_is_not_audited_here() {
    let mut sim = Sim::new();
    sim.run(15, 5.0, |sim, n| {
        let write = sim.commit(KEY, Some(flipped(n).into()));
        sim.observe(Event::Tapped(Write { source: Source::Watch, ..write.clone() }));
        if n.is_multiple_of(2) {
            sim.observe(Event::Write(write));
        }
    });
    assert_eq!(sim.only("fight", 15).evidence["writes_per_second"], 5.0);
    assert_eq!(sim.snapshot.total.rates.writes_per_second, 5.0);
    let records = sim.records(&["write"]);
    assert!(!records.is_empty() && records.iter().all(|record| record["source"] == "proxy"));
}

#[test]
fn without_the_revision_before_no_field_is_blamed() {
    let mut sim = Sim::new();
    sim.run(15, 10.0, |sim, n| {
        sim.commit(KEY, Some(counted(n).into()));
        sim.put(KEY, flipped(n));
    });
    assert!(sim.only("hot_key", 15).fields.is_empty());
    assert_eq!(sim.snapshot.keys[0].changes[0].note.as_deref(), Some("the revision before this one was not seen"));
}

#[test]
fn a_missing_node_is_a_miss_storm_and_a_probe_is_not() {
    for period in [9.9, 10.0, 10.3] {
        let mut sim = Sim::new();
        sim.run(200, 1.0 / period, |sim, _| {
            for key in ["/registry/minions/10.0.0.11", "/registry/health", "/registry/pods", "compact_rev_key"] {
                (0..5).for_each(|_| sim.read(key, "", 0));
            }
        });
        assert!(sim.only("miss_storm", 60).summary.starts_with("nodes/10.0.0.11 does not exist"));
        sim.put("/registry/minions/10.0.0.11", counted(0));
        sim.rest(12);
        assert!(sim.snapshot.findings.is_empty());
    }
}

#[test]
fn repeated_large_lists_are_a_storm_and_one_long_paged_list_is_not() {
    let mut sim = Sim::new();
    sim.read("/registry/pods/", "/registry/pods0", 5 << 20);
    sim.run(40, 10.0, |sim, n| sim.read(&format!("/registry/pods/default/p{n}\0"), "/registry/pods0", 5 << 20));
    sim.rest(60);
    sim.assert_quiet();
    sim.run(30, 1.0, |sim, _| {
        sim.read("/registry/pods/", "/registry/pods0", 25_000_000);
        sim.read("/registry/pods/default/p\0", "/registry/pods0", 25_000_000);
    });
    let finding = sim.only("list_storm", 130);
    assert_eq!(finding.key.as_deref(), Some("/registry/pods/"));
    assert_eq!(finding.evidence["bytes_per_second"], 50e6);
    assert_eq!(finding.evidence["lists_per_second"], 1.0);
}

#[test]
fn a_slow_loop_on_bookkeeping_or_an_epoch_time_is_timestamp_only() {
    let mut sim = Sim::new();
    sim.run(60, 2.5, |sim, n| {
        let entry = json!({ "manager": "m", "time": jiff::Timestamp::from_second(n as i64).unwrap() });
        sim.put(KEY, json!({ "metadata": { "managedFields": [entry] } }).to_string());
    });
    let summary = &sim.only("timestamp_only", 60).summary;
    assert!(summary.contains("but the bookkeeping in metadata.managedFields"), "{summary}");

    for (name, is_time) in [
        ("a.io/last-reconciled", true),
        ("lastSync", true),
        ("updated", true),
        ("lastSyncedRevision", false),
        ("sync.io/elasticity", false),
    ] {
        let mut sim = Sim::new();
        sim.run(60, 2.5, |sim, n| {
            sim.put(
                KEY,
                json!({ "metadata": { "annotations": { name: (1_800_000_000 + n).to_string() } } }).to_string(),
            );
        });
        assert_eq!(sim.kinds(), Vec::from_iter(is_time.then_some("timestamp_only")), "{name}");
    }
}

#[test]
fn a_slow_loop_on_an_encrypted_object_is_hot_and_an_encrypted_lock_is_not() {
    for (resource, rate, is_hot) in [
        ("secrets", 2.5, true),
        ("secrets", 1.0, true),
        ("secrets", 0.5, false),
        ("configmaps", 2.5, true),
        ("configmaps", 1.0, false),
        ("services/endpoints", 1.0, false),
        ("leases", 2.5, false),
    ] {
        let mut sim = Sim::new();
        sim.run(60, rate, |sim, n| sim.put(&format!("/registry/{resource}/a/b"), encrypted(n)));
        assert_eq!(sim.kinds(), Vec::from_iter(is_hot.then_some("hot_key")), "{resource} at {rate}");
    }
}
