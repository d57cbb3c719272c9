//! Slow waste, planned work, and what a finding says once it is over.

use super::*;

/// Fills the table of keys, as a cluster of 1,000 nodes does. To be called ten times a second.
fn heartbeats(sim: &mut Sim, turn: u64) {
    (turn * 10..turn * 10 + 10).for_each(|n| sim.put(&format!("/registry/leases/kube-node-lease/n{}", n % 1000), "{}"));
}

#[test]
fn twelve_ingresses_that_flip_every_ten_seconds_are_one_cheap_finding_in_a_busy_cluster() {
    let mut sim = Sim::new();
    (0..600).for_each(|n| sim.put(&format!("/registry/configmaps/a/c{n}"), "{}"));
    sim.revisions.extend((0..12).map(|n| (format!("/registry/ingress/shop/i{n}"), 1)));
    sim.run(120, 10.0, |sim, turn| {
        heartbeats(sim, turn);
        if turn % 100 < 12 {
            let side = turn / 100 % 2;
            let status = json!({ "status": { "loadBalancer": { "ingress": [{ "ip": format!("10.0.0.{side}") }] } } });
            let value = managed(["nginx", "traefik"][side as usize], turn / 10, status);
            sim.put(&format!("/registry/ingress/shop/i{}", turn % 100), value);
        }
    });
    let finding = sim.only("resource_storm", 120);
    assert!(finding.fields.iter().all(|field| field.starts_with("status.loadBalancer")), "{finding:?}");
    assert!(finding.writers.contains(&"nginx".into()) && finding.writers.contains(&"traefik".into()), "{finding:?}");
    assert_near(&finding.cost.unwrap().writes_per_day.into(), 1.2 * 86_400.0);
    assert_eq!((finding.severity, &finding.alert, &finding.rule), (Severity::Info, &None, &None));
}

#[test]
fn a_few_nodes_that_flip_are_one_finding_and_their_heartbeats_are_none() {
    for period in [2.0, 5.0] {
        let mut sim = Sim::new();
        sim.run(120, 1.0 / period, |sim, n| {
            let time = jiff::Timestamp::from_second(n as i64).unwrap();
            for node in 0..6 {
                let ready = if node < 3 && n % 2 == 0 { "False" } else { "True" };
                let condition = json!({ "type": "Ready", "status": ready, "lastHeartbeatTime": time });
                if node < 3 || period > 2.0 {
                    sim.put(&format!("/registry/minions/n{node}"), object(json!({ "conditions": [condition] })));
                }
            }
        });
        let finding = sim.only("fight", 120);
        assert_eq!(
            (&*finding.resource, &*finding.fields),
            ("nodes", &["status.conditions[type=Ready].status".into()][..])
        );
        assert_eq!(finding.evidence["keys"].as_array().unwrap().len(), 3);
    }
}

#[test]
fn six_large_objects_that_are_stamped_are_priced_by_their_history() {
    let mut sim = Sim::new();
    let bulk = "x".repeat(350_000);
    sim.run(75, 6.0 / 7.0, |sim, n| {
        sim.put(&format!("{KEY}{}", n % 6), stamped(n).replacen('{', &format!("{{\"spec\":\"{bulk}\","), 1));
    });
    let finding = sim.only("timestamp_only", 120);
    assert_eq!((&*finding.resource, &*finding.fields), ("widgets.example.io", &[STAMP.into()][..]));
    assert_near(&finding.evidence["bytes_per_second"], 300e3);
    assert_eq!(finding.severity, Severity::Warning);
}

#[test]
fn waste_is_found_at_any_speed_and_closes_when_it_is_overdue() {
    for (kind, value) in [("fight", flipped as fn(u64) -> String), ("timestamp_only", stamped)] {
        let mut sim = Sim::new();
        sim.run(4000, 1.0 / 600.0, |sim, n| sim.put(KEY, value(n)));
        assert!(sim.only(kind, 3601).summary.contains("every 10 minutes"), "{:?}", sim.opened);
        sim.rest(1200);
        assert_eq!((sim.snapshot.findings.len(), sim.snapshot.recent[0].totals.unwrap().count), (0, 6));
    }
}

#[test]
fn a_count_that_wanders_is_no_fight() {
    for (seed, rate, most) in (0..24).map(|seed| (seed, [0.2, 1.0, 3.0][seed as usize % 3], 2 + seed as i64 % 4 * 3)) {
        let (mut sim, mut random, mut count) = (Sim::new(), fastrand::Rng::with_seed(seed), 0);
        sim.run(150, rate, |sim, _| {
            count += if count == 0 || (count < most && random.bool()) { 1 } else { -1 };
            let status = json!({ "status": { "running": count, "message": format!("{count} jobs are running") } });
            sim.put(KEY, managed("queue", sim.ms / 1000, status));
        });
        assert!(sim.kinds().iter().all(|kind| *kind != "fight"), "seed {seed}: {:?}", sim.opened);
    }
}

#[test]
fn a_number_that_is_put_back_whatever_the_other_side_makes_of_it_is_a_fight() {
    let mut sim = Sim::new();
    sim.run(160, 0.1, |sim, n| {
        let (manager, replicas) = if n % 2 == 0 { ("gitops", 2) } else { ("autoscaler", 5 + n) };
        sim.put("/registry/deployments/a/web", managed(manager, n * 10, json!({ "spec": { "replicas": replicas } })));
    });
    assert_eq!(sim.only("fight", 160).fields, ["spec.replicas"]);
}

#[test]
fn replica_sets_that_pile_up_name_their_deployment_during_its_rollout() {
    let mut sim = Sim::new();
    sim.run(90, 5.0, |sim, n| {
        sim.put(&format!("/registry/replicasets/a/web-{n}"), owned_by("Deployment", "web").to_string());
        sim.put(&format!("/registry/pods/a/web-{n}-x"), owned_by("ReplicaSet", &format!("web-{n}")).to_string());
        sim.put(
            "/registry/deployments/a/web",
            json!({ "spec": { "replicas": 1 }, "status": { "collisionCount": n } }).to_string(),
        );
    });
    let finding = sim.only("pile_up", 90);
    assert!(finding.summary.contains("Deployment/web") && finding.todo.contains("webhook"), "{finding:?}");
}

#[test]
fn an_owner_whose_objects_only_pile_up_is_priced_in_objects_and_one_that_cleans_up_is_not_blamed() {
    let request = |n: u64| format!("/registry/cert-manager.io/certificaterequests/a/tls-{n}");
    let mut sim = Sim::new();
    sim.run(300, 1.0, |sim, n| sim.put(&request(n), owned_by("Certificate", "tls").to_string()));
    let finding = sim.only("pile_up", 300);
    assert_eq!((&finding.evidence["owner"], finding.severity), (&json!("Certificate/tls"), Severity::Warning));
    assert_near(&finding.cost.unwrap().objects_per_day.into(), 86_400.0);

    // Its older objects, from before levee started, are being deleted.
    let mut sim = Sim::new();
    sim.run(300, 1.0, |sim, n| {
        sim.put(&request(5000 + n), owned_by("Certificate", "tls").to_string());
        sim.delete(&request(n));
    });
    sim.assert_quiet();
}

#[test]
fn pods_pile_up_only_beyond_what_their_owner_asks_for() {
    for (replicas, expected) in [(400, &[][..]), (3, &["pile_up"])] {
        let mut sim = Sim::new();
        sim.run(300, 1.0, |sim, n| {
            sim.put(&format!("/registry/pods/a/db-{n}"), owned_by("StatefulSet", "db").to_string());
            sim.put(
                "/registry/statefulsets/a/db",
                json!({ "spec": { "replicas": replicas }, "status": { "n": n } }).to_string(),
            );
        });
        assert_eq!(sim.kinds(), expected);
    }
}

#[test]
fn objects_that_are_replaced_under_new_names_are_found_and_follow_from_their_owners_loop() {
    let mut sim = Sim::new();
    sim.run(120, 0.1, |sim, n| {
        sim.put(KEY, flipped(n));
        sim.put(&format!("/registry/secrets/default/w-{}", n + 1), owned_by("Widget", "w").to_string());
        sim.delete(&format!("/registry/secrets/default/w-{n}"));
    });
    assert_eq!(sim.kinds(), ["fight", "object_churn"]);
    let [fight, churn] = &sim.snapshot.findings[..] else { panic!() };
    assert!(churn.caused_by.as_ref() == Some(&fight.id) && churn.todo.contains(&fight.id), "{churn:?}");
}

#[test]
fn identical_rewrites_are_found_at_any_rate() {
    for (rate, kind) in [(0.2, "identical_writes"), (3.0, "identical_writes"), (8.0, "hot_key")] {
        let mut sim = Sim::new();
        sim.run(60, rate, |sim, _| {
            sim.put(KEY, managed("applier", if rate > 1.0 { sim.ms / 1000 } else { 0 }, json!({})))
        });
        assert!(sim.only(kind, 60).summary.contains("identical"), "{:?}", sim.opened);
    }
}

#[test]
fn identical_puts_outside_kubernetes_name_their_prefix() {
    let mut sim = Sim::new();
    sim.run(60, 100.0, |sim, n| sim.put(&format!("/service/registry/k{}", n % 40), "up"));
    let Finding { summary, advice, rule, .. } = sim.only("resource_storm", 60);
    assert!(summary.contains("under /service/registry/ ") && summary.contains("identical"), "{summary}");
    for word in ["Kubernetes", "controller", "apiserver", "object"] {
        assert!(!summary.contains(word) && !advice.contains(word), "{summary} {advice}");
    }
    assert_eq!(parse_config(rule.as_ref().unwrap()).limits.rule[0].prefix.as_deref(), Some("/service/registry/"));
}

#[track_caller]
fn assert_planned(sim: &Sim) {
    for finding in sim.opened.iter().map(|(_, finding)| finding).chain(&sim.snapshot.findings) {
        assert_eq!((finding.severity, &finding.rule, &finding.alert), (Severity::Info, &None, &None), "{finding:?}");
        assert!(
            ["stop", "delete", "looping"].iter().all(|word| !finding.advice.to_lowercase().contains(word)),
            "{finding:?}"
        );
    }
}

#[test]
fn one_pass_is_planned_work_and_a_second_is_a_storm() {
    let secret = |n: u64| format!("/registry/secrets/ns{}/s{n}", n % 7);
    let mut sim = Sim::new();
    (0..4000).for_each(|n| sim.put(&secret(n), encrypted(0)));
    sim.run(80, 50.0, |sim, n| sim.put(&secret(n), encrypted(1)));
    sim.only("single_pass", 60);
    assert_planned(&sim);
    sim.run(15, 50.0, |sim, n| sim.put(&secret(n), encrypted(2)));
    assert_eq!(sim.kinds(), ["single_pass", "resource_storm"]);
}

#[test]
fn a_restore_and_a_mass_deletion_are_planned_work() {
    let mut sim = Sim::new();
    let key = |n: u64| format!("/registry/configmaps/team-{}/{}-{n}", n / 40, ["web", "db", "cache"][n as usize % 3]);
    sim.run(80, 40.0, |sim, n| sim.put(&key(n), counted(n)));
    sim.only("create_flood", 60);
    sim.run(80, 40.0, |sim, n| sim.delete(&key(n)));
    assert_planned(&sim);
}

#[test]
fn a_storm_that_is_over_keeps_its_id_and_tells_its_start_end_peak_and_totals() {
    let mut sim = Sim::new();
    sim.rest(20);
    sim.run(30, 20.0, |sim, n| sim.put(KEY, flipped(n)));
    let id = sim.only("fight", 35).id.clone();
    sim.rest(40);
    let over = &sim.snapshot.recent[0];
    let totals = over.totals.unwrap();
    assert_eq!((totals.start.as_second(), totals.end.as_second(), totals.count), (20, 50, 600));
    assert_eq!((totals.peak_per_second, &over.evidence["writes_per_second"]), (20.0, &json!(20.0)));
    assert_near(&over.evidence["bytes_per_second"], totals.bytes as f64 / 30.0);
    assert!(over.summary.contains("written 600 times") && !over.summary.contains(" is "), "{}", over.summary);
    // Scripts keep ids, so the same trouble must get the same one from any build.
    assert_eq!((&*over.id, &*id, over.severity), ("fight-3af689b6", "fight-3af689b6", Severity::Warning));
}

#[test]
fn suggested_rules_load_together() {
    let mut sim = Sim::new();
    let large = [0, 1].map(|n| Bytes::from(object(json!({ "mode": n == 0, "bulk": "x".repeat(600_000) }))));
    sim.run(15, 5.0, |sim, n| {
        sim.put(KEY, large[n as usize % 2].clone());
        for key in ["/registry/configmaps/a/one", "/registry/configmaps/a/two"] {
            let lost = Write { shielded: Some(crate::model::Mode::Observe), ..sim.uncommitted(key, Outcome::Conflict) };
            (0..3).for_each(|_| sim.observe(Event::Write(lost.clone())));
        }
    });
    let all: String = sim.snapshot.findings.iter().filter_map(|finding| finding.rule.clone()).collect();
    let config = parse_config(&all);
    assert_eq!((sim.snapshot.findings.len(), config.limits.rule.len(), config.shield.enabled), (4, 2, true));
}
