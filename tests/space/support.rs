//! Data whose size is known, and ways to ask levee about it.

use etcd_client::{Client, Txn, TxnOp};
use lab::{Etcd, Levee, Output, wait_for};
use serde_json::{Value, json};

pub const LEVEE: &str = env!("CARGO_BIN_EXE_levee");

/// A custom resource of a little over `bytes`.
pub fn object(owner: &str, turn: usize, bytes: usize) -> String {
    let metadata = json!({
        "managedFields": [{"manager": "reporter", "operation": "Update"}],
        "ownerReferences": [{"kind": "Scan", "name": owner, "controller": true}],
    });
    json!({"kind": "Report", "metadata": metadata, "data": "x".repeat(bytes), "status": {"turn": turn}}).to_string()
}

/// Stores them all, and gives the bytes of their values.
pub async fn put_all(client: &mut Client, pairs: impl Iterator<Item = (String, String)>) -> u64 {
    let pairs: Vec<_> = pairs.collect();
    for chunk in pairs.chunks((500_000 / pairs[0].1.len()).clamp(1, 100)) {
        let puts: Vec<_> = chunk.iter().map(|(key, value)| TxnOp::put(&**key, &**value, None)).collect();
        client.txn(Txn::new().and_then(puts)).await.unwrap();
    }
    pairs.iter().map(|(_, value)| value.len() as u64).sum()
}

pub async fn with_quota(mebibytes: u64) -> Etcd {
    Etcd::builder().flags([format!("--quota-backend-bytes={}", mebibytes << 20)]).start().await
}

/// Writes until etcd refuses. It learns its size only when it flushes, so this waits for that now and then.
pub async fn fill(etcd: &Etcd, key: impl Fn(usize) -> String) {
    let mut client = etcd.client().await;
    for turn in 0.. {
        if let Err(error) = client.put(key(turn), object("nightly", turn, 50_000), None).await {
            return assert!(error.to_string().contains("space exceeded"), "{error}");
        }
        if turn % 10 == 0 {
            client.hash().await.unwrap();
        }
    }
}

pub async fn usage(args: &[&str]) -> Output {
    lab::run(LEVEE, ["usage"].iter().chain(args)).await
}

pub async fn usage_json(args: &[&str]) -> Value {
    serde_json::from_str(&usage(&[args, &["--json"]].concat()).await.success()).unwrap()
}

pub async fn open(levee: &Levee, kind: &str) -> Option<Value> {
    levee.api("/api/v1/findings").await["findings"].as_array()?.iter().find(|it| it["kind"] == kind).cloned()
}

/// Waits for a finding whose summary has these words.
pub async fn finding(levee: &Levee, kind: &str, words: &str) -> Value {
    let says = |finding: &Value| finding["summary"].as_str().unwrap().contains(words);
    wait_for(&format!("{kind} to say {words:?}"), async || open(levee, kind).await.filter(says)).await
}

#[track_caller]
pub fn assert_near(figure: &Value, truth: u64, percent: u64) {
    assert!(figure.as_u64().unwrap().abs_diff(truth) * 100 <= truth * percent, "{figure}, but truly {truth}");
}
