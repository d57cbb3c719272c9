//! Clients that stop reading cost a bounded amount of memory, and lose nothing.

use std::process::Command;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use lab::grpc::{Connection, Stream};
use lab::proto::{key, prefix, put};
use lab::{Etcd, Levee, Process, Signal, wait_until};
use tokio::io::AsyncWriteExt;

use crate::{assert_under, serve};

/// grpc-go's first window.
const WINDOW: u32 = 65_535;

async fn assert_events(watch: &mut Stream, revisions: &[u64]) {
    let mut seen = Vec::new();
    while seen.len() < revisions.len() {
        let events = watch.next().await.expect("an open watch").get_all(11);
        seen.extend(events.iter().map(|event| event.get(2).get_int(3)));
    }
    assert_eq!(seen, revisions);
}

async fn assert_memory_returns(levee: &Levee, to_mib: f64) {
    wait_until("the calls to end", async || levee.metrics().await.sum("levee_streams", &[]) == 0.0).await;
    let left = levee.process.rss_mib() - levee.process.code_mib();
    eprintln!("{left:.1} MiB besides code after the clients left");
    assert!(left < to_mib, "{left} MiB");
}

#[tokio::test]
async fn a_thousand_stalled_watches_all_stay_open_and_their_memory_returns() {
    let etcd = Etcd::start().await;
    let (levee, direct) = (serve(&etcd.url()).start().await, Connection::open(&etcd.url()).await);
    let open = async |_| Connection::open_with_window(&levee.url(), WINDOW).await.watch("a").await;
    let mut watches: Vec<_> = stream::iter(0..1000).map(open).buffered(64).collect().await;
    let (mut reading, mut revisions) = (Connection::open(&levee.url()).await.watch("a").await, Vec::new());
    for _ in 0..35 {
        revisions.push(direct.call("KV/Put", &put("a", [1; 20_000])).await.ok().revision());
    }
    assert_events(&mut reading, &revisions).await;
    wait_until("the windows to fill", async || levee.process.rss_mib() > 150.0).await;
    for watch in watches.iter_mut().step_by(50) {
        assert_events(watch, &revisions).await;
    }
    assert_eq!(levee.metrics().await.sum("levee_streams", &[]), 1001.0);
    assert_under(320.0, &levee, "1,000 stalled watches");
    drop((watches, reading));
    // The allocator keeps what the connections themselves took, and more if events came in a burst.
    assert_memory_returns(&levee, 180.0).await;
}

#[tokio::test]
async fn the_memory_of_clients_that_froze_with_their_windows_open_returns_too() {
    let etcd = Etcd::start().await;
    let (levee, direct) = (serve(&etcd.url()).unix_socket().start().await, Connection::open(&etcd.url()).await);
    let frozen = stream::iter(0..500).then(|_| frozen_watch(&levee)).collect::<Vec<_>>().await;
    wait_until("the watches", async || etcd.metrics().await.sum("etcd_debugging_mvcc_watcher_total", &[]) >= 500.0)
        .await;
    let (mut reading, mut revisions) = (Connection::open(&levee.url()).await.watch("a").await, Vec::new());
    for _ in 0..50 {
        revisions.push(direct.call("KV/Put", &put("a", [1; 20_000])).await.ok().revision());
    }
    assert_events(&mut reading, &revisions).await;
    wait_until("the windows to fill", async || levee.process.rss_mib() > 100.0).await;
    assert_under(320.0, &levee, "500 frozen sockets");
    drop((frozen, reading));
    assert_memory_returns(&levee, 140.0).await;
}

/// Opens windows of 16 MiB, watches `a`, and never reads its socket.
async fn frozen_watch(levee: &Levee) -> Box<dyn lab::grpc::Socket> {
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
    };
    let headers = b"\x83\x86\x01\x01x\x04\x19/etcdserverpb.Watch/Watch\x0f\x10\x10application/grpc";
    let (settings, window) = (frame(4, 0, 0, &[0, 4, 1, 0, 0, 0]), frame(8, 0, 0, &[1, 0, 0, 0]));
    let call = [frame(1, 4, 1, headers), frame(0, 0, 1, &lab::proto::watch("a", 0).framed())].concat();
    let mut socket = lab::grpc::dial(&levee.url()).await.unwrap();
    socket.write_all(&[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), settings, window, call].concat()).await.unwrap();
    socket
}

#[tokio::test]
async fn a_stalled_watch_keeps_none_of_the_traffic_beside_it_in_memory() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).start().await;
    let (shared, mut revisions) = (Connection::open_with_window(&levee.url(), WINDOW).await, Vec::new());
    let mut stalled = shared.watch("a").await;
    shared.call("KV/Put", &put("large", [1; 20_000])).await.ok();
    revisions.push(shared.call("KV/Put", &put("a", [1; WINDOW as usize])).await.ok().revision());
    let before = levee.process.rss_mib();
    for _ in 0..1500 {
        revisions.push(shared.call("KV/Put", &put("a", "")).await.ok().revision());
        shared.call("KV/Range", &key("large")).await.ok();
    }
    let added = levee.process.rss_mib() - before;
    eprintln!("a stalled watch on a busy connection: {added:.1} MiB more");
    // Were each event to keep its read buffer, they would hold 24 MiB.
    assert!(added < 12.0, "{added} MiB");
    assert_events(&mut stalled, &revisions).await;
}

#[tokio::test]
async fn past_the_bound_the_longest_stalled_call_ends_and_etcds_client_resumes_its_watch() {
    let etcd = Etcd::start().await;
    let (levee, direct) = (serve(&etcd.url()).start().await, Connection::open(&etcd.url()).await);
    let from = direct.call("KV/Put", &put("list", vec![1; 600_000])).await.ok().revision();
    let mut etcdctl = Command::new(lab::program("etcdctl-3.5"));
    etcdctl.args(["watch", "--prefix", "a/", &format!("--rev={from}"), "--endpoints", &levee.url()]);
    let watcher = Process::spawn(&mut etcdctl, &levee.dir().join("watcher"));
    let printed = || watcher.log().lines().filter(|line| line.starts_with("a/")).map(String::from).collect::<Vec<_>>();
    let keys: Vec<_> = (0..40).map(|n| format!("a/{n}")).collect();
    direct.call("KV/Put", &put(&keys[0], "")).await.ok();
    wait_until("the first event", async || printed().len() == 1).await;
    watcher.freeze();
    let mut reading = Connection::open(&levee.url()).await.watch("a/").await;
    for key in &keys[1..] {
        direct.call("KV/Put", &put(key, vec![b'x'; 100_000])).await.ok();
        reading.next().await.expect("an event");
    }

    let watchers = async || etcd.metrics().await.sum("etcd_debugging_mvcc_watcher_total", &[]);
    let before = watchers().await;
    let deaf = Connection::open_with_window(&levee.url(), WINDOW).await;
    let list = prefix("list");
    let lists = join_all((0..600).map(|_| deaf.begin("KV/Range", &list))).await;
    levee.logged("is not reading").await;
    wait_until("the frozen watch to be ended", async || watchers().await < before).await;
    watcher.signal(Signal::CONT);
    wait_until("every event", async || printed().len() >= keys.len()).await;
    assert_eq!(printed(), keys);
    direct.call("KV/Put", &put("a/last", "")).await.ok();
    assert!(reading.next().await.is_some(), "a client that reads is never ended");
    assert_under(320.0, &levee, "600 stalled lists");
    drop((lists, deaf, reading, watcher));
    assert_memory_returns(&levee, 100.0).await;
}
