//! Bitmaps written by hand, and questions to a running levee.

use std::time::Duration;

use base64::Engine;
use etcd_client::{Client, Compare, CompareOp, Txn, TxnOp};
use lab::{Levee, wait_for, wait_for_within, wait_until};
use serde_json::{Value, json};

pub const LEVEE: &str = env!("CARGO_BIN_EXE_levee");

/// A RangeAllocation as an apiserver with JSON storage writes it.
pub fn bitmap(range: &str, offsets: impl IntoIterator<Item = usize>) -> String {
    let mut data = Vec::new();
    for offset in offsets {
        data.resize(data.len().max(offset / 8 + 1), 0_u8);
        data[offset / 8] |= 1 << (offset % 8);
    }
    data.reverse();
    let data = base64::engine::general_purpose::STANDARD.encode(data);
    let metadata = json!({"creationTimestamp": null});
    json!({"kind": "RangeAllocation", "apiVersion": "v1", "metadata": metadata, "range": range, "data": data})
        .to_string()
        + "\n"
}

/// The apiserver's compare-and-swap. Gives the new revision if it won.
pub async fn swap(client: &mut Client, key: &str, value: String, revision: i64) -> Option<i64> {
    let txn = Txn::new().when([Compare::mod_revision(key, CompareOp::Equal, revision)]);
    let reply = client.txn(txn.and_then([TxnOp::put(key, value, None)])).await.unwrap();
    reply.succeeded().then(|| reply.header().unwrap().revision())
}

pub fn texts(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().map(|item| item.as_str().unwrap().to_owned()).collect()
}

/// The audit log's allocations and releases so far, in order, as `+10.0.0.1` and `-10.0.0.1`.
pub fn changes(levee: &Levee) -> Vec<String> {
    let signed =
        |record: &Value, field, sign| texts(&record[field]).into_iter().map(move |item| format!("{sign}{item}"));
    let both = |record: &Value| signed(record, "allocated", '+').chain(signed(record, "released", '-'));
    levee.audit().iter().flat_map(both).collect()
}

/// Waits for as many changes as are expected, and checks them.
pub async fn expect_changes(levee: &Levee, expected: &[&str]) {
    let enough = async || Some(changes(levee)).filter(|found| found.len() >= expected.len());
    assert_eq!(wait_for(&format!("the audit of {expected:?}"), enough).await, expected);
}

pub async fn ranges(levee: &Levee) -> Vec<Value> {
    levee.api("/api/v1/ranges").await["ranges"].as_array().unwrap().clone()
}

/// Waits for a range that has all the fields of `expected`.
pub async fn range_with(levee: &Levee, expected: Value) -> Value {
    let fits = |range: &Value| expected.as_object().unwrap().iter().all(|(name, value)| range[name] == *value);
    wait_for(&format!("a range with {expected}"), async || ranges(levee).await.into_iter().find(fits)).await
}

/// The kinds of range findings that have opened so far.
pub fn opened(levee: &Levee) -> Vec<String> {
    let findings = levee.audit().into_iter().filter(|record| record["type"] == "finding" && record["state"] == "open");
    findings
        .map(|record| record["kind"].as_str().unwrap().to_owned())
        .filter(|kind| kind.starts_with("range_"))
        .collect()
}

/// Waits, as long as levee may take, for an open finding whose summary has all these words.
pub async fn finding(levee: &Levee, kind: &str, words: &[&str]) -> Value {
    let fits = |finding: &&Value| {
        finding["kind"] == kind && words.iter().all(|word| finding["summary"].as_str().unwrap().contains(word))
    };
    let open = async || levee.api("/api/v1/findings").await["findings"].as_array()?.iter().find(fits).cloned();
    let finding = wait_for_within(Duration::from_secs(20), &format!("{kind} with {words:?}"), open).await;
    assert_ne!(finding["advice"], "");
    wait_until("the finding's audit record", async || opened(levee).iter().any(|opened| opened == kind)).await;
    finding
}
