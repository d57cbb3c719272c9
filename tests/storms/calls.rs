//! Troubles that are not commits, made with etcd's own client.

use std::time::Duration;

use etcd_client::{PutOptions, WatchOptions};
use lab::{Etcd, Levee};

use crate::support::*;

#[tokio::test]
async fn a_lease_that_is_gone_leases_that_pile_up_and_a_stalled_etcd_are_named() {
    const KEY: &str = "/registry/events/default/e";
    let etcd = Etcd::start().await;
    let levee = &Levee::serve(LEVEE, &etcd.url()).start().await;
    let (mut writer, mut granter) = (levee.client().await, levee.client().await);
    let puts =
        repeat(2.0, async |_| _ = writer.put(KEY, "v", Some(PutOptions::new().with_lease(7))).await.unwrap_err());
    let grants = repeat(20.0, async |_| _ = granter.lease_grant(3600, None).await.unwrap());
    let both = async { tokio::join!(finding(levee, "rejected_writes", KEY), finding(levee, "lease_pile_up", "etcd")) };
    let (rejected, leases) = during(puts, during(grants, both)).await;
    let reason = "etcdserver: requested lease not found";
    assert_eq!([&rejected["evidence"]["error"], &levee.audited_writes(KEY)[0]["error"]], [reason, reason]);
    assert!(
        levee.cli(["explain", KEY]).await.success().split_whitespace().collect::<Vec<_>>().join(" ").contains(reason)
    );
    assert_eq!(leases["evidence"]["mean_ttl_seconds"], 3600);

    etcd.freeze();
    let renewal = writer.put("/registry/leases/kube-system/kube-scheduler", "v", None);
    tokio::time::timeout(Duration::from_secs(7), renewal).await.unwrap_err();
    etcd.thaw();
    let slow = finding(levee, "etcd_slow", "etcd").await;
    assert!(text(&slow["summary"]).contains("is not the cause") && slow["rule"].is_null(), "{slow}");
}

#[tokio::test]
async fn forty_watches_on_pods_are_named_with_their_bytes() {
    let etcd = Etcd::start().await;
    // A crowded machine cannot move the incident's 11 MB/s.
    let levee = Levee::serve(LEVEE, &etcd.url()).config("findings.watch_bytes_per_second = '100KiB'").start().await;
    let mut client = levee.client().await;
    for _ in 0..40 {
        let mut watch = client.watch("/registry/pods/", Some(WatchOptions::new().with_prefix())).await.unwrap();
        tokio::spawn(async move { while let Ok(Some(_)) = watch.message().await {} });
    }
    let puts = repeat(3.0, async |turn| {
        _ = client.put(format!("/registry/pods/a/p{turn}"), vec![0; 5000], None).await.unwrap()
    });
    let found = during(puts, finding(&levee, "watch_storm", "pods")).await;
    assert!((30.0..=50.0).contains(&number(&found["evidence"]["watches"])), "{found}");
}
