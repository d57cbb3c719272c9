//! A storm and ordinary edits over two apiservers, with one levee killed midway.

use lab::{Apiserver, Signal, Storm};

use super::*;

const SECRETS: &str = "/api/v1/namespaces/default/secrets";
const STORMED: &str = "/registry/secrets/default/stormed";

async fn node(etcd: &Etcd, dir: &Path, name: &str) -> (Levee, Apiserver) {
    let log = dir.join(name).display().to_string();
    let levee = Levee::serve(LEVEE, &etcd.url()).flags([format!("--apiserver-audit-log={log}")]).audit_all();
    let levee = levee.start().await;
    let flags = [format!("--audit-policy-file={}/policy", dir.display()), format!("--audit-log-path={log}")];
    let api = Apiserver::builder(&levee.url()).flags(flags).start().await;
    (levee, api)
}

/// Changes one field of a Secret of the user's name.
async fn edit((levee, api): &(Levee, Apiserver), user: &str) {
    let key = format!("/registry/secrets/default/{user}");
    api.admin.post(SECRETS, &json!({"metadata": {"name": user}, "stringData": {user: "old"}})).await.ok();
    until_audited(levee, &key).await;
    api.user(user, "kubectl").patch(&format!("{SECRETS}/{user}"), &json!({"stringData": {user: "hunter2"}})).await.ok();
    wait_until("the edit", async || levee.audited_writes(&key).len() == 2).await;
}

#[tokio::test]
async fn the_logs_alone_tell_the_story() {
    let _alone = lab::alone().await;
    let (etcd, dir) = (Etcd::start().await, lab::scratch());
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata"}]});
    std::fs::write(dir.path().join("policy"), policy.to_string()).unwrap();
    let (mut a, b) = tokio::join!(node(&etcd, dir.path(), "a"), node(&etcd, dir.path(), "b"));
    edit(&a, "alice").await;

    b.1.admin.post(SECRETS, &json!({"metadata": {"name": "stormed"}})).await.ok();
    let storm = Storm::patching(&b.1.admin, &format!("{SECRETS}/stormed"), 1, u64::MAX);
    let states = |levee: &Levee| {
        let about: Vec<_> = records(levee, "finding").into_iter().filter(|it| it["key"] == STORMED).collect();
        column(&about, "state").as_array().unwrap().clone()
    };
    wait_until("a finding", async || !states(&a.0).is_empty() && !states(&b.0).is_empty()).await;
    a.0.signal_all(Signal::KILL);
    a.0.restart().await;
    storm.stop().await;
    wait_until("the killed levee's finding to come back", async || {
        let recent = a.0.api("/api/v1/findings").await["recent"].take();
        recent.as_array().unwrap().iter().any(|it| it["key"] == STORMED && it["unconfirmed_since"].is_string())
    })
    .await;
    a.1.ready().await;
    edit(&b, "bob").await;

    let direct = "/registry/secrets/default/direct";
    etcd.etcdctl(["put", direct, "{}"]).await.success();
    for levee in [&a.0, &b.0] {
        until_audited(levee, direct).await;
    }
    let last = a.0.audited_writes(direct)[0]["revision"].as_i64().unwrap();
    tokio::join!(a.0.stop(), b.0.stop());
    let logs = [a.0.audit_path(), b.0.audit_path()];

    for user in ["alice", "bob"] {
        let edits = listed(&logs, &format!("--key secret/default/{user} --operation update")).await;
        let told = ["user", "fields"].map(|field| column(&edits, field));
        assert_eq!(told, [json!([user]), json!([["data[*]"]])], "{edits:?}");
        assert!(edits[0]["audit_id"].is_string() && edits[0]["instance"].is_string());
    }
    let commits = listed(&logs, "--type write --outcome committed").await;
    let mut revisions: Vec<_> =
        commits.iter().map(|it| it["revision"].as_i64().unwrap()).filter(|it| *it <= last).collect();
    revisions.sort();
    assert_eq!(revisions, (2..=last).collect::<Vec<_>>());
    assert_eq!(column(&listed(&logs, "--direct").await, "key"), json!([direct]));
    for levee in [&a.0, &b.0] {
        assert_eq!(states(levee).last().unwrap(), "closed");
    }
    let report = read(&logs, "report").await;
    for part in [
        "did not stop in order",
        "on `/registry/secrets/default/stormed`",
        "annotations.turn",
        "- Total cost: ",
        direct,
    ] {
        assert!(report.contains(part), "{part}: {report}");
    }
    assert!(!report.contains("hunter2"));
    println!("{report}");
}
