//! `levee usage`, against what was written and what etcd itself says.

use std::collections::BTreeMap;
use std::process::Command;

use lab::{Etcd, Process, wait_for, wait_until};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

const HOT: &str = "/registry/configmaps/shop/hot";

async fn check_figures(version: &str) {
    let etcd = Etcd::builder().version(version).start().await;
    let mut client = etcd.client().await;
    let dropped = (0..40).map(|n| (format!("/registry/events/a/e{n}"), "e".repeat(100_000)));
    put_all(&mut client, dropped).await;
    let report = |n| (format!("/registry/example.io/reports/team-{}/r{n:x}", n % 3), object("nightly", 0, 300));
    let reports = put_all(&mut client, (0..6000).map(report)).await;
    let large = [("/openshift.io/oauth/accesstokens/hunter2".into(), "s".repeat(900_000))];
    put_all(&mut client, large.into_iter()).await;
    etcd.etcdctl(["del", "--prefix", "/registry/events/"]).await.success();
    let compacted = etcd.revision().await;
    etcd.etcdctl(["compact", "--physical", &compacted.to_string()]).await.success();
    for turn in 100..200 {
        client.put(HOT, object("shop", turn, 20_000), None).await.unwrap();
    }
    let hot = object("shop", 100, 20_000).len() as u64;
    // etcd counts the pages that a commit has freed as in use, until a later commit.
    for _ in 0..3 {
        client.lease_grant(600, None).await.unwrap();
        client.hash().await.unwrap();
    }

    let file = etcd.snapshot().await;
    let (before, path) = (std::fs::read(&file).unwrap(), file.to_str().unwrap());
    let (read, scanned) = (usage_json(&["--snapshot", path]).await, usage_json(&["--etcd", &etcd.url()]).await);
    let row = |name, objects, live, history: Option<u64>| json!({"name": name, "objects": objects, "live_bytes": live, "history_bytes": history});
    let rows = |history: fn(u64) -> Option<u64>| {
        [
            row("reports.example.io", 6000, reports, history(0)),
            row("configmaps", 1, hot, history(99 * hot)),
            row("oauthaccesstokens", 1, 900_000, history(0)),
        ]
    };
    let status = client.status().await.unwrap();
    for (usage, rows) in [(&read, rows(Some)), (&scanned, rows(|_| None))] {
        assert!(rows.iter().all(|row| usage["rows"].as_array().unwrap().contains(row)), "{usage:#}");
        assert_eq!(
            [&usage["objects"], &usage["revision"], &usage["compacted_revision"]],
            [6002, compacted + 100, compacted]
        );
        assert_eq!(usage["largest"][0]["name"], "/openshift.io/oauth/accesstokens/<redacted>");
        assert_eq!(usage["owners"][0]["objects"], 2000);
        assert!(usage["owners"][0]["name"].as_str().unwrap().starts_with("Scan/nightly in team-"));
        assert_near(&usage["database"]["bytes"], status.db_size() as u64, 2);
        assert_near(&usage["database"]["bytes_in_use"], status.raft_used_db_size() as u64, 2);
    }
    let storm = &read["most_revisions"][0];
    assert_eq!([&storm["key"], &storm["revisions"]], [&json!(HOT), &json!(100)]);
    assert_eq!(storm["fields"], json!([{"name": "status.turn", "count": 20}]));
    let by_key = usage_json(&["--snapshot", path, "--group=key", "--limit=1"]).await;
    assert_eq!(by_key["rows"], json!([row(HOT, 1, hot, Some(99 * hot))]));
    let by_namespace = usage(&["--snapshot", path, "--group=namespace"]).await.success();
    assert!(by_namespace.contains("  team-2\n") && by_namespace.contains("status.turn"), "{by_namespace}");
    assert!(!by_namespace.contains("hunter2") && std::fs::read(&file).unwrap() == before);

    // Compacting frees what levee said it would.
    etcd.etcdctl(["compact", "--physical", &(compacted + 100).to_string()]).await.success();
    let after = usage_json(&["--snapshot", etcd.snapshot().await.to_str().unwrap()]).await;
    assert_near(&read["pages"]["live"], after["database"]["bytes_in_use"].as_u64().unwrap(), 2);
    assert_near(&scanned["pages"]["live"], read["pages"]["live"].as_u64().unwrap(), 10);

    etcd.stop().await;
    let db = file.with_file_name("data/member/snap/db");
    assert_eq!(usage_json(&["--snapshot", db.to_str().unwrap()]).await["rows"], after["rows"]);
}

#[tokio::test]
async fn figures_are_those_of_etcd_3_4_and_3_5() {
    tokio::join!(check_figures("3.4"), check_figures("3.5"));
}

#[tokio::test]
async fn a_scan_keeps_its_pace_and_revision_and_goes_on_after_a_compaction() {
    let (etcd, dir) = (Etcd::start().await, lab::scratch());
    let mut client = etcd.client().await;
    put_all(&mut client, (0..40).map(|n| (format!("/registry/pods/a/p{n:02}"), "x".repeat(10_000)))).await;
    let mut command = Command::new(LEVEE);
    command.args(["usage", "--json", "--pace=50KB", "--etcd", &etcd.url()]);
    command.stdout(std::fs::File::create(dir.path().join("out")).unwrap());
    let scan = Process::spawn_with_stdout(&mut command, &dir.path().join("log"));
    wait_until("the scan to begin", async || scan.log().contains("Reading 40 keys at revision 2: at most 48.8 KiB/s"))
        .await;
    scan.freeze();
    client.put("/registry/pods/a/z", "new", None).await.unwrap();
    client.compact(3, None).await.unwrap();
    scan.signal(lab::Signal::CONT);
    assert!(wait_for("the scan to end", async || scan.status()).await.success(), "{}", scan.log());
    assert!(scan.log().contains("Revision 2 has been compacted"), "{}", scan.log());
    let usage: Value = serde_json::from_slice(&std::fs::read(dir.path().join("out")).unwrap()).unwrap();
    assert_eq!([&usage["objects"], &usage["live_bytes"], &usage["continued_at"][0]], [41, 400_003, 3]);
}

#[tokio::test]
async fn a_cut_torn_or_foreign_file_is_refused_with_its_cause() {
    let etcd = Etcd::start().await;
    put_all(&mut etcd.client().await, (0..200).map(|n| (format!("/k{n}"), "x".repeat(1000)))).await;
    let path = etcd.snapshot().await;
    let good = std::fs::read(&path).unwrap();
    let (db, middle) = (&good[..good.len() - 32], good.len() / 8192 * 4096);
    let with = |file: &[u8], at: usize, bytes: &[u8]| [&file[..at], bytes, &file[at + bytes.len()..]].concat();
    for (bytes, cause) in [
        (Vec::new(), "it is empty"),
        (b"apiVersion: v1\n".repeat(1000), "not an etcd snapshot"),
        (b"\x1f\x8b\x08".to_vec(), "unpack it first"),
        (good[..50].to_vec(), "cut short"),
        (good[..middle].to_vec(), "cut short"),
        (good[..good.len() - 1].to_vec(), "cut short"),
        (with(&good, middle + 2000, b"y"), "checksum is wrong"),
        (with(db, middle, &[0; 16384]), "copied while etcd wrote"),
        (with(db, middle + 8, &db[middle - 4088..middle]), "copied while etcd wrote"),
    ] {
        std::fs::write(&path, bytes).unwrap();
        let output = usage(&["--snapshot", path.to_str().unwrap()]).await;
        assert!(output.code == Some(1) && output.stderr.contains(cause), "{cause}: {}", output.stderr);
    }
    assert!(usage(&["--snapshot", path.parent().unwrap().to_str().unwrap()]).await.stderr.contains("member/snap/db"));
    assert_eq!(usage(&[]).await.code, Some(2));
    etcd.kill();
    let output = usage(&["--etcd", &etcd.url()]).await;
    assert!(output.code == Some(1) && output.stderr.contains("refused"), "{}", output.stderr);
}

/// Puts, deletes and compactions at random, against a model of what etcd keeps. Then any damage to that file.
#[tokio::test]
async fn any_history_is_read_exactly_and_no_damage_makes_the_reader_panic() {
    let (etcd, mut random) = (Etcd::start().await, fastrand::Rng::with_seed(2379));
    let (mut client, mut kept) = (etcd.client().await, BTreeMap::<String, Vec<Option<u64>>>::new());
    let mut file = Vec::new();
    for round in 0..6 {
        for _ in 0..150 {
            let (key, bytes) =
                (format!("/registry/pods/a/p{}", random.u8(..40)), random.usize(..1 << random.clone().u8(1..15)));
            if random.u8(..4) > 0 {
                client.put(&*key, vec![1; bytes], None).await.unwrap();
                kept.entry(key).or_default().push(Some(bytes as u64));
            } else if client.delete(&*key, None).await.unwrap().deleted() > 0 {
                kept.entry(key).or_default().push(None);
            }
        }
        if round % 2 == 1 {
            etcd.etcdctl(["compact", "--physical", &etcd.revision().await.to_string()]).await.success();
            kept.values_mut().for_each(|all| _ = all.drain(..all.len().saturating_sub(1)));
        }
        let path = etcd.snapshot().await;
        let usage = usage_json(&["--snapshot", path.to_str().unwrap(), "--group=key"]).await;
        for (key, all) in &kept {
            let row = usage["rows"].as_array().unwrap().iter().find(|row| row["name"] == **key);
            let read =
                ["objects", "live_bytes", "history_bytes"].map(|name| row.map_or(0, |row| row[name].as_u64().unwrap()));
            let (last, older) = all.split_last().unwrap();
            assert_eq!(read, [last.is_some().into(), last.unwrap_or(0), older.iter().flatten().sum()], "{key}");
        }
        file = std::fs::read(path).unwrap();
    }
    // Without its checksum, so that the damage reaches the reader. A page's offsets are at its start.
    file.truncate(file.len() - 32);
    let edits = proptest::collection::vec((0..file.len() / 4096, 0..96_usize, any::<u8>()), 1..20);
    let config = ProptestConfig {
        failure_persistence: None,
        rng_seed: proptest::test_runner::RngSeed::Fixed(2379),
        ..ProptestConfig::default()
    };
    proptest!(config, |(edits in edits)| {
        let mut damaged = file.clone();
        edits.into_iter().for_each(|(page, at, byte)| damaged[page * 4096 + at] = byte);
        levee::internal::fuzzing::snapshot(&damaged);
    });
}
