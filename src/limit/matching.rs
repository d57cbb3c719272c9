//! Whether a rule applies to a write, and which of the rule's budgets the write belongs to.

use std::cell::{Cell, OnceCell};
use std::hash::BuildHasher;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::quality::FixedState;

use super::marks::{Marks, marks};
use super::values::StoredValue;
use crate::kube::fields::{self, Diff};
use crate::kube::key::{KeyParts, MAX_KEY_BYTES, Resource};
use crate::kube::narrow::{names_field, names_owner};
use crate::kube::policy::{self, Protection};
use crate::kube::selector::Selector;
use crate::kube::value::{self, Envelope};
use crate::model::{Mode, Operation, Per, Rule};
use crate::wire::call::{Call, WriteOp};

#[derive(Debug)]
pub(super) struct ActiveRule {
    pub(super) name: Arc<str>,
    pub(super) mode: Mode,
    pub(super) settings: Rule,
    /// An automatic brake, which never refuses a write, and leaves alone what levee cannot read.
    pub(super) is_automatic: bool,
    pub(super) selector: Selector,
}

#[derive(Clone, Copy)]
pub(crate) struct LimitRequest<'a, 'b> {
    pub(crate) call: &'a Call,
    /// What each write would replace, where that is known.
    pub(crate) previous: &'b [Option<StoredValue>],
    /// How full etcd is, from 0 to 1, if known.
    pub(crate) quota_share: Option<f64>,
    /// Whether this write to a bitmap is known to take one address and do nothing else.
    pub(crate) only_allocates: &'b (dyn Fn(&WriteOp) -> bool + Sync),
}

/// What rules ask about one write.
pub(super) struct WriteFacts<'a> {
    pub(super) op: &'a WriteOp,
    pub(super) previous: Option<&'a StoredValue>,
    /// Among the request's writes.
    pub(super) index: usize,
    pub(super) parts: KeyParts<'a>,
    pub(super) is_a_brake: bool,
    pub(super) cache: FactCache,
}

/// Each answer is worked out once, and only if it is needed.
#[derive(Default)]
pub(super) struct FactCache {
    marks: OnceCell<Marks>,
    protection: OnceCell<Protection>,
    only_allocates: OnceCell<bool>,
    owner: OnceCell<Option<String>>,
    diff: OnceCell<Option<Diff>>,
    scopes: [OnceCell<(usize, Bytes)>; 4],
    /// An enforced rule applies to it.
    pub(super) is_enforced: Cell<bool>,
}

impl WriteFacts<'_> {
    pub(super) fn meets(&self, rule: &ActiveRule, request: &LimitRequest<'_, '_>) -> bool {
        let ActiveRule { selector, settings, .. } = rule;
        !self.is_a_brake
            && selector.matches(&self.op.key, &self.parts)
            // Under a prefix that levee does not know, it cannot tell which keys are leases.
            && (self.parts.resource != Resource::OTHER || selector.names_its_keys())
            && settings.covers(self.op.operation)
            // A delete of a range may include keys that must never be refused.
            && self.op.range_end.is_empty()
            && settings.above_quota.is_none_or(|least| request.quota_share.is_some_and(|share| share > least))
            && (settings.include_protected || self.protection() == Protection::None)
            && (self.protection() != Protection::Bitmap
                || *self.cache.only_allocates.get_or_init(|| (request.only_allocates)(self.op)))
            && (!rule.is_automatic || self.is_readable())
            // At a rate of zero, a budget for deletion would keep the object for ever.
            && !(settings.writes_per_second == Some(0.0) && self.marks().deleting)
            && settings.owner.as_ref().is_none_or(|typed| match self.owner() {
                Some(owner) => names_owner(typed, owner),
                None => settings.key.is_some() && !self.is_readable(),
            })
            && settings.fields.as_ref().is_none_or(|fields| self.changes(fields).unwrap_or(true))
    }

    fn value(&self) -> &[u8] {
        self.op.value.as_deref().unwrap_or_default()
    }

    fn is_readable(&self) -> bool {
        matches!(value::open(self.value()), Ok(Envelope::Protobuf { .. } | Envelope::Json(_)))
    }

    fn owner(&self) -> Option<&str> {
        self.cache.owner.get_or_init(|| fields::meta(self.value()).ok()?.owner).as_deref()
    }

    /// Whether it changes one of `paths`. `None` if levee cannot tell, and must go by the key.
    fn changes(&self, paths: &[String]) -> Option<bool> {
        if matches!(self.op.operation, Operation::Create | Operation::Delete) {
            return Some(false);
        }
        let (revision, old) = self.previous?;
        // A swap that expects another revision will fail, and so changes nothing.
        if *revision == 0 || self.op.expected_revision.is_some_and(|expected| expected != *revision) {
            return Some(false);
        }
        let diff = self.cache.diff.get_or_init(|| fields::diff_without_writer(old, self.value()).ok()).as_ref()?;
        let is_named = diff.changes.iter().any(|change| paths.iter().any(|path| names_field(path, &change.path)));
        (is_named || diff.omitted == 0).then_some(is_named)
    }

    pub(super) fn marks(&self) -> Marks {
        *self.cache.marks.get_or_init(|| marks(self.parts.resource, self.value()))
    }

    pub(super) fn protection(&self) -> Protection {
        *self.cache.protection.get_or_init(|| match policy::protection_of_key(&self.op.key, &self.parts) {
            Protection::None if self.op.operation == Operation::Delete || self.marks().leader_lock => Protection::OptIn,
            of_key => of_key,
        })
    }

    /// The position of the first of `all` with the same key, owner, namespace or resource, and its name.
    pub(super) fn scope(&self, per: Per, all: &[Self]) -> &(usize, Bytes) {
        let first = |is_same: &dyn Fn(&Self) -> bool| all.iter().position(is_same).unwrap_or_default();
        let KeyParts { namespace, resource, .. } = self.parts;
        let [of_key, of_owner, of_namespace, of_resource] = &self.cache.scopes;
        match per {
            Per::Key => of_key.get_or_init(|| (first(&|it| it.op.key == self.op.key), scope_name(&self.op.key))),
            Per::Owner => match self.owner() {
                Some(owner) => of_owner.get_or_init(|| {
                    let name = format!("{}/{owner}", namespace.unwrap_or_default());
                    let is_same = |it: &Self| it.owner() == Some(owner) && it.parts.namespace == namespace;
                    (first(&is_same), scope_name(name.as_bytes()))
                }),
                None => self.scope(Per::Key, all),
            },
            Per::Namespace => of_namespace.get_or_init(|| {
                (first(&|it| it.parts.namespace == namespace), scope_name(namespace.unwrap_or_default().as_bytes()))
            }),
            Per::Resource => {
                of_resource.get_or_init(|| (first(&|it| it.parts.resource == resource), resource.to_string().into()))
            }
        }
    }
}

/// A copy, because a slice would keep the whole request alive. Past the length of any Kubernetes key, a hash stands
/// for the rest, so that one huge key is not compared for every rule and does not push other budgets out.
fn scope_name(name: &[u8]) -> Bytes {
    match name.split_at_checked(MAX_KEY_BYTES) {
        Some((head, rest)) => [head, &FixedState::default().hash_one(rest).to_le_bytes()].concat().into(),
        None => Bytes::copy_from_slice(name),
    }
}
