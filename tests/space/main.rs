//! levee says what fills etcd, and its steps get a full one writing again.

mod blind;
mod running;
mod support;
mod usage;
