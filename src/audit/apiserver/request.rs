//! The two sides of a join: what etcd did, and who asked for it.

use std::fmt;
use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;

use crate::kube::key::Resource;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Action {
    Create,
    /// Of an object that exists. In an [`EtcdCall`], any write.
    Write,
    Delete,
    /// It never reaches etcd under the object's own key.
    RefusedCreate,
    /// A get of an object that does not exist.
    Miss,
    List,
}

impl Action {
    pub(crate) fn is_write(self) -> bool {
        matches!(self, Self::Create | Self::Write | Self::Delete)
    }
}

/// A hash of an object's name, or without `name` of its collection's, so that long names cost nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ObjectHash(u64);

impl ObjectHash {
    pub(crate) fn new(resource: Resource<'_>, namespace: Option<&str>, name: Option<&str>) -> Self {
        static KEY: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
        Self(KEY.hash_one((resource, namespace, name)))
    }
}

/// A commit, a list or a miss, as levee saw it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EtcdCall<'a> {
    pub(crate) action: Action,
    pub(crate) object: ObjectHash,
    /// The log has no name for a create with `generateName`, or for the delete of a collection.
    pub(crate) collection: ObjectHash,
    pub(crate) time: Timestamp,
    /// The field manager that the change shows.
    pub(crate) manager: Option<&'a str>,
}

/// Displayed as `user (user agent) in pod NAME`. All are safe to show.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Caller {
    pub(crate) user: String,
    pub(crate) user_agent: String,
    pub(crate) pod: Option<String>,
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.user)?;
        if !self.user_agent.is_empty() {
            write!(f, " ({})", self.user_agent)?;
        }
        self.pod.as_ref().map_or(Ok(()), |pod| write!(f, " in pod {pod}"))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Author {
    pub(crate) caller: Arc<Caller>,
    /// Absent if several of the caller's requests fit.
    pub(crate) audit_id: Option<Box<str>>,
}
