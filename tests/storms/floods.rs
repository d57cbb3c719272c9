//! The incidents with heavy traffic, on one cluster.

use std::time::{Duration, Instant};

use base64::Engine;
use lab::{Apiserver, Etcd, Levee, Reply, User, proto, wait_until};
use serde_json::{Value, json};

use crate::support::*;

const CONFIGMAPS: &str = "/api/v1/namespaces/default/configmaps";
/// On a crowded machine the apiserver manages only a fraction of these storms' rates.
const CONFIG: &str = "[findings]\nresource_updates_per_second = 5\nlist_bytes_per_second = '2MiB'\n";

#[tokio::test]
async fn each_heavy_storm_gets_its_own_finding_and_no_other() {
    let (dir, etcd) = (lab::scratch(), Etcd::builder().flags(["--quota-backend-bytes=8000000000"]).start().await);
    let (apiserver_flags, levee_flags) = apiserver_audit(dir.path());
    let levee = &Levee::serve(LEVEE, &etcd.url()).flags(levee_flags).config(CONFIG).start().await;
    let key = json!({"name": "k", "secret": base64::engine::general_purpose::STANDARD.encode([7; 32])});
    let encryption = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": [{"aescbc": {"keys": [key]}}]}],
    });
    let file = dir.path().join("encryption.json");
    std::fs::write(&file, encryption.to_string()).unwrap();
    let flags =
        [format!("--encryption-provider-config={}", file.display()), "--watch-cache-sizes=podtemplates#0".into()];
    let api = &Apiserver::builder(&levee.url()).flags(apiserver_flags).flags(flags).start().await;

    tokio::join!(
        many_objects_are_stamped_in_turn(api, levee),
        events_are_bumped_and_then_limited(api, levee),
        an_encrypted_secret_is_flipped(api, levee),
        a_status_only_grows(api, levee),
    );
    tokio::join!(many_clients_patch_one_configmap(api, levee), two_loops_list_fifty_megabytes(api, levee));

    let expected = [
        "conflict_storm /registry/configmaps/default/shared",
        "growing_value /registry/example.io/workflows/default/w",
        "hot_key /registry/secrets/default/tls",
        "large_value /registry/example.io/workflows/default/w",
        "list_storm /registry/podtemplates/",
        "resource_storm events",
        "resource_storm queues.example.io",
    ];
    assert_eq!(ever_found(levee).await, expected);
    assert_eq!(levee.metrics().await.sum("levee_dropped_total", &[("stage", "analysis")]), 0.0);
}

/// The RabbitMQ topology operator, pull request 251.
async fn many_objects_are_stamped_in_turn(api: &Apiserver, levee: &Levee) {
    let queues = api.create_crd("example.io", "queues", "Queue").await;
    let operator = api.user("alice", "topology");
    for n in 0..200 {
        operator.post(&queues, &custom("Queue", &format!("q{n}"), stamped(0))).await.ok();
    }
    let stamps = repeat_among(10, 100.0, async |turn| {
        operator.patch(&format!("{queues}/q{}", turn % 200), &json!({"status": stamped(turn + 1)})).await.ok();
    });
    let found = during(stamps, finding(levee, "resource_storm", "queues.example.io")).await;
    assert_eq!((&found["fields"], &found["writers"]), (&json!([STAMP]), &json!(["topology", "alice (topology)"])));
}

/// kubernetes 47366.
async fn events_are_bumped_and_then_limited(api: &Apiserver, levee: &Levee) {
    let (events, leases) =
        ("/api/v1/namespaces/default/events", "/apis/coordination.k8s.io/v1/namespaces/default/leases");
    let kubelet = api.user("bob", "kubelet");
    kubelet.post(leases, &json!({"metadata": {"name": "leader"}})).await.ok();
    for n in 0..50 {
        let about = json!({"kind": "Pod", "namespace": "default", "name": "p"});
        kubelet.post(events, &json!({"metadata": {"name": format!("e{n}")}, "involvedObject": about})).await.ok();
    }
    let bump = async |turn: u64| kubelet.patch(&format!("{events}/e{}", turn % 50), &json!({"count": turn + 1})).await;
    during(repeat_among(8, 200.0, async |turn| _ = bump(turn).await), async {
        let found = finding(levee, "resource_storm", "events").await;
        assert_eq!(found["fields"], json!(["count"]));

        enforce(levee, CONFIG, &found);
        let limited = async || levee.metrics().await.sum("levee_limit_decisions_total", &[("mode", "enforce")]);
        wait_until("the rule to hold Events", async || limited().await > 30.0).await;
        let (mut renewals, mut bumps) = (Vec::new(), Vec::new());
        wait_until("five bumps to get through", async || {
            // Most bumps are refused at once, and a renewal beside each of those would be a storm of its own.
            if let Some(time) = timed(bump(fastrand::u64(1_000_000..2_000_000))).await {
                bumps.push(time);
                renewals.push(timed(kubelet.patch(&format!("{leases}/leader"), &renewal())).await.expect("a renewal"));
            }
            bumps.len() >= 5
        })
        .await;
        let median = |times: &mut [Duration]| *times.select_nth_unstable(times.len() / 2).1;
        assert!(median(&mut renewals) < median(&mut bumps), "{renewals:?} against {bumps:?}");
        let is_limited = |record: &&Value| record["rule"].is_string();
        assert!(levee.audit().iter().filter(is_limited).all(|record| record["resource"] == "events"));
    })
    .await;
}

/// How long a call took, if it succeeded.
async fn timed(call: impl Future<Output = Reply>) -> Option<Duration> {
    let start = Instant::now();
    call.await.is_ok().then(|| start.elapsed())
}

/// cert-manager 5675, with encryption at rest.
async fn an_encrypted_secret_is_flipped(api: &Apiserver, levee: &Levee) {
    let (path, key) = ("/api/v1/namespaces/default/secrets", "/registry/secrets/default/tls");
    let owner = api.user("carol", "cert-manager");
    owner.post(path, &json!({"metadata": {"name": "tls"}, "stringData": {"wombat": "x".repeat(6000)}})).await.ok();
    let flips = repeat_among(2, 10.0, async |turn| {
        let patch = json!({"metadata": {"annotations": {format!("owner-{}", turn % 2): (turn / 2 % 2).to_string()}}});
        owner.patch(&format!("{path}/tls"), &patch).await.ok();
    });
    let found = during(flips, finding(levee, "hot_key", key)).await;
    assert_eq!((&found["fields"], &found["writers"]), (&json!([]), &json!(["carol (cert-manager)"])));
    assert!(text(&found["summary"]).contains("encrypted") && number(&found["evidence"]["value_bytes"]) > 6000.0);
    assert!(!all_output(levee, key).await.contains("wombat"));
}

/// argo-workflows 12802.
async fn a_status_only_grows(api: &Apiserver, levee: &Levee) {
    let (workflows, key) =
        (api.create_crd("example.io", "workflows", "Workflow").await, "/registry/example.io/workflows/default/w");
    api.admin.post(&workflows, &custom("Workflow", "w", json!({"nodes": []}))).await.ok();
    let append = json!([{"op": "add", "path": "/status/nodes/-", "value": "x".repeat(10_000)}]);
    let appends = repeat(2.0, async |_| {
        api.admin.send("PATCH", &format!("{workflows}/w"), "application/json-patch+json", Some(&append)).await.ok();
    });
    during(appends, async {
        let growing = finding(levee, "growing_value", key).await;
        assert!(text(&growing["fields"][0]).starts_with("status.nodes"), "{growing}");
        assert!(number(&growing["evidence"]["value_bytes"]) < 512.0 * 1024.0, "{growing}");
        assert!((9000.0..11_000.0).contains(&number(&growing["evidence"]["bytes_per_write"])), "{growing}");
        finding(levee, "large_value", key).await;
    })
    .await;
}

async fn many_clients_patch_one_configmap(api: &Apiserver, levee: &Levee) {
    api.admin.post(CONFIGMAPS, &json!({"metadata": {"name": "shared"}, "data": {"bulk": "x".repeat(2000)}})).await.ok();
    let clients: Vec<User> = (0..32).map(|_| api.user("alice", "worker")).collect();
    let patches = repeat_among(32, 32_000.0, async |turn| {
        let patch = json!({"data": {format!("client-{}", turn % 32): turn.to_string()}});
        clients[turn as usize % 32].patch(&format!("{CONFIGMAPS}/shared"), &patch).await;
    });
    let found = during(patches, finding(levee, "conflict_storm", "/registry/configmaps/default/shared")).await;
    let figure = |name: &str| number(&found["evidence"][name]);
    assert!(figure("wasted_bytes_per_second") >= figure("conflicts_per_second") * 1000.0, "{found}");
    assert!(figure("shield_would_save_bytes_per_second") > 0.0, "{found}");
    assert!(text(&found["rule"]).starts_with("[shield]") && names(&found, "alice (worker)"), "{found}");
}

/// Kubernetes dashboard 6430.
async fn two_loops_list_fifty_megabytes(api: &Apiserver, levee: &Levee) {
    let container = json!({"name": "c", "image": "i", "args": ["x".repeat(400_000)]});
    let template = json!({"metadata": {"generateName": "t-"}, "template": {"spec": {"containers": [container]}}});
    for _ in 0..125 {
        api.admin.post("/api/v1/namespaces/default/podtemplates", &template).await.ok();
    }
    let before = levee.process.peak_rss_mib();
    let (dashboard, connection) = (api.user("bob", "dashboard"), lab::grpc::Connection::open(&levee.url()).await);
    let fast = repeat(0.5, async |_| assert!(dashboard.get("/api/v1/podtemplates").await.is_ok()));
    let slow = repeat(1.0, async |_| {
        let mut reply = connection.begin("KV/Range", &proto::prefix("/registry/podtemplates/")).await;
        reply.half_close();
        while let Some(chunk) = reply.chunk().await {
            tokio::time::sleep(Duration::from_nanos(100 * chunk.len() as u64)).await;
        }
    });
    // The apiserver logs a list only once it has sent all of it.
    let named = finding_where(levee, "list_storm", "/registry/podtemplates/", |found| names(found, "bob (dashboard)"));
    let found = during(fast, during(slow, named)).await;
    assert!(number(&found["evidence"]["bytes_per_second"]) >= 1e6, "{found}");
    let growth = levee.process.peak_rss_mib() - before;
    assert!(growth < 16.0, "levee grew by {growth} MiB");
}
