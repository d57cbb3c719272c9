//! Which member a connection reaches, and when it is moved to another.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use lab::grpc::{Connection, Stream};
use lab::proto::{Message, put};
use lab::{Cluster, Etcd, Levee, wait_for, wait_until};

use crate::{assert_unavailable, connect, member_id, reached, serve, turn_auth_on};

async fn wait_for_state(levee: &Levee, member: &Etcd, state: &str) {
    let labels = [("endpoint", &*member.url()), ("state", state)];
    wait_until(state, async || levee.metrics().await.sum("levee_upstream_state", &labels) == 1.0).await;
}

async fn serve_all(cluster: &Cluster) -> Levee {
    let levee = serve(&cluster.urls()).start().await;
    join_all(cluster.members.iter().map(|member| wait_for_state(&levee, member, "has_leader"))).await;
    levee
}

/// A connection through levee to this member, with a watch on `a`.
async fn watch_on(levee: &Levee, id: u64) -> (Connection, Stream) {
    let connection = wait_for("a connection to the member", async || {
        let connection = Connection::open(&levee.url()).await;
        (member_id(&connection).await == id).then_some(connection)
    })
    .await;
    let watch = connection.watch("a").await;
    (connection, watch)
}

async fn write(connection: &Connection) {
    wait_until("a write", async || connection.call("KV/Put", &put("a", "")).await.is_ok()).await;
}

fn all_but(cluster: &Cluster, member: usize) -> BTreeSet<u64> {
    cluster.ids.iter().copied().filter(|id| *id != cluster.ids[member]).collect()
}

#[tokio::test]
async fn connections_leave_a_member_that_is_cut_off_and_no_other() {
    let cluster = Cluster::start(Etcd::builder(), &["3.5"; 3]).await;
    let levee = serve_all(&cluster).await;
    // The leader, so that the others go through an election meanwhile.
    let cut = cluster.leader().await;
    let mut watches = Vec::new();
    for id in &cluster.ids {
        watches.push(watch_on(&levee, *id).await);
    }
    cluster.isolate(cut);
    assert_unavailable(&watches.remove(cut).1.finish().await);
    assert_eq!(reached(&levee).await, all_but(&cluster, cut));
    wait_for_state(&levee, &cluster.members[cut], "no_leader").await;
    for (connection, watch) in &mut watches {
        write(connection).await;
        assert!(watch.next().await.is_some());
    }

    cluster.heal();
    wait_until("the member to be used again", async || reached(&levee).await.len() == 3).await;
    levee.assert_no_error_logged();
}

#[tokio::test]
async fn with_no_leader_anywhere_no_connection_moves_and_levee_says_that_it_is_blind() {
    let mut cluster = Cluster::start(Etcd::builder(), &["3.5"; 3]).await;
    let levee = serve_all(&cluster).await;
    let mut watches = [watch_on(&levee, cluster.ids[0]).await, watch_on(&levee, cluster.ids[1]).await];
    cluster.members[2].kill();
    cluster.isolate(0);
    join_all(cluster.members[..2].iter().map(|member| wait_for_state(&levee, member, "no_leader"))).await;
    // etcd takes longer to give up on this write than levee would take to move it.
    let stuck = watches[0].0.call("KV/Put", &put("b", "")).await;
    assert!(stuck.code() > Some(0) && !stuck.error().contains("levee"), "{stuck:?}");
    assert!(crate::blind_to_etcd(&levee).await.unwrap().contains("has a leader"));
    assert_eq!(reached(&levee).await, all_but(&cluster, 2));

    cluster.heal();
    for (connection, watch) in &mut watches {
        write(connection).await;
        assert!(watch.next().await.is_some());
    }
    cluster.members[2].respawn();
    wait_until("levee to see again", async || crate::blind_to_etcd(&levee).await.is_none()).await;
}

#[tokio::test]
async fn a_learner_gets_connections_only_while_it_is_the_only_member_left() {
    let mut cluster = Cluster::start(Etcd::builder(), &["3.5"; 3]).await;
    cluster.replace_with_learner(0, "3.5").await;
    let direct = Connection::open(&cluster.members[0].url()).await;
    assert!(direct.call("KV/Put", &put("a", "")).await.error().contains("learner"));
    let levee = serve(&cluster.urls()).start().await;
    wait_for_state(&levee, &cluster.members[0], "learner").await;
    wait_until("both voters to be used", async || reached(&levee).await == all_but(&cluster, 0)).await;

    cluster.members[1..].iter().for_each(Etcd::kill);
    join_all(cluster.members[1..].iter().map(|member| wait_for_state(&levee, member, "down"))).await;
    let stranded = Connection::open(&levee.url()).await;
    assert_eq!(member_id(&stranded).await, cluster.ids[0]);
    cluster.members[1..].iter_mut().for_each(Etcd::respawn);
    let status = async || stranded.call("Maintenance/Status", &Message::new()).await;
    wait_until("the connection to leave the learner", async || !status().await.is_ok()).await;

    cluster.promote(0).await;
    wait_until("the new voter to be used", async || reached(&levee).await.len() == 3).await;
}

#[tokio::test]
async fn new_calls_avoid_a_defragmenting_member_and_those_in_flight_finish() {
    let cluster = Cluster::start(Etcd::builder(), &["3.5"; 3]).await;
    let levee = serve_all(&cluster).await;
    let (connection, mut watch) = watch_on(&levee, cluster.ids[0]).await;
    let defragmentation = cluster.members[0].hold_defragmentation().await;
    wait_for_state(&levee, &cluster.members[0], "stalled").await;
    wait_until("a GOAWAY", async || connection.try_stream("KV/Range", &[]).await.is_err()).await;
    assert_eq!(reached(&levee).await, all_but(&cluster, 0));
    write(&connect(&levee).await).await;
    defragmentation.await;
    assert!(watch.next().await.is_some());
}

#[tokio::test]
async fn status_is_the_oldest_members_own_while_other_calls_spread() {
    let cluster = Cluster::start(Etcd::builder(), &["3.5", "3.4", "3.5"]).await;
    let levee = serve_all(&cluster).await;
    for id in &cluster.ids {
        let status = watch_on(&levee, *id).await.0.call("Maintenance/Status", &Message::new()).await.ok();
        assert_eq!((status.get(1).get_int(2), &status.get(2).text()[..3]), (cluster.ids[1], "3.4"));
    }
    cluster.members[1].kill();
    let status = connect(&levee).await.call("Maintenance/Status", &Message::new()).await.ok();
    assert!(status.get(2).text().starts_with("3.5"));
}

#[tokio::test]
async fn a_member_that_denies_status_keeps_its_connections_until_it_is_cut_off() {
    let cluster = Cluster::start(Etcd::builder().flags(["--bcrypt-cost=4"]), &[crate::RECENT_ETCD; 3]).await;
    let levee = serve_all(&cluster).await;
    let (connection, watch) = watch_on(&levee, cluster.ids[0]).await;
    turn_auth_on(&cluster.members[0]).await;
    assert!(!connection.call("Maintenance/Status", &Message::new()).await.is_ok());
    let mut ended = Box::pin(watch.finish());
    assert!(tokio::time::timeout(Duration::from_secs(6), &mut ended).await.is_err());
    assert!(levee.metrics().await.sum("levee_etcd_db_bytes", &[]) > 0.0);
    cluster.isolate(0);
    assert_unavailable(&ended.await);
}
