//! Large requests share one budget.

use futures_util::future::join_all;
use lab::Etcd;
use lab::grpc::Connection;
use lab::proto::{key, prefix, put};

use crate::{assert_under_ceiling, serve};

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
    assert_under_ceiling(&levee, &format!("a burst over {connections} connections"));
}

#[tokio::test]
async fn a_burst_on_one_connection_is_neither_refused_nor_let_past_the_rules() {
    burst(1).await;
}

#[tokio::test]
async fn a_burst_on_many_connections_is_neither_refused_nor_let_past_the_rules() {
    burst(144).await;
}

#[tokio::test]
async fn clients_that_stop_halfway_through_large_writes_do_not_starve_the_others() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).start().await;
    let (stuck, healthy) = (Connection::open(&levee.url()).await, Connection::open(&levee.url()).await);
    let large = put("large", vec![1; 1_400_000]);
    let mut halves = join_all((0..16).map(|_| stuck.stream("KV/Put", &[]))).await;
    halves.iter_mut().for_each(|stream| stream.send_raw(large.framed().slice(..700_000), false));
    stuck.call("KV/Range", &key("a")).await.ok();

    healthy.call("KV/Put", &put("/registry/leases/kube-system/leader", "small")).await.ok();
    healthy.call("KV/Range", &prefix("/registry/")).await.ok();
    healthy.call("KV/Put", &large).await.ok();
    assert_under_ceiling(&levee, "16 stuck writes");
}
