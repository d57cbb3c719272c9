//! Slow waste and misplaced blame, where the shape of the traffic comes from a real apiserver.

use lab::{Apiserver, Etcd, Levee, wait_for, wait_until};
use serde_json::{Value, json};

use crate::support::*;

const CONFIGMAPS: &str = "/api/v1/namespaces/default/configmaps";

#[tokio::test]
async fn slow_troubles_are_found_and_only_their_authors_are_named() {
    let (dir, etcd) = (lab::scratch(), Etcd::start().await);
    let (apiserver_flags, levee_flags) = apiserver_audit(dir.path());
    let absent = format!("--apiserver-audit-log={}", dir.path().join("other.log").display());
    let levee = &Levee::serve(LEVEE, &etcd.url()).flags(levee_flags).flags([absent]).start().await;
    let policies =
        ["--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true"];
    let api = Apiserver::builder(&levee.url()).service_range("10.96.0.0/16,fd00:10:96::/64");
    let api = &api.flags(apiserver_flags).flags(policies).start().await;

    tokio::join!(
        two_controllers_flip_twelve_ingresses(api, levee),
        admission_edits_each_new_replica_set(api, levee),
        a_configmap_is_deleted_put_back_and_stamped(api, levee),
        two_users_fight_beside_one_who_changes_nothing(api, levee),
        an_object_is_too_large_for_etcd(api, levee),
        services_get_addresses_outside_a_wide_range(api, levee),
        two_groups_are_asked_for_one_node(api, levee),
        a_label_is_edited_in_etcd(api, levee),
        the_advice_on_managed_fields_works(api, levee),
    );
}

/// ingress-nginx 10972.
async fn two_controllers_flip_twelve_ingresses(api: &Apiserver, levee: &Levee) {
    let path = "/apis/networking.k8s.io/v1/namespaces/default/ingresses";
    let spec = json!({"defaultBackend": {"service": {"name": "s", "port": {"number": 80}}}});
    for n in 0..12 {
        api.admin.post(path, &json!({"metadata": {"name": format!("i{n}")}, "spec": spec})).await.ok();
    }
    let sides = [api.user("alice", "nginx"), api.user("bob", "traefik")];
    let flips = repeat(0.1, async |turn| {
        let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": format!("192.0.2.{}", turn % 2 + 1)}]}}});
        for n in 0..12 {
            sides[turn as usize % 2].patch(&format!("{path}/i{n}/status"), &status).await.ok();
        }
    });
    let found = during(flips, finding(levee, "resource_storm", "ingresses")).await;
    assert!(text(&found["fields"][0]).starts_with("status.loadBalancer"), "{found}");
    assert!(names(&found, "alice (nginx)") && names(&found, "bob (traefik)"), "{found}");
}

/// gatekeeper 2963, with a policy in the webhook's place.
async fn admission_edits_each_new_replica_set(api: &Apiserver, levee: &Levee) {
    let group = "/apis/admissionregistration.k8s.io/v1beta1";
    let rule =
        json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["replicasets"]});
    let edit = r#"[JSONPatch{op: "add", path: "/spec/template/spec/subdomain", value: "edited"}]"#;
    let spec = json!({
        "matchConstraints": {"resourceRules": [rule]}, "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": edit}}],
    });
    for (resource, spec) in
        [("mutatingadmissionpolicies", spec), ("mutatingadmissionpolicybindings", json!({"policyName": "p"}))]
    {
        api.admin.post(&format!("{group}/{resource}"), &json!({"metadata": {"name": "p"}, "spec": spec})).await.ok();
    }
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    let web = json!({"metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": labels}, "template": template}});
    let path = "/apis/apps/v1/namespaces/default";
    wait_until("the policy to take hold", async || {
        api.admin.post(&format!("{path}/replicasets?dryRun=All"), &web).await.text.contains("edited")
    })
    .await;
    // Few enough requests to stay under the rate of a create_flood.
    let _controller =
        start_controller(api, "kube-controller-manager", &["--controllers=deployment,replicaset", "--kube-api-qps=8"]);
    api.admin.post(&format!("{path}/deployments"), &web).await.ok();
    let found = finding(levee, "pile_up", "replicasets").await;
    assert_eq!(found["evidence"]["owner"], "Deployment/web");
}

async fn a_configmap_is_deleted_put_back_and_stamped(api: &Apiserver, levee: &Levee) {
    let [creator, stamper, deleter] =
        [("alice", "restorer"), ("carol", "stamper"), ("bob", "pruner")].map(|(user, agent)| api.user(user, agent));
    let turns = repeat(1.0, async |_| {
        creator.post(CONFIGMAPS, &json!({"metadata": {"name": "replaced"}})).await.ok();
        stamper.patch(&format!("{CONFIGMAPS}/replaced"), &json!({"metadata": {"labels": {"seen": "yes"}}})).await.ok();
        deleter.delete(&format!("{CONFIGMAPS}/replaced")).await.ok();
    });
    let found = during(turns, finding(levee, "recreated", "/registry/configmaps/default/replaced")).await;
    assert!(names(&found, "alice (restorer)") && names(&found, "bob (pruner)"), "{found}");
    assert!(!found.to_string().contains("stamper"), "{found}");
}

async fn two_users_fight_beside_one_who_changes_nothing(api: &Apiserver, levee: &Levee) {
    let (path, key) = (format!("{CONFIGMAPS}/fought"), "/registry/configmaps/default/fought");
    api.admin.post(CONFIGMAPS, &json!({"metadata": {"name": "fought"}})).await.ok();
    let (sides, idle) = ([api.user("alice", "left"), api.user("bob", "right")], api.user("carol", "idle"));
    let fight = repeat(2.0, async |turn| {
        let side = turn as usize % 2;
        sides[side].patch(&path, &json!({"data": {"side": (["left", "right"][side])}})).await.ok();
    });
    let nothing = repeat(25.0, async |_| _ = idle.patch(&path, &json!({})).await.ok());
    let check = async {
        let found = finding(levee, "fight", key).await;
        assert!(
            names(&found, "alice (left)") && names(&found, "bob (right)") && !found.to_string().contains("carol"),
            "{found}"
        );
        let writers = levee.cli(["top", "--group", "writer"]).await.success();
        assert!(writers.contains("alice (left)") && !writers.contains("carol (idle)"), "{writers}");
        let is_named = |record: &Value| {
            record["user"] == "bob" && record["user_agent"] == "right" && record["audit_id"].is_string()
        };
        wait_until("a record with its user", async || levee.audited_writes(key).iter().any(is_named)).await;
    };
    during(fight, during(nothing, check)).await;
}

async fn an_object_is_too_large_for_etcd(api: &Apiserver, levee: &Levee) {
    let (path, large) =
        (api.create_crd("example.io", "reports", "Report").await, custom("Report", "r", "x".repeat(1_750_000).into()));
    let creates = repeat(0.2, async |_| assert!(!api.admin.post(&path, &large).await.is_ok()));
    let found = during(creates, finding(levee, "rejected_writes", "/registry/example.io/reports/default/r")).await;
    assert_eq!(found["evidence"]["error"], "etcdserver: request is too large");
}

/// rke2 10060.
async fn services_get_addresses_outside_a_wide_range(api: &Apiserver, levee: &Levee) {
    let mut outside = Vec::new();
    for n in 0..24 {
        let service = api.admin.create_service(&format!("s{n}"), json!({"ipFamilies": ["IPv6"]})).await.ok();
        let address = text(&service["spec"]["clusterIP"]);
        if address.parse::<std::net::Ipv6Addr>().unwrap().segments()[..4] != [0xfd00, 0x10, 0x96, 0] {
            outside.push(format!("{address} of default/s{n}"));
        }
    }
    assert!(!outside.is_empty(), "this apiserver no longer has the fault");
    let has_all = |found: &Value| {
        outside.iter().all(|address| found["evidence"]["addresses"].as_array().unwrap().contains(&json!(address)))
    };
    let found = finding_where(levee, "range_outside", "/registry/servicecidrs/kubernetes", has_all).await;
    assert_eq!(found["evidence"]["addresses_outside"], outside.len());
}

async fn two_groups_are_asked_for_one_node(api: &Apiserver, levee: &Levee) {
    let (kubelet, other) = (api.user("alice", "kubelet"), api.user("bob", "autoscaler"));
    let gets = repeat(1.0, async |_| {
        tokio::join!(kubelet.get("/api/v1/nodes/gone"), other.get("/apis/metrics.k8s.io/v1beta1/nodes/gone"));
    });
    let found = during(gets, finding(levee, "miss_storm", "/registry/minions/gone")).await;
    assert_eq!(found["writers"], json!(["alice (kubelet)"]));
}

async fn a_label_is_edited_in_etcd(api: &Apiserver, levee: &Levee) {
    let key = "/registry/configmaps/default/edited";
    let labelled = json!({"metadata": {"name": "edited", "labels": {"team": "red"}}});
    api.user("alice", "labeller").post(CONFIGMAPS, &labelled).await.ok();
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    let mut client = levee.client().await;
    let mut value = client.get(key, None).await.unwrap().kvs()[0].value().to_vec();
    let at = value.windows(3).position(|bytes| bytes == b"red").unwrap();
    value[at] = b'b';
    client.put(key, value, None).await.unwrap();
    let explained = wait_for("both writes to be joined", async || {
        let explained = levee.api(&format!("/api/v1/key?key={key}")).await;
        (names(&explained, "alice (labeller)") && names(&explained, "unknown")).then_some(explained)
    })
    .await;
    assert_eq!(
        [&explained["changes"][0]["writer"], &explained["changes"][1]["writer"]],
        [&Value::Null, &json!("labeller")]
    );
}

/// flyte 1714.
async fn the_advice_on_managed_fields_works(api: &Apiserver, levee: &Levee) {
    let (path, key) = (api.create_crd("example.io", "flows", "Flow").await, "/registry/example.io/flows/default/f");
    let nodes: serde_json::Map<_, _> = (0..4000).map(|n| (format!("{n:064}"), json!(1))).collect();
    api.admin.post(&path, &custom("Flow", "f", nodes.into())).await.ok();
    let found = finding(levee, "large_value", key).await;
    assert_eq!(found["fields"][0], "metadata.managedFields");
    assert!(text(&found["todo"]).contains("managedFields: [{}]"), "{found}");
    api.admin.patch(&format!("{path}/f"), &json!({"metadata": {"managedFields": [{}]}})).await.ok();
    closed(levee, "large_value", key).await;
}

/// kubernetes 121404, and a client that lists from etcd until it follows the advice.
#[tokio::test]
async fn an_older_apiserver_rewrites_an_object_unchanged_and_lists_from_etcd() {
    let (dir, etcd) = (lab::scratch(), Etcd::start().await);
    let (apiserver_flags, levee_flags) = apiserver_audit(dir.path());
    let levee = Levee::serve(LEVEE, &etcd.url()).flags(levee_flags).config("findings.list_bytes_per_second = '100KiB'");
    let levee = &levee.start().await;
    let api = &Apiserver::builder(&levee.url()).version("1.30").flags(apiserver_flags).start().await;
    let path = api.create_crd("example.io", "widgets", "Widget").await + "/w?fieldManager=applier";
    let mut widget = custom("Widget", "w", json!({"n": 1}));
    widget["metadata"]["labels"] = json!({});
    let applies = repeat(3.0, async |_| {
        _ = api.admin.send("PATCH", &path, "application/apply-patch+yaml", Some(&widget)).await.ok()
    });

    api.admin.post(CONFIGMAPS, &json!({"metadata": {"name": "c"}, "data": {"a": "x".repeat(200_000)}})).await.ok();
    let (direct, cached) = (api.user("alice", "direct"), api.user("bob", "cached"));
    let from_cache = format!("{CONFIGMAPS}?resourceVersion=0");
    let lists = async {
        let both = repeat(2.0, async |_| _ = tokio::join!(direct.get(CONFIGMAPS), cached.get(&from_cache)));
        let found = during(both, finding(levee, "list_storm", "/registry/configmaps/default/")).await;
        assert_eq!(found["writers"], json!(["alice (direct)"]));
        assert!(text(&found["todo"]).contains("or list with resourceVersion=0"), "{found}");
        let advised = repeat(2.0, async |_| _ = direct.get(&from_cache).await.ok());
        during(advised, closed(levee, "list_storm", "/registry/configmaps/default/")).await;
    };
    tokio::join!(lists, during(applies, finding(levee, "identical_writes", "/registry/example.io/widgets/default/w")));
}
