//! Why a value has no fields to show.

use crate::wire::protobuf;

/// An object or list with more is not opened: its nodes would take fifty times the memory of its bytes.
pub(super) const MAX_CHILDREN: usize = 8192;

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
    #[error("the value has more than {MAX_CHILDREN} fields side by side")]
    TooWide,
}
