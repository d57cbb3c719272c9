//! Which budgets a request draws on, and on what terms.

use std::cell::LazyCell;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::bucket::Cost;
use super::marks::marks;
use crate::config::limits::LimitSettings;
use crate::kube::key::{KeyMap, KeyParts, Resource};
use crate::kube::policy::{self, Protection};
use crate::kube::selector::Selector;
use crate::model::{Mode, Operation, Per, Rule};
use crate::wire::call::{Call, WriteOp};

/// Creates queue unseen behind the allocator's mutex while its write is held.
pub(super) const BITMAP_HOLD: Duration = Duration::from_millis(50);

/// Both branches of a Txn at etcd's default limit. The work of deciding grows with the square of this.
const MAX_CHARGED_WRITES: usize = 256;

#[derive(Debug)]
pub(super) struct ActiveRule {
    pub(super) name: Arc<str>,
    pub(super) mode: Mode,
    pub(super) settings: Rule,
    selector: Selector,
}

/// The rules in force, and the caps on holding.
pub(super) struct Rules {
    pub(super) all: Vec<Arc<ActiveRule>>,
    pub(super) max_waiters: usize,
    pub(super) max_waiters_per_bucket: usize,
    pub(super) max_held_bytes: usize,
}

pub(crate) struct LimitRequest<'a, 'b> {
    pub(crate) call: &'a Call,
    /// How full etcd is, from 0 to 1, if known.
    pub(crate) quota_share: Option<f64>,
    /// Whether this write to a bitmap is known to take one address and do nothing else.
    pub(crate) only_allocates: &'b dyn Fn(&WriteOp) -> bool,
}

/// Names one budget. A rule that changes is a new rule, with new budgets.
#[derive(Clone, Debug)]
pub(super) struct BucketId {
    pub(super) rule: Arc<ActiveRule>,
    /// A key, namespace or resource.
    pub(super) scope: Bytes,
    /// Objects being deleted have a budget of their own, so that a storm can always be ended by deleting.
    pub(super) deleting: bool,
}

impl PartialEq for BucketId {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.rule, &other.rule) && self.scope == other.scope && self.deleting == other.deleting
    }
}

impl Eq for BucketId {}

impl Hash for BucketId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (Arc::as_ptr(&self.rule), &self.scope, self.deleting).hash(state);
    }
}

/// What a request asks of one budget.
#[derive(Clone, Debug)]
pub(super) struct BudgetClaim {
    pub(super) bucket: BucketId,
    pub(super) cost: Cost,
    /// The positions in `Call::writes` that it is for.
    pub(super) writes: Vec<usize>,
    pub(super) max_delay: Duration,
    /// Otherwise the request is forwarded when its time is up.
    pub(super) refusable: bool,
}

impl BudgetClaim {
    pub(super) fn is_enforced(&self) -> bool {
        self.bucket.rule.mode == Mode::Enforce
    }
}

impl Rules {
    /// Unchanged rules keep their identity, and so their budgets.
    pub(super) fn new(limits: &LimitSettings, previous: &[Arc<ActiveRule>], keys: &KeyMap) -> Self {
        let rule = |settings: &Rule| {
            let mode = settings.mode.unwrap_or(limits.mode);
            let same = previous.iter().find(|rule| rule.mode == mode && rule.settings == *settings).cloned();
            same.or_else(|| {
                let (name, selector) = (settings.name.as_str().into(), settings.selector(keys).ok()?);
                Some(Arc::new(ActiveRule { name, mode, settings: settings.clone(), selector }))
            })
        };
        Self {
            all: limits.rule.iter().filter_map(rule).collect(),
            max_waiters: limits.max_waiters,
            max_waiters_per_bucket: limits.max_waiters_per_bucket,
            max_held_bytes: limits.max_held_bytes.0 as usize,
        }
    }

    pub(super) fn has(&self, rule: &Arc<ActiveRule>) -> bool {
        self.all.iter().any(|own| Arc::ptr_eq(own, rule))
    }

    /// Every rule that matches a write applies to it.
    pub(super) fn claims(&self, keys: &KeyMap, request: &LimitRequest<'_, '_>) -> Vec<BudgetClaim> {
        let writes = &request.call.writes;
        let mut claims: Vec<BudgetClaim> = Vec::new();
        // A Txn passes or is refused whole, so it gets the terms of its most protected write.
        let (mut max_delay, mut refusable) = (Duration::MAX, true);
        for (position, write) in writes.iter().enumerate() {
            let parts = keys.parse(&write.key);
            let marks = LazyCell::new(|| marks(parts.resource, write.value.as_deref().unwrap_or_default()));
            let protection = LazyCell::new(|| {
                let special = write.operation == Operation::Delete || marks.leader_lock;
                policy::protection_of_key(&write.key, &parts).max(if special {
                    Protection::OptIn
                } else {
                    Protection::None
                })
            });
            let mut claimed = false;
            for rule in self.all.iter().filter(|rule| applies(rule, write, &parts, request.quota_share)) {
                if *protection > Protection::None && !rule.settings.include_protected
                    || *protection == Protection::Bitmap && !(request.only_allocates)(write)
                {
                    continue;
                }
                claimed |= rule.mode == Mode::Enforce || writes.len() == 1;
                let bucket =
                    BucketId { rule: rule.clone(), scope: scope(rule, write, &parts), deleting: marks.deleting };
                if position < MAX_CHARGED_WRITES {
                    add(&mut claims, bucket, writes, position);
                }
            }
            if claimed {
                refusable &= *protection < Protection::NeverRefused;
                max_delay = max_delay.min(if *protection == Protection::Bitmap { BITMAP_HOLD } else { Duration::MAX });
            } else if writes.len() > 1 && *protection > Protection::None {
                (max_delay, refusable) = (Duration::ZERO, false);
            }
        }
        for claim in &mut claims {
            (claim.max_delay, claim.refusable) = (claim.max_delay.min(max_delay), refusable);
        }
        claims
    }
}

fn applies(rule: &ActiveRule, write: &WriteOp, parts: &KeyParts<'_>, quota_share: Option<f64>) -> bool {
    rule.selector.matches(&write.key, parts)
        // Under a prefix that levee does not know, it cannot tell which keys are leases.
        && (parts.resource != Resource::OTHER || rule.selector.names_its_keys())
        && rule.settings.covers(write.operation)
        // A delete of a range may include keys that must never be refused.
        && write.range_end.is_empty()
        && rule.settings.above_quota.is_none_or(|least| quota_share.is_some_and(|share| share > least))
}

fn scope(rule: &ActiveRule, write: &WriteOp, parts: &KeyParts<'_>) -> Bytes {
    match rule.settings.per {
        Per::Key => write.key.clone(),
        Per::Namespace => parts.namespace.unwrap_or_default().to_owned().into(),
        Per::Resource => parts.resource.to_string().into(),
    }
}

fn add(claims: &mut Vec<BudgetClaim>, bucket: BucketId, writes: &[WriteOp], position: usize) {
    let Some(write) = writes.get(position) else { return };
    let bytes = (write.key.len() + write.value_bytes()) as f64;
    if let Some(claim) = claims.iter_mut().find(|claim| claim.bucket == bucket) {
        // Both branches reach Raft, but only one of them writes the key.
        let again =
            claim.writes.iter().filter_map(|earlier| writes.get(*earlier)).any(|earlier| earlier.key == write.key);
        claim.cost = Cost { writes: claim.cost.writes + f64::from(!again), bytes: claim.cost.bytes + bytes };
        return claim.writes.push(position);
    }
    let max_delay = bucket.rule.settings.max_delay.0;
    claims.push(BudgetClaim {
        bucket,
        cost: Cost { writes: 1.0, bytes },
        writes: vec![position],
        max_delay,
        refusable: true,
    });
}
