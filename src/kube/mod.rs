//! How Kubernetes lays out keys and values in etcd. No I/O.

pub(crate) mod bitmap;
pub(crate) mod fields;
pub(crate) mod key;
pub(crate) mod protobuf;
pub(crate) mod value;
