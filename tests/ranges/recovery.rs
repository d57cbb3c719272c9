//! The ranges stay right through what happens to etcd.

use etcd_client::{Client, Permission};
use lab::{Etcd, Levee, LeveeBuilder, Signal, wait_until};
use serde_json::json;

use crate::support::*;

const PORTS: &str = "/registry/ranges/servicenodeports";
const CIDR: &str = "/registry/servicecidrs/kubernetes";

/// Leaves `count` node ports and as many IPAddresses allocated, each by a write of its own.
async fn allocate(client: &mut Client, from: usize, count: usize) {
    for count in from + 1..=count {
        client.put(PORTS, bitmap("30000-32767", 0..count), None).await.unwrap();
        client.put(format!("/registry/ipaddresses/10.0.0.{count}"), "{}", None).await.unwrap();
    }
}

async fn shows(levee: &Levee, count: usize) {
    range_with(levee, json!({"name": "servicenodeports", "used": count})).await;
    range_with(levee, json!({"name": "kubernetes", "used": count, "source": "ipaddresses"})).await;
}

fn gaps(levee: &Levee, words: &str) -> usize {
    let says = |reason: &str| reason.contains(words);
    levee.audit().iter().filter(|record| record["type"] == "gap" && record["reason"].as_str().is_some_and(says)).count()
}

async fn recovers(start: fn(&'static str, &str) -> LeveeBuilder) {
    let mut etcd = Etcd::start().await;
    let mut client = etcd.client().await;
    client.put(CIDR, json!({"spec": {"cidrs": ["10.0.0.0/24"]}}).to_string(), None).await.unwrap();
    allocate(&mut client, 0, 1).await;
    let snapshot = etcd.snapshot().await;
    let levee = start(LEVEE, &etcd.url()).start().await;
    shows(&levee, 1).await;

    // Stopped, levee misses what happens next, as it would if it were cut off.
    levee.signal_all(Signal::STOP);
    etcd.restart().await;
    allocate(&mut etcd.client().await, 1, 3).await;
    levee.signal_all(Signal::CONT);
    shows(&levee, 3).await;
    wait_until("four allocations", async || changes(&levee).len() >= 4).await;
    let mut audited = changes(&levee);
    audited.sort();
    assert_eq!(audited, ["+10.0.0.2", "+10.0.0.3", "+30001", "+30002"]);
    assert_eq!(gaps(&levee, ""), 0);

    levee.signal_all(Signal::STOP);
    etcd.restart().await;
    let mut client = etcd.client().await;
    allocate(&mut client, 3, 6).await;
    client.put("later", "", None).await.unwrap();
    client.compact(etcd.revision().await, None).await.unwrap();
    levee.signal_all(Signal::CONT);
    shows(&levee, 6).await;
    wait_until("a gap for each", async || gaps(&levee, PORTS) > 0 && gaps(&levee, "/registry/ipaddresses/") > 0).await;
    assert_eq!(changes(&levee).len(), 4);

    etcd.restore(&snapshot, "etcd-cluster").await;
    shows(&levee, 1).await;
    wait_until("a gap for the restore", async || gaps(&levee, "ranges were read again") > 0).await;
    allocate(&mut etcd.client().await, 1, 2).await;
    shows(&levee, 2).await;
    wait_until("allocations after the restore", async || changes(&levee).len() == 6).await;

    // By the time levee looks again, the revision is higher than it ever was.
    levee.signal_all(Signal::STOP);
    etcd.restore(&snapshot, "etcd-cluster").await;
    let mut client = etcd.client().await;
    for _ in 0..20 {
        client.put("other", "", None).await.unwrap();
    }
    levee.signal_all(Signal::CONT);
    shows(&levee, 1).await;
    levee.assert_no_error_logged();
}

#[tokio::test]
async fn serve_recovers_from_a_restart_a_compaction_and_a_restore() {
    recovers(Levee::serve).await;
}

#[tokio::test]
async fn watch_recovers_from_a_restart_a_compaction_and_a_restore() {
    recovers(Levee::watch).await;
}

#[tokio::test]
async fn a_user_who_may_read_only_the_bitmaps_gets_them_with_owners_unknown() {
    let etcd = Etcd::builder().flags(["--bcrypt-cost=4"]).start().await;
    let mut client = etcd.client().await;
    client.put(PORTS, bitmap("30000-32767", [7]), None).await.unwrap();
    client.put("/registry/services/specs/default/web", "{}", None).await.unwrap();
    for name in ["root", "levee"] {
        client.user_add(name, "password", None).await.unwrap();
        client.role_add(name).await.unwrap();
        client.user_grant_role(name, name).await.unwrap();
    }
    client.role_grant_permission("levee", Permission::read("/registry/ranges/").with_prefix()).await.unwrap();
    client.auth_enable().await.unwrap();

    let dir = lab::scratch();
    let credentials = dir.path().join("credentials");
    std::fs::write(&credentials, "levee:password").unwrap();
    let flags = ["--etcd-credentials-file", credentials.to_str().unwrap()];
    let levee = Levee::serve(LEVEE, &etcd.url()).flags(flags).start().await;
    levee.logged("may not read /registry/services/specs/").await;
    range_with(&levee, json!({"used": 1, "owners_known": false, "leaked": null})).await;
}
