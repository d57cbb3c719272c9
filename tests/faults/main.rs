//! Real processes are stopped, killed, frozen and starved, and clients fare no worse than they would without levee.

mod apiserver;
mod at_most_once;
mod etcd_alerts;
mod members;
mod restarts;
mod routing;
mod shutdown;
mod stalls;
mod startup;

use std::collections::BTreeSet;

use futures_util::future::join_all;
use lab::grpc::{Connection, Reply, UNAVAILABLE};
use lab::proto::key;
use lab::{Etcd, Levee, LeveeBuilder};

/// With auth on, it gives its Status only to root.
const RECENT_ETCD: &str = "forky";

fn serve(etcd: &str) -> LeveeBuilder {
    Levee::serve(env!("CARGO_BIN_EXE_levee"), etcd)
}

/// Waits for levee to take connections, for when its admin port cannot say.
async fn connect(levee: &Levee) -> Connection {
    lab::wait_for("levee to forward", async || {
        let connection = Connection::try_open(&levee.url()).await.ok()?;
        connection.call("KV/Range", &key("any")).await.is_ok().then_some(connection)
    })
    .await
}

/// On these ends, and no others, clientv3 resumes a watch quietly and does not send a write again.
#[track_caller]
fn assert_unavailable(reply: &Reply) {
    let resent = ["no connection available", "no address available"].iter().any(|text| reply.error().contains(text));
    let reset = reply.broken.as_ref().is_some_and(|why| why.starts_with("stream error"));
    let closed = reply.broken.is_some() && !reset;
    let unavailable = reply.code() == Some(UNAVAILABLE) && !resent && reply.rest.is_empty();
    assert!(closed || unavailable, "status {:?} {:?}, broken: {:?}", reply.code(), reply.error(), reply.broken);
}

async fn member_id(connection: &Connection) -> u64 {
    connection.call("KV/Range", &key("a").int(7, 1)).await.ok().get(1).get_int(2)
}

/// The members that a dozen new connections reach.
async fn reached(levee: &Levee) -> BTreeSet<u64> {
    let connections = join_all((0..12).map(async |_| Connection::open(&levee.url()).await)).await;
    join_all(connections.iter().map(member_id)).await.into_iter().collect()
}

async fn blind_to_etcd(levee: &Levee) -> Option<String> {
    let status = levee.api("/api/v1/findings").await["status"].take();
    let spot = status["blind"].as_array()?.iter().find(|spot| spot["part"] == "etcd")?;
    spot["reason"].as_str().map(String::from)
}

/// With the users `root` and `reader`, whose password is `pw`.
async fn turn_auth_on(etcd: &Etcd) {
    let setup = "user add root:pw,user grant-role root root,user add reader:pw,role add reader,\
        role grant-permission reader --prefix read /,user grant-role reader reader,auth enable";
    for command in setup.split(',') {
        etcd.etcdctl(command.split(' ')).await.success();
    }
}
