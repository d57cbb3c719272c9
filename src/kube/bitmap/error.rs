//! Why a value is not a readable bitmap.

use crate::wire::protobuf;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    #[error("the value is not a RangeAllocation")]
    OtherKind,
    #[error("the value is encrypted")]
    Encrypted,
    #[error(transparent)]
    Protobuf(#[from] protobuf::Error),
    #[error("the JSON is truncated")]
    TruncatedJson,
    #[error("the value is not the JSON of a RangeAllocation")]
    Json,
    #[error("the bitmap's data is not whole, valid base64: it is truncated or damaged")]
    Base64,
    #[error("the range \"{0}\" is not a CIDR, a range of ports or a range of UIDs")]
    Range(String),
    #[error("the bitmap has more bits than its range {0} has room for")]
    Oversized(String),
}
