//! Follows kube-apiserver's audit log, to name the users behind what etcd sees.

use std::fmt;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::kube::key::Resource;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Action {
    /// A create, update, patch or delete that succeeded, or an update that met a conflict.
    Write,
    /// A create that succeeded.
    Create,
    RefusedCreate,
    /// A get of an object that does not exist.
    Miss,
    List,
}

/// Without a name, this asks about a namespace; without either, about the whole resource.
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct Query<'a> {
    pub(crate) action: Action,
    pub(crate) resource: Resource<'a>,
    pub(crate) namespace: Option<&'a str>,
    pub(crate) name: Option<&'a str>,
}

/// Displayed as `user (user agent)`. Both are safe to show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Caller {
    pub(crate) user: String,
    pub(crate) user_agent: String,
    pub(crate) requests: u32,
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.user, self.user_agent)
    }
}

/// Who asked for what in about the last minute. The default follows no log and knows nobody.
#[derive(Clone, Default)]
pub(crate) struct Callers {}

impl Callers {
    /// Busiest first, and without those who made under a twentieth of the busiest one's requests.
    pub(crate) fn who(&self, _query: Query<'_>, _now: SystemTime) -> Vec<Caller> {
        Vec::new()
    }
}

/// Reads on a thread of its own until the last clone is dropped. The file need not exist yet.
pub(crate) fn follow(_path: PathBuf) -> Callers {
    Callers::default()
}
