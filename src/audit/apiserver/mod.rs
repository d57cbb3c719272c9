//! Follows kube-apiserver's audit log, to name the users behind what etcd sees.

mod callers;
mod event;
mod join;
mod request;
mod tail;

pub(crate) use self::callers::{Callers, follow};
pub(crate) use self::request::{Action, Author, Caller, EtcdCall, ObjectHash};
