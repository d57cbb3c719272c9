//! Turns observations into findings, audit records and a snapshot.
//!
//! [`worker`] is the thread, and [`handle`] the way to it. Everything below them is pure: it takes its inputs and the
//! time, and holds no lock, clock or audit log.

mod analyst;
mod auditing;
mod commits;
mod coverage;
mod detect;
mod effects;
mod handle;
mod held;
mod meter;
mod minutes;
mod notice;
mod publish;
pub(crate) mod ranges;
mod removals;
mod space;
mod table;
#[cfg(test)]
mod tests;
mod tracker;
mod traffic;
mod worker;

pub(crate) use self::commits::{LastPut, WatchPlan};
pub(crate) use self::detect::kinds::kind_names;
pub(crate) use self::handle::Analysis;
pub(crate) use self::notice::Notice;
pub(crate) use self::worker::Worker;
