//! Hands what the reads find to the ranges, which live on the analysis thread.

use etcd_client::{Error, KeyValue};

use crate::analysis::RangesHandle;
use crate::analysis::ranges::{Feed, StoredObject};

/// The ranges under one prefix.
#[derive(Clone)]
pub(super) struct PrefixFeed {
    pub(super) ranges: RangesHandle,
    pub(super) prefix: String,
}

impl PrefixFeed {
    /// Queues `job` at once, whether or not the answer is awaited.
    pub(super) fn ask<T: Send + 'static, F: FnOnce(Feed<'_>) -> T + Send + 'static>(
        &self,
        job: F,
    ) -> impl Future<Output = Result<T, Error>> + use<T, F> {
        let prefix = self.prefix.clone();
        let answer = self.ranges.ask(move |ranges, moment| job(ranges.feed(&prefix, moment)));
        async { answer.await.ok_or_else(restarted) }
    }
}

pub(super) fn restarted() -> Error {
    Error::WatchError("the analysis was restarted, so the ranges must be read again".into())
}

/// A delete event has no create revision, which is how an [`StoredObject`] tells of one too.
pub(super) fn object(kv: &KeyValue) -> StoredObject<'_> {
    StoredObject { key: kv.key(), value: kv.value(), created: kv.create_revision(), revision: kv.mod_revision() }
}

pub(super) fn has_code(error: &Error, code: tonic::Code) -> bool {
    matches!(error, Error::GRpcStatus(status) if status.code() == code)
}

/// A read at a revision that was compacted, or that a restore took away.
pub(super) fn is_gone(error: &Error) -> bool {
    has_code(error, tonic::Code::OutOfRange)
}
