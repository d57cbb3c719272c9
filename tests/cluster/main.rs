//! Several levees on one etcd: each knows every commit, and each budget holds for all of them together.

mod budgets;
mod commits;
mod findings;
mod own_watch;

use futures_util::future::join_all;
use lab::{Etcd, Levee, wait_until};
use serde_json::Value;

const LEVEE: &str = env!("CARGO_BIN_EXE_levee");

async fn three_sidecars(etcd: &Etcd, config: &str) -> Vec<Levee> {
    join_all([(); 3].map(|()| Levee::serve(LEVEE, &etcd.url()).config(config).start())).await
}

fn records(levee: &Levee, of_type: &str) -> Vec<Value> {
    levee.audit().into_iter().filter(|record| record["type"] == of_type).collect()
}

async fn until_audited(levee: &Levee, key: &str) {
    wait_until(&format!("{key} in the audit log"), async || !levee.audited_writes(key).is_empty()).await;
}
