//! Lets a write pass, holds it or refuses it, as the rules say.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use tonic::Status;
use tower::{Layer, Service, ServiceExt};

use super::exchange::{CallFuture, CallResult, CallService, Delivery, Exchange};
use crate::kube::bitmap;
use crate::limit::{Admission, Gate, LimitRequest};
use crate::model::{EtcdStatus, Mode, Outcome};
use crate::wire::call::{Call, WriteOp};
use crate::wire::grpc;

/// The part of a caller's time that is kept for the answer to reach it.
const DEADLINE_MARGIN: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct AdmitLayer {
    pub(super) gate: Arc<Gate>,
    pub(super) cluster: watch::Receiver<EtcdStatus>,
}

impl<S> Layer<S> for AdmitLayer {
    type Service = Admit<S>;

    fn layer(&self, inner: S) -> Admit<S> {
        Admit { state: Arc::new(self.clone()), last_bitmap: Arc::default(), inner }
    }
}

#[derive(Clone)]
pub(super) struct Admit<S> {
    state: Arc<AdmitLayer>,
    last_bitmap: Arc<LastBitmap>,
    inner: S,
}

impl<S: CallService> Service<Box<Exchange>> for Admit<S> {
    type Response = CallResult;
    type Error = Infallible;
    type Future = CallFuture;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, exchange: Box<Exchange>) -> CallFuture {
        match exchange.writing_call().filter(|_| self.state.gate.has_rules()) {
            Some(call) => Box::pin(self.clone().admit(exchange, call)),
            None => self.inner.call(exchange),
        }
    }
}

impl<S: CallService> Admit<S> {
    async fn admit(self, mut exchange: Box<Exchange>, call: Arc<Call>) -> Result<CallResult, Infallible> {
        let AdmitLayer { gate, cluster } = &*self.state;
        let quota_share = cluster.borrow().quota_share();
        let (timeout, started) = (grpc::timeout(&exchange.head.headers), exchange.started);
        let max_wait = || {
            let usable = timeout.map_or(Duration::MAX, |timeout| timeout - DEADLINE_MARGIN.min(timeout / 2));
            usable.saturating_sub(started.elapsed())
        };
        let last_bitmap = &self.last_bitmap;
        let only_allocates = |write: &WriteOp| last_bitmap.only_allocates(write);
        let request = LimitRequest { call: &call, previous: &[], quota_share, only_allocates: &only_allocates };
        let arrival = gate.arrive(&request, max_wait).await;

        let (mut ticket, mut limited) = (None, Vec::new());
        if let Some(arrival) = arrival {
            let admission;
            (admission, limited) = gate.admit(arrival, exchange.client.left()).await;
            match admission {
                Admission::Pass(paid) => ticket = Some(paid),
                Admission::ClientLeft => {
                    return Ok(CallResult { limited, ..CallResult::undelivered(Delivery::Unsent) });
                }
                Admission::Refuse(why) => {
                    exchange.client.answer(Status::resource_exhausted(why));
                    return Ok(CallResult { limited, ..CallResult::undelivered(Delivery::Refused) });
                }
            }
        }

        let result = self.inner.oneshot(exchange).await?;
        let commit = call.writes.iter().find(|write| result.outcome(&call, write) == Some(Outcome::Committed));
        let commit = commit.zip(result.answer.as_ref().map(|answer| answer.revision));
        if let Some((write, revision)) = commit {
            self.last_bitmap.committed(write, revision);
            gate.committed(write, revision);
        }
        if let Some(ticket) = ticket {
            let sent = result.delivery == Delivery::Sent;
            let outcomes: Vec<_> =
                call.writes.iter().map(|write| result.outcome(&call, write).filter(|_| sent)).collect();
            let commit = commit.map(|(write, revision)| (write.key.as_ref(), revision));
            gate.settle(ticket, &outcomes, sent && result.shielded != Some(Mode::Enforce), commit);
        }
        Ok(CallResult { limited, ..result })
    }
}

/// The bitmap that this connection last committed, to tell an allocation from a release or a repair. It is kept only
/// once a rule has asked. An allocator's first write, its repair at start-up, finds none and so is never limited.
#[derive(Default)]
struct LastBitmap(Mutex<Option<KeptBitmap>>);

struct KeptBitmap {
    key: Vec<u8>,
    committed: Option<(i64, Bytes)>,
}

impl LastBitmap {
    fn only_allocates(&self, write: &WriteOp) -> bool {
        let mut kept = self.0.lock();
        let kept = match kept.take().filter(|kept| kept.key == write.key) {
            Some(same) => kept.insert(same),
            None => kept.insert(KeptBitmap { key: write.key.to_vec(), committed: None }),
        };
        let (Some((revision, old)), Some(new)) = (&kept.committed, &write.value) else { return false };
        write.expected_revision.is_none_or(|expected| expected == *revision) && bitmap::takes_one(old, new)
    }

    fn committed(&self, write: &WriteOp, revision: i64) {
        if let Some(kept) = self.0.lock().as_mut().filter(|kept| kept.key == write.key) {
            kept.committed = write.value.clone().map(|value| (revision, value));
        }
    }
}
