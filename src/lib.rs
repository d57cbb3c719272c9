//! levee, a proxy between kube-apiserver and etcd. The command line is the interface; this library is not.

mod admin;
mod analysis;
mod apiserver_log;
mod app;
mod audit;
mod cli;
mod config;
mod etcd;
mod input;
#[doc(hidden)]
pub mod internal;
mod kube;
mod limit;
mod net;
mod observation;
mod proxy;
mod telemetry;
#[cfg(test)]
mod testing;
mod wire;
