//! The data path. Connections and streams map one to one onto etcd's, and bytes pass unchanged.
//!
//! To follow a call, read `listener`, `connection` and then `stack`, which lists the layers in order.

mod admit;
mod connection;
mod exchange;
mod forward;
mod inspect;
mod link_monitor;
mod listener;
mod request;
mod shield;
mod stack;
mod stalls;
mod state;
mod swaps;
mod tap;
#[cfg(test)]
mod tests;
mod threads;
mod upstream;
mod web;
mod windows;

pub(crate) use self::listener::Listener;
pub(crate) use self::state::{Parts, Proxy};
pub(crate) use self::threads::ProxyThreads;
