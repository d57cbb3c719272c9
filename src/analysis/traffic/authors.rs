//! Who made each commit, list and miss. Each waits until its request has had time to reach the apiserver's log.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use super::names::Subject;
use crate::analysis::meter::Moment;
use crate::analysis::table::Id;
use crate::audit::apiserver::{Action, Caller, ObjectHash};
use crate::model::Change;

/// The log is read four times a second, and a request ends a little after its commit.
pub(crate) const JOIN_DELAY: Duration = Duration::from_millis(1200);
pub(crate) const MAX_WAITING: usize = 8192;
/// A large list is still being encoded and sent long after etcd has answered.
pub(super) const LIST_DELAY: Duration = Duration::from_secs(25);
pub(super) const MAX_OPEN_LISTS: usize = 256;
const MAX_DEEDS: usize = 48;

/// A call to etcd whose request has not been looked for yet.
pub(super) struct WaitingCall {
    pub(super) at: Moment,
    pub(super) action: Action,
    /// Absent for a put with no condition, which no apiserver makes.
    pub(super) object: Option<(ObjectHash, ObjectHash)>,
    pub(super) row: Id,
    pub(super) resource: Id,
    pub(super) scope: Option<Id>,
    pub(super) family: Option<Id>,
    pub(super) revision: Option<i64>,
    pub(super) bytes: u64,
    pub(super) manager: Option<String>,
    pub(super) fields: u64,
}

impl WaitingCall {
    pub(super) fn new(at: Moment, action: Action, subject: &Subject<'_>) -> Self {
        let id = |name| ObjectHash::new(subject.parts.resource, subject.parts.namespace, name);
        let (object, row) = (Some((id(subject.parts.name), id(None))), subject.id);
        let (resource, scope) = (subject.resource_id, subject.scope_id);
        Self {
            at,
            action,
            object,
            row,
            resource,
            scope,
            family: None,
            revision: None,
            bytes: 0,
            manager: None,
            fields: 0,
        }
    }

    pub(super) fn changing(self, change: Option<&Change>) -> Self {
        let Some(Change { writer, fields, .. }) = change else { return self };
        Self { manager: writer.clone(), fields: field_bits(fields.iter().map(|field| field.path.as_str())), ..self }
    }
}

/// A call to etcd, and who made it.
#[derive(Clone, Debug)]
pub(crate) struct Deed {
    pub(crate) second: u32,
    pub(crate) action: Action,
    pub(crate) caller: Option<Arc<Caller>>,
    pub(crate) has_manager: bool,
    /// As [`field_bits`] gives them.
    pub(crate) fields: u64,
}

/// The last few, the latest first. Empty unless a log is followed.
#[derive(Debug, Default)]
pub(crate) struct Deeds(pub(crate) VecDeque<Deed>);

impl Deeds {
    /// The commonest action gives way, so that updates do not push out every create.
    pub(super) fn add(&mut self, deed: &Deed) {
        if self.0.len() >= MAX_DEEDS {
            let alike = self.0.iter().filter(|old| old.action == deed.action).count();
            let oldest = self.0.iter().rposition(|old| (old.action == deed.action) == (alike * 3 >= MAX_DEEDS));
            self.0.remove(oldest.unwrap_or(0));
        }
        self.0.push_front(deed.clone());
    }
}

/// A set of paths in one word: two bits for each.
pub(crate) fn field_bits<'a>(paths: impl IntoIterator<Item = &'a str>) -> u64 {
    let hashes = paths.into_iter().map(|path| foldhash::quality::FixedState::default().hash_one(path));
    hashes.fold(0, |bits, hash| bits | 1 << (hash % 64) | 1 << (hash / 64 % 64))
}
