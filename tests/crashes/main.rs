//! levee's worker dies or hangs, or its surroundings give way, and clients hardly notice.

mod environment;
mod frozen_etcd;
mod handover;
mod private_admin;
mod restarts;
mod signals;
mod support;
mod tls;
