//! Bitmaps written straight to a real etcd, through levee and past it.

use lab::{Etcd, Levee, wait_until};
use serde_json::json;

use crate::support::*;

const KEY: &str = "/kubernetes.io/ranges/serviceips";
const TEN: &str = "10.192.0.0/10";
const TOP: usize = 4_194_301;

async fn bytes_sent(etcd: &Etcd) -> f64 {
    etcd.metrics().await.sum("etcd_network_client_grpc_sent_bytes_total", &[])
}

#[tokio::test]
async fn each_write_of_700_kb_is_explained_and_a_lost_race_changes_nothing() {
    let etcd = Etcd::start().await;
    let first = swap(&mut etcd.client().await, KEY, bitmap(TEN, [0, TOP]), 0).await.unwrap();
    let (proxy, watch) =
        tokio::join!(Levee::serve(LEVEE, &etcd.url()).start(), Levee::watch(LEVEE, &etcd.url()).start());
    for levee in [&proxy, &watch] {
        range_with(levee, json!({"name": "serviceips", "range": TEN, "used": 2, "capacity": 4_194_302})).await;
    }

    let (mut client, mut revision) = (proxy.client().await, first);
    let shorter = TOP - 8;
    for offsets in
        [&[0, 175_444, TOP][..], &[0, 175_444, shorter, TOP], &[0, 175_444, shorter], &[0, 175_444, shorter, TOP]]
    {
        revision = swap(&mut client, KEY, bitmap(TEN, offsets.to_vec()), revision).await.unwrap();
        assert_eq!(swap(&mut client, KEY, bitmap(TEN, [7, TOP]), first).await, None);
    }
    for levee in [&proxy, &watch] {
        expect_changes(levee, &["+10.194.173.85", "+10.255.255.246", "-10.255.255.254", "+10.255.255.254"]).await;
        let range = range_with(levee, json!({"used": 4, "allocations": 3, "releases": 1, "source": "bitmap"})).await;
        assert!((699_000..700_000).contains(&range["bytes_per_changed_bit"].as_u64().unwrap()), "{range}");
        assert_eq!((&range["owners_known"], &range["leaked"]), (&json!(false), &json!(null)));
        let metrics = levee.metrics().await;
        let figures = ["used", "capacity", "allocations_total", "releases_total"]
            .map(|name| metrics.sum(&format!("levee_range_{name}"), &[("name", "serviceips"), ("range", TEN)]));
        assert_eq!(figures, [4.0, 4_194_302.0, 3.0, 1.0]);
        let explained = levee.cli(["explain", KEY]).await.success();
        assert!(explained.contains("10.194.173.85") && explained.contains("changed bit"), "{explained}");
        assert!(levee.cli(["ranges"]).await.success().contains(TEN));
    }
    assert!(!std::fs::read_to_string(proxy.audit_path()).unwrap().contains("AAAA"));
}

#[tokio::test]
async fn only_the_writes_that_went_past_levee_are_fetched() {
    let etcd = Etcd::start().await;
    let mut direct = etcd.client().await;
    let value = |count| bitmap(TEN, (0..count).chain([TOP]));
    let mut revision = swap(&mut direct, KEY, value(0), 0).await.unwrap();
    let levee = Levee::serve(LEVEE, &etcd.url()).config("ranges.poll_interval = '100ms'").start().await;
    range_with(&levee, json!({"used": 1})).await;
    let (mut proxied, before) = (levee.client().await, bytes_sent(&etcd).await);

    for count in 1..=20 {
        revision = swap(&mut proxied, KEY, value(count), revision).await.unwrap();
        wait_until("the audit record", async || changes(&levee).len() == count).await;
    }
    // A stall of the whole machine may have levee fetch a write that was about to reach it.
    assert!(bytes_sent(&etcd).await - before < 3.0 * 700_000.0);

    for count in 21..=30 {
        let client = if count % 3 == 0 { &mut proxied } else { &mut direct };
        revision = swap(client, KEY, value(count), revision).await.unwrap();
    }
    let expected: Vec<_> = (1..=30).map(|host| format!("+10.192.0.{host}")).collect();
    expect_changes(&levee, &expected.iter().map(String::as_str).collect::<Vec<_>>()).await;
    assert_eq!(levee.audited_writes(KEY)[21]["source"], "watch");
    range_with(&levee, json!({"used": 31})).await;

    direct.delete(KEY, None).await.unwrap();
    wait_until("the range to go", async || ranges(&levee).await.is_empty()).await;
}

#[tokio::test]
async fn openshifts_uid_range_is_found_as_a_custom_resource() {
    let etcd = Etcd::start().await;
    let levee = Levee::serve(LEVEE, &etcd.url()).start().await;
    let key = "/kubernetes.io/security.internal.openshift.io/rangeallocations/scc-uid";
    etcd.client().await.put(key, bitmap("1000000000-1000099999/10000", 0..8), None).await.unwrap();
    range_with(&levee, json!({"name": "scc-uid", "used": 8, "capacity": 10, "unit": "UID blocks"})).await;
    finding(&levee, "range_filling", &["scc-uid", "80%"]).await;
}

#[tokio::test]
async fn replayed_history_names_its_allocations() {
    let etcd = Etcd::start().await;
    let mut client = etcd.client().await;
    for offsets in [&[0][..], &[0, 5], &[5]] {
        client.put(KEY, bitmap(TEN, offsets.to_vec()), None).await.unwrap();
    }
    let levee = Levee::watch(LEVEE, &etcd.url()).flags(["--history"]).start().await;
    expect_changes(&levee, &["+10.192.0.1", "+10.192.0.6", "-10.192.0.1"]).await;
    assert!(levee.audited_writes(KEY).iter().all(|record| record["time"].is_null()));
    range_with(&levee, json!({"used": 1, "allocations": 0})).await;
}
