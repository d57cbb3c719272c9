//! The audit log: one JSON object a line, never with a stored value in it.

pub(crate) mod apiserver;
mod queue;
pub(crate) mod reader;
mod sink;
mod writer;

pub(crate) use self::queue::Audit;
pub(crate) use self::writer::open;
