//! The morning after: the logs alone tell what happened, and own up to what they lack.

mod logs;
mod losses;
mod night;
mod restarts;

use std::path::Path;

use lab::{Etcd, Levee, wait_until};
use serde_json::{Value, json};

const LEVEE: &str = env!("CARGO_BIN_EXE_levee");

fn records(levee: &Levee, of_type: &str) -> Vec<Value> {
    levee.audit().into_iter().filter(|record| record["type"] == of_type).collect()
}

async fn until_audited(levee: &Levee, key: &str) {
    wait_until(&format!("{key} in the audit log"), async || !levee.audited_writes(key).is_empty()).await;
}

/// `words` is a command and its flags.
async fn read(logs: &[impl AsRef<Path>], words: &str) -> String {
    let logs = logs.iter().map(|log| log.as_ref().to_str().unwrap());
    lab::run(LEVEE, words.split(' ').chain(logs)).await.success()
}

async fn listed(logs: &[impl AsRef<Path>], filters: &str) -> Vec<Value> {
    let lines = read(logs, format!("audit --records --json {filters}").trim_end()).await;
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn summary(logs: &[impl AsRef<Path>], flags: &str) -> Value {
    serde_json::from_str(&read(logs, format!("audit --json {flags}").trim_end()).await).unwrap()
}

fn column(records: &[Value], field: &str) -> Value {
    records.iter().map(|record| record[field].clone()).collect()
}
