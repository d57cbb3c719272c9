//! Streams that are half closed, cancelled, timed out, or many.

use futures_util::future::join_all;
use lab::grpc::{Connection, Stream};
use lab::proto::{Message, key, put, watch};
use lab::{Etcd, wait_until};

use crate::twins::Twins;

crate::on_each_etcd!(half_closed_and_cancelled_streams, hundreds_of_streams_share_a_connection);

/// Besides levee's own, on the brakes.
async fn watchers(etcd: &Etcd) -> f64 {
    etcd.metrics().await.sum("etcd_debugging_mvcc_watcher_total", &[]) - 1.0
}

async fn half_closed_and_cancelled_streams(version: &str) {
    let twins = Twins::start(version).await;
    let half_closed = async |side: &Connection| {
        let mut stream = side.watch("a/").await;
        stream.half_close();
        side.call("KV/Put", &put("a/1", "")).await.ok();
        stream.next().await
    };
    assert!(twins.play("a half-closed watch goes on", half_closed).await.is_some());
    assert!(twins.same_with("Lease/LeaseKeepAlive", &[], Default::default()).await.is_ok());

    let in_pieces = async |side: &Connection| {
        let mut stream = side.stream("KV/Put", &[]).await;
        for byte in put("piecemeal", "1").framed() {
            stream.send_raw(vec![byte].into(), false);
            tokio::task::yield_now().await;
        }
        stream.half_close();
        stream.finish().await
    };
    twins.play("a request a byte at a time", in_pieces).await.ok();

    let abandoned = async |side: &Connection| {
        let mut stream = side.stream("KV/Put", &[]).await;
        stream.send_raw(put("abandoned", "1").framed().slice(..9), false);
        side.call("KV/Range", &key("a")).await.ok();
        stream.cancel();
        side.call("KV/Range", &key("abandoned")).await.ok()
    };
    assert_eq!(twins.play("a write cancelled halfway", abandoned).await.get_all(2), []);

    let deadline = async |side: &Connection| {
        let mut stream = side.stream("Watch/Watch", &[("grpc-timeout", "300m")]).await;
        stream.send(&watch("quiet/", 0));
        // etcd ends it with a status or with a reset, whichever of its timers is first.
        stream.finish().await.is_ok()
    };
    assert!(!twins.play("a deadline", deadline).await);

    // etcd must learn of a cancellation, or it would keep the watcher for ever.
    let through_levee = Connection::open(&twins.levee.url()).await;
    wait_until("the watchers above to go", async || watchers(&twins.behind).await == 0.0).await;
    let (cancelled, dropped) = (twins.connections[1].watch("c/").await, through_levee.watch("c/").await);
    assert_eq!(watchers(&twins.behind).await, 2.0);
    cancelled.cancel();
    drop((dropped, through_levee));
    wait_until("etcd to drop both watchers", async || watchers(&twins.behind).await == 0.0).await;

    let many_cancelled = async |side: &Connection| {
        for _ in 0..10 {
            let streams = join_all((0..150).map(|_| side.stream("Watch/Watch", &[]))).await;
            tokio::task::yield_now().await;
            streams.into_iter().for_each(Stream::cancel);
        }
        side.call("KV/Range", &key("a/1")).await
    };
    twins.play("a connection outlives 1,500 cancellations", many_cancelled).await.ok();
}

async fn hundreds_of_streams_share_a_connection(version: &str) {
    let twins = Twins::start(version).await;
    let story = async |side: &Connection| {
        let mut streams = join_all((0..600).map(|_| side.watch("many/"))).await;
        side.call("KV/Put", &put("many/1", "for all")).await.ok();
        let events: Vec<Option<Message>> = join_all(streams.iter_mut().map(Stream::next)).await;
        let request = key("many/1");
        (events, join_all((0..1200).map(|_| side.call("KV/Range", &request))).await)
    };
    let (events, reads) = twins.play("600 watches and 1,200 reads", story).await;
    assert!(events.iter().all(|event| event.as_ref().unwrap().get(11).get(2).get(5).text() == "for all"));
    assert!(reads.iter().all(|read| read.is_ok()));
}
