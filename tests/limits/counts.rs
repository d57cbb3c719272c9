//! Each rule's counts, as the metrics, the API and the audit log give them.

use std::collections::BTreeMap;

use lab::grpc::Connection;
use lab::proto::{self, Message};
use lab::{Etcd, Levee, wait_until};
use serde_json::Value;

use crate::{KEY, commits, serve, until_metric};

/// Delayed and refused, by `RULE/MODE`.
type Counts = BTreeMap<String, (u64, u64)>;

/// Allows `burst` writes to a key, and then none for the rest of the test.
fn rule(name: &str, mode: &str, burst: u32, more: &str) -> String {
    let delay = if more.contains("max_delay") { "" } else { "max_delay = '0s'" };
    format!(
        "[[limits.rule]]\nname = '{name}'\nmode = '{mode}'\nwrites_per_second = 0.001\nburst = {burst}\n{delay}\n{more}\n"
    )
}

fn counts<'a>(rows: impl Iterator<Item = &'a Value>) -> Counts {
    let row = |row: &Value| {
        let name = format!("{}/{}", row["rule"].as_str()?, row["mode"].as_str()?);
        Some((name, (row["delayed"].as_u64()?, row["refused"].as_u64()?)))
    };
    rows.filter_map(row).collect()
}

/// Stops levee, so that its log is complete.
async fn assert_everywhere(levee: &Levee, expected: &[(&str, (u64, u64))]) {
    let expected: Counts = expected.iter().map(|(name, counts)| (name.to_string(), *counts)).collect();
    let mut in_metrics = Counts::new();
    for sample in levee.metrics().await.series("levee_limit_decisions_total", &[]) {
        let row = in_metrics.entry(format!("{}/{}", sample.labels["rule"], sample.labels["mode"])).or_default();
        *if sample.labels["decision"] == "delayed" { &mut row.0 } else { &mut row.1 } = sample.value as u64;
    }
    in_metrics.retain(|_, counts| *counts != (0, 0));
    assert_eq!(in_metrics, expected, "the metrics");

    wait_until("the API to agree", async || {
        let reply = levee.api("/api/v1/limits").await;
        let rules = reply["rules"].as_array().unwrap();
        assert!(rules.iter().all(|rule| rule["effect"].is_null() || rule["effect"]["mode"] == rule["mode"]), "{reply}");
        counts(rules.iter().flat_map(|rule| [&rule["effect"], &rule["other_mode_effect"]])) == expected
    })
    .await;

    levee.stop().await;
    let log = levee.audit_path();
    let summary = lab::run(env!("CARGO_BIN_EXE_levee"), ["audit", "--json", log.to_str().unwrap()]).await.success();
    let summary: Value = serde_json::from_str(&summary).unwrap();
    assert_eq!(counts(summary["rules"].as_array().unwrap().iter()), expected, "the audit log");
    assert_eq!(summary["limited_by_unknown_rule"], 0);
}

#[tokio::test]
async fn rules_on_trial_count_side_by_side_and_enforcement_starts_from_zero() {
    let _together = lab::together().await;
    let etcd = Etcd::start().await;
    let trials = [2, 5, 10].map(|burst| rule(&format!("r{burst}"), "observe", burst, "")).concat();
    let levee = serve(&etcd, &trials).start().await;
    let (client, put) = (Connection::open(&levee.url()).await, proto::put(KEY, "v"));
    // All at once, so that most get a summary record instead of their own.
    futures_util::future::join_all((0..400).map(|_| client.call("KV/Put", &put))).await;
    assert_eq!(commits(&etcd, KEY).await, 400);

    // One is edited, which gives it a new budget, and one is enforced.
    levee.write_config(
        &(rule("r2", "observe", 3, "") + &rule("r5", "observe", 5, "") + &rule("r10", "enforce", 10, "")),
    );
    wait_until("the reload", async || {
        levee.metrics().await.get("levee_limit_decisions_total", &[("mode", "enforce")]).is_some()
    })
    .await;
    for _ in 0..4 {
        client.call("KV/Put", &put).await.ok();
    }
    assert!(levee.api("/api/v1/limits").await["rules"][2]["effect"].is_null());
    assert_everywhere(&levee, &[("r2/observe", (0, 399)), ("r5/observe", (0, 399)), ("r10/observe", (0, 390))]).await;
    assert!(levee.audit().iter().any(|record| record["type"] == "summary"));
}

#[tokio::test]
async fn every_rule_that_acts_on_a_request_counts_it_once() {
    let _together = lab::together().await;
    let etcd = Etcd::start().await;
    let rules = [
        rule("holds", "enforce", 1, "max_delay = '30s'"),
        rule("refuses", "enforce", 1, "max_delay = '100ms'"),
        rule("refuses too", "enforce", 1, "max_delay = '100ms'"),
        rule("strict trial", "observe", 1, ""),
        rule("mild trial", "observe", 2, ""),
    ];
    let levee = serve(&etcd, &rules.concat()).start().await;
    let client = Connection::open(&levee.url()).await;
    let keys = [KEY, "/registry/configmaps/default/b", "/registry/configmaps/default/c"];
    let txn = keys.iter().fold(Message::new(), |txn, key| txn.bytes(2, Message::new().bytes(2, proto::put(key, "v"))));
    client.call("KV/Txn", &txn).await.ok();
    assert!(!client.call("KV/Txn", &txn).await.is_ok());
    assert!(!client.call("KV/Put", &proto::put(KEY, "v")).await.is_ok());
    assert_eq!(commits(&etcd, KEY).await, 1);
    until_metric(&levee, "levee_writes_total", &[("outcome", "refused")], 4.0).await;
    let expected = [
        ("holds/enforce", (2, 0)),
        ("refuses/enforce", (0, 2)),
        ("refuses too/enforce", (0, 2)),
        ("strict trial/observe", (0, 2)),
    ];
    assert_everywhere(&levee, &expected).await;
}
