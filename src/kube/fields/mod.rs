//! What changed between two stored objects, as field paths. Paths only: no value leaves this module.

mod json;
mod list;
mod meta;
mod node;
mod outline;
mod path;
mod schema;
#[cfg(test)]
mod tests;
mod timestamp;
mod walk;

pub(crate) use self::meta::{Meta, meta};
pub(crate) use self::outline::outline;
pub(crate) use self::path::names_bookkeeping;
pub(crate) use self::walk::diff;
use crate::wire::protobuf;

/// Why a value has no fields to show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("the value is encrypted ({provider})")]
    Encrypted { provider: &'static str },
    #[error("the value is CBOR, which levee does not decode")]
    Cbor,
    #[error("the value is neither Kubernetes protobuf nor a JSON object")]
    Unknown,
    #[error(transparent)]
    Protobuf(#[from] protobuf::Error),
    #[error("the value is not valid JSON")]
    Json,
    #[error("the two values differ in encoding, API version or kind")]
    Mismatched,
    #[error("the value has more than {} fields side by side", node::MAX_CHILDREN)]
    TooWide,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ChangeKind {
    Added,
    Removed,
    Changed,
    /// A list holds the same items in another order.
    Reordered,
}

/// Stands for a value or a place. Keyed anew in each process, and never to be written out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint(u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Change {
    /// Safe to show. `[*]` stands for a key that is not, so two changes can have one path.
    pub(crate) path: String,
    /// Tells apart changes that have one path.
    pub(crate) place: Fingerprint,
    pub(crate) kind: ChangeKind,
    pub(crate) timestamp: bool,
    pub(crate) bookkeeping: bool,
    /// An absent field has a fingerprint too, always the same one.
    pub(crate) old: Fingerprint,
    pub(crate) new: Fingerprint,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Diff {
    /// At most 32. Bookkeeping is here only when nothing else changed.
    pub(crate) changes: Vec<Change>,
    /// How many more changes there were.
    pub(crate) omitted: usize,
    /// There is a change, and each one, omitted or not, is of a timestamp.
    pub(crate) only_timestamps: bool,
    /// A list was reordered, and nothing else but timestamps changed.
    pub(crate) only_order: bool,
    /// The field manager that made the change, where managedFields shows it. Safe to show.
    pub(crate) writer: Option<String>,
}
