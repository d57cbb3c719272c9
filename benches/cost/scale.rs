//! One sidecar of three in the largest cluster that Kubernetes supports, and in one ten times as large.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::future::join_all;
use lab::grpc::{Connection, Stream};
use lab::{Etcd, proto};
use tokio::time::{Instant, sleep, sleep_until};

use crate::{dropped, heading, load, row, serve, stop, values};

const COMMITS_A_SECOND: usize = 5000;
const SECONDS: usize = 30;
const IN_FLIGHT: usize = 200;
/// Of each 31 keys, the first is a node's Lease and the others are its pods.
const KEYS_A_NODE: usize = 31;

fn key(number: usize) -> String {
    match number % KEYS_A_NODE {
        0 => format!("/registry/leases/kube-node-lease/node-{number}"),
        _ => format!("/registry/pods/team-{}/web-5d9f-{number}", number % 997),
    }
}

fn value(number: usize, turn: usize) -> Vec<u8> {
    let turn = turn as u64;
    if number.is_multiple_of(KEYS_A_NODE) { values::lease(1_800_000_000 + turn) } else { values::pod(turn) }
}

async fn count_events(mut watch: Stream, events: &Cell<usize>) {
    while let Some(response) = watch.next().await {
        events.set(events.get() + response.get_all(11).len());
    }
}

pub async fn measure() {
    let etcd = Etcd::builder().flags(["--quota-backend-bytes=16000000000", "--snapshot-count=1000"]).start().await;
    let levee = serve(&etcd).unix_socket().start().await;
    let (direct, own) = (Connection::open(&etcd.url()).await, Connection::open(&levee.url()).await);
    let (events, written, revisions) = (Cell::new(0), Cell::new(0), RefCell::new(Vec::new()));
    let watches = ["/registry/leases/", "/registry/pods/"].map(async |prefix| {
        count_events(load::watch(&Connection::open(&levee.url()).await, prefix, true).await, &events).await
    });
    let wait_for_events = async |allowed: usize| {
        while events.get() + allowed < written.get() {
            sleep(Duration::from_millis(1)).await;
        }
    };

    // Creates the keys, a node at a time. levee sees each on the watches.
    let grow = async |nodes: usize| {
        let first = revisions.borrow().len() / KEYS_A_NODE;
        for node in first..nodes {
            let txn = load::puts((0..KEYS_A_NODE).map(|n| node * KEYS_A_NODE + n).map(|n| (key(n), value(n, 0))));
            let revision = load::call(&direct, "KV/Txn", &txn).await.0.revision();
            revisions.borrow_mut().extend([revision; KEYS_A_NODE]);
            written.set(written.get() + KEYS_A_NODE);
            wait_for_events(200).await;
        }
    };
    // Every tenth commit renews a Lease, and every third passes through this sidecar. No two at a time share a key.
    let write = async |nodes: usize, started: Instant, writer: usize| {
        for turn in (writer..COMMITS_A_SECOND * SECONDS).step_by(IN_FLIGHT) {
            sleep_until(started + Duration::from_secs_f64(turn as f64 / COMMITS_A_SECOND as f64)).await;
            let number = match turn % 10 {
                0 => turn / 10 % nodes * KEYS_A_NODE,
                _ => turn * 7 % nodes * KEYS_A_NODE + 1 + turn / nodes % (KEYS_A_NODE - 1),
            };
            let swap = proto::swap(&key(number), value(number, written.get()), revisions.borrow()[number]);
            let reply = load::call(if turn % 3 == 0 { &own } else { &direct }, "KV/Txn", &swap).await.0;
            assert_eq!(reply.get_int(2), 1, "the swap lost");
            revisions.borrow_mut()[number] = reply.revision();
            written.set(written.get() + 1);
        }
    };

    let work = async {
        // The watches must be open before the first write.
        sleep(Duration::from_secs(3)).await;
        heading(&["Nodes", "Pods", "Commits a second", "Share of a core", "Peak RSS, MiB", "levee_dropped_total"]);
        for nodes in [5000, crate::number("LEVEE_BENCH_NODES", 50_000)] {
            grow(nodes).await;
            wait_for_events(0).await;
            let (before, started) = (levee.process.cpu_seconds(), Instant::now());
            join_all((0..IN_FLIGHT).map(|writer| write(nodes, started, writer))).await;
            wait_for_events(0).await;
            let (cpu, seconds) = (levee.process.cpu_seconds() - before, started.elapsed().as_secs_f64());
            row(&[
                nodes.to_string(),
                (nodes * (KEYS_A_NODE - 1)).to_string(),
                format!("{:.0}", (COMMITS_A_SECOND * SECONDS) as f64 / seconds),
                format!("{:.2}", cpu / seconds),
                format!("{:.0}", levee.process.peak_rss_mib()),
                dropped(&levee).await,
            ]);
        }
    };
    tokio::select! {
        _ = join_all(watches) => panic!("the watches ended"),
        () = work => {}
    }
    stop(&levee).await;
}
