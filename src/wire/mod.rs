//! gRPC framing and etcd's requests and replies. No I/O.

pub(crate) mod authority;
pub(crate) mod call;
pub(crate) mod frames;
pub(crate) mod grpc;
pub(crate) mod reply;

mod proto {
    include!(concat!(env!("OUT_DIR"), "/kv.rs"));
}

use serde::{Deserialize, Serialize};

/// The calls that levee looks into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    Range,
    RangeStream,
    Put,
    DeleteRange,
    Txn,
}

impl Method {
    pub(crate) const ALL: [Self; 5] = [Self::Range, Self::RangeStream, Self::Put, Self::DeleteRange, Self::Txn];

    pub(crate) fn from_path(path: &str) -> Option<Self> {
        let name = path.strip_prefix("/etcdserverpb.KV/")?;
        Self::ALL.into_iter().find(|method| method.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Range => "Range",
            Self::RangeStream => "RangeStream",
            Self::Put => "Put",
            Self::DeleteRange => "DeleteRange",
            Self::Txn => "Txn",
        }
    }
}

/// Streams that stay open until someone ends them.
pub(crate) fn is_endless(path: &str) -> bool {
    matches!(
        path,
        "/etcdserverpb.Watch/Watch"
            | "/etcdserverpb.Lease/LeaseKeepAlive"
            | "/v3electionpb.Election/Observe"
            | "/grpc.health.v1.Health/Watch"
    )
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Operation {
    /// A put on condition that the key is absent.
    Create,
    /// A put on any other condition about the key.
    Update,
    Delete,
    /// A put with no condition about the key.
    Put,
}

impl Operation {
    pub(crate) const ALL: [Self; 4] = [Self::Create, Self::Update, Self::Delete, Self::Put];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Put => "put",
        }
    }
}
