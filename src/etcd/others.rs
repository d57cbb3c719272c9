//! Tells the limiter how often others commit to its busy keys. It reads their versions, because a
//! watch would carry every value a second time.

use std::sync::Arc;
use std::time::Duration;

use etcd_client::{GetOptions, Txn, TxnOp, TxnOpResponse};

use super::Etcd;
use crate::limit::{Gate, KeyVersion};

/// While etcd does not answer, each instance limits only its own writes.
const TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) async fn run(etcd: Etcd, gate: Arc<Gate>) {
    loop {
        tokio::time::sleep(Gate::POLL).await;
        let busy_keys = gate.busy_keys();
        if busy_keys.is_empty() {
            continue;
        }
        let gets = busy_keys.iter().map(|busy| TxnOp::get(busy.key(), Some(GetOptions::new().with_keys_only())));
        let txn = Txn::new().and_then(gets.collect::<Vec<_>>());
        let mut session = etcd.session().await;
        match tokio::time::timeout(TIMEOUT, session.kv.txn(txn)).await {
            Ok(Ok(reply)) => {
                for (busy, response) in busy_keys.iter().zip(reply.op_responses()) {
                    let TxnOpResponse::Get(get) = response else { continue };
                    let found = get.kvs().first();
                    let version =
                        found.map(|kv| KeyVersion { create_revision: kv.create_revision(), version: kv.version() });
                    gate.learn_version(busy, version.unwrap_or_default());
                }
            }
            Ok(Err(error)) => etcd.failed(&session, &error).await,
            Err(_) => {}
        }
    }
}
