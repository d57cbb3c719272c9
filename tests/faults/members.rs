//! Members that are lost, frozen, leaderless or full.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lab::grpc::Connection;
use lab::proto::{Message, key, prefix, put, watch};
use lab::{Etcd, Levee, wait_for, wait_until};

use crate::{assert_unavailable, blind_to_etcd, connect, member_id, reached, serve};

async fn wait_for_members(levee: &Levee, count: usize) {
    let what = format!("{count} members to be up");
    wait_until(&what, async || levee.metrics().await.sum("levee_upstream_up", &[]) == count as f64).await;
}

#[tokio::test]
async fn connections_spread_over_the_members_that_answer_with_or_without_a_quorum() {
    let mut members = Etcd::builder().cluster(3).await;
    let ids = join_all(members.iter().map(async |etcd| member_id(&Connection::open(&etcd.url()).await).await)).await;
    let levee = serve(&Etcd::urls(&members)).start().await;
    wait_for_members(&levee, 3).await;
    assert_eq!(reached(&levee).await, ids.iter().copied().collect());

    let mut watches = Vec::new();
    for _ in 0..6 {
        let connection = Connection::open(&levee.url()).await;
        watches.push((member_id(&connection).await, connection.watch("a").await));
    }
    // No wait: a connection that is dealt the dead member must move on to another.
    members[0].kill();
    assert_eq!(reached(&levee).await, ids[1..].iter().copied().collect());
    wait_for_members(&levee, 2).await;
    let survivor = connect(&levee).await;
    wait_until("a new leader", async || survivor.call("KV/Put", &put("a", "1")).await.is_ok()).await;
    for (member, mut watch) in watches {
        assert_eq!(watch.next().await.is_some(), member != ids[0], "only the lost member's watches end");
    }

    members[1].kill();
    wait_for_members(&levee, 1).await;
    wait_until("the leader to go", async || members[2].metrics().await.sum("etcd_server_has_leader", &[]) == 0.0).await;
    let (direct, proxied) = (Connection::open(&members[2].url()).await, Connection::open(&levee.url()).await);
    let needs_leader =
        async |side: &Connection| side.call_with("Watch/Watch", &[("hasleader", "true")], watch("a", 0).framed()).await;
    assert_eq!(needs_leader(&proxied).await, needs_leader(&direct).await);
    assert_eq!(needs_leader(&proxied).await.error(), "etcdserver: no leader");

    // etcd takes seconds to give up on this write, and levee checks the member several times meanwhile.
    let mut open = proxied.watch("a").await;
    let stuck = proxied.call("KV/Put", &put("b", "")).await;
    assert!(stuck.code() > Some(0) && !stuck.error().contains("levee"), "{stuck:?}");
    assert!(levee.is_ready().await);
    assert_eq!(reached(&levee).await, [ids[2]].into());

    members[0].respawn();
    members[1].respawn();
    wait_for_members(&levee, 3).await;
    wait_until("a quorum", async || proxied.call("KV/Put", &put("a", "2")).await.is_ok()).await;
    assert!(open.next().await.is_some(), "a watch that needs no leader outlives the election");
    assert_eq!(reached(&levee).await.len(), 3);
    levee.assert_no_error_logged();
}

#[tokio::test]
async fn a_frozen_member_is_noticed_within_15_seconds() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).audit_all().start().await;
    let (writer, watcher) = (connect(&levee).await, connect(&levee).await);
    let watch = watcher.watch("a").await;

    etcd.freeze();
    let frozen = Instant::now();
    // The kernel still accepts connections for a frozen process.
    let late = Connection::open(&levee.url()).await;
    let (write, read) = (put("a", "1"), key("a"));
    let replies = tokio::join!(writer.call("KV/Put", &write), watch.finish(), late.call("KV/Range", &read));
    assert!(frozen.elapsed() < Duration::from_secs(15), "{:?}", frozen.elapsed());
    <[_; 3]>::from(replies).iter().for_each(assert_unavailable);
    wait_until("levee to be unready", async || !levee.is_ready().await).await;

    etcd.thaw();
    levee.ready().await;
    assert!(connect(&levee).await.call("KV/Range", &read).await.ok().get(2).get_int(4) <= 1, "written at most once");
    let audited = wait_for("the write's record", async || levee.audited_writes("a").pop()).await;
    assert_eq!(audited["outcome"], "unknown");
    levee.assert_no_error_logged();
}

/// etcd answers no call, not even Status, while it defragments. A direct client just waits.
#[tokio::test]
async fn a_long_defragmentation_is_not_taken_for_a_freeze() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).start().await;
    let (direct, proxied) = (Connection::open(&etcd.url()).await, connect(&levee).await);
    let mut watch = proxied.watch("a").await;
    for _ in 0..4 {
        direct.call("KV/Put", &put("bulk", vec![1; 1 << 20])).await.ok();
    }
    // A defragmentation waits for an unfinished snapshot, which stands in for a database of gigabytes.
    let mut snapshot = direct.begin("Maintenance/Snapshot", &Message::new()).await;
    snapshot.next().await.expect("a snapshot");
    let mut defragmented = Box::pin(proxied.begin("Maintenance/Defragment", &Message::new()).await.finish());
    let early = tokio::time::timeout(Duration::from_secs(16), &mut defragmented).await;
    assert!(early.is_err(), "{early:?}");

    snapshot.finish().await;
    defragmented.await.ok();
    proxied.call("KV/Put", &put("a", "")).await.ok();
    assert!(watch.next().await.is_some());
}

#[tokio::test]
async fn an_operator_recovers_from_nospace_through_levee() {
    let etcd = Etcd::builder().flags(["--quota-backend-bytes=4194304"]).start().await;
    let mut levee = serve(&etcd.url()).audit_all().start().await;
    let (filler, request) = (connect(&levee).await, put("big", vec![1; 500_000]));
    let full =
        wait_for("etcd to fill", async || Some(filler.call("KV/Put", &request).await).filter(|r| !r.is_ok())).await;
    assert_eq!((full.code(), full.error()), (Some(8), "etcdserver: mvcc: database space exceeded"));
    levee.stop().await;
    // etcd gives this error to writes that it stored, too.
    assert_eq!(levee.audited_writes("big").last().unwrap()["outcome"], "unknown");

    // A levee that starts under the alarm must be ready too, or nobody could clear it.
    levee.restart().await;
    let etcdctl = async |command: &str| {
        let url = levee.url();
        let args = ["--endpoints", &url, "--command-timeout=60s"].into_iter().chain(command.split(' '));
        lab::run(lab::program("etcdctl"), args).await.success()
    };
    assert!(etcdctl("alarm list").await.contains("NOSPACE"));
    let connection = connect(&levee).await;
    let revision = connection.call("KV/DeleteRange", &prefix("big")).await.ok().revision();
    connection.call("KV/Compact", &Message::new().int(1, revision).int(2, 1)).await.ok();
    etcdctl("defrag").await;
    etcdctl("alarm disarm").await;
    assert_eq!(etcdctl("put big small").await, "OK\n");
    levee.assert_no_error_logged();
}

#[tokio::test]
async fn while_etcd_is_lost_levee_says_so_and_gives_no_figure_of_it() {
    let port = lab::free_port();
    let levee = serve(&format!("http://127.0.0.1:{port}")).spawn();
    let wait_for_sight = async |sees: bool| {
        wait_until("levee to say what it sees", async || {
            if !matches!(levee.get("/api/v1/findings").await, Some((200, _))) {
                return false;
            }
            let (metrics, status) = (levee.metrics().await, levee.api("/api/v1/findings").await["status"].take());
            let gauges = ["levee_etcd_db_bytes", "levee_etcd_db_in_use_bytes", "levee_etcd_quota_bytes"];
            gauges.iter().all(|name| metrics.get(name, &[]).is_some() == sees)
                && status["database"].is_null() != sees
                && blind_to_etcd(&levee).await.is_none() == sees
        })
        .await;
    };
    wait_for_sight(false).await;
    let etcd = Etcd::builder().port(port).start().await;
    wait_for_sight(true).await;
    etcd.kill();
    wait_for_sight(false).await;
    assert!(blind_to_etcd(&levee).await.unwrap().starts_with("No etcd member answers"));
}

/// As after an outage of the network, when the old connection would take seconds to send again.
#[tokio::test]
async fn a_health_check_that_gets_no_answer_is_repeated_on_a_new_connection() {
    let etcd = Etcd::start().await;
    let relay = lab::Relay::to(etcd.port).await;
    let levee = serve(&relay.url()).start().await;
    relay.silence_open_connections();
    let checks = async || etcd.metrics().await.sum("grpc_server_handled_total", &[("grpc_method", "Status")]);
    let before = checks().await;
    wait_until("further checks", async || checks().await > before + 1.0).await;
    assert!(!levee.log().contains("unreachable"), "{}", levee.log());
}
