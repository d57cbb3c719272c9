//! A frozen etcd takes connections and answers none, so its clients do not back off. Nor must levee's.

use std::time::{Duration, Instant};

use lab::{Apiserver, Etcd, wait_until};
use serde_json::json;
use tokio::net::TcpStream;

use crate::support::*;

#[tokio::test]
async fn an_apiserver_writes_as_soon_as_etcd_runs_again_and_other_clients_skip_levee_meanwhile() {
    let (etcd, other) = tokio::join!(Etcd::start(), Etcd::start());
    let (levee, unused) = (serve(&etcd.url()).start().await, serve(&etcd.url()).start().await);
    let starting = lab::together().await;
    let apiserver = Apiserver::start(&levee.url()).await;
    drop(starting);
    etcd.freeze();
    // Ends in the middle of one of the client's 20 s attempts, which begin when levee gives the member up.
    let thaw = tokio::time::sleep(Duration::from_secs(40));
    wait_until("levee to be unready", async || !levee.is_ready().await).await;
    let endpoints = format!("--endpoints={},{}", levee.url(), other.url());
    for _ in 0..6 {
        lab::run(lab::program("etcdctl"), [&endpoints, "put", "a", "1"]).await.success();
    }
    wait_until("a levee that nobody waits at to close", async || TcpStream::connect(&unused.listen).await.is_err())
        .await;
    thaw.await;

    etcd.thaw();
    let (start, user) = (Instant::now(), apiserver.user("admin", "test"));
    let object = json!({"metadata": {"generateName": "a"}});
    for path in ["configmaps", "secrets", "serviceaccounts"].map(|kind| format!("/api/v1/namespaces/default/{kind}")) {
        wait_until("a write", async || user.post(&path, &object).await.is_ok()).await;
    }
    eprintln!("three writes took {:?}", start.elapsed());
    assert_within(3, start);
    assert_eq!(restarts(&levee).await, 0.0, "waiting for etcd is no hang");
}
