//! An etcd that does not give all its figures.

use lab::{Etcd, Levee, wait_until};

use crate::support::*;

/// As k3s and RKE2 run etcd.
#[tokio::test]
async fn with_no_metrics_levee_says_which_setting_gives_the_quota_and_still_learns_of_compaction() {
    let http = format!("--listen-client-http-urls=http://127.0.0.1:{}", lab::free_port());
    let etcd = Etcd::builder().flags([http]).spawn_alone();
    wait_until("etcd to take a write", async || etcd.etcdctl(["put", "compact_rev_key", "1"]).await.code == Some(0))
        .await;
    let levee = Levee::serve(LEVEE, &etcd.url()).config("").start().await;
    let degraded = async || levee.metrics().await.get("levee_degraded", &[("part", "etcd_quota")]);
    wait_until("levee to be degraded", async || degraded().await == Some(1.0)).await;
    levee.logged("--etcd-quota-bytes").await;
    assert!(levee.cli(["findings"]).await.success().contains("--etcd-quota-bytes"));

    levee.write_config("etcd_quota_bytes = '16KiB'");
    wait_until("the setting to mend it", async || degraded().await == Some(0.0)).await;
    let compacted =
        async || open(&levee, "etcd_nearly_full").await.is_some_and(|it| it["evidence"]["compacted_revision"] == 1);
    wait_until("the apiservers' record to be read", compacted).await;
    assert_eq!(levee.log().matches("does not give its quota").count(), 1);
}

/// Debian forky's etcd gives its Status only to root.
#[tokio::test]
async fn with_status_denied_the_alarm_comes_from_http_and_with_neither_levee_says_so() {
    let start = async |flag: String| {
        let etcd = Etcd::builder().version("forky").flags([&flag, "--bcrypt-cost=4"]).spawn_alone();
        wait_until("etcd to take a write", async || etcd.etcdctl(["put", "a", "b"]).await.code == Some(0)).await;
        if flag.contains("quota") {
            fill(&etcd, |_| "a".into()).await;
        }
        for words in ["user add root:r", "user grant-role root root", "auth enable"] {
            etcd.etcdctl(words.split(' ')).await.success();
        }
        etcd
    };
    let no_http = format!("--listen-client-http-urls=http://127.0.0.1:{}", lab::free_port());
    let (full, silent) = tokio::join!(start("--quota-backend-bytes=2000000".into()), start(no_http));
    let levee = Levee::serve(LEVEE, &full.url()).start().await;
    finding(&levee, "etcd_alarm", "NOSPACE").await;
    assert_eq!(levee.metrics().await.get("levee_degraded", &[("part", "etcd_size")]), Some(0.0));

    let degraded = async |levee: &Levee| levee.metrics().await.get("levee_degraded", &[("part", "etcd_size")]);
    let levee = Levee::serve(LEVEE, &silent.url()).start().await;
    levee.logged("a user with the root role").await;
    wait_until("levee to be degraded", async || degraded(&levee).await == Some(1.0)).await;
    let login = levee.dir().join("login");
    std::fs::write(&login, "root:r").unwrap();
    let flags = ["--etcd-credentials-file", login.to_str().unwrap()];
    let mended = Levee::serve(LEVEE, &silent.url()).flags(flags).start().await;
    wait_until("the size", async || mended.metrics().await.get("levee_etcd_db_bytes", &[]).is_some()).await;
    assert_eq!(degraded(&mended).await, Some(0.0));
    assert_eq!(usage_json(&[&flags[..], &["--etcd", &silent.url()]].concat()).await["objects"], 1);
    assert!(usage(&["--etcd", &silent.url()]).await.stderr.contains("--etcd-credentials-file"));
}
