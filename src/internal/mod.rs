//! What the binary, tests, benches and fuzzers need. May change in any release.

pub mod fuzzing;

pub use crate::cli::main;

/// How many items differ between two stored RangeAllocation values.
pub fn bitmap_changes(old: &bytes::Bytes, new: &bytes::Bytes) -> Option<u64> {
    crate::kube::bitmap::changes(old, new).ok().map(|changes| changes.allocated.total + changes.released.total)
}
