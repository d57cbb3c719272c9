//! Decides which requests pass, wait or are refused. Holding a write slows a loop down, while a refused client only
//! retries. But each held write occupies one of the apiserver's request slots, so the wait and the waiters are capped.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::bucket::Cost;
use super::fair::{Parties, RecentUse};
use super::rules::{BucketId, BudgetClaim, Rules};
use super::table::BudgetTable;
use crate::model::{Decision, Demand, Limited, Outcome};
use crate::wire::call::Call;

/// Every arrival and every answer from etcd looks at the enforced claims of all waiters, so their number is capped.
const MAX_WAITING_CLAIMS: usize = 8192;

/// What a request paid, to be settled when it ends.
#[derive(Debug, Default)]
pub(crate) struct Ticket(Vec<BudgetClaim>);

#[derive(Debug)]
pub(super) enum LimitVerdict {
    Pass(Ticket),
    /// Because of this claim.
    Refuse(BudgetClaim),
}

#[derive(Debug)]
pub(super) struct Decided {
    pub(super) verdict: LimitVerdict,
    /// One for each rule that did something, or would have. The gravest that was carried out comes first.
    pub(super) decisions: Vec<RuleDecision>,
}

#[derive(Debug)]
pub(super) struct RuleDecision {
    pub(super) limited: Limited,
    /// The position in `Call::writes` of the write that was over the budget.
    pub(super) write: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct WaiterId(u64);

struct Waiter {
    id: WaiterId,
    claims: Vec<BudgetClaim>,
    arrived: Instant,
    /// The longest that the caller's deadline allows.
    timeout: Duration,
    bytes: usize,
    /// The key and the revision that it expects, if it is a single swap.
    swap: Option<(Bytes, i64)>,
    /// The budgets that have kept it waiting, each with the position of a write. They outlast a reload, so that
    /// the delay is still counted.
    held_by: IndexMap<BucketId, usize, RandomState>,
    /// When to look at it again if nothing else happens.
    due: Instant,
    parties: Option<Parties>,
    /// What its parties have used, or are waiting for. The lowest goes first.
    rank: f64,
}

pub(super) struct Limiter {
    rules: Arc<Rules>,
    pub(super) table: BudgetTable,
    /// By rank, and then in order of arrival.
    waiters: Vec<Waiter>,
    used: RecentUse,
    /// By the rule's name.
    pub(super) demand: HashMap<Arc<str>, Demand>,
    /// For each budget, what the waiters that it holds will cost.
    lines: HashMap<BucketId, Vec<Cost>>,
    /// Waiters that have a verdict and have yet to collect it.
    decided: Vec<(WaiterId, Decided)>,
    last_id: u64,
    /// A waiter has its verdict, or is due sooner than it was told, so the gate must wake the waiters.
    pub(super) must_wake: bool,
}

impl Limiter {
    pub(super) fn new(rules: Arc<Rules>) -> Self {
        let (table, waiters, used, demand, lines, decided) = Default::default();
        Self { rules, table, waiters, used, demand, lines, decided, last_id: 0, must_wake: false }
    }

    /// Releases the requests that were held by a rule that is gone or changed.
    pub(super) fn set_rules(&mut self, rules: Arc<Rules>, now: Instant) {
        self.waiters.iter_mut().for_each(|waiter| waiter.claims.retain(|claim| rules.has(&claim.bucket.rule)));
        self.table.keep_only(&rules);
        self.demand.retain(|name, _| self.rules.all.get(name).is_some_and(|rule| rules.has(rule)));
        self.rules = rules;
        self.dispatch(now);
    }

    /// The first of these enforced claims that would have to wait.
    pub(super) fn first_short(&mut self, claims: &[BudgetClaim], now: Instant) -> Option<usize> {
        claims.iter().position(|claim| {
            claim.is_enforced()
                && (self.lines.contains_key(&claim.bucket)
                    || !self.table.entry(&claim.bucket, now).wait(claim.cost).is_zero())
        })
    }

    /// `rules` are the rules that the claims came from, which a reload may have replaced since.
    pub(super) fn arrive(
        &mut self,
        mut claims: Vec<BudgetClaim>,
        rules: &Arc<Rules>,
        call: &Call,
        timeout: Duration,
        now: Instant,
    ) -> Result<Decided, WaiterId> {
        if !Arc::ptr_eq(rules, &self.rules) {
            claims.retain(|claim| self.rules.has(&claim.bucket.rule));
        }
        self.dispatch(now);
        self.last_id += 1;
        let swap = match call.writes.as_slice() {
            [write] => write.expected_revision.map(|revision| (write.key.clone(), revision)),
            _ => None,
        };
        let (id, bytes) = (WaiterId(self.last_id), call.message_bytes());
        let parties = claims.iter().find_map(|claim| claim.parties);
        let (held_by, rank) = (IndexMap::default(), self.rank(parties, now));
        let mut waiter = Waiter { id, claims, arrived: now, timeout, bytes, swap, held_by, due: now, parties, rank };
        if !self.has_room_for(&waiter) {
            self.make_room_for(&waiter, now);
        }
        if !self.has_room_for(&waiter) {
            waiter.timeout = Duration::ZERO;
        }
        self.consider(&mut waiter, now).ok_or_else(|| {
            let place = self.waiters.partition_point(|other| other.rank <= rank);
            self.waiters.insert(place, waiter);
            self.dispatch(now);
            id
        })
    }

    /// Puts the waiters in order of use, counting what they wait for too, and gives the rank of a newcomer.
    /// Writes of the same parties have the same rank, and so keep their order of arrival.
    fn rank(&mut self, new: Option<Parties>, now: Instant) -> f64 {
        let Some(new) = new else { return self.waiters.last().map_or(0.0, |last| last.rank) };
        let waiting: Vec<_> = self.waiters.iter().filter_map(|waiter| waiter.parties).chain([new]).collect();
        let rank = self.used.ranking(waiting, now);
        self.waiters.iter_mut().for_each(|waiter| waiter.rank = waiter.parties.map_or(0.0, |parties| rank(&parties)));
        self.waiters.sort_by(|a, b| a.rank.total_cmp(&b.rank));
        rank(&new)
    }

    /// Ends the wait of the waiter whose parties have used the most, unless those of `new` have used as much.
    fn make_room_for(&mut self, new: &Waiter, now: Instant) {
        let is_full =
            |id: &&BucketId| self.lines.get(*id).is_some_and(|line| line.len() >= self.rules.max_waiters_per_bucket);
        let full = new.claims.iter().map(|claim| &claim.bucket).find(is_full);
        let is_in_the_way = |waiter: &&mut Waiter| full.is_none_or(|id| waiter.held_by.contains_key(id));
        if let Some(last) = self.waiters.iter_mut().rfind(is_in_the_way).filter(|last| last.rank > new.rank) {
            last.timeout = Duration::ZERO;
            self.dispatch(now);
        }
    }

    /// The verdict, or when to ask again.
    pub(super) fn poll(&mut self, id: WaiterId, now: Instant) -> Result<Decided, Instant> {
        if self.waiters.iter().any(|waiter| waiter.due <= now) {
            self.dispatch(now);
        }
        match self.decided.iter().position(|(decided, _)| *decided == id) {
            Some(position) => Ok(self.decided.swap_remove(position).1),
            None => Err(self.waiters.iter().find(|waiter| waiter.id == id).map_or(now, |waiter| waiter.due)),
        }
    }

    /// Drops a waiter whose client left, and says which rules held it.
    pub(super) fn abandon(&mut self, id: WaiterId, now: Instant) -> Vec<RuleDecision> {
        let left = self.waiters.extract_if(.., |waiter| waiter.id == id).next();
        let mut decisions = left.map(|waiter| waiter.decisions(Vec::new(), now)).unwrap_or_default();
        if let Ok(decided) = self.poll(id, now) {
            decisions = decided.decisions;
            if let LimitVerdict::Pass(ticket) = decided.verdict {
                self.settle(ticket, &[], false, None, now);
            }
        }
        self.dispatch(now);
        decisions
    }

    /// `outcomes` has one entry for each of the call's writes. `commit` is its key and new revision, if it made one.
    pub(super) fn settle(
        &mut self,
        ticket: Ticket,
        outcomes: &[Option<Outcome>],
        reached_raft: bool,
        commit: Option<(&[u8], i64)>,
        now: Instant,
    ) {
        for claim in ticket.0 {
            let own = || claim.writes.iter().filter_map(|position| *outcomes.get(*position)?);
            let entry = self.table.entry(&claim.bucket, now);
            // Only a conflict gets its token back. A loop of writes that fail must be slowed too.
            let spent = own().filter(|outcome| *outcome != Outcome::Conflict).count() as f64;
            let bytes = if reached_raft { 0.0 } else { claim.cost.bytes };
            entry.give_back(Cost { writes: claim.cost.writes - spent, bytes });
            if self.rules.has(&claim.bucket.rule) {
                let cost = Cost { writes: spent, bytes: if reached_raft { claim.bytes } else { 0.0 } };
                entry.measure(cost, self.demand.entry(claim.bucket.rule.name.clone()).or_default());
            }
        }
        self.committed(commit, now);
    }

    /// `commit` is a key and its new revision.
    pub(super) fn committed(&mut self, commit: Option<(&[u8], i64)>, now: Instant) {
        // Let the swaps that this commit has made stale go on without a token. If they stayed in line, each would
        // get its conflict only when its turn came, and a client could lose every round to fresher rivals.
        for waiter in &mut self.waiters {
            let doomed = waiter.swap.as_ref().zip(commit).is_some_and(|(swap, (key, at))| swap.0 == key && swap.1 < at);
            waiter.claims.iter_mut().filter(|_| doomed).for_each(|claim| claim.cost.writes = 0.0);
        }
        self.dispatch(now);
    }

    pub(super) fn charge_other(&mut self, claims: &[BudgetClaim], now: Instant) {
        for claim in claims.iter().filter(|claim| self.rules.has(&claim.bucket.rule)) {
            let budget = self.table.entry(&claim.bucket, now);
            budget.charge_for_others(claim.cost);
            budget.measure(claim.cost, self.demand.entry(claim.bucket.rule.name.clone()).or_default());
        }
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiters.len()
    }

    fn has_room_for(&self, new: &Waiter) -> bool {
        let Rules { max_waiters, max_waiters_per_bucket, max_held_bytes, .. } = *self.rules;
        let in_line = |claim: &BudgetClaim| self.lines.get(&claim.bucket).map_or(0, Vec::len);
        let claims = self.waiters.iter().flat_map(|waiter| &waiter.claims).filter(|claim| claim.is_enforced());
        self.waiters.len() < max_waiters
            && self.waiters.iter().map(|waiter| waiter.bytes).sum::<usize>() + new.bytes <= max_held_bytes
            && claims.count() < MAX_WAITING_CLAIMS
            && new.claims.iter().all(|claim| in_line(claim) < max_waiters_per_bucket)
    }

    fn enqueue(&mut self, waiter: Waiter) {
        for claim in waiter.claims.iter().filter(|claim| waiter.held_by.contains_key(&claim.bucket)) {
            self.lines.entry(claim.bucket.clone()).or_default().push(claim.cost);
        }
        self.waiters.push(waiter);
    }

    /// Looks at every waiter again, in order.
    fn dispatch(&mut self, now: Instant) {
        self.lines.clear();
        for mut waiter in std::mem::take(&mut self.waiters) {
            let told = waiter.due;
            let decided = self.consider(&mut waiter, now);
            self.must_wake |= decided.is_some() || waiter.due + Duration::from_micros(100) < told;
            match decided {
                Some(decided) => self.decided.push((waiter.id, decided)),
                None => self.enqueue(waiter),
            }
        }
    }

    /// Decides a request that stands behind all of `self.waiters`, or sets when it is due.
    fn consider(&mut self, waiter: &mut Waiter, now: Instant) -> Option<Decided> {
        let (mut due, mut holding, mut refusing) = (None::<Instant>, Vec::new(), Vec::new());
        for claim in waiter.claims.iter().filter(|claim| claim.is_enforced()) {
            let bucket = &self.table.entry(&claim.bucket, now);
            let wait = bucket.wait(claim.cost);
            // It may not overtake a request that is still waiting for this budget.
            let mut line = self.lines.get(&claim.bucket).into_iter().flatten();
            let behind = claim.cost.writes > 0.0 && line.any(|cost| !bucket.wait(*cost).is_zero());
            if wait.is_zero() && !behind {
                continue;
            }
            let give_up = waiter.arrived + claim.max_delay.min(waiter.timeout);
            if now < give_up {
                let look = if behind { give_up } else { give_up.min(now + wait) };
                due = Some(due.map_or(look, |due| due.min(look)));
                holding.push((claim.bucket.clone(), claim.first_write()));
            } else if claim.refusable {
                refusing.push(claim);
            }
        }
        if let Some(first) = refusing.first() {
            let verdict = LimitVerdict::Refuse((*first).clone());
            let mut refusals: Vec<_> =
                refusing.iter().map(|claim| decision(claim, Decision::Refused, now - waiter.arrived)).collect();
            // Rules on trial judge it too, but a write that is not stored spends none of their budget.
            refusals.extend(self.trials(waiter, now).into_iter().filter(RuleDecision::is_refusal));
            return Some(Decided { verdict, decisions: waiter.decisions(refusals, now) });
        }
        match due {
            Some(due) => waiter.due = due,
            None => return Some(self.pass(waiter, now)),
        }
        waiter.held_by.extend(holding);
        None
    }

    fn pass(&mut self, waiter: &mut Waiter, now: Instant) -> Decided {
        let trials = self.trials(waiter, now);
        // As under enforcement, a request that a rule refuses spends nothing from any of that rule's budgets.
        let refusing: HashSet<_> = trials.iter().filter(|it| it.is_refusal()).map(|it| &it.limited.rule).collect();
        for claim in &mut waiter.claims {
            let budget = self.table.entry(&claim.bucket, now);
            let wait = budget.wait(claim.cost);
            if refusing.contains(&claim.bucket.rule.name) {
                claim.cost = Cost::default();
            } else if claim.is_enforced() || wait.is_zero() || wait > claim.max_delay.min(waiter.timeout) {
                budget.take(claim.cost);
            } else {
                budget.reserve(claim.cost);
            }
        }
        if let Some(parties) = waiter.parties.filter(|_| waiter.claims.iter().any(|claim| claim.cost.writes > 0.0)) {
            self.used.add(&parties, now);
        }
        let decisions = waiter.decisions(trials, now);
        Decided { verdict: LimitVerdict::Pass(Ticket(std::mem::take(&mut waiter.claims))), decisions }
    }

    /// What the rules in observe mode would do. A bucket's debt stands for the writes that would be waiting.
    fn trials(&mut self, waiter: &Waiter, now: Instant) -> Vec<RuleDecision> {
        let judge = |claim: &BudgetClaim| {
            let bucket = &self.table.entry(&claim.bucket, now);
            let wait = bucket.wait(claim.cost);
            let no_room = wait > bucket.interval(claim.cost).saturating_mul(self.rules.max_waiters_per_bucket as u32);
            let longest = if no_room && claim.refusable { Duration::ZERO } else { claim.max_delay.min(waiter.timeout) };
            match wait.min(longest) {
                delay if wait > longest && claim.refusable => Some(decision(claim, Decision::Refused, delay)),
                Duration::ZERO => None,
                delay => Some(decision(claim, Decision::Delayed, delay)),
            }
        };
        waiter.claims.iter().filter(|claim| !claim.is_enforced()).filter_map(judge).collect()
    }
}

impl Waiter {
    /// Adds the delays that it has had to `all`, and keeps the gravest decision of each rule.
    fn decisions(&self, mut all: Vec<RuleDecision>, now: Instant) -> Vec<RuleDecision> {
        all.extend(
            self.held_by.iter().map(|(id, write)| RuleDecision::new(id, *write, Decision::Delayed, now - self.arrived)),
        );
        all.sort_by_key(|it| (Reverse(it.limited.mode), !it.is_refusal(), Reverse(it.limited.delay)));
        let mut seen = HashSet::default();
        all.retain(|it| seen.insert((it.limited.rule.clone(), it.limited.mode)));
        all
    }
}

impl RuleDecision {
    fn new(bucket: &BucketId, write: usize, decision: Decision, delay: Duration) -> Self {
        Self { limited: Limited { rule: bucket.rule.name.clone(), mode: bucket.rule.mode, decision, delay }, write }
    }

    fn is_refusal(&self) -> bool {
        self.limited.decision == Decision::Refused
    }
}

fn decision(claim: &BudgetClaim, decision: Decision, delay: Duration) -> RuleDecision {
    RuleDecision::new(&claim.bucket, claim.first_write(), decision, delay)
}

#[cfg(test)]
mod tests;
