//! The shield gives etcd's own reply, and stands down where a read would hide an error.

use lab::grpc::{Connection, Reply};
use lab::proto::{self, Message};
use lab::{Etcd, Levee, wait_until};

use crate::{KEY, SHIELD, metric, serve};

async fn shielded(levee: &Levee) -> f64 {
    metric(levee, "levee_shield_writes_total", &[("mode", "enforce")]).await
}

/// Expects the key's first revision, which it has left.
async fn doomed(client: &Connection, bytes: usize) -> Reply {
    client.call("KV/Txn", &proto::swap(KEY, vec![0; bytes], 2)).await
}

/// A levee whose shield is acting on swaps of up to 1,000 bytes.
async fn acting(etcd: &Etcd) -> (Levee, Connection) {
    let levee = serve(etcd, SHIELD).start().await;
    let client = Connection::open(&levee.url()).await;
    for _ in 0..2 {
        client.call("KV/Put", &proto::put(KEY, "current")).await.ok();
    }
    wait_until("the shield to act", async || doomed(&client, 1000).await.is_ok() && shielded(&levee).await > 0.0).await;
    (levee, client)
}

#[tokio::test]
async fn the_reply_is_what_etcd_says_to_the_original_and_other_shapes_are_left_alone() {
    let _together = lab::together().await;
    for version in ["3.4", "3.5"] {
        let etcd = Etcd::builder().version(version).start().await;
        let (levee, client) = acting(&etcd).await;
        let proposals = async || etcd.metrics().await.sum("etcd_server_proposals_committed_total", &[]);
        let (before, saved) = (proposals().await, shielded(&levee).await);
        let through_shield = doomed(&client, 900).await.ok();
        assert_eq!((proposals().await, shielded(&levee).await), (before, saved + 1.0));
        assert_eq!(through_shield, doomed(&Connection::open(&etcd.url()).await, 900).await.ok(), "etcd {version}");

        let compare = Message::new().int(2, 2).bytes(3, KEY).int(6, 2);
        let get = Message::new().bytes(1, proto::key(KEY));
        let delete = Message::new().bytes(3, proto::key(KEY));
        let delete = Message::new().bytes(1, compare).bytes(2, delete).bytes(3, get);
        for other_shape in [proto::swap(KEY, "create", 0), delete] {
            assert_eq!(client.call("KV/Txn", &other_shape).await.ok().get_int(2), 0);
        }
        assert_eq!(shielded(&levee).await, saved + 1.0);
    }
}

#[tokio::test]
async fn it_does_not_hide_etcds_size_limit() {
    let _together = lab::together().await;
    let etcd = Etcd::builder().flags(["--max-request-bytes=5000"]).start().await;
    let (_levee, client) = acting(&etcd).await;
    assert!(doomed(&client, 6000).await.error().contains("too large"));
}

#[tokio::test]
async fn it_does_not_hide_an_alarm() {
    let _together = lab::together().await;
    let etcd = Etcd::start().await;
    let (_levee, client) = acting(&etcd).await;
    let direct = Connection::open(&etcd.url()).await;
    let member = direct.call("Maintenance/Status", &Message::new()).await.ok().get(1).get_int(2);
    direct.call("Maintenance/Alarm", &Message::new().int(1, 1).int(2, member).int(3, 1)).await.ok();
    wait_until("NOSPACE to show", async || !doomed(&client, 10).await.is_ok()).await;
    client.call("KV/DeleteRange", &proto::key("deletes still work")).await.ok();
    assert!(doomed(&client, 10).await.error().contains("space exceeded"));
}

#[tokio::test]
async fn it_does_not_hide_a_missing_permission() {
    let _together = lab::together().await;
    let etcd = Etcd::start().await;
    let (_levee, client) = acting(&etcd).await;
    let setup = "user add root:root,user grant-role root root,user add reader:pw,role add reader,\
        role grant-permission reader --prefix read /,user grant-role reader reader,auth enable";
    for command in setup.split(',') {
        etcd.etcdctl(command.split(' ')).await.success();
    }
    let login = client.call("Auth/Authenticate", &Message::new().bytes(1, "reader").bytes(2, "pw")).await.ok();
    let swap = proto::swap(KEY, "x", 2).framed();
    let reply = client.call_with("KV/Txn", &[("token", &login.get(2).text())], swap).await;
    assert!(reply.error().contains("permission denied"), "{reply:?}");
}
