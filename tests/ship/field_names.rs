//! The generated table of protobuf field names, against what a real apiserver stores and serves.

use lab::{Apiserver, Etcd};
use serde_json::{Value, json};

use crate::{LEVEE, write};

fn deployment(n: u32) -> Value {
    let (text, labels) = (format!("v{n}"), json!({"app": "a"}));
    let container = json!({
        "name": "main", "image": text,
        "env": [{"name": "MODE", "valueFrom": {"secretKeyRef": {"name": text, "key": "k"}}}],
        "resources": {"limits": {"cpu": n}},
        "livenessProbe": {"httpGet": {"port": n}},
    });
    let pod = json!({
        "containers": [container],
        "volumes": [{"name": "settings", "configMap": {"name": text}}],
        "tolerations": [{"key": "zone", "operator": "Equal", "value": text}],
    });
    json!({
        "metadata": {"name": "a", "annotations": {"example.io/note": text}},
        "spec": {"replicas": n, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

fn webhooks(n: u32) -> Value {
    let rule = json!({"operations": ["CREATE"], "apiGroups": ["example.io"], "apiVersions": [format!("v{n}")], "resources": ["x"]});
    json!({"metadata": {"name": "a"}, "webhooks": [{
        "name": "a.example.io", "sideEffects": "None", "admissionReviewVersions": ["v1"], "rules": [rule],
        "clientConfig": {"url": "https://127.0.0.1:1"}, "timeoutSeconds": n,
    }]})
}

fn secret(n: u32) -> Value {
    json!({"metadata": {"name": "a"}, "stringData": {"password": n.to_string()}})
}

#[tokio::test]
async fn protobuf_and_json_give_the_same_paths_and_writer() {
    let etcd = Etcd::start().await;
    let api = Apiserver::start(&etcd.url()).await;
    let (alice, mut raw) = (api.user("alice", "tuner"), etcd.client().await);
    for (collection, key, object, count, one) in [
        (
            "/apis/apps/v1/namespaces/default/deployments",
            "/registry/deployments/default/a",
            deployment as fn(u32) -> Value,
            8,
            "spec.template.spec.containers[name=main].livenessProbe.httpGet.port",
        ),
        (
            "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
            "/registry/validatingwebhookconfigurations/a",
            webhooks,
            2,
            "webhooks[name=a.example.io].rules[0].apiVersions",
        ),
        ("/api/v1/namespaces/default/secrets", "/registry/secrets/default/a", secret, 1, "data[*]"),
    ] {
        let file = |encoding: &str, n: u32| api.dir().join(format!("{n}.{encoding}")).display().to_string();
        for n in [1, 2] {
            let served = match n {
                1 => api.admin.post(collection, &object(n)).await,
                _ => alice.patch(&format!("{collection}/a"), &object(n)).await,
            };
            write(file("json", n).as_ref(), served.ok().to_string());
            let stored = raw.get(key, None).await.unwrap().take_kvs().remove(0);
            assert!(stored.value().starts_with(b"k8s\0"));
            write(file("protobuf", n).as_ref(), stored.value());
        }
        let diff = async |encoding| {
            let output = lab::run(LEVEE, ["diff", "--json", &file(encoding, 1), &file(encoding, 2)]).await;
            serde_json::from_str::<Value>(&output.success()).unwrap()
        };
        let (protobuf, json) = (diff("protobuf").await, diff("json").await);
        assert_eq!(protobuf["changes"], json["changes"]);
        assert_eq!((&protobuf["writer"], &json["writer"]), (&json!("tuner"), &json!("tuner")));
        let fields = protobuf["fields"].as_array().unwrap();
        assert!(fields.len() == count && fields.contains(&one.into()), "{fields:?}");
    }
}
