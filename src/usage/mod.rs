//! Adds up what etcd stores, and reads its database file.

mod bolt;
mod ledger;
pub(crate) mod snapshot;

pub(crate) use self::ledger::{GroupBy, Ledger, NO_NAMESPACE, disk_bytes};
