//! etcd's members, and levee's own reads from them: the only user of etcd-client.

pub(crate) mod brakes;
mod client;
pub(crate) mod commits;
pub(crate) mod health;
pub(crate) mod members;
pub(crate) mod probe;
pub(crate) mod ranges;
mod roster;
pub(crate) mod scan;
mod scope;
mod status;
pub(crate) mod survey;

pub(crate) use self::client::Etcd;
