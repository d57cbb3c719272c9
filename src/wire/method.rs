//! etcd's methods, and the operations that a write can be.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumCount, EnumString, IntoStaticStr, VariantArray};

pub(crate) const WATCH_PATH: &str = "/etcdserverpb.Watch/Watch";

/// Of nested Txns. Deeper than etcd's default of 128 operations a Txn allows.
pub(super) const MAX_DEPTH: usize = 128;
/// Compares and operations in one request. Decoding millions of empty ones would take gigabytes.
pub(super) const MAX_PARTS: usize = 16_384;

/// The calls that levee parses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, EnumString, IntoStaticStr, VariantArray)]
pub(crate) enum Method {
    Range,
    RangeStream,
    Put,
    DeleteRange,
    Txn,
}

impl Method {
    pub(crate) fn from_path(path: &str) -> Option<Self> {
        path.strip_prefix("/etcdserverpb.KV/")?.parse().ok()
    }
}

/// Over TLS, etcd decodes percent signs before it looks for the method.
pub(crate) fn decoded_path(path: &str) -> Cow<'_, str> {
    percent_encoding::percent_decode_str(path).decode_utf8_lossy()
}

/// Streams that stay open until someone ends them.
pub(crate) fn is_long_lived(path: &str) -> bool {
    matches!(
        path,
        WATCH_PATH
            | "/etcdserverpb.Lease/LeaseKeepAlive"
            | "/v3electionpb.Election/Observe"
            | "/grpc.health.v1.Health/Watch"
    )
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumCount, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) enum Operation {
    /// A put on condition that the key is absent.
    Create,
    /// A put on any other condition about the key.
    Update,
    Delete,
    /// A put with no condition about the key.
    Put,
}
