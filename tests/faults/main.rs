//! Real processes are stopped, killed, frozen and starved, and clients fare no worse than they would without levee.

mod apiserver;
mod at_most_once;
mod members;
mod restarts;
mod shutdown;
mod stalls;
mod startup;

use lab::grpc::{Connection, Reply, UNAVAILABLE};
use lab::{Levee, LeveeBuilder};

fn serve(etcd: &str) -> LeveeBuilder {
    Levee::serve(env!("CARGO_BIN_EXE_levee"), etcd)
}

/// Waits for levee to take connections, for when its admin port cannot say.
async fn connect(levee: &Levee) -> Connection {
    lab::wait_for("levee to forward", async || {
        let connection = Connection::try_open(&levee.url()).await.ok()?;
        connection.call("KV/Range", &lab::proto::key("any")).await.is_ok().then_some(connection)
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
