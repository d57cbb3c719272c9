//! Under repeated kills, a write reaches etcd at most once, and the audit log claims no more than levee knows.

use std::cell::Cell;

use futures_util::future::join_all;
use lab::grpc::Connection;
use lab::proto::{key, prefix, put, swap};
use lab::{Etcd, wait_until};

use crate::{assert_unavailable, serve};

const COUNTERS: [&str; 2] = ["counter/a", "counter/b"];
const WRITERS: usize = 8;
const KILLS: usize = 4;

#[derive(Default)]
struct Tally {
    acknowledged: [Cell<u64>; 2],
    unanswered: [Cell<u64>; 2],
    done: Cell<bool>,
}

impl Tally {
    async fn make_progress(&self) {
        let total = || self.acknowledged.iter().map(Cell::get).sum::<u64>();
        let before = total();
        wait_until("more increments", async || total() > before + 30).await;
    }

    /// Gives each counter's value, having checked it against what the writers were told.
    async fn check(&self, etcd: &Etcd) -> Vec<u64> {
        let direct = Connection::open(&etcd.url()).await;
        // A swap that was sent twice would mostly lose the second time, but a plain put would show it.
        let once = direct.call("KV/Range", &prefix("once/")).await.ok().get_all(2);
        assert!(once.len() > 100 && once.iter().all(|pair| pair.get_int(4) == 1));

        let mut values = Vec::new();
        for (index, name) in COUNTERS.iter().enumerate() {
            let pair = direct.call("KV/Range", &key(name)).await.ok().get(2);
            let (value, acknowledged) = (pair.get(5).text().parse().unwrap(), self.acknowledged[index].get());
            let possible = acknowledged..=acknowledged + self.unanswered[index].get();
            assert!(possible.contains(&value), "{name} is {value}, not in {possible:?}");
            assert_eq!(pair.get_int(4), value, "one write an increment");
            values.push(value);
        }
        assert!(self.unanswered.iter().any(|count| count.get() > 0), "no kill caught a write in flight");
        values
    }
}

async fn increment(url: &str, writer: usize, tally: &Tally) {
    let (index, name) = (writer % 2, COUNTERS[writer % 2]);
    let mut serial = 0;
    while !tally.done.get() {
        let connection = lab::wait_for("levee", async || Connection::try_open(url).await.ok()).await;
        let mut current = connection.call("KV/Range", &key(name)).await.messages.pop();
        while let Some(pair) = current.map(|range| range.get(2)).filter(|_| !tally.done.get()) {
            let next = pair.get(5).text().parse().unwrap_or(0) + 1_u64;
            serial += 1;
            let (swap, put) =
                (swap(name, next.to_string(), pair.get_int(3)), put(format!("once/{writer}/{serial}"), ""));
            let (reply, _) = tokio::join!(connection.call("KV/Txn", &swap), connection.call("KV/Put", &put));
            current = match reply.messages.first().filter(|_| reply.is_ok()) {
                Some(won) if won.get_int(2) == 1 => {
                    tally.acknowledged[index].update(|count| count + 1);
                    connection.call("KV/Range", &key(name)).await.messages.pop()
                }
                Some(lost) => Some(lost.get(3).get(1)),
                // A client sends this one again, so it must not count as one that may have committed.
                None if reply.broken.as_ref().is_some_and(|why| why.contains("refused stream")) => None,
                None => {
                    assert_unavailable(&reply);
                    tally.unanswered[index].update(|count| count + 1);
                    None
                }
            };
        }
    }
}

#[tokio::test]
async fn counters_and_the_audit_log_stay_true_while_etcd_is_killed() {
    let mut etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).audit_all().start().await;
    let (tally, url) = (Tally::default(), levee.url());
    let faults = async {
        for round in 0..=KILLS {
            tally.make_progress().await;
            if round == 0 {
                etcd.stop().await;
            }
            etcd.restart().await;
        }
        tally.make_progress().await;
        tally.done.set(true);
    };
    tokio::join!(faults, join_all((0..WRITERS).map(|writer| increment(&url, writer, &tally))));

    levee.stop().await;
    let mut unknown_in_all = 0;
    for (index, value) in tally.check(&etcd).await.into_iter().enumerate() {
        let writes = levee.audited_writes(COUNTERS[index]);
        let count = |outcome: &str| writes.iter().filter(|write| write["outcome"] == outcome).count() as u64;
        let (committed, unknown) = (count("committed"), count("unknown"));
        assert!(tally.acknowledged[index].get() <= committed, "an acknowledged increment has no record");
        assert!(
            (committed..=committed + unknown).contains(&value),
            "{value}: {committed} committed, {unknown} unknown"
        );
        assert!(unknown <= tally.unanswered[index].get());
        unknown_in_all += unknown;
    }
    assert!(unknown_in_all > 0);
    levee.assert_no_error_logged();
}

#[tokio::test]
async fn counters_stay_true_while_levee_is_killed_with_the_shield_on() {
    let etcd = Etcd::start().await;
    let mut levee = serve(&etcd.url()).config("shield.enabled = true").unix_socket().start().await;
    let (tally, url) = (Tally::default(), levee.url());
    let faults = async {
        for _ in 0..KILLS * 2 {
            tally.make_progress().await;
            levee.restart().await;
        }
        tally.make_progress().await;
        tally.done.set(true);
    };
    tokio::join!(faults, join_all((0..WRITERS).map(|writer| increment(&url, writer, &tally))));
    tally.check(&etcd).await;
}

#[tokio::test]
async fn a_write_cancelled_after_it_was_sent_is_audited_as_unknown() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).audit_all().start().await;
    let connection = crate::connect(&levee).await;
    etcd.freeze();
    let write = connection.begin("KV/Put", &put("a", "1")).await;
    wait_until("levee to have the call", async || levee.metrics().await.sum("levee_streams", &[]) == 1.0).await;
    write.cancel();
    let record = lab::wait_for("its record", async || levee.audited_writes("a").pop()).await;
    assert_eq!(record["outcome"], "unknown");
}
