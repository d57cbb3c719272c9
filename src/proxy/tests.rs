//! Each layer over a stub of the rest of the stack.

use std::time::Duration;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use tokio::sync::{mpsc, watch};
use tower::{Layer, ServiceExt};

use super::admit::AdmitLayer;
use super::exchange::{CallFuture, CallResult, CallService, Delivery, Exchange};
use super::inspect::InspectLayer;
use super::shield::ShieldLayer;
use crate::config::Config;
use crate::model::{EtcdStatus, Event, Mode, Outcome};
use crate::wire::call::{Call, examples};
use crate::wire::reply::Answer;
use crate::wire::{Method, grpc};

/// An HTTP/2 connection in memory, and the calls that arrive on it.
async fn connect() -> (SendRequest<Bytes>, mpsc::UnboundedReceiver<Box<Exchange>>) {
    let ((near, far), (arrived, calls)) = (tokio::io::duplex(1 << 16), mpsc::unbounded_channel());
    let (sender, connection) = h2::client::handshake(near).await.unwrap();
    let mut server = h2::server::handshake(far).await.unwrap();
    tokio::spawn(connection);
    tokio::spawn(async move {
        while let Some(Ok((request, respond))) = server.accept().await {
            _ = arrived.send(Exchange::new(request, respond));
        }
    });
    (sender, calls)
}

/// A client's swap of `k` from `revision`, already parsed if `parsed` is set.
async fn swap(revision: i64, parsed: bool) -> (Box<Exchange>, ResponseFuture) {
    use examples::{compare, get, put, txn};
    let message = txn(vec![compare("k", revision)], vec![put("k", b"v")], vec![get("k")]);
    let (mut sender, mut calls) = connect().await;
    let request = http::Request::post("http://etcd/etcdserverpb.KV/Txn").body(()).unwrap();
    let (response, mut body) = sender.send_request(request, false).unwrap();
    body.send_data(grpc::frame(&message), true).unwrap();
    let mut exchange = calls.recv().await.unwrap();
    exchange.call = parsed.then(|| (Method::Txn, Call::parse(Method::Txn, message).unwrap().into()));
    (exchange, response)
}

/// Commits every parsed call at revision 8.
fn stub() -> impl CallService {
    tower::service_fn(|exchange: Box<Exchange>| -> CallFuture {
        let committed = Answer { revision: 8, succeeded: true, answers: vec![Answer::default()], ..Answer::default() };
        Box::pin(async move { Ok(CallResult { answer: exchange.call.map(|_| committed), ..CallResult::default() }) })
    })
}

#[tokio::test(start_paused = true)]
async fn inspect_reports_a_write_by_its_reply_and_as_unknown_if_it_is_cut_short() {
    let (queue, mut batch) = (crate::queue::ObservationQueue::default(), Vec::new());
    let budget = super::request::RequestBudget::new(Default::default());
    let layer = InspectLayer::new(
        budget,
        crate::telemetry::TrafficCounters::new(Config::default().key_map()),
        queue.clone(),
        Default::default(),
    );
    layer.layer(stub()).oneshot(swap(7, false).await.0).await.unwrap();
    let hung = layer.layer(tower::service_fn(|_| -> CallFuture { Box::pin(std::future::pending()) }));
    tokio::time::timeout(Duration::from_millis(50), hung.oneshot(swap(8, false).await.0)).await.unwrap_err();
    queue.take(&mut batch);
    let [Event::Write(first), Event::Write(second)] = [&batch[0].event, &batch[1].event] else { panic!("{batch:?}") };
    assert_eq!((first.outcome, first.revision, second.outcome), (Outcome::Committed, Some(8), Outcome::Unknown));
}

#[tokio::test]
async fn admit_passes_a_write_within_its_budget_and_answers_the_next_itself() {
    let rule =
        "mode = 'enforce'\n[[rule]]\nname = 'r'\nkey = 'k'\nwrites_per_second = 0.001\nburst = 1\nmax_delay = '0s'";
    let gate = crate::limit::Gate::new(Config::default().key_map(), &toml::from_str(rule).unwrap()).into();
    let admit = AdmitLayer { gate, cluster: watch::channel(EtcdStatus::default()).1 }.layer(stub());
    let ((first, _open), (second, response)) = (swap(7, true).await, swap(8, true).await);
    assert!(admit.clone().oneshot(first).await.unwrap().answer.is_some());
    assert_eq!(admit.oneshot(second).await.unwrap().delivery, Delivery::Refused);
    assert_eq!(response.await.unwrap().headers()["grpc-status"], "8");
}

#[tokio::test]
async fn shield_answers_a_stale_swap_with_a_read_unless_its_compare_holds() {
    let ((etcd, mut reads), mut config) = (connect().await, Config::default());
    config.shield.enabled = true;
    let cluster = watch::channel(EtcdStatus { auth_enabled: Some(false), ..EtcdStatus::default() }).1;
    let layer = ShieldLayer { swaps: Default::default(), config: watch::channel(config.into()).1, cluster, etcd };
    layer.layer(stub()).oneshot(swap(7, true).await.0).await.unwrap();
    for (succeeded, shielded) in [(1, None), (0, Some(Mode::Enforce))] {
        let (stale, _open) = swap(7, true).await;
        let result = tokio::spawn(layer.layer(stub()).oneshot(stale));
        let mut read = reads.recv().await.unwrap();
        assert_eq!(read.upload.data().await.unwrap().unwrap(), examples::swap("k", b"", 7).read_only());
        let mut reply = read.client.respond.send_response(http::Response::new(()), false).unwrap();
        reply.send_data(grpc::frame(&[0x10, succeeded]), false).unwrap();
        reply.send_trailers([("grpc-status".parse().unwrap(), 0.into())].into_iter().collect()).unwrap();
        assert_eq!(result.await.unwrap().unwrap().shielded, shielded);
    }
}
