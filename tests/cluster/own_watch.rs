//! What levee's own watch asks of etcd, and what it makes of etcd's history.

use etcd_client::Permission;

use super::*;

#[tokio::test]
async fn a_tenant_sees_its_prefix_and_no_other() {
    let etcd = Etcd::builder().flags(["--bcrypt-cost=4"]).start().await;
    let mut root = etcd.client().await;
    for name in ["root", "tenant"] {
        root.user_add(name, "password", None).await.unwrap();
        root.role_add(name).await.unwrap();
        root.user_grant_role(name, name).await.unwrap();
    }
    root.role_grant_permission("tenant", Permission::read_write("/tenant/").with_prefix()).await.unwrap();
    root.auth_enable().await.unwrap();
    let dir = lab::scratch();
    let credentials = dir.path().join("credentials");
    std::fs::write(&credentials, "tenant:password").unwrap();
    let flags = ["--prefixes", "/tenant", "--etcd-credentials-file", credentials.to_str().unwrap()];
    let start = [Levee::serve, Levee::watch].map(|role| role(LEVEE, &etcd.url()).flags(flags).audit_all().start());
    let levees = join_all(start).await;

    for key in ["/other/pods/a/x", "/tenant/pods/a/x", "/other/pods/a/y", "/tenant/pods/a/y"] {
        etcd.etcdctl(["--user=root:password", "put", key, "{}"]).await.success();
    }
    for levee in &levees {
        until_audited(levee, "/tenant/pods/a/y").await;
        let keys: Vec<_> = records(levee, "write").iter().map(|record| record["key"].clone()).collect();
        assert_eq!(keys, ["/tenant/pods/a/x", "/tenant/pods/a/y"]);
        assert_eq!(records(levee, "gap"), [] as [Value; 0]);
    }
}

#[tokio::test]
async fn a_restore_with_a_bumped_revision_is_a_restore_and_no_count_of_lost_records() {
    let mut etcd = Etcd::start().await;
    etcd.client().await.put("/registry/pods/a/kept", "{}", None).await.unwrap();
    let snapshot = etcd.snapshot().await;
    let levees = join_all([Levee::serve, Levee::watch].map(|role| role(LEVEE, &etcd.url()).audit_all().start())).await;
    let mut client = etcd.client().await;
    for turn in 0..20 {
        client.put(format!("/registry/pods/a/undone{turn}"), "{}", None).await.unwrap();
    }
    join_all(levees.iter().map(|levee| until_audited(levee, "/registry/pods/a/undone19"))).await;

    etcd.restore_with(&snapshot, &["--bump-revision=1000000000", "--mark-compacted"]).await;
    for levee in &levees {
        wait_until("a gap", async || !records(levee, "gap").is_empty()).await;
        wait_until("a commit after the restore", async || {
            etcd.client().await.put("/registry/pods/a/after", "{}", None).await.unwrap();
            !levee.audited_writes("/registry/pods/a/after").is_empty()
        })
        .await;
        let gaps = records(levee, "gap");
        let is_restore = |gap: &Value| gap["count"] == 0 && gap["reason"].as_str().unwrap().contains("restored");
        assert!(gaps.iter().all(is_restore), "{gaps:?}");
    }
}

#[tokio::test]
async fn in_a_storm_that_no_client_watches_it_stands_down_for_those_keys_and_says_so() {
    let etcd = Etcd::start().await;
    let levee = Levee::serve(LEVEE, &etcd.url()).audit_all().start().await;
    let mut client = etcd.client().await;
    let mut storm = async |writes| {
        for _ in 0..writes {
            client.put("/registry/events/default/e", vec![b'x'; 500_000], None).await.unwrap();
        }
    };
    let says_so = async || levee.cli(["findings"]).await.stdout.contains("stopped watching /registry/events/");
    wait_until("levee to stand down", async || {
        storm(10).await;
        says_so().await
    })
    .await;

    let sent = async || etcd.metrics().await.sum("etcd_network_client_grpc_sent_bytes_total", &[]);
    let mark = async |key| {
        etcd.client().await.put(key, "{}", None).await.unwrap();
        until_audited(&levee, key).await;
    };
    mark("/registry/pods/default/before").await;
    let before = sent().await;
    storm(20).await;
    mark("/registry/pods/default/after").await;
    assert!(sent().await - before < 500_000.0);
    assert!(records(&levee, "gap").iter().any(|gap| gap["key"] == "/registry/events/"));
}
