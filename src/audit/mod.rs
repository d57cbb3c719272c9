//! The audit log: one JSON object a line, never with a stored value in it.

mod queue;
pub(crate) mod reader;
pub(crate) mod record;
mod sink;
mod writer;

pub(crate) use self::queue::Audit;
pub(crate) use self::record::Record;
pub(crate) use self::writer::start;
