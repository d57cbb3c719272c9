//! levee, a proxy between kube-apiserver and etcd. The command line is the interface; this library is not.

mod admin;
mod analysis;
mod app;
mod audit;
mod cli;
mod config;
mod etcd;
#[doc(hidden)]
pub mod internal;
mod kube;
mod limit;
mod model;
mod net;
mod proxy;
mod queue;
mod telemetry;
#[cfg(test)]
mod testing;
mod usage;
mod wire;
