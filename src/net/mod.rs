//! Sockets, TLS, and buffering that saves system calls.

mod backlog;
pub(crate) mod buffer_pool;
mod chunk_queue;
mod coalescing;
mod delayed_ack;
pub(crate) mod handover;
pub(crate) mod listen;
mod read_ahead;
mod rewriting;
mod socket;
mod socket_file;
pub(crate) mod tls;
mod unix;

pub(crate) use self::chunk_queue::ChunkQueue;
pub(crate) use self::coalescing::{CoalescingWriter, WriterHandle};
pub(crate) use self::read_ahead::ReadAhead;
pub(crate) use self::rewriting::RewritingReader;
pub(crate) use self::socket::{Stream, tune};
