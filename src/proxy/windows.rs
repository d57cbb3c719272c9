//! HTTP/2's flow-control windows and buffer sizes, on both legs.

/// As large as HTTP/2 allows, so that stalled streams cannot use it up and block the others.
pub(super) const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
/// What a client may send on a stream that is waiting for the byte budget.
pub(super) const REQUEST_WINDOW: u32 = 128 << 10;
/// What etcd may send on a stream before the client has taken any, and so the usual cost of a stalled reader.
pub(super) const REPLY_WINDOW: u32 = 128 << 10;
/// The reply window while a connection carries a large reply or a busy watch.
pub(super) const BUSY_REPLY_WINDOW: u32 = 512 << 10;
/// The most that it grows to for a large reply from a distant etcd. grpc-go has the same limit.
pub(super) const MAX_REPLY_WINDOW: u32 = 16 << 20;
pub(super) const SEND_BUFFER_BYTES: usize = 128 << 10;
/// grpc-go's own limit.
pub(super) const MAX_HEADER_BYTES: u32 = 16 << 20;
