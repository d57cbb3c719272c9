//! Findings over many keys, and the healthy traffic that looks like them.

use super::*;

fn widget(n: u64) -> String {
    format!("/registry/example.io/widgets/default/w{n}")
}

#[test]
fn many_keys_with_one_trouble_are_one_resource_storm() {
    for (keys, rate) in [(100, 35.0), (12, 6.0), (12, 48.0)] {
        let mut sim = Sim::new();
        sim.run(60, rate, |sim, n| sim.put(&widget(n % keys), stamped(n)));
        let finding = sim.only("resource_storm", 60);
        assert_eq!((finding.key.as_deref(), &*finding.fields), (None, &[STAMP.to_owned()][..]), "{keys} keys");
        assert_eq!(finding.evidence["main_namespace"], "default");
        sim.rest(25);
        assert_eq!((sim.kinds().len(), sim.snapshot.findings.len()), (1, 0));
    }
}

#[test]
fn a_crowd_can_be_silenced_by_its_keys_or_as_a_whole() {
    for silence in ["prefix = '/registry/example.io/widgets/'", "namespace = 'default'\nkinds = ['resource_storm']"] {
        let mut sim = Sim::with(Source::Proxy, &format!("[[findings.silence]]\n{silence}"));
        sim.run(65, 20.0, |sim, n| sim.put(&widget(n % 20), stamped(n)));
        sim.assert_quiet();
    }
}

#[test]
fn a_key_with_a_trouble_of_its_own_stands_out_from_a_storm() {
    let mut sim = Sim::new();
    sim.run(60, 100.0, |sim, n| {
        sim.put(&widget(n % 100), stamped(n));
        if n % 100 == 0 {
            sim.put(KEY, flipped(n / 100));
        }
    });
    assert_eq!(sim.kinds(), ["fight", "resource_storm"]);
}

#[test]
fn hot_keys_one_after_another_are_no_resource_storm() {
    let mut sim = Sim::new();
    sim.run(120, 100.0, |sim, n| sim.put(&widget(n / 1500), counted(n)));
    assert_eq!(sim.kinds(), ["hot_key"; 8]);
}

#[test]
fn a_sample_names_the_field_of_more_objects_than_have_rows() {
    let mut sim = Sim::new();
    sim.revisions = (0..4000).map(|n| (widget(n), 1)).collect();
    sim.run(60, 100.0, |sim, n| sim.put(&widget(n % 4000), stamped(n)));
    assert_eq!(sim.only("resource_storm", 60).fields, [STAMP]);
}

#[test]
fn ten_thousand_hot_keys_are_one_finding_and_do_not_hide_a_hotter_one() {
    let mut sim = Sim::with(Source::Proxy, "findings.hot_writes_per_second = 0.2");
    let keys: Vec<_> = (0..10_000).map(widget).collect();
    sim.run(60, 2500.0, |sim, n| {
        sim.put(&keys[n as usize % 10_000], format!("{{\"n\":{n}}}"));
        if n >= 100_000 && n % 250 == 0 {
            sim.put(KEY, flipped(n / 250));
        }
    });
    let mut kinds = sim.kinds();
    kinds.sort();
    assert_eq!((kinds, sim.snapshot.keys.len()), (vec!["fight", "resource_storm"], 512));
}

#[test]
fn a_create_flood_is_grouped_by_namespace_owner_and_name() {
    let report = |name: &str| {
        let owner = json!({ "kind": "Scan", "name": "nightly", "controller": true });
        let managers = json!([{ "manager": "scanner", "operation": "Update" }]);
        json!({ "metadata": { "name": name, "ownerReferences": [owner], "managedFields": managers } }).to_string()
    };
    for (namespaces, namespace) in [(1, Some("ns0")), (100, None)] {
        let mut sim = Sim::new();
        sim.run(60, 20.0, |sim, n| {
            sim.put(&format!("/registry/example.io/reports/ns{}/report-{n}", n % namespaces), report(&n.to_string()));
        });
        let finding = sim.only("create_flood", 60);
        assert_eq!((finding.namespace.as_deref(), &*finding.writers), (namespace, &["scanner".to_owned()][..]));
        assert_eq!([&finding.evidence["owner"], &finding.evidence["name_prefix"]], ["Scan/nightly", "report-"]);
        let rule = parse_config(finding.rule.as_ref().unwrap()).limits.rule[0].clone();
        assert!(rule.covers(Operation::Create) && !rule.covers(Operation::Delete));
    }
}

#[test]
fn a_burst_of_forty_seconds_is_a_rollout() {
    let mut sim = Sim::new();
    sim.run(39, 50.0, |sim, n| {
        sim.put(&format!("/registry/pods/default/p{n}"), counted(n));
        sim.put(&widget(n % 50), stamped(n));
    });
    sim.rest(30);
    sim.assert_quiet();
}

fn protobuf_lease(renewed: u64) -> Vec<u8> {
    let field = |number: u8, bytes: &[u8]| [&[number << 3 | 2, bytes.len() as u8], bytes].concat();
    let mut time = Vec::new();
    prost::encoding::uint64::encode(1, &(1_800_000_000 + renewed), &mut time);
    let type_meta = [field(1, b"coordination.k8s.io/v1"), field(2, b"Lease")].concat();
    [b"k8s\0".to_vec(), field(1, &type_meta), field(2, &field(2, &field(4, &time)))].concat()
}

#[test]
fn leases_and_old_leader_locks_are_quiet() {
    let mut sim = Sim::new();
    sim.run(70, 100.0, |sim, n| {
        sim.put(&format!("/registry/leases/kube-node-lease/n{}", n % 1000), stamped(n));
        if n % 100 == 0 {
            sim.put("/registry/leases/kube-system/kube-scheduler", stamped(n));
            sim.put("/unknown-prefix/leases/kube-system/kube-scheduler", protobuf_lease(n));
            let holder = json!({ "control-plane.alpha.kubernetes.io/leader": (n / 100 % 2).to_string() });
            sim.put("/registry/configmaps/a/lock", json!({ "metadata": { "annotations": holder } }).to_string());
        }
    });
    sim.assert_quiet();
}

#[test]
fn a_workloads_status_may_follow_its_pods_but_its_spec_may_not_be_fought_over() {
    let deployment = "/registry/deployments/default/web";
    let roll = |sim: &mut Sim, n: u64| {
        let pod = format!("/registry/pods/default/web-{n}");
        (0..5).for_each(|step| sim.put(&pod, counted(step)));
        sim.delete(&pod);
    };
    let mut sim = Sim::new();
    sim.run(70, 8.0, |sim, n| {
        roll(sim, n);
        sim.put(deployment, object(json!({ "updatedReplicas": n, "unavailableReplicas": n % 2 })));
    });
    sim.rest(60);
    sim.assert_quiet();
    sim.run(15, 8.0, |sim, n| {
        roll(sim, n);
        sim.put(deployment, json!({ "spec": { "replicas": n % 2 } }).to_string());
    });
    assert_eq!(sim.only("fight", 145).fields, ["spec.replicas"]);

    let mut sim = Sim::new();
    sim.run(15, 8.0, |sim, n| sim.put(deployment, object(json!({ "unavailableReplicas": n % 2 }))));
    sim.only("fight", 15);
}

/// Writes `key` five times a second among busy pods.
fn among_pods(key: &str, seconds: u64, value: impl Fn(u64) -> String) -> Sim {
    let mut sim = Sim::new();
    sim.run(seconds, 5.0, |sim, n| {
        sim.put(&format!("/registry/pods/default/web-{n}"), counted(n));
        sim.put(key, value(n));
    });
    sim
}

#[test]
fn a_rollout_excuses_only_the_fields_that_follow_pods() {
    let endpoints = "/registry/services/endpoints/default/web";
    let sim = among_pods("/registry/deployments/default/web", 15, |n| {
        let template = json!({ "metadata": { "annotations": { "turn": n.to_string() } } });
        json!({ "spec": { "template": template }, "status": { "unavailableReplicas": n % 2 } }).to_string()
    });
    assert_eq!(sim.only("hot_key", 15).fields[0], "spec.template.metadata.annotations.turn");
    let sim = among_pods(endpoints, 15, |n| json!({ "metadata": { "labels": { "side": n % 2 } } }).to_string());
    assert_eq!(sim.only("fight", 15).fields, ["metadata.labels.side"]);

    let sim = among_pods(endpoints, 70, |n| {
        let time = jiff::Timestamp::from_second(n as i64).unwrap();
        let annotations = json!({ "endpoints.kubernetes.io/last-change-trigger-time": time });
        json!({ "metadata": { "annotations": annotations }, "subsets": n % 3 }).to_string()
    });
    sim.assert_quiet();
    let sim = among_pods("/registry/replicasets/default/web", 70, |n| {
        json!({ "spec": { "replicas": n }, "status": { "readyReplicas": n % 2 } }).to_string()
    });
    sim.assert_quiet();
    among_pods("/registry/deployments/default/web", 70, encrypted).assert_quiet();
}

#[test]
fn a_crowd_of_hot_keys_opens_as_soon_as_one_would() {
    for keys in [10, 40] {
        let mut sim = Sim::new();
        sim.run(70, keys as f64 * 5.0, |sim, n| sim.put(&widget(n % keys), flipped(n / keys)));
        assert_eq!(sim.only("resource_storm", 15).fields, ["status.mode"]);
    }
}

#[test]
fn keys_that_are_silenced_or_have_their_own_finding_make_no_crowd() {
    let silence = "[[findings.silence]]\nprefix = '/registry/example.io/widgets/noisy/'";
    for (config, value, findings) in [(silence, counted as fn(u64) -> String, 1), ("", flipped, 10)] {
        let mut sim = Sim::with(Source::Proxy, config);
        sim.run(15, 5.0, |sim, n| {
            (0..9).for_each(|key| sim.put(&format!("/registry/example.io/widgets/noisy/w{key}"), value(n)));
            sim.put(KEY, counted(n));
        });
        assert_eq!(sim.opened.len(), findings);
        assert!(sim.opened.iter().any(|(_, it)| it.kind == "hot_key" && it.key.as_deref() == Some(KEY)));
    }
}
