//! The limiter as connections share it: one lock, and a wake-up for held writes.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use bytes::Bytes;
use metrics::{Gauge, gauge};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::explain;
use super::fair::Parties;
use super::limiter::{Decided, LimitVerdict, Limiter, RuleDecision, Ticket, WaiterId};
use super::matching::LimitRequest;
use super::rules::Rules;
use super::values::{RecentValues, StoredValue};
use crate::config::limits::LimitSettings;
use crate::kube::fields;
use crate::kube::key::KeyMap;
use crate::model::{Brake, Demand, Limited, Operation, Outcome, Write};
use crate::telemetry::{self, metric};
use crate::wire::call::{Call, WriteOp};

/// The longest that a write waits for levee to read the value that it replaces.
const READ_TIMEOUT: Duration = Duration::from_secs(1);
/// Past this many writes of one Txn, rules with `fields` go by the key.
const MAX_READS: usize = 4;

type ValueReader = Box<dyn Fn(Bytes) -> Pin<Box<dyn Future<Output = Option<StoredValue>> + Send>> + Send + Sync>;

pub(crate) struct Gate {
    keys: KeyMap,
    rules: ArcSwap<Rules>,
    limiter: Mutex<Limiter>,
    values: Mutex<RecentValues>,
    reader: OnceLock<ValueReader>,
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
        let rules = Arc::new(Rules::new(&LimitSettings::default(), &[], None, &keys));
        let limiter = Mutex::new(Limiter::new(rules.clone()));
        let (values, reader, wake) = Default::default();
        let gate = Self { keys, rules: rules.into(), limiter, values, reader, wake, held: gauge!(metric::HELD_WRITES) };
        gate.set_limits(limits);
        gate
    }

    /// Lets rules with `fields` read a key's present value from etcd.
    pub(crate) fn read_with<F>(&self, read: impl Fn(Bytes) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Option<StoredValue>> + Send + 'static,
    {
        _ = self.reader.set(Box::new(move |key| Box::pin(read(key))));
    }

    /// These rules, and no brakes.
    pub(crate) fn set_limits(&self, limits: &LimitSettings) {
        self.set_rules(limits, &[], None);
    }

    pub(crate) fn set_rules(&self, limits: &LimitSettings, brakes: &[Brake], brake_prefix: Option<&str>) {
        let rules = Rules::new(limits, brakes, Some(&self.rules.load()), &self.keys);
        let rules = Arc::new(Rules { brake_prefix: brake_prefix.map(Arc::from), ..rules });
        telemetry::declare_rules(rules.all.values().map(|rule| (rule.name.clone(), rule.mode)).collect());
        *self.values.lock() = RecentValues::default();
        self.with(|limiter, now| limiter.set_rules(rules.clone(), now));
        self.rules.store(rules);
    }

    pub(crate) fn has_rules(&self) -> bool {
        !self.rules.load().all.is_empty()
    }

    /// `None` if no rule applies. `timeout` says how long the caller's deadline lets it be held.
    pub(crate) async fn arrive<'a>(
        &self,
        request: &LimitRequest<'a, '_>,
        timeout: impl Fn() -> Duration,
    ) -> Option<PendingAdmission<'a>> {
        let (rules, call) = (self.rules.load_full(), request.call);
        let mut previous = Vec::new();
        for (position, write) in call.writes.iter().enumerate().take(MAX_READS) {
            if rules.needs_previous(&self.keys, write, request) {
                previous.resize(position, None);
                previous.push(self.replaced_by(write, timeout()).await);
            }
        }
        let (mut claims, skipped) = rules.claims(&self.keys, &LimitRequest { previous: &previous, ..*request });
        if claims.is_empty() {
            return None;
        }
        report_dropped(skipped);
        if let Some(claim) =
            self.with(|limiter, now| limiter.first_short(&claims, now)).and_then(|at| claims.get_mut(at))
            && let Some(write) = call.writes.get(claim.first_write())
        {
            let mut old = previous.get(claim.first_write()).cloned().flatten();
            // Clients that share one key's budget can be told apart only by the fields that they change.
            if old.is_none() && call.is_plain_swap && claim.bucket.scope == write.key {
                old = self.replaced_by(write, timeout()).await;
            }
            claim.parties = Some(Parties::of(&claim.bucket, write, old.as_ref().map(|(_, value)| &**value)));
        }
        let timeout = timeout();
        let state = self.with(|limiter, now| limiter.arrive(claims, &rules, call, timeout, now));
        Some(PendingAdmission { call, state })
    }

    /// The key's present value. etcd is asked unless the write is a swap of a revision that levee has, or an older one.
    async fn replaced_by(&self, write: &WriteOp, timeout: Duration) -> Option<StoredValue> {
        let latest = self.values.lock().before(&write.key, i64::MAX);
        if latest.as_ref().zip(write.expected_revision).is_some_and(|((known, _), expected)| *known >= expected) {
            return latest;
        }
        let read = self.reader.get()?(write.key.clone());
        let (revision, value) = tokio::time::timeout(READ_TIMEOUT.min(timeout / 2), read).await.ok()??;
        self.values.lock().add(&write.key, revision, &value, false);
        Some((revision, value))
    }

    /// Notes a commit that passed through this gate, whether or not a rule applied to it.
    pub(crate) fn committed(&self, write: &WriteOp, revision: i64) {
        let mut values = self.values.lock();
        if values.has(&write.key) {
            values.add(&write.key, revision, write.value.as_deref().unwrap_or_default(), true);
            drop(values);
            self.with(|limiter, now| limiter.committed(Some((&write.key, revision)), now));
        }
    }

    /// By the rule's name.
    pub(crate) fn demand(&self) -> BTreeMap<String, Demand> {
        self.limiter.lock().demand.iter().map(|(name, demand)| (name.to_string(), *demand)).collect()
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
        let Write { key, range_end, operation, value, revision, previous_value, .. } = commit;
        let (rules, revision, mut call) = (self.rules.load(), revision.unwrap_or_default(), Call::default());
        let write =
            WriteOp { key, range_end, operation, value, expected_revision: None, leased: false, position: None };
        call.writes.push(write.clone());
        let request = LimitRequest { call: &call, previous: &[], quota_share, only_allocates: &|_| true };
        let needs_previous = rules.needs_previous(&self.keys, &write, &request);
        let mut values = self.values.lock();
        let previous = previous_value.map(|value| (revision, value)).or_else(|| values.before(&write.key, revision));
        if needs_previous || values.has(&write.key) {
            values.add(&write.key, revision, write.value.as_deref().unwrap_or_default(), false);
        }
        drop(values);
        let (claims, _) = rules.claims(&self.keys, &LimitRequest { previous: &[previous], ..request });
        if !claims.is_empty() || needs_previous {
            self.with(|limiter, now| {
                limiter.charge_other(&claims, now);
                limiter.committed(Some((&write.key, revision)), now);
            });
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

/// Counts the decisions in the metrics.
fn count(decisions: Vec<RuleDecision>, call: &Call) -> Vec<Limited> {
    for RuleDecision { limited, write } in &decisions {
        let Some(write) = call.writes.get(*write) else { continue };
        // Each create has a key of its own, so only its owner says whose it is.
        let created = write.value.as_ref().filter(|_| write.operation == Operation::Create);
        telemetry::count_decision(limited, &write.key, created.and_then(|value| fields::meta(value).ok()?.owner));
    }
    decisions.into_iter().map(|decision| decision.limited).collect()
}
