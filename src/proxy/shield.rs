//! Keeps swaps that are bound to fail out of Raft, by sending etcd only their compare and their get.
//! The client gets etcd's own reply. If that read fails, or its compare holds, the original is forwarded.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use h2::client::SendRequest;
use http::{HeaderMap, HeaderName, Request, Response};
use tokio::sync::watch;
use tower::{Layer, Service, ServiceExt};

use super::exchange::{CallFuture, CallResult, CallService, ClientStream, Delivery, Exchange};
use super::swaps::{Plan, SwapTracker};
use crate::config::Live;
use crate::model::{EtcdStatus, Mode, Outcome};
use crate::wire::Method;
use crate::wire::call::Call;
use crate::wire::grpc::{self, StatusClass};
use crate::wire::reply::{Answer, ReplyReader};

/// The read-only Txn's reply holds one stored value.
const MAX_REPLY_BYTES: usize = 16 << 20;
/// Where etcd's clients put their auth token.
static TOKEN: HeaderName = HeaderName::from_static("token");

#[derive(Clone)]
pub(super) struct ShieldLayer {
    pub(super) swaps: Arc<SwapTracker>,
    pub(super) config: Live,
    pub(super) cluster: watch::Receiver<EtcdStatus>,
    /// For the read-only Txn, whose reply must be seen whole before the client gets any of it.
    pub(super) etcd: SendRequest<Bytes>,
}

impl<S> Layer<S> for ShieldLayer {
    type Service = Shield<S>;

    fn layer(&self, inner: S) -> Shield<S> {
        Shield { state: Arc::new(self.clone()), inner }
    }
}

#[derive(Clone)]
pub(super) struct Shield<S> {
    state: Arc<ShieldLayer>,
    inner: S,
}

impl<S: CallService> Service<Box<Exchange>> for Shield<S> {
    type Response = CallResult;
    type Error = Infallible;
    type Future = CallFuture;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, exchange: Box<Exchange>) -> CallFuture {
        if let Some(call) = exchange.writing_call() {
            return Box::pin(self.clone().shield(exchange, call));
        }
        // These may turn auth on or raise an alarm, which the next health check would show too late.
        if matches!(exchange.head.uri.path(), "/etcdserverpb.Auth/AuthEnable" | "/etcdserverpb.Maintenance/Alarm") {
            self.state.swaps.etcd_failed();
        }
        self.inner.call(exchange)
    }
}

impl<S: CallService> Shield<S> {
    async fn shield(self, mut exchange: Box<Exchange>, call: Arc<Call>) -> Result<CallResult, Infallible> {
        let ShieldLayer { swaps, config, cluster, etcd } = &*self.state;
        let enabled = config.borrow().shield.enabled;
        let swap = call
            .writes
            .first()
            .filter(|_| call.is_plain_swap)
            .and_then(|write| Some((&write.key, write.expected_revision?)));
        let swap = swap.filter(|_| {
            let (cluster, headers) = (cluster.borrow(), &exchange.head.headers);
            let no_auth = !headers.contains_key(&TOKEN) && !headers.contains_key(http::header::AUTHORIZATION);
            no_auth
                && (!enabled || cluster.auth_enabled == Some(false))
                && swaps.may_act(call.message_bytes(), &cluster)
        });
        let plan = match swap {
            Some((key, expected)) if enabled => Some(Box::pin(swaps.plan_in_turn(key, expected)).await),
            Some((key, expected)) => Some(swaps.plan(key, expected)),
            None => None,
        };
        let doomed = matches!(plan, Some(Plan::Doomed));

        if let Some((key, expected)) = swap.filter(|_| enabled && doomed) {
            let Exchange { head, client, .. } = &mut *exchange;
            let reply = tokio::select! {
                biased;
                () = client.left() => return Ok(CallResult::undelivered(Delivery::Unsent)),
                reply = Box::pin(ReadOnlyReply::send(etcd.clone(), head, call.read_only())) => reply,
            };
            match reply {
                Some(reply) if reply.answer.succeeded => swaps.still_at(key, expected),
                Some(reply) => {
                    let result = reply.deliver(client);
                    learn(swaps, &call, &result);
                    return Ok(result);
                }
                None => {}
            }
        }

        let mut result = self.inner.oneshot(exchange).await?;
        match (&result.answer, result.status) {
            (Some(_), _) => swaps.etcd_took(call.message_bytes()),
            (None, Some(_)) => swaps.etcd_failed(),
            (None, None) => {}
        }
        learn(swaps, &call, &result);
        if doomed && !enabled && result.answer.as_ref().is_some_and(|answer| !answer.succeeded) {
            result.shielded = Some(Mode::Observe);
        }
        // Other swaps from the same revision have waited for this outcome.
        drop(plan);
        Ok(result)
    }
}

/// Records the revisions that a reply shows its keys to have reached.
fn learn(swaps: &SwapTracker, call: &Call, result: &CallResult) {
    let Some(answer) = &result.answer else { return };
    for write in call.writes.iter().filter(|write| write.range_end.is_empty()) {
        match (result.outcome(call, write), answer.answers.first()) {
            (Some(Outcome::Committed), _) => swaps.reached(&write.key, answer.revision),
            (Some(Outcome::Conflict), Some(get)) if call.is_plain_swap => {
                swaps.reached(&write.key, if get.found { get.mod_revision } else { answer.revision });
            }
            _ => {}
        }
    }
}

/// etcd's whole, successful reply to the read-only Txn.
struct ReadOnlyReply {
    head: http::response::Parts,
    body: Bytes,
    trailers: HeaderMap,
    answer: Answer,
}

impl ReadOnlyReply {
    async fn send(mut etcd: SendRequest<Bytes>, head: &http::request::Parts, message: Bytes) -> Option<Self> {
        let mut head = head.clone();
        head.headers.remove(http::header::CONTENT_LENGTH);
        let (response, mut upload) = etcd.send_request(Request::from_parts(head, ()), false).ok()?;
        upload.send_data(message, true).ok()?;
        let (head, mut stream) = response.await.ok()?.into_parts();
        let (mut body, mut reader) = (Vec::new(), ReplyReader::new(Some(Method::Txn)));
        while let Some(chunk) = stream.data().await {
            let chunk = chunk.ok().filter(|_| body.len() < MAX_REPLY_BYTES)?;
            stream.flow_control().release_capacity(chunk.len()).ok()?;
            reader.feed(&chunk, false);
            body.extend_from_slice(&chunk);
        }
        let trailers =
            stream.trailers().await.ok()?.filter(|trailers| grpc::status_class(trailers) == Some(StatusClass::Ok))?;
        Some(Self { head, body: body.into(), trailers, answer: reader.finish().0? })
    }

    fn deliver(self, client: &mut ClientStream) -> CallResult {
        let sent = client.respond.send_response(Response::from_parts(self.head, ()), false).and_then(|mut stream| {
            stream.send_data(self.body, false)?;
            stream.send_trailers(self.trailers)
        });
        client.answered = sent.is_ok();
        CallResult {
            status: Some(StatusClass::Ok),
            answer: Some(self.answer),
            shielded: Some(Mode::Enforce),
            ..CallResult::default()
        }
    }
}
