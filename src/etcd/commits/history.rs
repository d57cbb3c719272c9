//! Tells a restore from the history that levee has followed.

use std::time::{Duration, Instant};

use etcd_client::{Error, GetOptions};

use crate::analysis::LastPut;
use crate::etcd::client::{Etcd, Session};

pub(super) const RESTORED: &str =
    "etcd was restored or replaced, so some writes were undone and others may have been missed";
/// Well above what any etcd commits.
const MAX_REVISIONS_A_SECOND: f64 = 100_000.0;

/// etcd at one poll.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    pub(super) cluster_id: u64,
    pub(super) revision: i64,
    pub(super) at: Instant,
    /// See [`crate::model::EtcdStatus::idle_entries`].
    pub(super) idle_entries: Option<i64>,
}

impl Sighting {
    pub(super) fn cannot_follow(&self, earlier: &Self) -> bool {
        self.cluster_id != earlier.cluster_id
            || !could_grow(earlier.revision, self.revision, self.at.duration_since(earlier.at))
    }
}

pub(super) fn could_grow(from: i64, to: i64, within: Duration) -> bool {
    (0.0..MAX_REVISIONS_A_SECOND * (within.as_secs_f64() + 10.0)).contains(&(to.saturating_sub(from) as f64))
}

/// Whether the last put that levee saw is no longer part of etcd's history.
pub(super) async fn is_rewritten(session: &Session, last_put: Option<LastPut>) -> Result<bool, Error> {
    let Some(LastPut { key, value, revision }) = last_put else { return Ok(false) };
    let get = async |at| {
        session
            .kv
            .clone()
            .get(&*key, Some(GetOptions::new().with_revision(at)))
            .await
            .map(|mut reply| reply.take_kvs().pop())
    };
    match get(revision).await {
        Ok(found) => Ok(found.is_none_or(|kv| (kv.mod_revision(), kv.value()) != (revision, &value))),
        // Compacted. The key may have been deleted since, but it cannot have gone back.
        Err(Error::GRpcStatus(status)) if status.code() == tonic::Code::OutOfRange => {
            Ok(get(0).await?.is_some_and(|kv| kv.mod_revision() < revision))
        }
        // A client may write where levee may not read.
        Err(Error::GRpcStatus(status)) if status.code() == tonic::Code::PermissionDenied => Ok(false),
        Err(error) => Err(error),
    }
}

/// A restore with `--bump-revision` looks like a compaction, but its revisions took no entries in Raft's log.
pub(super) async fn was_bumped(etcd: &Etcd, before: &Sighting, now: &Sighting) -> bool {
    /// Status reads the two figures one after the other, and commits may come between.
    const SLACK: i64 = 100;
    let mut status = etcd.cluster();
    let fresh = tokio::time::timeout(Duration::from_secs(5), status.wait_for(|status| status.revision >= now.revision));
    let idle_entries = fresh.await.ok().and_then(|status| status.ok()?.idle_entries);
    idle_entries.zip(before.idle_entries).is_some_and(|(now, before)| now + SLACK < before)
}
