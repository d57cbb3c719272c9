//! A new worker goes on as the last one would have, whatever has changed on disk.

use std::fs;

use lab::grpc::Connection;
use lab::{Etcd, Levee, Signal, wait_until};

use crate::support::*;

async fn config_ok(levee: &Levee) -> Option<f64> {
    levee.metrics().await.get("levee_config_ok", &[])
}

#[tokio::test]
async fn the_settings_in_force_outlast_a_broken_or_changed_file() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).config("prefixes = ['/first']").start().await;
    let good = format!("prefixes = ['/first']\n{RULE}");
    levee.write_config(&good);
    levee.logged("rules=1").await;
    for file in [Some("not TOML"), None, Some("prefixes = ['/second']")] {
        match file {
            Some(text) => levee.write_config(text),
            None => fs::remove_file(levee.dir().join("levee.toml")).unwrap(),
        }
        crash(&levee).await;
        wait_until("the file to be reported", async || config_ok(&levee).await == Some(0.0)).await;
        assert!(is_limited(&Connection::open(&levee.url()).await).await, "{file:?}");
    }
    levee.write_config(&good);
    wait_until("the file to be in force", async || config_ok(&levee).await == Some(1.0)).await;
}

#[tokio::test]
async fn a_silence_outlasts_a_change_of_prefixes_and_a_restart_with_a_broken_file() {
    let etcd = Etcd::start().await;
    let silence = "[[findings.silence]]\nkey = 'cm/shop/hot'";
    let levee = serve(&etcd.url()).config(&format!("prefixes = ['/first']\n{silence}")).start().await;
    for (file, restarts) in [(silence, false), ("not TOML", true)] {
        levee.write_config(file);
        if restarts {
            crash(&levee).await;
        }
        wait_until("the file to be reported", async || config_ok(&levee).await == Some(0.0)).await;
        let (mut client, key) = (levee.client().await, "/first/configmaps/shop/hot");
        wait_until("a silenced finding", async || {
            for _ in 0..5 {
                client.put(key, format!(r#"{{"turn":{}}}"#, fastrand::u64(..)), None).await.unwrap();
            }
            levee.api("/api/v1/findings").await["silenced"][0]["key"] == key
        })
        .await;
    }
}

/// A setting that did not read back the same would be reported as changed, or fail to be kept.
#[tokio::test]
async fn every_setting_reaches_the_next_worker() {
    let etcd = Etcd::start().await;
    let sample = fs::read_to_string(lab::repository().join("tests/samples/config-1.toml")).unwrap();
    let sections = &sample[sample.find("\n[").unwrap()..];
    let rules = (0..900).map(|n| format!("[[limits.rule]]\nname = 'r{n}'\nkey = '{n:0400}'\nwrites_per_second = 1\n"));
    let levee = serve(&etcd.url()).config(&format!("{sections}\n{}", rules.collect::<String>())).start().await;
    let rule_names = async || {
        let limits = levee.api("/api/v1/limits").await;
        limits["rules"].as_array().unwrap().iter().map(|rule| rule["name"].clone()).collect::<Vec<_>>()
    };
    let before = rule_names().await;
    levee.write_config("not TOML");
    crash(&levee).await;
    assert!(before.len() > 900 && rule_names().await == before);
}

#[tokio::test]
async fn a_replaced_binary_and_a_lost_audit_folder_stop_no_restart() {
    let (etcd, dir) = (Etcd::start().await, tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let (binary, logs) = (dir.path().join("levee"), dir.path().join("logs"));
    fs::hard_link(LEVEE, &binary).unwrap();
    fs::create_dir(&logs).unwrap();
    let audit = logs.join("audit.jsonl");
    let levee = Levee::serve(&binary, &etcd.url()).flags(["--audit-log", audit.to_str().unwrap()]).start().await;
    fs::remove_file(&binary).unwrap();
    fs::write(&binary, "half a download").unwrap();
    fs::remove_dir_all(&logs).unwrap();
    crash(&levee).await;
    assert!(can_write(&levee.url()).await);
    fs::create_dir(&logs).unwrap();
    wait_until("the gap", async || fs::read_to_string(&audit).is_ok_and(|text| text.contains("worker died"))).await;
}

#[tokio::test]
async fn history_is_replayed_once() {
    let etcd = Etcd::start().await;
    etcd.etcdctl(["put", "old", ""]).await.success();
    let levee = Levee::watch(LEVEE, &etcd.url()).flags(["--history"]).audit_all().start().await;
    wait_until("the replay", async || levee.audited_writes("old").len() == 1).await;
    replace_worker(&levee, Signal::KILL).await;
    levee.ready().await;
    etcd.etcdctl(["put", "new", ""]).await.success();
    wait_until("the new write", async || levee.audited_writes("new").len() == 1).await;
    assert_eq!((levee.audited_writes("old").len(), gaps(&levee).len()), (1, 1));
}
