//! Stops, kills and replays.

use lab::Signal;

use super::*;

async fn write(etcd: &Etcd, name: &str) -> i64 {
    let mut client = etcd.client().await;
    for n in 0..10 {
        client.put(format!("/registry/secrets/default/{name}{n}"), "v", None).await.unwrap();
    }
    etcd.revision().await
}

async fn assert_each_commit_once(levee: &Levee, last: i64) {
    wait_until("the last commit", async || records(levee, "write").iter().any(|it| it["revision"] == last)).await;
    let revisions = column(&listed(&[levee.audit_path()], "--type write").await, "revision");
    assert_eq!(revisions, json!((2..=last).collect::<Vec<_>>()));
}

#[tokio::test]
async fn a_restart_resumes_or_leaves_a_gap() {
    let run = async |is_proxy: bool| {
        let etcd = Etcd::start().await;
        let builder = if is_proxy { Levee::serve(LEVEE, &etcd.url()) } else { Levee::watch(LEVEE, &etcd.url()) };
        let mut levee = builder.audit_all().start().await;
        assert_each_commit_once(&levee, write(&etcd, "first").await).await;

        levee.stop().await;
        let last = write(&etcd, "stopped").await;
        levee.restart().await;
        assert_each_commit_once(&levee, last).await;
        assert_eq!(
            [("start", 2), ("stop", 1), ("gap", 0)].map(|(it, count)| records(&levee, it).len() == count),
            [true; 3]
        );

        levee.signal_all(Signal::KILL);
        let last = write(&etcd, "killed").await;
        levee.restart().await;
        assert_each_commit_once(&levee, last).await;
        assert_eq!(records(&levee, "gap").len(), 1);

        levee.stop().await;
        etcd.client().await.compact(write(&etcd, "compacted").await, None).await.unwrap();
        levee.restart().await;
        wait_until("a second gap", async || records(&levee, "gap").len() > 1).await;
        assert!(
            (9..=10).contains(&records(&levee, "gap")[1]["count"].as_u64().unwrap()),
            "{:?}",
            records(&levee, "gap")
        );
    };
    tokio::join!(run(false), run(true));
}

#[tokio::test]
async fn history_that_is_replayed_again_counts_once() {
    let etcd = Etcd::start().await;
    let mut levee = Levee::watch(LEVEE, &etcd.url()).flags(["--history"]).audit_all().start().await;
    assert_each_commit_once(&levee, write(&etcd, "first").await).await;
    levee.stop().await;
    let last = write(&etcd, "second").await;
    levee.restart().await;
    assert_each_commit_once(&levee, last).await;
    assert_eq!(records(&levee, "write").len(), 30);
}
