//! Seeded races through the shield and round it, checked against etcd's own history.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use etcd_client::{Compare, CompareOp, Txn, TxnOp, TxnOpResponse, WatchOptions};
use futures_util::future::join_all;
use lab::{Etcd, Levee};

use crate::{SHIELD, metric, serve};

const KEYS: [&str; 2] = ["/registry/configmaps/race/a", "/registry/configmaps/race/b"];

struct Swap {
    key: &'static str,
    value: String,
    expected: i64,
    /// The key's highest acknowledged revision when this swap was sent.
    known_before: i64,
    /// The new revision, or the value and revision that came back instead.
    result: Result<i64, (String, i64)>,
}

/// Four writers on each URL race until each has won `wins` times.
async fn race(urls: &[String], seed: u64, wins: usize) -> Vec<Swap> {
    let (swaps, acknowledged) = (RefCell::new(Vec::new()), [Cell::new(0), Cell::new(0)]);
    let writer = async |(number, url): (usize, &String)| {
        let (mut client, mut random) = (lab::connect(url).await, fastrand::Rng::with_seed(seed * 100 + number as u64));
        let (mut believed, mut won) = ([1, 1], 0);
        while won < wins {
            let which = random.usize(..KEYS.len());
            let (key, expected, known_before) = (KEYS[which], believed[which], acknowledged[which].get());
            let value = format!("{:016x}", random.u64(..));
            let txn = Txn::new().when([Compare::mod_revision(key, CompareOp::Equal, expected)]);
            let txn = txn.and_then([TxnOp::put(key, value.clone(), None)]).or_else([TxnOp::get(key, None)]);
            let reply = client.txn(txn).await.unwrap();
            let result = match &reply.op_responses()[0] {
                TxnOpResponse::Get(get) => Err((get.kvs()[0].value_str().unwrap().into(), get.kvs()[0].mod_revision())),
                _ => Ok(reply.header().unwrap().revision()),
            };
            let (Ok(revision) | Err((_, revision))) = result;
            acknowledged[which].set(acknowledged[which].get().max(revision));
            won += usize::from(result.is_ok());
            // Now and then a writer sticks to a stale revision, as one that works from a cache does.
            if random.u8(..8) > 0 {
                believed[which] = revision;
            }
            swaps.borrow_mut().push(Swap { key, value, expected, known_before, result });
        }
    };
    join_all(urls.iter().cycle().take(urls.len() * 4).enumerate().map(writer)).await;
    swaps.into_inner()
}

/// Checks `swaps` against every write in etcd after revision `since`.
async fn check(etcd: &Etcd, since: i64, swaps: &[Swap]) {
    let mut client = etcd.client().await;
    let end = client.put("/registry/configmaps/race/end", "", None).await.unwrap().header().unwrap().revision();
    let options = WatchOptions::new().with_prefix().with_start_revision(1).with_prev_key();
    let mut watch = client.watch("/registry/configmaps/race/", Some(options)).await.unwrap();
    let mut history = HashMap::new();
    while !history.contains_key(&end) {
        for event in watch.message().await.unwrap().unwrap().events() {
            let (kv, previous) = (event.kv().unwrap(), event.prev_kv().map_or(0, |kv| kv.mod_revision()));
            history.insert(kv.mod_revision(), (kv.value_str().unwrap().to_owned(), previous));
        }
    }
    for Swap { key, value, expected, known_before, result } in swaps {
        match result {
            Ok(revision) => assert_eq!(history[revision], (value.clone(), *expected), "{key}: a lost write"),
            Err((seen, revision)) => {
                assert_eq!(&history[revision].0, seen, "{key}: an invented reply");
                assert!(revision != expected && revision >= known_before, "{key}: a stale or needless conflict");
            }
        }
    }
    let won = swaps.iter().filter(|swap| swap.result.is_ok()).count() as i64;
    assert_eq!(end - since - 1, won, "a phantom write");
}

async fn create_keys(etcd: &Etcd) -> i64 {
    for key in KEYS {
        etcd.client().await.put(key, "first", None).await.unwrap();
    }
    etcd.revision().await
}

async fn saved(levee: &Levee) -> f64 {
    metric(levee, "levee_shield_writes_total", &[("mode", "enforce")]).await
}

#[tokio::test]
async fn no_write_is_lost_or_invented_behind_a_lagging_follower() {
    let _together = lab::together().await;
    // A long election timeout, so that a paused follower lags and nothing else happens.
    let members = Etcd::builder().flags(["--election-timeout=3000", "--pre-vote"]).cluster(3).await;
    let leads =
        join_all(members.iter().map(async |member| member.metrics().await.sum("etcd_server_is_leader", &[]))).await;
    let leader = leads.iter().position(|leads| *leads == 1.0).unwrap();
    let (leader, follower) = (&members[leader], &members[(leader + 1) % 3]);
    let (near, far) = tokio::join!(serve(leader, SHIELD).start(), serve(follower, SHIELD).start());
    let since = create_keys(leader).await;

    let lag = async {
        loop {
            follower.freeze();
            tokio::time::sleep(Duration::from_millis(150)).await;
            follower.thaw();
            tokio::time::sleep(Duration::from_millis(150)).await;
        }
    };
    let urls = [near.url(), far.url(), leader.url()];
    let swaps = tokio::select! {
        swaps = race(&urls, 1, 40) => swaps,
        () = lag => unreachable!(),
    };
    follower.thaw();
    check(leader, since, &swaps).await;
    assert!(saved(&near).await > 0.0 && saved(&far).await > 0.0);
}

#[tokio::test]
async fn no_write_is_lost_or_invented_after_etcd_is_replaced_by_an_older_copy() {
    let _together = lab::together().await;
    let mut etcd = Etcd::start().await;
    let levee = serve(&etcd, SHIELD).start().await;
    let since = create_keys(&etcd).await;
    let older = etcd.snapshot().await;
    let urls = [levee.url(), etcd.url()];
    check(&etcd, since, &race(&urls, 2, 40).await).await;

    // levee still believes both keys to be far past every revision that the copy will reach.
    etcd.restore(&older, "etcd-cluster").await;
    lab::wait_until("levee to be back", async || levee.is_ready().await).await;
    let before = saved(&levee).await;
    check(&etcd, since, &race(&urls, 3, 20).await).await;
    assert!(saved(&levee).await > before);
}
