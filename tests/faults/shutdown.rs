//! SIGTERM.

use std::time::{Duration, Instant};

use lab::grpc::{Connection, UNAVAILABLE};
use lab::proto::{Message, key, prefix, put};
use lab::{Etcd, Signal, wait_until};

use crate::{connect, serve};

const HELD: &str = "[limits]\nmode = 'enforce'\n[[limits.rule]]\nname = 'slow'\nkey = 'held'\n\
                    writes_per_second = 0.04\nburst = 1\nmax_delay = '30s'";

#[tokio::test]
async fn calls_finish_held_writes_go_and_watches_end_between_messages() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).config(HELD).audit_all().start().await;
    let (direct, connection) = (Connection::open(&etcd.url()).await, connect(&levee).await);

    // A unary call that etcd answers only once the test lets it.
    let mut locks = Vec::new();
    for (side, lease) in [(&direct, 1), (&connection, 2)] {
        direct.call("Lease/LeaseGrant", &Message::new().int(1, 600).int(2, lease)).await.ok();
        locks.push(side.begin("/v3lockpb.Lock/Lock", &key("lock").int(2, lease)).await);
        wait_until("the lock's key", async || direct.call("KV/Range", &prefix("lock")).await.ok().get_int(4) == lease)
            .await;
    }
    connection.call("KV/Put", &put("held", "1")).await.ok();
    let held = connection.begin("KV/Put", &put("held", "2")).await;
    wait_until("the write to be held", async || levee.metrics().await.sum("levee_held_writes", &[]) == 1.0).await;
    // Each event is larger than the client's window, so levee is in the middle of one.
    let (quiet, busy) = (connection.watch("quiet").await, connection.watch("busy").await);
    for _ in 0..3 {
        direct.call("KV/Put", &put("busy", vec![1; 1_200_000])).await.ok();
    }

    levee.process.signal(Signal::TERM);
    held.finish().await.ok();
    wait_until("levee to stop listening", async || Connection::try_open(&levee.url()).await.is_err()).await;
    direct.call("Lease/LeaseRevoke", &Message::new().int(1, 1)).await.ok();
    locks.pop().unwrap().finish().await.ok();
    let (quiet, busy) = tokio::join!(quiet.finish(), busy.finish());
    assert!(!busy.messages.is_empty());
    for watch in [quiet, busy] {
        assert_eq!((watch.code(), watch.rest.len()), (Some(UNAVAILABLE), 0), "{:?}", watch.broken);
    }

    assert_eq!(levee.process.exited().await.code(), Some(0));
    let outcomes: Vec<_> = levee.audited_writes("held").iter().map(|write| write["outcome"].clone()).collect();
    assert_eq!(outcomes, ["committed", "committed"]);
    levee.assert_no_error_logged();
}

#[tokio::test]
async fn nothing_keeps_levee_for_more_than_5_seconds() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).audit_all().start().await;
    let connection = connect(&levee).await;
    let _never_read = connection.watch("busy").await;
    for _ in 0..3 {
        connection.call("KV/Put", &put("busy", vec![1; 1_200_000])).await.ok();
    }
    let mut half_sent = connection.stream("KV/Put", &[]).await;
    half_sent.send_raw(put("half", "sent").framed().slice(..8), false);
    let _silent = (lab::grpc::dial(&levee.url()).await, tokio::net::TcpStream::connect(&levee.admin).await);
    etcd.freeze();
    let unanswered = connection.begin("KV/Put", &put("unanswered", "")).await;
    wait_until("levee to have the calls", async || levee.metrics().await.sum("levee_streams", &[]) == 3.0).await;

    let start = Instant::now();
    assert_eq!(levee.stop().await.code(), Some(0));
    assert!(start.elapsed() < Duration::from_secs(5), "{:?}", start.elapsed());
    crate::assert_unavailable(&unanswered.finish().await);
    assert_eq!(levee.audited_writes("unanswered")[0]["outcome"], "unknown");
    assert_eq!(levee.audited_writes("busy").len(), 3);
    levee.assert_no_error_logged();
}
