//! Keeps swaps that are bound to fail out of Raft, by sending etcd only their compare and their get.
//! The client gets etcd's own reply; in any doubt the original is forwarded.

use std::convert::Infallible;

use bytes::Bytes;
use h2::client::SendRequest;
use http::{HeaderMap, HeaderName, Request, Response};
use tower::ServiceExt;

use super::exchange::{Client, Delivery, Ended, Exchange, Next};
use crate::limit::shield::{Plan, SwapTracker};
use crate::model::{Mode, Outcome};
use crate::wire::Method;
use crate::wire::call::Call;
use crate::wire::grpc::{self, Closing};
use crate::wire::reply::{Answer, ReplyReader};

/// A probe's reply holds one stored value.
const MAX_REPLY_BYTES: usize = 16 << 20;
/// Where etcd's clients put their auth token.
static TOKEN: HeaderName = HeaderName::from_static("token");

pub(super) async fn shield(mut exchange: Box<Exchange>, next: impl Next) -> Result<Ended, Infallible> {
    let Some(call) = exchange.writing_call() else {
        // Auth may be turned on, or an alarm raised, before the next health check shows it.
        if matches!(exchange.head.uri.path(), "/etcdserverpb.Auth/AuthEnable" | "/etcdserverpb.Maintenance/Alarm") {
            exchange.link.proxy.shield.etcd_failed();
        }
        return next.oneshot(exchange).await;
    };
    let link = exchange.link.clone();
    let (parts, shield) = (&link.proxy.parts, &link.proxy.shield);
    let enabled = parts.config.borrow().shield.enabled;
    let swap = call
        .writes
        .first()
        .filter(|_| call.is_plain_swap)
        .and_then(|write| Some((&write.key, write.expected_revision?)));
    let swap = swap.filter(|_| {
        let (cluster, headers) = (parts.cluster.borrow(), &exchange.head.headers);
        let no_auth = !headers.contains_key(&TOKEN) && !headers.contains_key(http::header::AUTHORIZATION);
        no_auth && (!enabled || cluster.auth_enabled == Some(false)) && shield.may_act(call.message_bytes(), &cluster)
    });
    let plan = match swap {
        Some((key, expected)) if enabled => Some(Box::pin(shield.plan_in_turn(key, expected)).await),
        Some((key, expected)) => Some(shield.plan(key, expected)),
        None => None,
    };
    let doomed = matches!(plan, Some(Plan::Doomed));

    if let Some((key, expected)) = swap.filter(|_| enabled && doomed) {
        let Exchange { head, client, .. } = &mut *exchange;
        let probe = tokio::select! {
            biased;
            () = client.left() => return Ok(Ended::undelivered(Delivery::Unsent)),
            probe = Box::pin(Probe::send(link.etcd.clone(), head, call.read_only())) => probe,
        };
        match probe {
            Some(probe) if probe.answer.succeeded => shield.still_at(key, expected),
            Some(probe) => {
                let ended = probe.deliver(client);
                learn(shield, &call, &ended);
                return Ok(ended);
            }
            None => {}
        }
    }

    let mut ended = next.oneshot(exchange).await?;
    match (&ended.answer, ended.status) {
        (Some(_), _) => shield.etcd_took(call.message_bytes()),
        (None, Some(_)) => shield.etcd_failed(),
        (None, None) => {}
    }
    learn(shield, &call, &ended);
    if doomed && !enabled && ended.answer.as_ref().is_some_and(|answer| !answer.succeeded) {
        ended.shielded = Some(Mode::Observe);
    }
    // Rivals go on only now that the outcome is known.
    drop(plan);
    Ok(ended)
}

fn learn(shield: &SwapTracker, call: &Call, ended: &Ended) {
    let Some(answer) = &ended.answer else { return };
    for write in call.writes.iter().filter(|write| write.range_end.is_empty()) {
        match (ended.outcome(call, write), answer.answers.first()) {
            (Some(Outcome::Committed), _) => shield.reached(&write.key, answer.revision),
            (Some(Outcome::Conflict), Some(get)) if call.is_plain_swap => {
                shield.reached(&write.key, if get.found { get.mod_revision } else { answer.revision });
            }
            _ => {}
        }
    }
}

/// etcd's whole, successful reply to the read-only Txn.
struct Probe {
    head: http::response::Parts,
    body: Bytes,
    trailers: HeaderMap,
    answer: Answer,
}

impl Probe {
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
        let trailers = stream.trailers().await.ok()?.filter(|trailers| grpc::closing(trailers) == Some(Closing::Ok))?;
        Some(Self { head, body: body.into(), trailers, answer: reader.finish().0? })
    }

    fn deliver(self, client: &mut Client) -> Ended {
        let sent = client.respond.send_response(Response::from_parts(self.head, ()), false).and_then(|mut stream| {
            stream.send_data(self.body, false)?;
            stream.send_trailers(self.trailers)
        });
        client.answered = sent.is_ok();
        Ended {
            status: Some(Closing::Ok),
            answer: Some(self.answer),
            shielded: Some(Mode::Enforce),
            ..Ended::default()
        }
    }
}
