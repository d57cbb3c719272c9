//! The worst writes, and the oddly spelled ones.

use etcd_client::{DeleteOptions, PutOptions};
use lab::grpc::Connection;
use lab::proto::{Message, key, put};

use super::*;

#[tokio::test]
async fn range_deletes_and_revocations_are_recorded_by_default_and_found_by_key() {
    let etcd = Etcd::start().await;
    let mut direct = etcd.client().await;
    let lease = direct.lease_grant(600, None).await.unwrap().id();
    for n in 0..100 {
        let leased = (n < 3).then(|| PutOptions::new().with_lease(lease));
        direct
            .put(format!("/registry/{}/shop/s{n}", if n < 3 { "pods" } else { "secrets" }), "v", leased)
            .await
            .unwrap();
    }
    let (serve, watch) =
        tokio::join!(Levee::serve(LEVEE, &etcd.url()).start(), Levee::watch(LEVEE, &etcd.url()).start());
    let mut client = serve.client().await;
    client.lease_revoke(lease).await.unwrap();
    wait_until("the revocation", async || !records(&serve, "removal").is_empty()).await;
    client.delete("/registry/", Some(DeleteOptions::new().with_prefix())).await.unwrap();
    until_audited(&serve, "/registry/").await;
    wait_until("both removals", async || records(&watch, "removal").len() == 2).await;
    assert_eq!(records(&serve, "removal")[0]["lease"], format!("{lease:016x}"));

    let both = [serve.audit_path(), watch.audit_path()];
    for logs in [&both[..1], &both[1..], &both] {
        let deleted =
            async |filter: &str| column(&listed(logs, &format!("--operation delete {filter}")).await, "deleted");
        assert_eq!(deleted("--namespace shop").await, json!([3, 97]));
        assert_eq!(deleted("--key secret/shop/s50").await, json!([97]));
        assert_eq!(deleted("--resource secrets").await, json!([97]));
        assert_eq!(deleted("--key po/shop/s1").await[0], 3);
        assert_eq!(deleted("--key /elsewhere/s1").await, json!([]));
    }
    assert!(read(&both, "audit --records").await.contains("range up to /registry0  removed 97 keys"));
}

#[tokio::test]
async fn a_write_is_recorded_and_limited_however_it_is_spelled() {
    const KEY: &str = "/registry/configmaps/default/k";
    let etcd = Etcd::builder().flags(["--max-txn-ops=20000"]).start().await;
    let rule = "[limits]\nmode = 'enforce'\n[[limits.rule]]\nname = 'r'\nresource = 'configmaps'\nper = 'key'\n\
        writes_per_second = 0.001\nburst = 1\nmax_delay = '0s'";
    let levee = Levee::serve(LEVEE, &etcd.url()).config(rule).audit_all().start().await;
    let connection = Connection::open(&levee.url()).await;
    let op = |number, request: Message| Message::new().bytes(number, request);
    let then = |request: Message| op(2, op(2, request));
    let padding = (0..300).flat_map(|n| then(put(format!("pad{n}"), "")).0).collect::<Vec<_>>();
    type Spelling<'a> = &'a dyn Fn(&str) -> Message;
    let spellings: [(&str, Spelling<'_>); 7] = [
        ("KV/Txn", &|name| then(put(name, "v")).raw(b"\xa3\x01\x08\x01\xac\x01")),
        ("KV/Put", &|name| put(name, "v").int(1 << 29, 1)),
        ("KV/Put", &|name| put("decoy", "v").bytes((1 << 32) + 1, name)),
        ("KV/Txn", &|name| op(2, op(2, put("decoy", "longer").int(5, 1)).bytes(2, put(name, "v")))),
        ("KV/Txn", &|name| Message::new().raw(&padding).raw(then(put(name, "v")))),
        ("KV/Txn", &|name| then(put(name, "v")).bytes(3, op(3, key("idle")))),
        ("KV/Put", &|name| put("decoy", "v").bytes(1, name)),
    ];
    for (n, (method, spell)) in spellings.iter().enumerate() {
        let name = format!("{KEY}{n}");
        connection.call(method, &spell(&name)).await.ok();
        assert_eq!(etcd.client().await.get(&*name, None).await.unwrap().count(), 1, "{name}");
        assert!(connection.call(method, &spell(&name)).await.error().contains("levee"), "{name}");
    }
    // Only etcd's TLS port decodes the method, but levee must not depend on that.
    assert!(connection.call("KV/%50ut", &put(format!("{KEY}0"), "v")).await.error().contains("levee"));
    let too_deep = (0..130).fold(then(put("deep", "")), |inner, _| op(2, op(4, inner)));
    connection.call("KV/Txn", &too_deep).await.ok();
    let owns_up = |gap: &Value| gap["reason"].as_str().unwrap().contains("could not read");
    wait_until("a gap", async || records(&levee, "gap").iter().any(owns_up)).await;
    levee.stop().await;

    for n in 0..spellings.len() {
        let written = levee.audited_writes(&format!("{KEY}{n}"));
        let committed: Vec<_> = written.into_iter().filter(|record| record["outcome"] == "committed").collect();
        assert_eq!(column(&committed, "value_bytes"), json!([1]), "{n}");
    }
}

#[tokio::test]
async fn the_default_level_counts_every_write_in_bounded_records() {
    let etcd = Etcd::start().await;
    let levee = Levee::serve(LEVEE, &etcd.url()).start().await;
    let mut client = levee.client().await;
    for n in 0..300 {
        let namespace = if n % 3 == 0 { "shop".into() } else { format!("n{n}") };
        client.put(format!("/registry/secrets/{namespace}/s{n}"), "12345", None).await.unwrap();
    }
    levee.stop().await;
    assert!(records(&levee, "minute").iter().all(|minute| minute["rows"].as_array().unwrap().len() <= 65));
    for (filter, writes) in [("--resource secret", 300), ("--namespace shop", 100), ("--resource pods", 0)] {
        let summary = summary(&[levee.audit_path()], &format!("--every 1m {filter}")).await;
        let sum =
            |field| summary["over_time"].as_array().unwrap().iter().map(|step| step[field].as_u64().unwrap()).sum();
        assert_eq!((sum("writes"), sum("bytes")), (writes, writes * 5u64), "{summary}");
    }
}
