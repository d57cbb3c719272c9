//! gRPC framing and etcd's requests and replies. No I/O.

pub(crate) mod authority;
pub(crate) mod call;
mod decode;
pub(crate) mod frames;
pub(crate) mod grpc;
mod method;
mod proto;
pub(crate) mod protobuf;
pub(crate) mod reply;
pub(crate) mod watch;

pub(crate) use self::method::{Method, Operation, WATCH_PATH, decoded_path, is_long_lived};
