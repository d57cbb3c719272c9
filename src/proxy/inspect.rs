//! Works out what a call asks, and once it has ended, counts it and tells the analysis.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use bytes::Bytes;
use foldhash::HashSet;
use tonic::Status;
use tower::ServiceExt;

use super::exchange::{Delivery, Ended, Exchange, Next};
use super::{Proxy, request};
use crate::model::{Event, Observation, Outcome, Read, Source, Write};
use crate::telemetry;
use crate::wire::Method;
use crate::wire::call::{self, Call, Fate, ReadOp, WriteOp};
use crate::wire::grpc::Closing;

pub(super) async fn inspect(mut exchange: Box<Exchange>, next: impl Next) -> Result<Ended, Infallible> {
    let Some(method) = Method::from_path(exchange.head.uri.path()) else { return next.oneshot(exchange).await };
    let (link, started) = (exchange.link.clone(), exchange.started);
    let parsed = request::take(&mut exchange, &link).await.and_then(|message| {
        Call::parse(method, message).map_err(|error| match error {
            call::Error::Malformed => request::Error::Malformed,
            call::Error::TooComplex => request::Error::Oversized,
        })
    });
    match parsed {
        Ok(call) => {
            let call = Arc::new(call);
            exchange.call = Some((method, call.clone()));
            let mut report = Report { proxy: &link.proxy, method, call, started, ended: Ended::default() };
            report.ended = next.oneshot(exchange).await?;
            // Nothing outside this layer needs to know more.
            return Ok(Ended::default());
        }
        Err(request::Error::ClientLeft) => return Ok(Ended::undelivered(Delivery::Unsent)),
        Err(request::Error::Stalled) => {
            exchange.client.answer(Status::unavailable("levee: the request stopped arriving, and was not forwarded"));
            return Ok(Ended::undelivered(Delivery::Unsent));
        }
        Err(request::Error::Oversized) => telemetry::unparsed("oversized_request"),
        Err(request::Error::Malformed) => telemetry::unparsed("request"),
    }
    next.oneshot(exchange).await
}

/// Reports when dropped, so that a write cut short by a shutdown is still recorded, as unknown.
struct Report<'a> {
    proxy: &'a Proxy,
    method: Method,
    call: Arc<Call>,
    started: Instant,
    ended: Ended,
}

impl Drop for Report<'_> {
    fn drop(&mut self) {
        let Self { proxy, method, call, ended, .. } = &*self;
        let (at, time) = (Instant::now(), SystemTime::now());
        proxy.durations[*method as usize].record(at - self.started);
        if ended.status == Some(Closing::Ok) && ended.answer.is_none() && *method != Method::RangeStream {
            telemetry::unparsed("reply");
        }
        let mut keys = HashSet::default();
        for op in &call.writes {
            // With no answer, a key that both branches write is still one write.
            if ended.answer.is_none() && !keys.insert(&op.key) {
                continue;
            }
            if let Some(write) = self.write(op) {
                proxy.parts.traffic.write(&write);
                proxy.parts.observations.push(Observation { at, time, event: Event::Write(write) });
            }
        }
        // The get that comes back with a lost swap is part of that write.
        for read in call.reads.iter().filter(|_| call.writes.is_empty()).filter_map(|op| self.read(op)) {
            proxy.parts.traffic.read(&read);
            proxy.parts.observations.push(Observation { at, time, event: Event::Read(read) });
        }
    }
}

impl Report<'_> {
    fn write(&self, op: &WriteOp) -> Option<Write> {
        let outcome = self.ended.outcome(&self.call, op)?;
        let committed = outcome == Outcome::Committed;
        let value = op.value.as_ref().filter(|_| committed);
        let keep = self.keeper(op.key.len() + value.map_or(0, Bytes::len));
        Some(Write {
            key: keep(&op.key),
            range_end: keep(&op.range_end),
            operation: op.operation,
            outcome,
            source: Source::Proxy,
            value: value.map(keep),
            value_bytes: op.value_bytes(),
            revision: self.ended.answer.as_ref().filter(|_| committed).map(|answer| answer.revision),
            previous_revision: op.expected_revision,
            limited: self.ended.limited.clone(),
            shielded: self.ended.shielded,
        })
    }

    fn read(&self, op: &ReadOp) -> Option<Read> {
        let (found, reply_bytes) = match self.ended.answer.as_ref().map(|answer| self.call.fate(op.place, answer)) {
            Some(Fate::Ran(answer)) => (answer.found, answer.bytes),
            None if op.place.is_none() && self.ended.reply_bytes > 0 => (true, self.ended.reply_bytes),
            _ => return None,
        };
        let keep = self.keeper(op.key.len() + op.range_end.len());
        let missed = !found && op.range_end.is_empty();
        Some(Read { key: keep(&op.key), range_end: keep(&op.range_end), missed, reply_bytes })
    }

    /// Shares the request's buffer only if `kept` bytes are most of it, since the queue counts only those.
    fn keeper(&self, kept: usize) -> fn(&Bytes) -> Bytes {
        if self.call.message_bytes() <= kept + kept / 8 + 256 {
            Bytes::clone
        } else {
            |part| Bytes::copy_from_slice(part)
        }
    }
}
