//! Which budgets a request draws on, and on what terms.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use indexmap::IndexMap;

use super::bucket::Cost;
use super::fair::Parties;
use super::matching::{ActiveRule, LimitRequest, WriteFacts};
use super::values::StoredValue;
use crate::config::limits::LimitSettings;
use crate::kube::key::KeyMap;
use crate::kube::policy::{self, Protection};
use crate::model::{Brake, Mode, Operation, Per, Rule};
use crate::wire::call::WriteOp;

/// The longest hold of a bitmap. The allocator writes it under a mutex, so every other create waits meanwhile.
pub(super) const BITMAP_HOLD: Duration = Duration::from_millis(50);

/// Both branches of a Txn at etcd's default limit.
const MAX_CHARGED_WRITES: usize = 256;
/// The budgets that one request may draw on in each mode, shared equally among the rules that apply to it.
/// Each rule gets at least one.
const MAX_CLAIMS: usize = 1024;

/// The rules in force, and the caps on holding.
pub(super) struct Rules {
    /// By name.
    pub(super) all: IndexMap<Arc<str>, Arc<ActiveRule>>,
    pub(super) max_waiters: usize,
    pub(super) max_waiters_per_bucket: usize,
    pub(super) max_held_bytes: usize,
    /// No rule limits the keys of brakes.
    pub(super) brake_prefix: Option<Arc<str>>,
}

/// Names one budget. A rule that changes is a new rule, with new budgets.
#[derive(Clone, Debug)]
pub(super) struct BucketId {
    pub(super) rule: Arc<ActiveRule>,
    /// A key, owner, namespace or resource, as [`WriteFacts::scope`] gives it.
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
    /// The size of its writes, even if a rule on trial charges nothing for them.
    pub(super) bytes: f64,
    /// The positions in `Call::writes` that it is for.
    pub(super) writes: Vec<usize>,
    pub(super) max_delay: Duration,
    /// If false, the request is forwarded when its time is up.
    pub(super) refusable: bool,
    /// Who is asking. Known only if the budget is short.
    pub(super) parties: Option<Parties>,
}

impl BudgetClaim {
    fn empty(bucket: BucketId) -> Self {
        let max_delay = bucket.rule.settings.max_delay.0;
        Self { bucket, max_delay, refusable: true, cost: Cost::default(), bytes: 0.0, writes: vec![], parties: None }
    }

    pub(super) fn first_write(&self) -> usize {
        self.writes.first().copied().unwrap_or_default()
    }

    pub(super) fn is_enforced(&self) -> bool {
        self.bucket.rule.mode == Mode::Enforce
    }
}

impl Rules {
    /// Unchanged rules keep their identity, and so their budgets.
    pub(super) fn new(limits: &LimitSettings, brakes: &[Brake], previous: Option<&Self>, keys: &KeyMap) -> Self {
        let brakes = brakes.iter().filter(|brake| brake.rule.mode == Some(Mode::Enforce));
        let all = limits.rule.iter().map(|rule| (rule, false)).chain(brakes.map(|it| (&it.rule, it.is_automatic())));
        let rule = |(settings, is_automatic): (&Rule, bool)| {
            let mode = settings.mode.unwrap_or(limits.mode);
            let same = previous.and_then(|previous| previous.all.get(&*settings.name));
            same.filter(|rule| rule.mode == mode && rule.settings == *settings).cloned().or_else(|| {
                let (name, selector) = (settings.name.as_str().into(), settings.selector(keys).ok()?);
                Some(Arc::new(ActiveRule { name, mode, settings: settings.clone(), is_automatic, selector }))
            })
        };
        Self {
            brake_prefix: None,
            all: all.filter_map(rule).map(|rule| (rule.name.clone(), rule)).collect(),
            max_waiters: limits.max_waiters,
            max_waiters_per_bucket: limits.max_waiters_per_bucket,
            max_held_bytes: limits.max_held_bytes.0 as usize,
        }
    }

    pub(super) fn has(&self, rule: &Arc<ActiveRule>) -> bool {
        self.all.get(&rule.name).is_some_and(|own| Arc::ptr_eq(own, rule))
    }

    /// Whether a rule with `fields` has to know what this write replaces.
    pub(super) fn needs_previous(&self, keys: &KeyMap, op: &WriteOp, request: &LimitRequest<'_, '_>) -> bool {
        let mut rules = self.all.values().filter(|rule| rule.settings.fields.is_some()).peekable();
        rules.peek().is_some() && {
            let write = self.facts(op, None, keys);
            rules.any(|rule| write.meets(rule, request))
        }
    }

    fn facts<'a>(&self, op: &'a WriteOp, previous: Option<&'a StoredValue>, keys: &KeyMap) -> WriteFacts<'a> {
        let is_a_brake = self.brake_prefix.as_ref().is_some_and(|prefix| op.key.starts_with(prefix.as_bytes()));
        WriteFacts { op, previous, index: 0, parts: keys.parse(&op.key), is_a_brake, cache: Default::default() }
    }

    /// Every rule that matches a write applies to it. The work grows with rules times writes, and no faster.
    /// Also returns how many writes went uncharged because a rule had used its share of [`MAX_CLAIMS`].
    pub(super) fn claims(&self, keys: &KeyMap, request: &LimitRequest<'_, '_>) -> (Vec<BudgetClaim>, u64) {
        let previous = |position: usize| request.previous.get(position).and_then(Option::as_ref);
        let writes = request.call.writes.iter().enumerate();
        let mut writes: Vec<_> =
            writes.map(|(index, op)| WriteFacts { index, ..self.facts(op, previous(index), keys) }).collect();
        if writes.len() > MAX_CHARGED_WRITES {
            // Only the first are charged, so the writes that some rule applies to go first.
            writes.sort_by_cached_key(|write| !self.all.values().any(|rule| write.meets(rule, request)));
        }
        let charged = writes.get(..MAX_CHARGED_WRITES).unwrap_or(&writes);
        let rules = self.all.values().filter(|rule| charged.iter().any(|write| write.meets(rule, request)));
        let rules: Vec<_> = rules.collect();
        let enforced = rules.iter().filter(|rule| rule.mode == Mode::Enforce).count();
        let (mut claims, mut skipped) = (Vec::new(), 0);
        for rule in &rules {
            let peers = if rule.mode == Mode::Enforce { enforced } else { rules.len() - enforced };
            skipped += add_claims(&mut claims, rule, (MAX_CLAIMS / peers).max(1), charged, request);
        }
        if claims.is_empty() {
            return (claims, 0);
        }
        // A Txn passes or is refused whole, so it gets the terms of its most protected write.
        // A delete protects only the writes of its own branch, or any Txn could escape by adding one that never runs.
        let is_delete_in_other_branch = |write: &WriteFacts<'_>| {
            write.op.operation == Operation::Delete
                && policy::protection_of_key(&write.op.key, &write.parts) == Protection::None
                && charged.iter().any(|other| other.cache.is_enforced.get() && !other.op.runs_with(write.op))
        };
        // The longest hold, and whether it may be refused.
        let terms = writes.iter().map(|write| match write.protection() {
            _ if write.is_a_brake => (Duration::ZERO, false),
            Protection::None => (Duration::MAX, true),
            _ if is_delete_in_other_branch(write) => (Duration::MAX, true),
            _ if writes.len() > 1 && !write.cache.is_enforced.get() => (Duration::ZERO, false),
            Protection::OptIn => (Duration::MAX, true),
            Protection::NeverRefused => (Duration::MAX, false),
            Protection::Bitmap => (BITMAP_HOLD, false),
        });
        let (max_delay, refusable) = terms.fold((Duration::MAX, true), |a, b| (a.0.min(b.0), a.1 && b.1));
        for claim in &mut claims {
            claim.max_delay = claim.max_delay.min(max_delay);
            claim.refusable = refusable && !claim.bucket.rule.is_automatic;
        }
        (claims, skipped)
    }
}

/// Adds at most `share` claims of one rule, and returns the number of writes that got none.
fn add_claims(
    claims: &mut Vec<BudgetClaim>,
    rule: &Arc<ActiveRule>,
    share: usize,
    writes: &[WriteFacts<'_>],
    request: &LimitRequest<'_, '_>,
) -> u64 {
    let (first, mut skipped) = (claims.len(), 0);
    // By the position of the first write with that scope, or with that key, and then by `deleting`.
    let mut claim_of = vec![None; 2 * writes.len()];
    let mut is_counted = vec![false; 2 * writes.len()];
    for write in writes.iter().filter(|write| write.meets(rule, request)) {
        write.cache.is_enforced.update(|is| is || rule.mode == Mode::Enforce);
        let deleting = write.marks().deleting;
        let slot = |per| 2 * write.scope(per, writes).0 + usize::from(deleting);
        let Some(index) = claim_of.get_mut(slot(rule.settings.per)) else { continue };
        if index.is_none() && claims.len() - first < share {
            *index = Some(claims.len());
            let scope = write.scope(rule.settings.per, writes).1.clone();
            claims.push(BudgetClaim::empty(BucketId { rule: rule.clone(), scope, deleting }));
        }
        let Some(claim) = index.and_then(|index| claims.get_mut(index)) else {
            skipped += 1;
            continue;
        };
        // Both branches reach Raft, but only one of them writes the key.
        let is_new = is_counted.get_mut(slot(Per::Key)).is_some_and(|counted| !std::mem::replace(counted, true));
        claim.cost.writes += f64::from(is_new);
        claim.cost.bytes += (write.op.key.len() + write.op.value_bytes()) as f64;
        claim.bytes = claim.cost.bytes;
        claim.writes.push(write.index);
    }
    skipped
}
