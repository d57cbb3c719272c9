//! What a rule of 10 writes/s and the shield do to real API clients.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lab::{Apiserver, Etcd, Levee, Storm, wait_until};
use serde_json::json;

use crate::{KEY, SHIELD, commits, enforcing, metric, serve};

const CONFIGMAPS: &str = "/api/v1/namespaces/default/configmaps";
const HOT: &str = "/api/v1/namespaces/default/configmaps/hot";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";
const FEW_SEATS: [&str; 2] = ["--max-requests-inflight=80", "--max-mutating-requests-inflight=40"];

async fn create_hot(api: &Apiserver, bytes: usize) {
    api.admin.post(CONFIGMAPS, &json!({"metadata": {"name": "hot"}, "data": {"a": "x".repeat(bytes)}})).await.ok();
}

/// Commits a second to the hot key over 50 commits, once `warm_up` commits have spent the burst.
async fn steady_rate(etcd: &Etcd, warm_up: i64) -> f64 {
    let after = async |more: i64| {
        let goal = commits(etcd, KEY).await + more;
        let reached = lab::wait_for("commits", async || Some(commits(etcd, KEY).await).filter(|n| *n >= goal)).await;
        (reached, Instant::now())
    };
    let (first, start) = after(warm_up).await;
    let (last, end) = after(50).await;
    (last - first) as f64 / (end - start).as_secs_f64()
}

/// A busy machine can starve the apiserver for a while. A wrong limiter is out of range in every window.
async fn assert_settles(etcd: &Etcd, warm_up: i64, wanted: RangeInclusive<f64>, who: &str) {
    let mut rates = vec![steady_rate(etcd, warm_up).await];
    while !rates.iter().any(|rate| wanted.contains(rate)) {
        assert!(rates.len() < 5, "{who} got {rates:?} commits/s");
        rates.push(steady_rate(etcd, 0).await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn looping_writers_get_the_rule_and_nobody_else_suffers() {
    let _alone = lab::alone().await;
    let etcd = Etcd::start().await;
    let levee = serve(&etcd, &enforcing("writes_per_second = 10")).start().await;
    let api = Apiserver::builder(&levee.url()).flags(FEW_SEATS).start().await;
    create_hot(&api, 100).await;
    api.admin.post(LEASES, &json!({"metadata": {"name": "leader"}})).await.ok();
    let (alice, bob) = (api.user("alice", "looper"), api.user("bob", "bystander"));

    for writers in [2, 8, 100] {
        let storm = Storm::patching(&alice, HOT, writers, u64::MAX);
        let bob = bob.clone();
        let bystander = Storm::start(1, u64::MAX, move |turn| {
            let bob = bob.clone();
            async move {
                tokio::time::sleep(Duration::from_millis(50)).await;
                bob.post(CONFIGMAPS, &json!({"metadata": {"name": format!("own-{writers}-{turn}")}})).await
            }
        });
        assert_settles(&etcd, 20, 8.0..=12.0, &format!("{writers} writers")).await;
        let (bystander, storm) = (bystander.stop().await, storm.stop().await);
        assert!(bystander.succeeded > 0 && bystander.failed == 0, "{bystander:?}");
        assert!(bystander.slowest < Duration::from_secs(2), "{bystander:?}");
        match writers {
            2 => assert_eq!(storm.failed, 0, "{storm:?}"),
            100 => assert!(storm.last_error.contains(KEY), "{storm:?}"),
            _ => {}
        }
    }

    let decisions = metric(&levee, "levee_limit_decisions_total", &[]).await;
    assert!(decisions > 100.0);
    assert_eq!(Storm::patching(&alice, &format!("{LEASES}/leader"), 4, 100).finish().await.succeeded, 100);
    for n in 0..40 {
        alice.create_service(&format!("s{n}"), json!({"type": "NodePort"})).await.ok();
    }
    assert_eq!(metric(&levee, "levee_limit_decisions_total", &[]).await, decisions);

    // Each of the apiserver's commits is one revision, and an empty etcd is at revision 1.
    wait_until("levee's count to be etcd's", async || {
        metric(&levee, "levee_writes_total", &[("outcome", "committed")]).await == (etcd.revision().await - 1) as f64
    })
    .await;

    levee.write_config(&enforcing("resource = 'configmaps'\nwrites_per_second = 0.001\nmax_delay = '0s'"));
    crate::until_metric(&levee, "levee_config_reloads_total", &[("result", "ok")], 1.0).await;
    api.kubectl(["label", "configmap", "hot", "first=1"]).await.success();
    let refused = api.kubectl(["label", "configmap", "hot", "second=2"]).await.stderr;
    assert!(refused.contains(&format!("{KEY}: rule \"calm\" allows 0.001 writes/s per key")), "{refused}");
    api.admin.delete(HOT).await.ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn three_levees_share_one_limit_and_cannot_be_locked_out() {
    let _alone = lab::alone().await;
    let etcd = Etcd::start().await;
    let rule = enforcing("resource = 'configmaps'\nwrites_per_second = 10");
    let levees: Vec<Levee> = join_all([(); 3].map(|()| serve(&etcd, &rule).start())).await;
    let apis = join_all(levees.iter().map(|levee| Apiserver::builder(&levee.url()).start())).await;
    create_hot(&apis[0], 100).await;

    let storms: Vec<_> =
        apis.iter().map(|api| Storm::patching(&api.user("alice", "looper"), HOT, 2, u64::MAX)).collect();
    assert_settles(&etcd, 60, 7.0..=13.0, "three apiservers").await;

    let mut direct = etcd.client().await;
    let value = direct.get(KEY, None).await.unwrap().kvs()[0].value().to_vec();
    let go_round = async {
        loop {
            direct.put(KEY, value.clone(), None).await.unwrap();
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    };
    let all_still_commit = async {
        let outside_rate = steady_rate(&etcd, 40).await;
        let before: Vec<_> = storms.iter().map(|storm| storm.tally().succeeded).collect();
        wait_until("four more commits through each levee", async || {
            storms.iter().zip(&before).all(|(storm, before)| storm.tally().succeeded >= before + 4)
        })
        .await;
        outside_rate
    };
    tokio::select! {
        () = go_round => {}
        rate = all_still_commit => assert!(rate > 13.0, "the outside writer alone must exceed the rule, not {rate}"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn with_the_shield_a_race_costs_one_proposal_a_commit() {
    let _alone = lab::alone().await;
    let etcd = Etcd::start().await;
    let levee = serve(&etcd, "").start().await;
    let api = Apiserver::start(&levee.url()).await;
    create_hot(&api, 10_000).await;
    let proposals = async || etcd.metrics().await.sum("etcd_server_proposals_committed_total", &[]);
    let race = async |patches| {
        let before = proposals().await;
        let tally = Storm::patching(&api.user("alice", "racer"), HOT, 32, patches).finish().await;
        assert_eq!(tally.succeeded, patches, "{tally:?}");
        (proposals().await - before) / patches as f64
    };

    let plain = race(64).await;
    let would_save = metric(&levee, "levee_shield_writes_total", &[("mode", "observe")]).await;
    assert!(plain > 2.0 && would_save > 0.8 * (plain - 1.0) * 64.0, "{plain} proposals a commit, {would_save} doomed");

    levee.write_config(SHIELD);
    wait_until("the shield to act", async || {
        race(8).await;
        metric(&levee, "levee_shield_writes_total", &[("mode", "enforce")]).await > 0.0
    })
    .await;
    let shielded = race(256).await;
    assert!(shielded <= 1.1, "{shielded} proposals a commit");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_paced_bitmap_is_never_refused_and_its_releases_and_repair_never_held() {
    let _together = lab::together().await;
    let etcd = Etcd::start().await;
    let rule = enforcing("resource = 'ranges'\ninclude_protected = true\nwrites_per_second = 0.01\nmax_delay = '10s'");
    let levee = serve(&etcd, &rule).audit_all().start().await;
    let mut api = Apiserver::builder(&levee.url()).version("1.30").start().await;
    let held = async || metric(&levee, "levee_limit_decisions_total", &[("decision", "delayed")]).await;
    let at_start = held().await;
    for n in 0..10 {
        api.admin.create_service(&format!("s{n}"), json!({})).await.ok();
    }
    let after_creates = held().await;
    assert!(after_creates - at_start >= 9.0);
    assert_eq!(metric(&levee, "levee_held_seconds_bucket", &[("le", "2.5")]).await, after_creates, "not max_delay");

    let key = "/registry/ranges/serviceips";
    let bitmap = async || etcd.client().await.get(key, None).await.unwrap().kvs()[0].value().to_vec();
    for n in 0..9 {
        api.admin.delete(&format!("/api/v1/namespaces/default/services/s{n}")).await.ok();
    }
    // With one address missing from the bitmap, the next start's repair looks just like an allocation.
    let without = bitmap().await;
    api.admin.create_service("lost", json!({})).await.ok();
    let (with, before_repair) = (bitmap().await, held().await);
    assert_eq!(before_repair, after_creates + 1.0);
    etcd.client().await.put(key, without, None).await.unwrap();
    api.restart(&[]).await;
    wait_until("the repair", async || bitmap().await == with).await;
    assert_eq!(held().await, before_repair);
    assert_eq!(metric(&levee, "levee_writes_total", &[("outcome", "refused")]).await, 0.0);
}
