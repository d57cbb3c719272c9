//! Something beside the data path is stuck for good, and traffic flows all the same.

use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, symlink};

use futures_util::future::join_all;
use lab::grpc::Connection;
use lab::proto::{Message, put};
use lab::{Etcd, Levee, Relay, wait_for, wait_until};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use crate::{assert_unavailable, connect, serve};

async fn dropped(levee: &Levee) -> u64 {
    levee.metrics().await.sum("levee_dropped_total", &[]) as u64
}

/// How many write records there are, and how many the `gap` records own up to.
fn accounted(records: &[Value]) -> (u64, u64) {
    let of = |kind: &'static str| records.iter().filter(move |record| record["type"] == kind);
    (of("write").count() as u64, of("gap").map(|gap| gap["count"].as_u64().unwrap()).sum())
}

#[tokio::test]
async fn a_stalled_audit_disk_loses_records_and_says_how_many() {
    let (etcd, dir) = (Etcd::start().await, lab::scratch());
    let path = dir.path().join("stalled");
    lab::run("mkfifo", [&path]).await.success();
    let nonblocking = rustix::fs::OFlags::NONBLOCK.bits() as i32;
    let _never_read = std::fs::File::options().read(true).custom_flags(nonblocking).open(&path).unwrap();
    let levee = serve(&etcd.url()).flags(["--audit-log", path.to_str().unwrap()]).audit_all().start().await;

    let (connection, mut writes) = (connect(&levee).await, 0);
    while levee.metrics().await.sum("levee_dropped_total", &[("stage", "audit")]) == 0.0 {
        assert!(writes < 500_000, "nothing was ever dropped");
        let puts = (writes..writes + 100).map(|n| Message::new().bytes(2, put(format!("{n:0400}"), "")));
        connection.call("KV/Txn", &puts.fold(Message::new(), |txn, put| txn.bytes(2, put))).await.ok();
        writes += 100;
    }

    let mut disk = std::fs::File::open(&path).unwrap();
    let reader = std::thread::spawn(move || {
        let mut text = String::new();
        disk.read_to_string(&mut text).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>()
    });
    assert!(levee.stop().await.success());
    let (written, lost) = accounted(&reader.join().unwrap());
    assert!(lost > 0 && written + lost >= writes && written + lost < writes + 10, "{written} + {lost} of {writes}");
}

#[tokio::test]
async fn a_full_audit_disk_leaves_a_gap_once_there_is_room() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).audit_all().start().await;
    let connection = connect(&levee).await;
    connection.call("KV/Put", &put("before", "")).await.ok();
    wait_until("the first record", async || !levee.audited_writes("before").is_empty()).await;

    let full = levee.dir().join("full");
    symlink("/dev/full", &full).unwrap();
    std::fs::rename(full, levee.audit_path()).unwrap();
    for n in 0..20 {
        connection.call("KV/Put", &put(format!("lost/{n}"), "")).await.ok();
    }
    wait_until("the records to be dropped", async || dropped(&levee).await == 20).await;

    std::fs::remove_file(levee.audit_path()).unwrap();
    connection.call("KV/Put", &put("after", "")).await.ok();
    wait_until("the log to go on", async || accounted(&levee.audit()) == (1, 20)).await;
}

#[cfg(debug_assertions)]
#[tokio::test]
async fn a_panic_in_analysis_costs_one_key() {
    const FATAL: &str = "/registry/configmaps/default/fatal";
    const OTHER: &str = "/registry/configmaps/default/other";
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).env("LEVEE_PANIC_ON_KEY", FATAL).audit_all().start().await;
    let connection = connect(&levee).await;
    for _ in 0..30 {
        for key in [FATAL, OTHER] {
            connection.call("KV/Put", &put(key, "")).await.ok();
        }
    }
    wait_until("the other key's records", async || levee.audited_writes(OTHER).len() == 30).await;
    wait_until("a gap", async || accounted(&levee.audit()).1 == 30).await;
    assert_eq!(dropped(&levee).await, 30);
    assert_eq!(levee.metrics().await.sum("levee_writes_total", &[("resource", "configmaps")]), 60.0);
    wait_until("the other key to rank", async || levee.api("/api/v1/keys").await.to_string().contains(OTHER)).await;
    assert!(levee.stop().await.success());
    let lines = levee.log().matches("panicked").count();
    assert!((1..=10).contains(&lines), "{}", levee.log());
}

#[tokio::test]
async fn stuck_scrapes_hold_up_neither_traffic_nor_other_scrapes() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).start().await;
    let request = "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n";
    let mut stuck = Vec::new();
    // Half a request, and more replies than the kernel will hold for a client that never reads.
    for text in [request[..20].to_owned(), request.repeat(1000)].iter().cycle().take(8) {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(1024).unwrap();
        let mut socket = socket.connect(levee.admin.parse().unwrap()).await.unwrap();
        socket.write_all(text.as_bytes()).await.unwrap();
        stuck.push(socket);
    }
    let connection = connect(&levee).await;
    for _ in 0..200 {
        connection.call("KV/Put", &put("a", "")).await.ok();
    }
    assert_eq!(levee.metrics().await.sum("levee_writes_total", &[]), 200.0);
    assert!(levee.is_ready().await && levee.stop().await.success());
}

#[tokio::test]
async fn watchers_that_never_read_hold_up_nobody_even_on_their_own_connection() {
    const EVENTS: usize = 8;
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).start().await;
    let (shared, other) = (connect(&levee).await, Connection::open(&levee.url()).await);
    let mut stalled = join_all((0..24).map(|_| shared.watch("a"))).await;
    let mut reading = [shared.watch("a").await, other.watch("a").await];
    for _ in 0..EVENTS {
        let revision = shared.call("KV/Put", &put("a", vec![1; 500_000])).await.ok().revision();
        for watch in &mut reading {
            assert_eq!(watch.next().await.unwrap().get(11).get(2).get_int(3), revision);
        }
    }
    assert!(levee.process.peak_rss_mib() < 64.0, "{} MiB", levee.process.peak_rss_mib());

    let mut events = 0;
    wait_for("a stalled watcher to catch up", async || {
        events += stalled[0].next().await.expect("an open watch").get_all(11).len();
        (events == EVENTS).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_connection_that_goes_silent_is_closed_and_one_that_is_only_idle_is_not() {
    // With this, etcd would send GOAWAY after three pings.
    let etcd = Etcd::builder().flags(["--grpc-keepalive-min-time=1h"]).start().await;
    let relay = Relay::to(etcd.port).await;
    let levee = serve(&relay.url()).start().await;
    let (direct, unaffected) = (Connection::open(&etcd.url()).await, serve(&etcd.url()).start().await);
    let (silent, idle) = (connect(&levee).await, connect(&unaffected).await);
    let (lost, mut kept) = (silent.watch("a").await, idle.watch("a").await);

    relay.silence_open_connections();
    // Bytes on other connections keep the member from being taken for frozen.
    let busy = connect(&levee).await;
    let traffic = async {
        loop {
            busy.call("KV/Put", &put("b", "")).await.ok();
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
    };
    let missed = direct.call("KV/Put", &put("a", "")).await.ok().revision();
    assert!(kept.next().await.is_some());
    tokio::select! {
        ended = lost.finish() => assert_unavailable(&ended),
        () = traffic => {}
    }
    levee.logged("has carried nothing").await;
    let mut resumed = connect(&levee).await.begin("Watch/Watch", &lab::proto::watch("a", missed)).await;
    resumed.next().await.expect("a confirmation");
    assert_eq!(resumed.next().await.unwrap().get(11).get(2).get_int(3), missed);

    // By now the idle connection has been quiet for longer than the silent one was.
    tokio::time::sleep(std::time::Duration::from_secs(6)).await;
    idle.call("KV/Put", &put("a", "")).await.ok();
    assert!(kept.next().await.is_some());
}

#[tokio::test]
async fn a_client_waits_for_a_slow_handshake_with_the_only_member() {
    let pki = lab::Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).start().await;
    let levee = serve(&etcd.url()).unix_socket().etcd_tls(&pki).start().await;
    etcd.freeze();
    let call = Connection::open(&levee.url()).await.begin("KV/Put", &put("key", "value")).await;
    // Longer than levee waits where there is another member to try.
    tokio::time::sleep(std::time::Duration::from_millis(5500)).await;
    etcd.thaw();
    call.finish().await.ok();
}
