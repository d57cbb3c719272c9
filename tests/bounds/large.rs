//! Large requests share one budget.

use futures_util::future::join_all;
use lab::grpc::Connection;
use lab::proto::{Message, key, prefix, put, swap};
use lab::{Etcd, wait_until};

use crate::{CEILING_MIB, assert_under, serve};

const RULE: &str = "[limits]\nmode = 'enforce'\n[[limits.rule]]\nname = 'slow'\nkey = 'limited'\n\
                    writes_per_second = 0.001\nburst = 3\nmax_delay = '0s'";

/// 200 MB at once, of which every other write is to a key that may have three.
async fn burst(connections: usize) {
    const WRITES: usize = 144;
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).config(RULE).start().await;
    let sides = join_all((0..connections).map(async |_| Connection::open(&levee.url()).await)).await;
    let requests = ["free", "limited"].map(|name| put(name, vec![1; 1_400_000]).framed());
    let write = |n: usize| sides[n % connections].call_with("KV/Put", &[], requests[n % 2].clone());
    let replies = join_all((0..WRITES).map(write)).await;

    let accepted = |parity: usize| replies.iter().skip(parity).step_by(2).filter(|reply| reply.is_ok()).count();
    assert_eq!((accepted(0), accepted(1)), (WRITES / 2, 3));
    assert!(replies.iter().all(|reply| reply.is_ok() || reply.error().contains("slow")));
    assert_eq!(sides[0].call("KV/Range", &key("limited")).await.ok().get(2).get_int(4), 3);
    // A call that waits for the budget holds what its window let it send.
    let windows_mib = WRITES as f64 / 8.0;
    assert_under(CEILING_MIB + windows_mib, &levee, &format!("a burst over {connections} connections"));
}

#[tokio::test]
async fn a_burst_on_one_connection_is_neither_refused_nor_let_past_the_rules() {
    burst(1).await;
}

#[tokio::test]
async fn a_burst_on_many_connections_is_neither_refused_nor_let_past_the_rules() {
    burst(144).await;
}

/// Leaves large writes unfinished after `sent` bytes, and says how many of them levee ended.
async fn stuck_writes_ended(writes: usize, connections: usize, sent: usize, ceiling_mib: f64) -> usize {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).start().await;
    let stuck = join_all((0..connections).map(async |_| Connection::open(&levee.url()).await)).await;
    let (healthy, large) = (Connection::open(&levee.url()).await, put("large", vec![1; 1_400_000]));
    let (mut halves, body) =
        (join_all((0..writes).map(|n| stuck[n % connections].stream("KV/Put", &[]))).await, large.framed());
    halves.iter_mut().for_each(|stream| stream.send_raw(body.slice(..sent), false));
    wait_until("the writes to arrive", async || levee.metrics().await.sum("levee_streams", &[]) == writes as f64).await;

    for connection in [&healthy, &stuck[0]] {
        connection.call("KV/Put", &put("/registry/leases/kube-system/leader", "small")).await.ok();
        connection.call("KV/Range", &prefix("/registry/")).await.ok();
        connection.call("KV/Put", &large).await.ok();
    }
    assert_under(ceiling_mib, &levee, &format!("{writes} stuck writes"));
    let mut ended = 0;
    for mut stream in halves {
        stream.send_raw(body.slice(sent..), true);
        let reply = stream.finish().await;
        assert!(reply.is_ok() || reply.code() == Some(lab::grpc::UNAVAILABLE), "{reply:?}");
        ended += usize::from(!reply.is_ok());
    }
    assert_eq!(etcd.revision().await as usize, 1 + 4 + writes - ended, "each write is stored once, or not at all");
    ended
}

#[tokio::test]
async fn clients_that_stop_halfway_through_large_writes_do_not_starve_the_others() {
    assert_eq!(stuck_writes_ended(16, 1, 700_000, CEILING_MIB).await, 0);
    assert_eq!(stuck_writes_ended(48, 24, 16_000, CEILING_MIB).await, 0);
    assert_eq!(stuck_writes_ended(48, 24, 1_399_000, CEILING_MIB + 72.0).await, 0);
}

#[tokio::test]
async fn stuck_writes_past_the_bound_on_stalled_calls_end_unsent() {
    assert!((1..60).contains(&stuck_writes_ended(220, 24, 200_000, CEILING_MIB + 256.0).await));
}

#[tokio::test]
async fn a_client_that_reads_no_replies_does_not_starve_the_others() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).start().await;
    let (deaf, healthy) = (Connection::open(&levee.url()).await, Connection::open(&levee.url()).await);
    let (large, lost) = (put("large", vec![1; 1_400_000]), swap("large", vec![2; 1_400_000], 404));
    healthy.call("KV/Put", &large).await.ok();
    let _unread = join_all((0..16).map(|_| deaf.begin("KV/Txn", &lost))).await;
    wait_until("the swaps to arrive", async || levee.metrics().await.sum("levee_streams", &[]) == 16.0).await;
    healthy.call("KV/Put", &large).await.ok();
}

#[tokio::test]
async fn a_request_past_what_levee_inspects_is_forwarded_and_counted() {
    let etcd = Etcd::builder().flags(["--max-request-bytes=20000000", "--max-txn-ops=20000"]).start().await;
    let levee = serve(&etcd.url()).start().await;
    let connection = Connection::open(&levee.url()).await;
    let sized = |bytes: usize| put("a", vec![1; bytes - 8]);
    let within = |operation: u64, inner: Message| Message::new().bytes(2, Message::new().bytes(operation, inner));
    let nested = |depth| (0..depth).fold(within(2, put("a", "")), |inner, _| within(4, inner));
    let wide = |count: usize| Message([within(2, put("a", "")).0, within(1, key("b")).0.repeat(count - 1)].concat());
    let mut count = 0.0;
    for (method, at_limit, past_it) in [
        ("KV/Put", sized(16 << 20), sized((16 << 20) + 1)),
        ("KV/Txn", nested(128), nested(129)),
        ("KV/Txn", wide(16_384), wide(16_385)),
    ] {
        connection.call(method, &at_limit).await.ok();
        connection.call(method, &past_it).await.ok();
        count += 1.0;
        wait_until("one write to be counted as each", async || {
            let metrics = levee.metrics().await;
            let oversized = metrics.sum("levee_unparsed_total", &[("what", "oversized_request")]);
            (metrics.sum("levee_writes_total", &[]), oversized) == (count, count)
        })
        .await;
    }
}
