//! The incidents with little traffic, all at once on one cluster, seen from in the path and from a watch.

use lab::{Apiserver, Etcd, Levee, wait_until};
use serde_json::{Value, json};

use crate::support::*;

const WIDGETS: &str = "/apis/example.io/v1/namespaces/default/widgets";
const LABEL_KEY: &str = "/registry/example.io/widgets/default/labelled";

struct Cluster {
    api: Apiserver,
    /// In the path, and following the apiserver's audit log.
    serve: Levee,
    /// Beside it, with only managedFields to go by.
    watch: Levee,
    etcd: Etcd,
}

impl Cluster {
    async fn both(&self, kind: &str, subject: &str) -> [Value; 2] {
        tokio::join!(finding(&self.serve, kind, subject), finding(&self.watch, kind, subject)).into()
    }
}

#[tokio::test]
async fn each_loop_gets_its_own_finding_and_no_other() {
    let (dir, etcd) = (lab::scratch(), Etcd::builder().flags(["--quota-backend-bytes=67108864"]).start().await);
    let (apiserver_flags, levee_flags) = apiserver_audit(dir.path());
    let serve = Levee::serve(LEVEE, &etcd.url()).flags(levee_flags).config("").start().await;
    let watch = Levee::watch(LEVEE, &etcd.url()).start().await;
    let api = Apiserver::builder(&serve.url()).flags(apiserver_flags).start().await;
    api.create_crd("example.io", "widgets", "Widget").await;
    let cluster = &Cluster { api, serve, watch, etcd };

    tokio::join!(
        two_controllers_fight_over_a_label(cluster),
        two_managers_fight_over_a_webhooks_selector(cluster),
        two_owners_flip_a_secrets_annotation(cluster),
        only_a_timestamp_changes(cluster),
        a_list_is_only_reordered(cluster),
        a_kubelet_asks_for_a_node_that_never_registered(cluster),
        reports_fill_etcd(cluster),
        a_quota_refuses_a_loop_of_services(cluster),
    );

    let mut expected = vec![
        "create_flood reports.example.io".to_owned(),
        format!("fight {LABEL_KEY}"),
        "fight /registry/secrets/default/tls".to_owned(),
        "fight /registry/validatingwebhookconfigurations/policy".to_owned(),
        "miss_storm /registry/minions/10.0.0.11".to_owned(),
        "order_only /registry/example.io/widgets/default/shuffled".to_owned(),
        "quota_forecast reports.example.io".to_owned(),
        "timestamp_only /registry/example.io/widgets/default/stamped".to_owned(),
    ];
    let but_churn = async |levee| {
        ever_found(levee)
            .await
            .into_iter()
            .filter(|name| !name.starts_with("range_churn") && !name.starts_with("etcd_nearly_full"))
            .collect::<Vec<_>>()
    };
    assert_eq!(but_churn(&cluster.serve).await, expected);
    expected.retain(|name| !name.starts_with("miss_storm"));
    assert_eq!(but_churn(&cluster.watch).await, expected);
    let said = cluster.watch.api("/api/v1/findings").await.to_string();
    assert!(["miss_storm", "list_storm", "conflict_storm"].iter().all(|kind| said.contains(kind)), "{said}");
}

/// VMware's AKO operator.
async fn two_controllers_fight_over_a_label(cluster: &Cluster) {
    let Cluster { api, serve, .. } = cluster;
    api.admin.post(WIDGETS, &custom("Widget", "labelled", json!({}))).await.ok();
    let sides = [(api.user("alice", "adder/1"), json!("true")), (api.user("bob", "remover/1"), Value::Null)];
    let mut side = 0;
    let fight = repeat(8.0, async |_| {
        let (user, label) = &sides[side % 2];
        let patch = json!({"metadata": {"labels": {"example.io/skip": label}}});
        side += usize::from(user.patch(&format!("{WIDGETS}/labelled"), &patch).await.is_ok());
    });
    let series = [("kind", "fight"), ("resource", "widgets.example.io"), ("key", LABEL_KEY)];
    during(fight, async {
        let [served, watched] = cluster.both("fight", LABEL_KEY).await;
        assert_eq!(served["fields"], json!([r#"metadata.labels["example.io/skip"]"#]));
        assert_eq!(served["writers"].as_array().unwrap().len(), 3, "{served}");
        assert!(["adder", "alice (adder/1)", "bob (remover/1)"].iter().all(|name| names(&served, name)), "{served}");
        // A client that only removes a field leaves no trace in managedFields.
        assert_eq!((&watched["fields"], &watched["writers"]), (&served["fields"], &json!(["adder", "unknown"])));
        assert_eq!(serve.metrics().await.get("levee_finding", &series), Some(1.0));

        enforce(serve, "", &served);
        let is_slowed = |finding: &Value| {
            finding["evidence"]["limited_per_second"].is_number()
                && number(&finding["evidence"]["writes_per_second"]) <= 1.5
        };
        finding_where(serve, "fight", LABEL_KEY, is_slowed).await;
    })
    .await;

    assert!(closed(serve, "fight", LABEL_KEY).await["until"].is_string());
    assert_eq!(serve.metrics().await.get("levee_finding", &series), None);
    wait_until("the finding to be audited both times", async || {
        let records =
            serve.audit().into_iter().filter(|record| record["type"] == "finding" && record["key"] == LABEL_KEY);
        records.map(|record| record["state"].clone()).eq(["open", "closed"])
    })
    .await;
    let by_adder = |record: &Value| record["writer"] == "adder" && record["fields"][0].is_string();
    assert!(serve.audited_writes(LABEL_KEY).iter().any(by_adder));
}

/// kyverno 6539.
async fn two_managers_fight_over_a_webhooks_selector(cluster: &Cluster) {
    let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    let expression = |key| json!({"key": key, "operator": "DoesNotExist"});
    let webhooks = |expressions: Vec<Value>| {
        // With no rules it is never called.
        json!([{
            "name": "validate.example.io", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"service": {"namespace": "default", "name": "policy"}},
            "namespaceSelector": {"matchExpressions": expressions},
        }])
    };
    let api = &cluster.api;
    api.admin.post(path, &json!({"metadata": {"name": "policy"}, "webhooks": webhooks(vec![])})).await.ok();
    let sides = [
        (api.user("alice", "kyverno"), vec![expression("skip")]),
        (api.user("bob", "enforcer"), vec![expression("skip"), expression("control-plane")]),
    ];
    let fight = repeat(5.0, async |turn| {
        let (user, expressions) = &sides[turn as usize % 2];
        user.patch(&format!("{path}/policy"), &json!({"webhooks": webhooks(expressions.clone())})).await.ok();
    });
    for found in during(fight, cluster.both("fight", "/registry/validatingwebhookconfigurations/policy")).await {
        let selector = "webhooks[name=validate.example.io].namespaceSelector.matchExpressions";
        assert!(text(&found["fields"][0]).starts_with(selector), "{found}");
        assert!(names(&found, "kyverno") && names(&found, "enforcer"), "{found}");
        assert_eq!(found["evidence"]["encoding"], "protobuf");
    }
}

/// cert-manager 5675. Here the data is fought over too, so that there is something to leak.
async fn two_owners_flip_a_secrets_annotation(cluster: &Cluster) {
    let (path, key) = ("/api/v1/namespaces/default/secrets", "/registry/secrets/default/tls");
    let secret = |turn: u64| {
        let metadata = json!({"name": "tls", "annotations": {"example.io/issuer": format!("quokka-{}", turn % 2)}});
        let data = json!({"wombat.key": "numbat".repeat(1000), "wombat.crt": format!("numbat{}", turn % 2)});
        json!({"metadata": metadata, "stringData": data})
    };
    cluster.api.admin.post(path, &secret(1)).await.ok();
    let flips = repeat(6.0, async |turn| _ = cluster.api.admin.put(&format!("{path}/tls"), &secret(turn)).await.ok());
    during(flips, async {
        for (found, levee) in cluster.both("fight", key).await.into_iter().zip([&cluster.serve, &cluster.watch]) {
            assert!(
                found["fields"].as_array().unwrap().contains(&json!(r#"metadata.annotations["example.io/issuer"]"#))
            );
            assert!((6000.0..7000.0).contains(&number(&found["evidence"]["value_bytes"])), "{found}");
            wait_until("its writes to be audited", async || !levee.audited_writes(key).is_empty()).await;
            let output = all_output(levee, key).await;
            // The last is "numbat" in base64.
            for secret in ["wombat", "numbat", "quokka", "bnVtYmF0"] {
                assert!(!output.contains(secret), "{secret} was shown");
            }
        }
    })
    .await;
}

/// strimzi 13079.
async fn only_a_timestamp_changes(cluster: &Cluster) {
    let operator = cluster.api.user("carol", "strimzi");
    operator.post(WIDGETS, &custom("Widget", "stamped", stamped(0))).await.ok();
    let stamps = repeat(1.0, async |turn| {
        operator.patch(&format!("{WIDGETS}/stamped"), &json!({"status": stamped(turn + 1)})).await.ok();
    });
    for found in during(stamps, cluster.both("timestamp_only", "/registry/example.io/widgets/default/stamped")).await {
        assert_eq!((&found["fields"], &found["writers"][0]), (&json!([STAMP]), &json!("strimzi")));
    }
}

/// argo-cd 19675.
async fn a_list_is_only_reordered(cluster: &Cluster) {
    let mut items: Vec<_> = (0..200).map(|n| json!({"kind": "Pod", "name": format!("pod-{n}")})).collect();
    let (admin, mut random) = (&cluster.api.admin, fastrand::Rng::with_seed(19675));
    admin.post(WIDGETS, &custom("Widget", "shuffled", json!({"resources": items}))).await.ok();
    let shuffles = repeat(10.0, async |_| {
        random.shuffle(&mut items);
        admin.patch(&format!("{WIDGETS}/shuffled"), &json!({"status": {"resources": items}})).await.ok();
    });
    for found in during(shuffles, cluster.both("order_only", "/registry/example.io/widgets/default/shuffled")).await {
        assert_eq!(found["fields"], json!(["status.resources"]));
    }
}

/// OpenStack Magnum.
async fn a_kubelet_asks_for_a_node_that_never_registered(cluster: &Cluster) {
    let kubelet = cluster.api.user("carol", "kubelet/v1");
    let gets = repeat(0.1, async |_| {
        for _ in 0..5 {
            assert_eq!(kubelet.get("/api/v1/nodes/10.0.0.11").await.status, 404);
        }
    });
    let found = during(gets, finding(&cluster.serve, "miss_storm", "/registry/minions/10.0.0.11")).await;
    assert_eq!((&found["resource"], &found["writers"]), (&json!("nodes"), &json!(["carol (kubelet/v1)"])));
    assert!(text(&found["summary"]).contains("does not exist"));
}

/// kubernetes 130377. The allocator's key is hot too, but that is the same cause.
async fn a_quota_refuses_a_loop_of_services(cluster: &Cluster) {
    let (api, quotas) = (&cluster.api, "/api/v1/namespaces/default/resourcequotas");
    let none = json!({"services.nodeports": "0"});
    api.admin.post(quotas, &json!({"metadata": {"name": "q"}, "spec": {"hard": none}})).await.ok();
    api.admin.patch(&format!("{quotas}/q/status"), &json!({"status": {"hard": none, "used": none}})).await.ok();
    let (deployer, spec) = (api.user("bob", "deployer"), json!({"type": "NodePort"}));
    wait_until("the quota to take hold", async || {
        let refused = api.admin.create_service("trial", spec.clone()).await.text.contains("exceeded quota");
        api.admin.delete("/api/v1/namespaces/default/services/trial").await;
        refused
    })
    .await;
    let creates = repeat(4.0, async |_| assert_eq!(deployer.create_service("web", spec.clone()).await.status, 403));
    let is_blamed = |finding: &Value| names(finding, "bob (deployer)");
    during(creates, finding_where(&cluster.serve, "range_churn", "/registry/ranges/servicenodeports", is_blamed)).await;
}

/// kyverno 8974.
async fn reports_fill_etcd(cluster: &Cluster) {
    let reports = cluster.api.create_crd("example.io", "reports", "Report").await;
    let scanner = cluster.api.user("alice", "scanner");
    let mut report = custom("Report", "", json!({"results": "x".repeat(5000)}));
    report["metadata"] = json!({"generateName": "scan-"});
    let flood = repeat_among(2, 20.0, async |_| _ = scanner.post(&reports, &report).await.ok());
    during(flood, async {
        for found in cluster.both("create_flood", "reports.example.io").await {
            assert_eq!([&found["namespace"], &found["evidence"]["name_prefix"]], ["default", "scan-"]);
            assert!(names(&found, "scanner"), "{found}");
        }
        for levee in [&cluster.serve, &cluster.watch] {
            let is_live_data = |finding: &Value| number(&finding["evidence"]["live_data_percent"]) >= 80.0;
            let found = finding_where(levee, "quota_forecast", "reports.example.io", is_live_data).await;
            let evidence = &found["evidence"];
            assert_eq!(evidence["quota_bytes"], 64 << 20);
            assert!((60.0..3600.0).contains(&number(&evidence["seconds_until_full"])), "{found}");
            assert!(number(&evidence["history_percent"]) <= 20.0 && names(&found, "scanner"), "{found}");
        }
        assert_eq!(cluster.etcd.etcdctl(["alarm", "list"]).await.success().trim(), "");
    })
    .await;
}
