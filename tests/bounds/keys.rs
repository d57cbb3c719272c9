//! Many keys, and many resources.

use std::ops::Range;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use lab::grpc::Connection;
use lab::proto::{Message, prefix, put};
use lab::{Etcd, Levee, wait_until};

use crate::{CEILING_MIB, assert_under, serve};

const BATCH: usize = 100;
/// With 500 busy connections, a debug build's heap is about this much larger than a release build's.
const DEBUG_HEAP_MIB: f64 = if cfg!(debug_assertions) { 16.0 } else { 0.0 };

async fn write(connections: &[Connection], numbers: Range<usize>, name: impl Fn(usize) -> String) {
    let batch = async |first: usize| {
        let puts = (first..first + BATCH).map(|n| Message::new().bytes(2, put(name(n), "{}")));
        let txn = puts.fold(Message::new(), |txn, put| txn.bytes(2, put));
        connections[first / BATCH % connections.len()].call("KV/Txn", &txn).await.ok();
    };
    stream::iter(numbers.step_by(BATCH)).for_each_concurrent(4, batch).await;
}

async fn put_megabytes(etcd: &Etcd, count: usize) {
    let direct = Connection::open(&etcd.url()).await;
    for n in 0..count {
        direct.call("KV/Put", &put(format!("/registry/secrets/default/{n}"), vec![1; 1_000_000])).await.ok();
    }
}

/// The series that could grow with keys. Those of the top keys and the findings come and go, under a cap.
async fn series(levee: &Levee) -> usize {
    let metrics = lab::wait_for("the gauges that come a moment after the start", async || {
        let metrics = levee.metrics().await;
        ["levee_etcd_quota_bytes", "levee_rules_checksum"]
            .iter()
            .all(|name| metrics.get(name, &[]).is_some())
            .then_some(metrics)
    })
    .await;
    let (by_key, others): (Vec<_>, Vec<_>) = metrics.samples.iter().partition(|one| one.labels.contains_key("key"));
    assert!(by_key.len() <= 200, "{} series name a key", by_key.len());
    others.len()
}

/// One levee takes all three, so that what each leaves behind counts against the next.
#[tokio::test]
async fn a_million_keys_500_connections_and_a_500_mb_list_fit_in_64_mib() {
    let etcd = Etcd::builder().flags(["--quota-backend-bytes=4000000000"]).start().await;
    put_megabytes(&etcd, 500).await;
    let levee = serve(&etcd.url()).start().await;
    let connections = join_all((0..500).map(async |_| Connection::open(&levee.url()).await)).await;
    let _watches = join_all(connections.iter().map(|connection| connection.watch("/quiet/"))).await;

    let name = |n: usize| format!("/registry/configmaps/namespace-{}/name-{n}", n / 10);
    // At the pace of the analysis, which a debug build would otherwise outrun. A full queue has a bound of its own.
    let write_all = async |numbers: Range<usize>| {
        for first in numbers.step_by(4000) {
            write(&connections, first..first + 4000, name).await;
            wait_until("levee to be idle", async || {
                let before = levee.process.cpu_seconds();
                tokio::time::sleep(std::time::Duration::from_millis(25)).await;
                levee.process.cpu_seconds() - before < 0.002
            })
            .await;
        }
    };
    write_all(0..100_000).await;
    let (few_series, few_mib) = (series(&levee).await, levee.process.peak_rss_mib());
    write_all(100_000..1_000_000).await;
    let (many_series, many_mib) = (series(&levee).await, levee.process.peak_rss_mib());
    let metrics = levee.metrics().await;
    let shed = metrics.sum("levee_dropped_total", &[("stage", "event")]);
    eprintln!("100,000 keys: {few_mib:.1} MiB, {few_series} series");
    eprintln!("1,000,000 keys: {many_mib:.1} MiB, {many_series} series; analysis skipped {shed}");
    assert_eq!(metrics.sum("levee_writes_total", &[("outcome", "committed")]), 1e6);
    // The queue to the analysis may fill at any time, and a finding may open.
    assert!(many_mib < few_mib + 12.0 + DEBUG_HEAP_MIB / 2.0 && many_series <= few_series + 5);

    let (mut list, mut bytes) = (connections[0].begin("KV/Range", &prefix("/registry/secrets/")).await, 0);
    while let Some(chunk) = list.chunk().await {
        // A proxy that buffers would take the whole reply in these pauses.
        if bytes == 0 || (bytes + chunk.len()) >> 26 > bytes >> 26 {
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        }
        bytes += chunk.len();
    }
    assert!(list.finish().await.is_ok() && bytes > 500_000_000);
    assert_under(CEILING_MIB + DEBUG_HEAP_MIB, &levee, "and a 500 MB list");
}

#[tokio::test]
async fn another_writers_large_values_fit_too() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).start().await;
    wait_until("levee's own watch to stand down", async || {
        put_megabytes(&etcd, 20).await;
        levee.log().contains("stopped watching /registry/secrets/")
    })
    .await;
    assert_under(CEILING_MIB, &levee, "another writer's values of 1 MB");
}

#[tokio::test]
async fn resources_past_the_cap_count_as_other_and_labels_stay_short() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).start().await;
    let connections = [Connection::open(&levee.url()).await];
    let name = |n: usize| format!("/registry/group{n}.example.io/things/default/a");
    write(&connections, 0..1000, name).await;
    let few = series(&levee).await;
    write(&connections, 1000..10_000, name).await;
    assert!(series(&levee).await <= few + 5);
    let metrics = levee.metrics().await;
    assert_eq!(metrics.sum("levee_writes_total", &[]), 10_000.0);
    assert_eq!(metrics.sum("levee_writes_total", &[("resource", "other")]), 10_000.0 - 512.0);

    let long = "x".repeat(100_000);
    let odd = [b"/registry/pods/default/\xff\n\"\\".as_slice(), long.as_bytes()].concat();
    wait_until("a long key to be hot", async || {
        for name in [&odd, format!("/registry/{long}/a").as_bytes()].repeat(10) {
            connections[0].call("KV/Put", &put(name, "")).await.ok();
        }
        let metrics = levee.metrics().await;
        metrics.series("levee_hot_key_writes_per_second", &[]).iter().any(|hot| hot.labels["key"].contains("pods"))
    })
    .await;
    let metrics = levee.metrics().await;
    let longest = metrics.samples.iter().flat_map(|sample| sample.labels.values()).map(String::len).max();
    assert!(longest <= Some(1024), "{longest:?}");
    assert_under(CEILING_MIB, &levee, "10,000 resources");
}
