//! One call on its way through the stack, and how it ended.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use tokio::sync::OwnedSemaphorePermit;
use tonic::Status;
use tower::Service;

use super::stalls::Stall;
use super::tap::Tap;
use crate::model::{Limited, Mode, Operation, Outcome};
use crate::wire::call::{Call, OpResult, WriteOp};
use crate::wire::grpc::StatusClass;
use crate::wire::reply::Answer;
use crate::wire::{self, Method};

pub(super) type CallFuture = Pin<Box<dyn Future<Output = Result<CallResult, Infallible>> + Send>>;

/// Any stage of the stack. Every stage answers the client itself, so none can fail. All have one type of future,
/// so a layer that has nothing to do for a call returns its inner service's future and allocates nothing.
pub(super) trait CallService:
    Service<Box<Exchange>, Response = CallResult, Error = Infallible, Future = CallFuture> + Clone + Send + Sync + 'static
{
}

impl<S: Clone + Send + Sync + 'static> CallService for S where
    S: Service<Box<Exchange>, Response = CallResult, Error = Infallible, Future = CallFuture>
{
}

pub(super) struct Exchange {
    pub(super) head: http::request::Parts,
    /// The start of the request's body, already taken from `upload`.
    pub(super) buffered: Bytes,
    pub(super) reservation: Reservation,
    pub(super) upload: RecvStream,
    pub(super) client: ClientStream,
    pub(super) started: Instant,
    pub(super) long_lived: bool,
    /// Set by inspect on a watch.
    pub(super) tap: Option<Box<Tap>>,
    /// Set by inspect if it understood the request.
    pub(super) call: Option<(Method, Arc<Call>)>,
}

impl Exchange {
    pub(super) fn new(request: http::Request<RecvStream>, respond: SendResponse<Bytes>) -> Box<Self> {
        let (head, upload) = request.into_parts();
        let client = ClientStream { respond, answered: false };
        let (buffered, reservation, started) = (Bytes::new(), Reservation::default(), Instant::now());
        let long_lived = wire::is_long_lived(head.uri.path());
        Box::new(Self { head, buffered, reservation, upload, client, started, long_lived, tap: None, call: None })
    }

    pub(super) fn writing_call(&self) -> Option<Arc<Call>> {
        self.call.as_ref().filter(|(_, call)| !call.writes.is_empty()).map(|(_, call)| call.clone())
    }
}

/// Where a request's memory is counted. Released when etcd begins to answer, so that a client that reads no replies
/// cannot starve the others.
#[derive(Default)]
pub(super) struct Reservation {
    pub(super) received: Option<OwnedSemaphorePermit>,
    pub(super) inflated: Option<OwnedSemaphorePermit>,
    /// Takes the place of `received` once the client has paused.
    pub(super) stall: Option<Stall>,
}

/// The client's side of a stream.
pub(super) struct ClientStream {
    pub(super) respond: SendResponse<Bytes>,
    /// Set once the reply's last frame is queued.
    pub(super) answered: bool,
}

impl ClientStream {
    /// Ends when the client cancels the call or disconnects. Only for use before a reply has begun.
    pub(super) async fn left(&mut self) {
        _ = poll_fn(|cx| self.respond.poll_reset(cx)).await;
    }

    /// Answers with a status of levee's own.
    pub(super) fn answer(&mut self, status: Status) {
        self.answered = self.respond.send_response(status.into_http(), true).is_ok();
    }
}

impl Drop for ClientStream {
    fn drop(&mut self) {
        // Left to itself h2 would send CANCEL, and on that etcd's client sends a write again.
        if !self.answered {
            self.respond.send_reset(Reason::INTERNAL_ERROR);
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Delivery {
    /// etcd may have got the request.
    #[default]
    Sent,
    Unsent,
    /// A rule kept it back.
    Refused,
}

/// How a call ended. The default means that it was sent and no reply came.
#[derive(Debug, Default)]
pub(super) struct CallResult {
    pub(super) delivery: Delivery,
    /// etcd's own status.
    pub(super) status: Option<StatusClass>,
    /// The message that came with it.
    pub(super) error: Option<http::HeaderValue>,
    pub(super) answer: Option<Answer>,
    pub(super) reply_bytes: u64,
    pub(super) limited: Vec<Limited>,
    pub(super) shielded: Option<Mode>,
}

impl CallResult {
    pub(super) fn undelivered(delivery: Delivery) -> Self {
        Self { delivery, ..Self::default() }
    }

    /// What became of a write whose reply levee has not read.
    pub(super) fn unanswered_outcome(&self) -> Outcome {
        match self.delivery {
            Delivery::Refused => Outcome::Refused,
            Delivery::Sent if self.status != Some(StatusClass::Rejected) => Outcome::Unknown,
            Delivery::Sent | Delivery::Unsent => Outcome::Failed,
        }
    }

    /// `None` for a write in the failure branch of a Txn that succeeded.
    pub(super) fn outcome(&self, call: &Call, write: &WriteOp) -> Option<Outcome> {
        let Some(answer) = &self.answer else { return Some(self.unanswered_outcome()) };
        match call.op_result(write.position, answer) {
            // Deleting nothing makes no revision.
            OpResult::Ran(answer) if write.operation == Operation::Delete && !answer.found => Some(Outcome::Conflict),
            OpResult::Ran(_) => Some(Outcome::Committed),
            OpResult::Lost => Some(Outcome::Conflict),
            OpResult::NotNeeded => None,
            OpResult::Unanswered => Some(Outcome::Unknown),
        }
    }
}
