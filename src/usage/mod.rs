//! Adds up what etcd stores, and reads its database file.

mod bolt;
pub(crate) mod estimate;
mod ledger;
pub(crate) mod snapshot;

pub(crate) use self::ledger::{GroupBy, UsageLedger};
