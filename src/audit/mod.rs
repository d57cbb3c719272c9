//! The audit log: one JSON object a line, never with a stored value in it.

pub(crate) mod apiserver;
pub(crate) mod merge;
mod queue;
pub(crate) mod reader;
pub(crate) mod recall;
mod sink;
mod writer;

pub(crate) use self::queue::Audit;
pub(crate) use self::writer::open;
