//! etcd's members, and levee's own reads from them: the only user of etcd-client.

mod client;
pub(crate) mod follow;
pub(crate) mod health;
pub(crate) mod members;
pub(crate) mod others;
pub(crate) mod ranges;
mod roster;
mod status;
pub(crate) mod watch;

pub(crate) use self::client::{Etcd, Session};
