//! Three real apiservers, each behind a levee, beside a `levee watch` that has only etcd's word.

use std::collections::BTreeSet;

use etcd_client::{PutOptions, WatchOptions};
use futures_util::future::join_all;
use lab::{Apiserver, Block, Relay};
use serde_json::json;

use super::*;

const CONFIGMAPS: &str = "/api/v1/namespaces/default/configmaps";

/// Revision, key, and whether it was a delete.
type Commit = (i64, String, bool);

fn commits(levee: &Levee) -> Vec<Commit> {
    let commit = |record: &Value| {
        Some((record["revision"].as_i64()?, record["key"].as_str()?.into(), record["operation"] == "delete"))
    };
    records(levee, "write").iter().filter(|record| record["outcome"] == "committed").filter_map(commit).collect()
}

/// Writes a key straight to etcd, and gives its revision once every levee has it.
async fn mark(etcd: &Etcd, levees: &[Levee], reference: &Levee, name: &str) -> i64 {
    let key = format!("/registry/marks/{name}");
    let revision = etcd.client().await.put(&*key, "{}", None).await.unwrap().header().unwrap().revision();
    for levee in levees.iter().chain([reference]) {
        until_audited(levee, &key).await;
    }
    revision
}

async fn assert_same_commits(levee: &Levee, reference: &Levee, revisions: std::ops::RangeInclusive<i64>) {
    let list = |levee| {
        let mut list: Vec<_> = commits(levee).into_iter().filter(|commit| revisions.contains(&commit.0)).collect();
        list.sort();
        list
    };
    let expected = list(reference);
    assert_eq!(expected.iter().map(|commit| commit.0).collect::<BTreeSet<_>>(), revisions.clone().collect());
    let what = format!("{} commits in {}", expected.len(), levee.audit_path().display());
    wait_until(&what, async || list(levee).len() >= expected.len()).await;
    let found = list(levee);
    assert_eq!(found.iter().zip(&expected).find(|(found, expected)| found != expected), None);
    assert_eq!(found.len(), expected.len());
}

/// Each apiserver creates, changes and deletes a cached object, and records an Event, which none of them watches.
async fn work(apis: &[Apiserver], round: &str) {
    let one = async |(index, api): (usize, &Apiserver)| {
        for turn in 0..10 {
            let name = format!("{round}-{index}-{turn}");
            api.admin.post(CONFIGMAPS, &json!({"metadata": {"name": name}})).await.ok();
            api.admin.patch(&format!("{CONFIGMAPS}/{name}"), &json!({"data": {"a": "x".repeat(5_000)}})).await.ok();
            api.admin.delete(&format!("{CONFIGMAPS}/{name}")).await.ok();
            let event = json!({"metadata": {"name": name}, "involvedObject": {"namespace": "default"}});
            api.admin.post("/api/v1/namespaces/default/events", &event).await.ok();
        }
    };
    join_all(apis.iter().enumerate().map(one)).await;
}

#[tokio::test]
async fn each_sidecar_has_the_commits_that_a_watch_has() {
    let _alone = lab::alone().await;
    let etcd = Etcd::start().await;
    let reference = Levee::watch(LEVEE, &etcd.url()).audit_all().start().await;
    let mut levees = join_all([(); 3].map(|()| Levee::serve(LEVEE, &etcd.url()).audit_all().start())).await;
    let first = mark(&etcd, &levees, &reference, "first").await;
    let mut apis = join_all(levees.iter().map(|levee| Apiserver::builder(&levee.url()).start())).await;
    let quiet = json!({"metadata": {"name": "quiet"}, "data": {"a": "1"}});
    apis[0].admin.post(CONFIGMAPS, &quiet).await.ok();
    work(&apis, "plain").await;

    let widgets = apis[1].create_crd("example.io", "widgets", "Widget").await;
    let widget = json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": {"generateName": "w"}});
    for api in &apis {
        wait_until("a widget", async || api.admin.post(&widgets, &widget).await.is_ok()).await;
    }

    let mut direct = etcd.client().await;
    let lease = direct.lease_grant(2, None).await.unwrap().id();
    for name in ["a", "b"] {
        direct
            .put(format!("/registry/expiring/{name}"), "{}", Some(PutOptions::new().with_lease(lease)))
            .await
            .unwrap();
    }

    // This client alone watches these keys through the first levee, and then stops reading.
    let relay = Relay::to(levees[0].listen.rsplit(':').next().unwrap().parse().unwrap()).await;
    let mut stalled = lab::connect(&relay.url()).await;
    let mut stream = stalled.watch("/registry/unread/", Some(WatchOptions::new().with_prefix())).await.unwrap();
    stream.message().await.unwrap();
    // Slowly enough that levee's own watch does not stand down.
    let mut ticks = tokio::time::interval(std::time::Duration::from_millis(100));
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    for turn in 0..80 {
        ticks.tick().await;
        if turn == 10 {
            relay.block(Block::Everything);
        }
        direct.put(format!("/registry/unread/{}", turn % 3), vec![b'x'; 50_000], None).await.unwrap();
    }
    work(&apis, "stalled").await;

    let compacted = mark(&etcd, &levees, &reference, "compacted").await;
    assert_same_commits(&levees[0], &reference, first..=compacted).await;
    direct.compact(compacted, None).await.unwrap();
    apis[0].restart(&[]).await;
    work(&apis, "restarted").await;

    let stopped = mark(&etcd, &levees, &reference, "stopped").await;
    assert_same_commits(&levees[2], &reference, first..=stopped).await;
    levees[2].stop().await;
    levees[2].restart().await;
    let resumed = mark(&etcd, &levees, &reference, "resumed").await;
    apis[2].ready().await;
    work(&apis, "resumed").await;

    // This levee has never seen the object, and has only the previous value that comes with the commit. Its apiserver's
    // watch has resumed once its cache has a new object.
    apis[0].admin.post(CONFIGMAPS, &json!({"metadata": {"name": "probe"}})).await.ok();
    let cached = format!("{CONFIGMAPS}/probe?resourceVersion=0");
    wait_until("the watch to resume", async || apis[2].admin.get(&cached).await.is_ok()).await;
    apis[0].admin.patch(&format!("{CONFIGMAPS}/quiet"), &json!({"data": {"a": "2"}})).await.ok();
    let last = mark(&etcd, &levees, &reference, "last").await;
    for (levee, first) in levees.iter().zip([first, first, resumed]) {
        assert_same_commits(levee, &reference, first..=last).await;
        assert_eq!(records(levee, "gap"), [] as [Value; 0]);
    }
    let changed = levees[2].audited_writes("/registry/configmaps/default/quiet").pop().unwrap();
    assert_eq!([&changed["source"], &changed["fields"]], [&json!("watch"), &json!(["data.a"])], "{changed}");
    assert!(commits(&levees[1]).iter().any(|(_, key, deleted)| key == "/registry/expiring/b" && *deleted));

    // The counters hold an instance's own traffic, so that they sum.
    let marks = levees[0].metrics().await.sum("levee_writes_total", &[("resource", "marks")]);
    assert_eq!((marks, reference.metrics().await.sum("levee_writes_total", &[("resource", "marks")])), (0.0, 5.0));

    // Of the logs together, `--source proxy` keeps one record of each commit: that of the levee which carried it.
    let logs = levees.iter().map(|levee| levee.audit_path().display().to_string());
    let arguments = ["audit", "--key", "/registry/configmaps/default/quiet", "--source", "proxy", "--records"];
    let together = lab::run(LEVEE, arguments.map(String::from).into_iter().chain(logs)).await.success();
    assert_eq!(together.lines().count(), 2, "{together}");
}
