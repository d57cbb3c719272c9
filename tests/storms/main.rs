//! Public incidents replayed against real etcd and kube-apiserver, and a healthy cluster that must raise nothing.
//!
//! How soon each finding opens is tested on simulated time, in `src/analysis/tests`.

mod calls;
mod floods;
mod healthy;
mod loops;
mod raw;
mod slow;
mod support;
mod watch;
