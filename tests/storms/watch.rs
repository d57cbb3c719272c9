//! What is particular to `levee watch`: resuming, gaps and history.

use etcd_client::PutOptions;
use lab::{Etcd, Levee, Signal, wait_for, wait_until};
use serde_json::{Value, json};

use crate::support::*;

const KEY: &str = "/registry/example.io/widgets/default/w";

/// Gives the last revision.
async fn flip(etcd: &Etcd, times: u64) -> i64 {
    let mut client = etcd.client().await;
    for turn in 0..times {
        client.put(KEY, json!({"spec": {"paused": turn % 2 == 0}}).to_string(), None).await.unwrap();
    }
    etcd.revision().await
}

fn records(levee: &Levee, of_type: &str) -> Vec<Value> {
    levee.audit().into_iter().filter(|record| record["type"] == of_type).collect()
}

/// Waits until the last write audited is at `last`, and gives the revisions of all.
async fn audited_up_to(levee: &Levee, last: i64) -> Vec<i64> {
    wait_for(&format!("revision {last} in the audit log"), async || {
        let revisions: Vec<_> =
            records(levee, "write").iter().filter_map(|record| record["revision"].as_i64()).collect();
        (revisions.last() == Some(&last)).then_some(revisions)
    })
    .await
}

/// levee sleeps through `absence`, and finds its connection gone when it wakes.
async fn away(levee: &Levee, absence: impl Future<Output = i64>) -> i64 {
    levee.signal_all(Signal::STOP);
    let revision = absence.await;
    levee.signal_all(Signal::CONT);
    revision
}

#[tokio::test]
async fn it_resumes_with_nothing_lost_or_repeated_and_sees_leases_expire() {
    for version in ["3.4", "3.5"] {
        let mut etcd = Etcd::builder().version(version).start().await;
        flip(&etcd, 3).await;
        let levee = Levee::watch(LEVEE, &etcd.url()).audit_all().start().await;
        audited_up_to(&levee, flip(&etcd, 10).await).await;
        away(&levee, async {
            etcd.restart().await;
            flip(&etcd, 10).await
        })
        .await;
        let mut client = etcd.client().await;
        let lease = client.lease_grant(1, None).await.unwrap().id();
        let put = client.put("/registry/events/a/e", "{}", Some(PutOptions::new().with_lease(lease))).await.unwrap();
        let expiry = put.header().unwrap().revision() + 1;

        assert_eq!(audited_up_to(&levee, expiry).await, (5..=expiry).collect::<Vec<_>>());
        let expired = records(&levee, "write").pop().unwrap();
        assert_eq!([&expired["resource"], &expired["operation"], &expired["source"]], ["events", "delete", "watch"]);
        assert_eq!(levee.metrics().await.sum("levee_writes_total", &[]), (expiry - 4) as f64);
        assert_eq!(records(&levee, "gap"), [] as [Value; 0]);
        levee.assert_no_error_logged();
    }
}

#[tokio::test]
async fn a_compaction_leaves_a_gap_of_exactly_what_was_missed() {
    let mut etcd = Etcd::start().await;
    let levee = Levee::watch(LEVEE, &etcd.url()).audit_all().start().await;
    audited_up_to(&levee, flip(&etcd, 4).await).await;
    let last = away(&levee, async {
        etcd.restart().await;
        let oldest = flip(&etcd, 8).await;
        etcd.client().await.compact(oldest, None).await.unwrap();
        flip(&etcd, 2).await
    })
    .await;
    assert_eq!(audited_up_to(&levee, last).await, [2, 3, 4, 5, 13, 14, 15]);
    assert!(
        matches!(&*records(&levee, "gap"), [gap] if gap["count"] == 7 && text(&gap["reason"]).contains("compacted"))
    );
}

#[tokio::test]
async fn a_restore_leaves_a_gap_however_it_shows() {
    let mut etcd = Etcd::start().await;
    flip(&etcd, 2).await;
    let snapshot = etcd.snapshot().await;
    let levee = Levee::watch(LEVEE, &etcd.url()).audit_all().start().await;
    // By a new cluster ID, by a lower revision, and by a revision that is not what it was.
    for (restores, writes_while_away) in [(1, 30), (2, 0), (3, 30)] {
        audited_up_to(&levee, flip(&etcd, 10).await).await;
        away(&levee, async {
            etcd.restore(&snapshot, "restored").await;
            for _ in 0..writes_while_away {
                etcd.client().await.put("other", "", None).await.unwrap();
            }
            etcd.revision().await
        })
        .await;
        wait_until("a gap record", async || records(&levee, "gap").len() >= restores).await;
    }
    audited_up_to(&levee, flip(&etcd, 1).await).await;
    let gaps = records(&levee, "gap");
    assert!(gaps.len() == 3 && gaps.iter().all(|gap| text(&gap["reason"]).contains("restored")), "{gaps:?}");
}

#[tokio::test]
async fn history_is_replayed_with_no_times_or_rates_and_then_the_watch_goes_on() {
    let etcd = Etcd::start().await;
    let oldest = flip(&etcd, 20).await;
    etcd.client().await.compact(oldest, None).await.unwrap();
    let last = flip(&etcd, 1200).await;
    let levee = Levee::watch(LEVEE, &etcd.url()).flags(["--history"]).audit_all().start().await;
    levee.logged("replayed 1201 revisions").await;

    let found = closed(&levee, "fight", KEY).await;
    assert_eq!((&found["fields"], &found["evidence"]["writes"]), (&json!(["spec.paused"]), &json!(1201)));
    assert!(found["since"].is_null() && !found["evidence"].to_string().contains("per_second"), "{found}");
    assert_eq!(levee.api("/api/v1/keys").await["keys"][0]["writes_per_second"], 0.0);
    assert_eq!(levee.metrics().await.sum("levee_writes_total", &[]), 0.0);
    assert!(levee.cli(["findings"]).await.success().contains("spec.paused"));

    assert_eq!(audited_up_to(&levee, flip(&etcd, 1).await).await, (oldest..=last + 1).collect::<Vec<_>>());
    let timed: Vec<_> = records(&levee, "write").into_iter().filter(|record| record["time"].is_string()).collect();
    assert!(matches!(&*timed, [live] if live["revision"] == last + 1), "{timed:?}");
    assert_eq!((records(&levee, "gap").len(), findings(&levee, "open").await.len()), (0, 0));
}

#[tokio::test]
async fn a_replay_of_nothing_ends() {
    let etcd = Etcd::start().await;
    let replay = async || Levee::watch(LEVEE, &etcd.url()).flags(["--history"]).start().await;
    replay().await.logged("replayed 0 revisions").await;
    flip(&etcd, 2).await;
    let mut client = etcd.client().await;
    client.delete(KEY, None).await.unwrap();
    client.compact(etcd.revision().await, None).await.unwrap();
    replay().await.logged("replayed 0 revisions").await;
}
