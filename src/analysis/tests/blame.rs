//! Who is named, with an apiserver's audit log on simulated time.

use super::*;

const MAP: &str = "/registry/configmaps/a/c";

fn configmap() -> Value {
    json!({ "resource": "configmaps", "namespace": "a", "name": "c" })
}

impl Sim {
    fn logged() -> Self {
        let mut sim = Self { callers: Callers::following(), ..Self::new() };
        sim.rest(1);
        sim
    }

    /// A request that is being served now, and takes 8 ms.
    fn request(&mut self, user: &str, verb: &str, object: Value, more: Value) {
        let time = |ms: i64| jiff::Timestamp::from_millisecond(self.ms as i64 + ms).unwrap();
        let mut event = json!({
            "stage": "ResponseComplete", "verb": verb, "auditID": format!("id-{}", self.ms), "user": { "username": user },
            "requestReceivedTimestamp": time(-4), "stageTimestamp": time(4), "objectRef": object,
            "responseStatus": { "code": if verb == "get" { 404 } else { 200 } },
        });
        event.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        assert!(self.callers.add_line(event.to_string().as_bytes(), time(4)));
    }
}

#[test]
fn a_fight_names_its_two_sides_and_not_one_who_changes_nothing_or_something_else() {
    let mut sim = Sim::logged();
    let pod = json!({ "user": { "username": "bob", "extra": { "authentication.kubernetes.io/pod-name": ["bob-0"] } } });
    let mut random = fastrand::Rng::with_seed(1);
    sim.run(20, 100.0, |sim, n| {
        if random.u8(..10) < 7 {
            sim.request("idle", "patch", configmap(), Value::Null);
        }
        let value = json!({ "data": { "side": (["x", "y"][n as usize / 20 % 2]), "n": (n + 10) / 20 } }).to_string();
        match n % 40 {
            0 => sim.request("alice", "patch", configmap(), Value::Null),
            20 => sim.request("bob", "patch", configmap(), pod.clone()),
            10 | 30 => sim.request("counter", "patch", configmap(), Value::Null),
            _ => return,
        }
        sim.put(MAP, value);
    });
    let mut writers = sim.only("fight", 15).writers.clone();
    writers.sort();
    assert_eq!(writers, ["alice", "bob in pod bob-0"]);
    let ranked: Vec<_> = crate::model::groups_by(&sim.snapshot.writers, Default::default());
    assert_eq!((&*ranked[0].name, ranked[0].rates.writes_per_second), ("counter", 5.0));
    assert!(ranked.iter().all(|writer| writer.name != "idle"));
}

#[test]
fn one_who_changes_nothing_is_not_named_for_the_commits_of_another_apiserver() {
    let (mut sim, mut random) = (Sim::logged(), fastrand::Rng::with_seed(2));
    sim.run(20, 100.0, |sim, n| {
        if random.bool() {
            sim.request("idle", "patch", configmap(), Value::Null);
        }
        if n % 20 == 0 {
            sim.put(MAP, flipped(n / 20));
        }
    });
    assert_eq!(sim.only("fight", 15).writers, ["unknown"]);
}

#[test]
fn an_object_that_is_replaced_names_who_deletes_and_who_creates_it() {
    let mut sim = Sim::logged();
    sim.run(60, 3.0, |sim, n| {
        let (user, verb) = [("restorer", "create"), ("stamper", "patch"), ("pruner", "delete")][n as usize % 3];
        sim.request(user, verb, configmap(), Value::Null);
        match n % 3 {
            0 => sim.put(MAP, managed("restorer", n / 3, json!({}))),
            1 => sim.put(MAP, managed("stamper", n / 3 + 1, json!({ "metadata": { "labels": { "seen": "yes" } } }))),
            _ => sim.delete(MAP),
        }
    });
    let Finding { summary, writers, .. } = sim.only("recreated", 60);
    assert!(
        summary.contains("replaced over and over") && summary.contains("pruner") && summary.contains("restorer"),
        "{summary}"
    );
    assert!(!writers.contains(&"stamper".into()), "{writers:?}");
}

#[test]
fn an_edit_behind_the_apiservers_back_is_nobodys() {
    let mut sim = Sim::logged();
    let labelled = |value: &str| {
        let owns = json!({ "f:metadata": { "f:labels": { "f:team": {} } } });
        let entry = json!({ "manager": "labeller", "time": "1970-01-01T00:00:01Z", "fieldsV1": owns });
        json!({ "metadata": { "labels": { "team": value }, "managedFields": [entry] } }).to_string()
    };
    sim.put(MAP, "{}");
    sim.request("alice", "patch", configmap(), Value::Null);
    sim.put(MAP, labelled("a"));
    sim.rest(2);
    sim.put(MAP, labelled("b"));
    sim.rest(3);
    let key = sim.snapshot.key(MAP).unwrap();
    assert_eq!([key.changes[0].writer.as_deref(), key.changes[1].writer.as_deref()], [None, Some("labeller")]);
    assert_eq!(*key.writers, ["labeller", "unknown", "alice"]);
}

#[test]
fn one_create_in_a_flood_is_not_named() {
    let mut sim = Sim::logged();
    sim.run(60, 50.0, |sim, n| {
        let user = if n == 2900 { "operator" } else { "flooder" };
        sim.request(user, "create", json!({ "resource": "pods", "namespace": "a" }), Value::Null);
        sim.put(&format!("/registry/pods/a/p-{n}"), managed(&format!("{user}-app"), 0, json!({})));
    });
    assert_eq!(sim.only("create_flood", 61).writers, ["flooder-app", "flooder"]);
}

#[test]
fn a_miss_is_not_put_down_to_another_api_group_or_to_the_cache() {
    let mut sim = Sim::logged();
    sim.run(20, 5.0, |sim, _| {
        let node = |group| json!({ "resource": "nodes", "apiGroup": group, "name": "gone" });
        sim.request("autoscaler", "get", node("metrics.k8s.io"), Value::Null);
        sim.request("cached", "get", node(""), json!({ "requestURI": "/api/v1/nodes/gone?resourceVersion=0" }));
        sim.request("kubelet", "get", node(""), Value::Null);
        sim.read("/registry/minions/gone", "", 0);
    });
    assert_eq!(sim.only("miss_storm", 15).writers, ["kubelet"]);
}

#[test]
fn lists_from_the_cache_are_not_blamed_and_the_advice_fits_the_resource_and_version() {
    for (resource, minor, advice, suggests_zero) in [
        ("configmaps", 34, "from its cache", false),
        ("configmaps", 30, "from its cache", true),
        ("events", 34, "no cache", false),
    ] {
        let (mut sim, mut random) = (Sim::logged(), fastrand::Rng::with_seed(3));
        let agent = json!({ "userAgent": format!("kube-apiserver/v1.{minor}.3 (linux/amd64)") });
        sim.request("system:apiserver", "watch", Value::Object(Default::default()), agent);
        sim.run(30, 20.0, |sim, n| {
            if random.bool() {
                sim.request("cached", "list", json!({ "resource": resource }), Value::Null);
            }
            if n % 10 == 0 {
                let query = if resource == "events" { "resourceVersion=0" } else { "limit=500" };
                sim.request(
                    "direct",
                    "list",
                    json!({ "resource": resource }),
                    json!({ "requestURI": format!("/?{query}") }),
                );
                sim.read(&format!("/registry/{resource}/"), &format!("/registry/{resource}0"), 10 << 20);
            }
        });
        let finding = sim.only("list_storm", 30);
        assert_eq!(finding.writers, ["direct"]);
        assert!(
            finding.todo.contains(advice) && finding.todo.contains("resourceVersion=0") == suggests_zero,
            "{}",
            finding.todo
        );
    }
}

#[test]
fn requests_are_found_by_the_names_that_keys_have_and_only_if_they_store_something() {
    let object = |resource, group| json!({ "resource": resource, "apiGroup": group, "namespace": "a", "name": "x" });
    let hostile = json!({ "impersonatedUser": { "username": "z\u{1b}[2J" } });
    for (key, object, more, named) in [
        ("deployments/a/x", object("deployments", "apps"), Value::Null, "u"),
        ("leases/a/x", object("leases", "coordination.k8s.io"), Value::Null, "u"),
        ("gateway.networking.k8s.io/gateways/a/x", object("gateways", "gateway.networking.k8s.io"), Value::Null, "u"),
        ("namespaces/x", object("namespaces", ""), hostile, r"u as z\x1b[2J"),
        ("pods/a/y", object("pods", ""), Value::Null, "unknown"),
        ("pods/a/x", object("pods", ""), json!({ "requestURI": "/x?dryRun=All" }), "unknown"),
        ("pods/a/x", object("pods", ""), json!({ "stage": "RequestReceived" }), "unknown"),
        ("pods/a/x", object("pods", ""), json!({ "responseStatus": { "code": 403 } }), "unknown"),
    ] {
        let (mut sim, key) = (Sim::logged(), format!("/registry/{key}"));
        sim.revisions.insert(key.clone(), 1);
        sim.request("u", "patch", object, more);
        sim.put(&key, "{}");
        sim.rest(2);
        assert_eq!(*sim.snapshot.key(&key).unwrap().writers, [named], "{key}");
    }
}

#[test]
fn a_list_that_is_logged_long_after_etcd_answered_is_still_named() {
    let mut sim = Sim::logged();
    sim.run(30, 0.2, |sim, n| {
        let began = jiff::Timestamp::from_millisecond(sim.ms as i64 - 5004).unwrap();
        if n > 0 {
            sim.request("slow", "list", json!({ "resource": "pods" }), json!({ "requestReceivedTimestamp": began }));
        }
        sim.ms += 10;
        sim.read("/registry/pods/", "/registry/pods0", 100 << 20);
        sim.ms -= 10;
    });
    assert_eq!(sim.only("list_storm", 30).writers, ["slow"]);
}
