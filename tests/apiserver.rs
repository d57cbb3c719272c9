//! A real kube-apiserver works through levee, on each kind of listener.

use lab::{Apiserver, Etcd, Levee, Pki};
use serde_json::{Value, json};

const LEVEE: &str = env!("CARGO_BIN_EXE_levee");
const CONFIGMAPS: &str = "/api/v1/namespaces/default/configmaps";

#[tokio::test]
async fn kubernetes_1_30_with_a_slash_12_works_over_a_unix_socket() {
    let pki = Pki::new().await;
    let etcd = Etcd::builder().version("3.4").tls(&pki).start().await;
    let levee = Levee::serve(LEVEE, &etcd.url()).etcd_tls(&pki).unix_socket().audit_all().start().await;
    let api = Apiserver::builder(&levee.url()).version("1.30").service_range("10.96.0.0/12").start().await;
    every_verb_works(&api, &levee).await;
}

#[tokio::test]
async fn kubernetes_1_34_works_with_mutual_tls_on_both_sides() {
    let pki = Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).start().await;
    let levee = Levee::serve(LEVEE, &etcd.url()).etcd_tls(&pki).listen_tls(&pki.server()).audit_all().start().await;
    let api = Apiserver::builder(&levee.url()).etcd_tls(&pki.client()).start().await;
    every_verb_works(&api, &levee).await;
}

async fn every_verb_works(api: &Apiserver, levee: &Levee) {
    let widgets = api.create_crd("example.io", "widgets", "Widget").await;
    let configmap = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"large": "x".repeat(900_000)}});
    let widget = json!({"apiVersion": "example.io/v1", "kind": "Widget", "spec": {"size": 1}});
    let revisions = [
        ("/registry/configmaps/default/a", life_of_an_object(api, CONFIGMAPS, configmap).await),
        ("/registry/example.io/widgets/default/a", life_of_an_object(api, &widgets, widget).await),
    ];
    let service = api.admin.create_service("web", json!({"type": "NodePort"})).await.ok();
    let listed = api.kubectl(["get", "services"]).await.success();
    assert!(listed.contains(service["spec"]["clusterIP"].as_str().unwrap()), "{listed}");

    assert!(levee.stop().await.success());
    for (key, [created, updated, deleted]) in revisions {
        let committed = levee.audited_writes(key).into_iter().filter(|write| write["outcome"] == "committed");
        let audited: Vec<_> = committed.map(|write| json!([write["operation"], write["revision"]])).collect();
        assert_eq!(audited, [json!(["create", created]), json!(["update", updated]), json!(["delete", deleted])]);
    }
    levee.assert_no_error_logged();
}

/// Creates, updates, lists and deletes under a watch. Gives the revisions of the three writes.
async fn life_of_an_object(api: &Apiserver, collection: &str, mut object: Value) -> [u64; 3] {
    let (admin, path) = (&api.admin, format!("{collection}/a"));
    let version = |object: &Value| object["metadata"]["resourceVersion"].as_str().unwrap().to_owned();
    let mut watch = admin.watch(collection, "0").await;

    object["metadata"] = json!({"name": "a"});
    let mut created = admin.post(collection, &object).await.ok();
    assert_eq!(admin.post(collection, &object).await.status, 409);
    created["metadata"]["labels"] = json!({"state": "updated"});
    let updated = admin.put(&path, &created).await.ok();
    assert_eq!(admin.put(&path, &created).await.status, 409);
    assert!(
        admin.get(collection).await.ok()["items"]
            .as_array()
            .unwrap()
            .iter()
            .any(|item| { item["metadata"]["labels"]["state"] == "updated" && item["data"] == object["data"] })
    );
    admin.delete(&path).await.ok();
    assert_eq!(admin.get(&path).await.status, 404);

    let mut versions = Vec::new();
    for expected in ["ADDED", "MODIFIED", "DELETED"] {
        let event = watch.next().await.expect("an open watch");
        assert_eq!(event["type"], expected);
        versions.push(version(&event["object"]));
    }
    assert_eq!(versions[..2], [version(&created), version(&updated)]);
    [0, 1, 2].map(|index| versions[index].parse().unwrap())
}
