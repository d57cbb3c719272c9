//! The analysis thread.

pub(crate) mod ranges;
