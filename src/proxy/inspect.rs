//! Works out what a call asks, and once it has ended, counts it and tells the analysis.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use foldhash::HashSet;
use metrics::{Histogram, histogram};
use strum::{EnumCount, VariantArray};
use tonic::Status;
use tower::{Layer, Service, ServiceExt};

use super::exchange::{CallFuture, CallResult, CallService, Delivery, Exchange};
use super::request::{self, RequestBudget};
use super::tap::{Tap, Taps};
use crate::kube::key::printable_cut;
use crate::model::{Event, Mode, Observation, Outcome, Read, Revocation, Source, Write};
use crate::queue::ObservationQueue;
use crate::telemetry::{self, TrafficCounters, metric};
use crate::wire::call::{self, Call, OpResult, ReadOp, WriteOp};
use crate::wire::grpc::StatusClass;
use crate::wire::protobuf::{self, Value};
use crate::wire::{Method, WATCH_PATH, decoded_path};

const MAX_ERROR_BYTES: usize = 256;
/// Under the 2 s after which the apiserver's probes give up.
const SLOW_CALL: Duration = Duration::from_millis(1500);
/// A larger reply may be slow because its client is.
const SMALL_REPLY_BYTES: u64 = 32 << 10;

#[derive(Clone)]
pub(super) struct InspectLayer {
    budget: RequestBudget,
    taps: Arc<Taps>,
    traffic: TrafficCounters,
    observations: ObservationQueue,
    bypass: Arc<AtomicBool>,
    /// By method.
    durations: [Histogram; Method::COUNT],
}

impl InspectLayer {
    pub(super) fn new(
        budget: RequestBudget,
        traffic: TrafficCounters,
        observations: ObservationQueue,
        bypass: Arc<AtomicBool>,
    ) -> Self {
        let duration =
            |index| histogram!(metric::REQUEST_DURATION_SECONDS, "method" => <&str>::from(Method::VARIANTS[index]));
        let taps = Arc::new(Taps::new(observations.clone(), traffic.clone()));
        Self { budget, taps, traffic, observations, bypass, durations: std::array::from_fn(duration) }
    }
}

impl<S> Layer<S> for InspectLayer {
    type Service = Inspect<S>;

    fn layer(&self, inner: S) -> Inspect<S> {
        Inspect { state: Arc::new(self.clone()), inner }
    }
}

#[derive(Clone)]
pub(super) struct Inspect<S> {
    state: Arc<InspectLayer>,
    inner: S,
}

impl<S: CallService> Service<Box<Exchange>> for Inspect<S> {
    type Response = CallResult;
    type Error = Infallible;
    type Future = CallFuture;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut exchange: Box<Exchange>) -> CallFuture {
        let inspects = !self.state.bypass.load(Ordering::Relaxed);
        let path = decoded_path(exchange.head.uri.path());
        if inspects && path == WATCH_PATH {
            exchange.tap = Some(Tap::new(self.state.taps.clone()));
        }
        match Method::from_path(&path).filter(|_| inspects) {
            Some(method) => Box::pin(self.clone().inspect(exchange, method)),
            None => match &*path {
                "/etcdserverpb.Lease/LeaseGrant" => Box::pin(self.clone().lease(exchange, true)),
                "/etcdserverpb.Lease/LeaseRevoke" => Box::pin(self.clone().lease(exchange, false)),
                _ => self.inner.call(exchange),
            },
        }
    }
}

impl<S: CallService> Inspect<S> {
    async fn lease(self, mut exchange: Box<Exchange>, is_grant: bool) -> Result<CallResult, Infallible> {
        // A grant's time to live, or the lease to revoke.
        let number = match request::read(&mut exchange, &self.state.budget).await {
            Ok(message) => {
                protobuf::request_fields(&message).map_while(Result::ok).fold(0, |last, field| match field {
                    (1, Value::Varint(number)) => number,
                    _ => last,
                })
            }
            Err(request::Error::Oversized | request::Error::Malformed) => 0,
            Err(error) => return Ok(give_up(&mut exchange, error)),
        };
        // The reply to a revocation has only a header, like that to a Put.
        exchange.call = (!is_grant).then(|| (Method::Put, Arc::default()));
        let sent = SystemTime::now();
        let result = self.inner.oneshot(exchange).await?;
        let is_done = result.status == Some(StatusClass::Ok);
        if is_done {
            let ttl = is_grant.then(|| Duration::from_secs(number.cast_signed().max(0).cast_unsigned()));
            self.state.observations.push(Observation::now(Event::Lease { ttl }));
        }
        if !is_grant {
            let outcome = if is_done { Outcome::Committed } else { result.unanswered_outcome() };
            let revision = result.answer.as_ref().map(|answer| answer.revision);
            let revocation = Revocation { lease: number, outcome, revision, sent };
            self.state.observations.push(Observation::now(Event::Revoked(revocation)));
        }
        Ok(result)
    }

    async fn inspect(self, mut exchange: Box<Exchange>, method: Method) -> Result<CallResult, Infallible> {
        let started = exchange.started;
        let parsed = request::read(&mut exchange, &self.state.budget).await.and_then(|message| {
            Call::parse(method, message).map_err(|error| match error {
                call::Error::Malformed => request::Error::Malformed,
                call::Error::TooComplex => request::Error::Oversized,
            })
        });
        match parsed {
            Ok(call) => {
                let call = Arc::new(call);
                exchange.call = Some((method, call.clone()));
                let mut report = Report {
                    sinks: &self.state,
                    method,
                    call,
                    started,
                    received: Instant::now(),
                    result: CallResult::default(),
                };
                report.result = self.inner.oneshot(exchange).await?;
                // Nothing outside this layer needs to know more.
                return Ok(CallResult::default());
            }
            Err(request::Error::Oversized) => telemetry::unparsed("oversized_request"),
            Err(request::Error::Malformed) => telemetry::unparsed("request"),
            Err(error) => return Ok(give_up(&mut exchange, error)),
        }
        let result = self.inner.oneshot(exchange).await?;
        if !matches!(method, Method::Range | Method::RangeStream) && result.unanswered_outcome() == Outcome::Unknown {
            self.state.observations.push(Observation::now(Event::Unparsed));
        }
        Ok(result)
    }
}

/// Ends a call whose request never arrived whole.
fn give_up(exchange: &mut Exchange, error: request::Error) -> CallResult {
    if !matches!(error, request::Error::ClientLeft) {
        exchange.client.answer(Status::unavailable("levee: the request stopped arriving, and was not forwarded"));
    }
    CallResult::undelivered(Delivery::Unsent)
}

/// Reports when dropped, so that a write cut short by a shutdown is still recorded, as unknown.
struct Report<'a> {
    sinks: &'a InspectLayer,
    method: Method,
    call: Arc<Call>,
    started: Instant,
    /// When the whole request had arrived.
    received: Instant,
    result: CallResult,
}

impl Drop for Report<'_> {
    fn drop(&mut self) {
        let Self { sinks, method, call, result, .. } = &*self;
        let (at, time) = (Instant::now(), SystemTime::now());
        sinks.durations[*method as usize].record(at - self.started);
        if result.status == Some(StatusClass::Ok) && result.answer.is_none() && *method != Method::RangeStream {
            telemetry::unparsed("reply");
        }
        let held = result.limited.iter().filter(|it| it.mode == Mode::Enforce).map(|it| it.delay).max();
        let waited = (at - self.received).saturating_sub(held.unwrap_or_default());
        let is_small =
            || result.reply_bytes <= SMALL_REPLY_BYTES && call.reads.iter().all(|op| op.range_end.is_empty());
        if waited >= SLOW_CALL && result.delivery == Delivery::Sent && is_small() {
            let answered = matches!(result.status, Some(StatusClass::Ok | StatusClass::Rejected));
            sinks.observations.push(Observation { at, time, event: Event::Slow { waited, answered } });
        }
        let (mut keys, mut is_later) = (HashSet::default(), false);
        for op in &call.writes {
            // With no answer, a key that both branches write is still one write.
            if result.answer.is_none() && !keys.insert(&op.key) {
                continue;
            }
            if let Some(write) = self.write(op, is_later) {
                is_later = true;
                sinks.traffic.write(&write);
                sinks.observations.push(Observation { at, time, event: Event::Write(write) });
            }
        }
        // The get in a swap's failure branch belongs to that write, and is not counted as a read.
        for read in call.reads.iter().filter(|_| call.writes.is_empty()).filter_map(|op| self.read(op)) {
            sinks.traffic.read(&read);
            sinks.observations.push(Observation { at, time, event: Event::Read(read) });
        }
    }
}

impl Report<'_> {
    fn write(&self, op: &WriteOp, is_later_in_txn: bool) -> Option<Write> {
        let outcome = self.result.outcome(&self.call, op)?;
        let committed = outcome == Outcome::Committed;
        let value = op.value.as_ref().filter(|_| committed);
        let keep = self.share_or_copy(op.key.len() + value.map_or(0, Bytes::len));
        Some(Write {
            key: keep(&op.key),
            range_end: keep(&op.range_end),
            operation: op.operation,
            outcome,
            source: Source::Proxy,
            value: value.map(keep),
            value_bytes: op.value_bytes(),
            revision: self.result.answer.as_ref().filter(|_| committed).map(|answer| answer.revision),
            previous_revision: op.expected_revision,
            previous_value: None,
            limited: self.result.limited.iter().take(if is_later_in_txn { 1 } else { usize::MAX }).cloned().collect(),
            is_later_in_txn,
            deleted: match self.result.answer.as_ref().map(|answer| self.call.op_result(op.position, answer)) {
                Some(OpResult::Ran(answer)) if !op.range_end.is_empty() => Some(answer.deleted),
                _ => None,
            },
            leased: op.leased,
            shielded: self.result.shielded,
            error: self.result.error.as_ref().map(|text| printable_cut(text.as_bytes(), MAX_ERROR_BYTES).into()),
        })
    }

    fn read(&self, op: &ReadOp) -> Option<Read> {
        let (found, reply_bytes) =
            match self.result.answer.as_ref().map(|answer| self.call.op_result(op.position, answer)) {
                Some(OpResult::Ran(answer)) => (answer.found, answer.bytes),
                None if op.position.is_none() && self.result.reply_bytes > 0 => (true, self.result.reply_bytes),
                _ => return None,
            };
        let keep = self.share_or_copy(op.key.len() + op.range_end.len());
        let missed = !found && op.range_end.is_empty();
        Some(Read { key: keep(&op.key), range_end: keep(&op.range_end), missed, reply_bytes })
    }

    /// Copies small fields out of a large request, so that they do not keep its whole buffer alive in the queue.
    fn share_or_copy(&self, kept: usize) -> fn(&Bytes) -> Bytes {
        if self.call.message_bytes() <= kept + kept / 8 + 256 {
            Bytes::clone
        } else {
            |part| Bytes::copy_from_slice(part)
        }
    }
}
