//! How Kubernetes lays out keys and values in etcd. No I/O.

pub(crate) mod bitmap;
pub(crate) mod fields;
pub(crate) mod input;
pub(crate) mod key;
pub(crate) mod key_pattern;
pub(crate) mod names;
pub(crate) mod narrow;
pub(crate) mod policy;
pub(crate) mod selector;
pub(crate) mod value;
