//! The limiter as connections share it: one lock, and a wake-up for held writes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use metrics::{Gauge, gauge};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::explain;
use super::limiter::{Decided, LimitVerdict, Limiter, RuleDecision, Ticket, WaiterId};
use super::rules::{LimitRequest, Rules};
use crate::config::limits::LimitSettings;
use crate::kube::key::KeyMap;
use crate::model::{Limited, Outcome, Write};
use crate::telemetry::{self, metric};
use crate::wire::call::{Call, WriteOp};

pub(crate) struct Gate {
    keys: KeyMap,
    rules: ArcSwap<Rules>,
    limiter: Mutex<Limiter>,
    wake: Notify,
    held: Gauge,
}

pub(crate) enum Admission {
    /// Settle the ticket when the call ends.
    Pass(Ticket),
    /// With the message for the client.
    Refuse(String),
    ClientLeft,
}

/// A request that some rule applies to.
pub(crate) struct PendingAdmission<'a> {
    call: &'a Call,
    state: Result<Decided, WaiterId>,
}

impl Gate {
    pub(crate) fn new(keys: KeyMap, limits: &LimitSettings) -> Self {
        let rules = Arc::new(Rules::new(&LimitSettings::default(), None, &keys));
        let limiter = Mutex::new(Limiter::new(rules.clone()));
        let gate = Self { keys, rules: rules.into(), limiter, wake: Notify::new(), held: gauge!(metric::HELD_WRITES) };
        gate.set_limits(limits);
        gate
    }

    pub(crate) fn set_limits(&self, limits: &LimitSettings) {
        let rules = Arc::new(Rules::new(limits, Some(&self.rules.load()), &self.keys));
        rules.all.values().for_each(|rule| telemetry::declare_rule(&rule.name, rule.mode));
        self.with(|limiter, now| limiter.set_rules(rules.clone(), now));
        self.rules.store(rules);
    }

    pub(crate) fn has_rules(&self) -> bool {
        !self.rules.load().all.is_empty()
    }

    /// `None` if no rule applies. `timeout` says how long the caller's deadline lets it be held.
    pub(crate) fn arrive<'a>(
        &self,
        request: &LimitRequest<'a, '_>,
        timeout: impl Fn() -> Duration,
    ) -> Option<PendingAdmission<'a>> {
        let rules = self.rules.load();
        let (claims, skipped) = rules.claims(&self.keys, request);
        if claims.is_empty() {
            return None;
        }
        report_dropped(skipped);
        let (call, timeout) = (request.call, timeout());
        Some(PendingAdmission {
            call,
            state: self.with(|limiter, now| limiter.arrive(claims, &rules, call, timeout, now)),
        })
    }

    /// Holds the request for as long as the rules say, or until `client_left`. Also says what each rule did.
    pub(crate) async fn admit(
        &self,
        arrival: PendingAdmission<'_>,
        client_left: impl Future<Output = ()>,
    ) -> (Admission, Vec<Limited>) {
        let decided = match arrival.state {
            Ok(decided) => decided,
            Err(id) => tokio::select! {
                biased;
                () = client_left => return (Admission::ClientLeft, count(self.with(|limiter, now| limiter.abandon(id, now)), arrival.call)),
                decided = Box::pin(self.wait(id)) => decided,
            },
        };
        let admission = match decided.verdict {
            LimitVerdict::Pass(ticket) => Admission::Pass(ticket),
            LimitVerdict::Refuse(claim) => Admission::Refuse(explain::refusal(&claim, arrival.call)),
        };
        (admission, count(decided.decisions, arrival.call))
    }

    /// See [`Limiter::settle`].
    pub(crate) fn settle(
        &self,
        ticket: Ticket,
        outcomes: &[Option<Outcome>],
        reached_raft: bool,
        commit: Option<(&[u8], i64)>,
    ) {
        self.with(|limiter, now| limiter.settle(ticket, outcomes, reached_raft, commit, now));
    }

    /// Charges a commit that did not pass through this gate, so that each budget holds for the whole cluster.
    pub(crate) fn charge_other(&self, commit: Write, quota_share: Option<f64>) {
        let Write { key, range_end, operation, value, .. } = commit;
        let mut call = Call::default();
        call.writes.push(WriteOp { key, range_end, operation, value, expected_revision: None, position: None });
        let (claims, _) =
            self.rules.load().claims(&self.keys, &LimitRequest { call: &call, quota_share, only_allocates: &|_| true });
        if !claims.is_empty() {
            self.with(|limiter, now| limiter.charge_other(&claims, now));
        }
    }

    async fn wait(&self, id: WaiterId) -> Decided {
        loop {
            let woken = self.wake.notified();
            match self.with(|limiter, now| limiter.poll(id, now)) {
                Ok(decided) => return decided,
                Err(due) => _ = tokio::time::timeout_at(due.into(), woken).await,
            }
        }
    }

    fn with<T>(&self, act: impl FnOnce(&mut Limiter, Instant) -> T) -> T {
        let mut limiter = self.limiter.lock();
        let before = limiter.waiting();
        let result = act(&mut limiter, Instant::now());
        if limiter.waiting() != before {
            self.held.set(limiter.waiting() as f64);
        }
        report_dropped(std::mem::take(&mut limiter.table.forgotten));
        if std::mem::take(&mut limiter.must_wake) {
            self.wake.notify_waiters();
        }
        result
    }
}

fn report_dropped(count: u64) {
    if count > 0 {
        telemetry::dropped("limit", count);
    }
}

fn count(decisions: Vec<RuleDecision>, call: &Call) -> Vec<Limited> {
    for RuleDecision { limited, write } in &decisions {
        telemetry::count_decision(limited, call.writes.get(*write).map_or(&[], |write| &write.key));
    }
    decisions.into_iter().map(|decision| decision.limited).collect()
}
