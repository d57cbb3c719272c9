//! Storms that need no apiserver: etcd's own client makes them.

use base64::Engine;
use etcd_client::{Client, Compare, CompareOp, Txn, TxnOp};
use lab::{Etcd, Levee, wait_until};
use serde_json::{Value, json};

use crate::support::*;

/// Writes as kube-apiserver does, and gives the new revision.
async fn swap(client: &mut Client, key: &str, value: String, revision: i64) -> i64 {
    let txn = Txn::new().when([Compare::mod_revision(key, CompareOp::Equal, revision)]);
    let reply = client.txn(txn.and_then([TxnOp::put(key, value, None)])).await.unwrap();
    assert!(reply.succeeded());
    reply.header().unwrap().revision()
}

#[tokio::test]
async fn a_fight_between_two_sidecars_is_found_by_both() {
    const KEY: &str = "/registry/example.io/widgets/default/w";
    let etcd = Etcd::start().await;
    let start = async || Levee::serve(LEVEE, &etcd.url()).audit_all().start().await;
    let sidecars = [start().await, start().await];
    let mut clients = [sidecars[0].client().await, sidecars[1].client().await];
    let (mut revision, mut alone) = (0, 0);
    let fight = repeat(8.0, async |turn| {
        let value = json!({"spec": {"replicas": turn % 2}}).to_string();
        revision = swap(&mut clients[turn as usize % 2], KEY, value, revision).await;
        alone = swap(&mut clients[0], "/registry/configmaps/a/alone", json!({"n": turn}).to_string(), alone).await;
    });
    during(fight, async {
        for levee in &sidecars {
            assert_eq!(finding(levee, "fight", KEY).await["fields"], json!(["spec.replicas"]));
        }
    })
    .await;

    let keys = sidecars[0].api("/api/v1/keys").await;
    let rate = |name: &str| {
        number(&keys["keys"].as_array().unwrap().iter().find(|key| key["name"] == name).unwrap()["writes_per_second"])
    };
    assert!((rate("w") / rate("alone") - 1.0).abs() < 0.25, "a write is counted once, whoever makes it: {keys}");
    let detail = sidecars[0].api("/api/v1/key?key=/registry/configmaps/a/alone").await.to_string();
    assert!(detail.contains(r#""followed":true"#), "{detail}");
    let mut revisions = Vec::new();
    for levee in &sidecars {
        levee.stop().await;
        let own = levee.audited_writes(KEY).into_iter().filter(|record| record["source"] == "proxy");
        revisions.extend(own.filter_map(|record| record["revision"].as_i64()));
    }
    let audited = revisions.len();
    revisions.sort();
    revisions.dedup();
    assert!(audited > 40 && revisions.len() == audited, "one sidecar carried each write");
}

#[tokio::test]
async fn memory_and_series_stay_bounded_while_ten_thousand_keys_are_hot() {
    let etcd = Etcd::builder().flags(["--quota-backend-bytes=8000000000"]).start().await;
    // A debug build cannot take 40,000 writes a second, so the bar for a hot key comes down to meet it.
    let levee = Levee::serve(LEVEE, &etcd.url()).config("findings.hot_writes_per_second = 0.05").start().await;
    let mut client = levee.client().await;
    let padding = "x".repeat(1000);
    let storm = repeat(15.0, async |turn| {
        let put = |n| {
            let key = format!("/registry/configmaps/ns{}/c{n}", turn % 100);
            TxnOp::put(key, json!({"turn": turn, "padding": padding}).to_string(), None)
        };
        client.txn(Txn::new().and_then((0..100).map(put).collect::<Vec<_>>())).await.unwrap();
    });
    let written = async || levee.metrics().await.sum("levee_writes_total", &[]);
    during(storm, wait_until("three writes to each key", async || written().await >= 30_000.0)).await;

    assert!(levee.audit().iter().any(|record| record["fields"] == json!(["turn"])), "no key counted as hot");
    assert!(levee.process.peak_rss_mib() < 64.0, "{} MiB", levee.process.peak_rss_mib());
    assert!(levee.metrics().await.series("levee_hot_key_writes_per_second", &[]).len() <= 30);
    let keys = levee.api("/api/v1/keys?limit=1000").await;
    assert!((100..=512).contains(&keys["keys"].as_array().unwrap().len()));
    assert_eq!(ever_found(&levee).await.iter().filter(|name| name.starts_with("hot_key")).count(), 0);
}

/// Red Hat bug 1419727.
#[tokio::test]
async fn a_large_bitmap_is_named_with_what_each_bit_costs() {
    const KEY: &str = "/kubernetes.io/ranges/serviceips";
    let etcd = Etcd::start().await;
    let levee = Levee::serve(LEVEE, &etcd.url()).start().await;
    let (mut client, mut bits, mut revision) = (levee.client().await, vec![0u8; 512 << 10], 0);
    let allocations = repeat(2.0, async |turn| {
        bits[turn as usize] = 1;
        let data = base64::engine::general_purpose::STANDARD.encode(&bits);
        let value = json!({"kind": "RangeAllocation", "apiVersion": "v1", "range": "10.192.0.0/10", "data": data});
        revision = swap(&mut client, KEY, value.to_string(), revision).await;
    });
    let priced = |finding: &Value| finding["evidence"]["bytes_per_changed_bit"].is_number();
    let found = during(allocations, finding_where(&levee, "large_value", KEY, priced)).await;
    assert!((690e3..710e3).contains(&number(&found["evidence"]["bytes_per_changed_bit"])), "{found}");
    assert!(text(&found["summary"]).contains("10.192.0.0/10") && found["rule"].is_null(), "{found}");
}
