//! levee's own connection to etcd: the only user of etcd-client.

pub(crate) mod follow;
pub(crate) mod ranges;
pub(crate) mod watch;
