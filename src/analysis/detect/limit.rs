//! The limit on size that an object meets first.

use crate::analysis::traffic::Key;
use crate::kube::policy::{DEFAULT_REQUEST_LIMIT, data_limit};

#[derive(Clone, Copy)]
pub(super) struct SizeLimit {
    pub(super) bytes: u64,
    /// The part of the value that counts against it.
    pub(super) used: u64,
    pub(super) name: &'static str,
}

impl SizeLimit {
    pub(super) fn of(key: &Key) -> Self {
        let etcd = Self {
            bytes: DEFAULT_REQUEST_LIMIT,
            used: key.value_bytes,
            name: "the 1.5 MiB that etcd takes by default",
        };
        let Some(bytes) = data_limit(&key.names.resource) else { return etcd };
        let others = key.changes.bulk.1.iter().filter(|(path, _)| !matches!(path.as_str(), "data" | "binaryData"));
        let used = key.value_bytes.saturating_sub(others.map(|(_, bytes)| *bytes as u64).sum()).min(bytes);
        let apiserver = Self { bytes, used, name: "the 1 MiB of data that the apiserver allows" };
        if apiserver.left() < etcd.left() { apiserver } else { etcd }
    }

    pub(super) fn left(self) -> u64 {
        self.bytes.saturating_sub(self.used)
    }
}
