//! etcd's members, and levee's own reads from them: the only user of etcd-client.

mod client;
pub(crate) mod commits;
pub(crate) mod health;
pub(crate) mod members;
pub(crate) mod ranges;
mod roster;
mod scope;
pub(crate) mod scan;
mod status;

pub(crate) use self::client::Etcd;
