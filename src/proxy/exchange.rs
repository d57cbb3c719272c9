//! One call on its way through the stack, and how it ended.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use h2::client::SendRequest;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::Proxy;
use super::admit::LastBitmap;
use super::request::{Share, Uploads};
use crate::model::{Limited, Mode, Operation, Outcome};
use crate::net::Lender;
use crate::wire::Method;
use crate::wire::call::{Call, Fate, WriteOp};
use crate::wire::grpc::Closing;
use crate::wire::reply::Answer;

/// The rest of the stack.
pub(super) trait Next:
    tower::Service<Box<Exchange>, Response = Ended, Error = Infallible, Future: Send> + Copy + Send + 'static
{
}

impl<S> Next for S where
    S: tower::Service<Box<Exchange>, Response = Ended, Error = Infallible, Future: Send> + Copy + Send + 'static
{
}

/// What the calls of one connection share.
pub(super) struct Link {
    pub(super) proxy: Arc<Proxy>,
    pub(super) etcd: SendRequest<Bytes>,
    pub(super) etcd_socket: Lender,
    /// Cancel to close the client's connection.
    pub(super) broken: CancellationToken,
    pub(super) last_bitmap: LastBitmap,
    pub(super) uploads: Uploads,
}

impl Link {
    pub(super) fn new(proxy: Arc<Proxy>, etcd: SendRequest<Bytes>, etcd_socket: Lender) -> Self {
        Self {
            proxy,
            etcd,
            etcd_socket,
            broken: CancellationToken::new(),
            last_bitmap: LastBitmap::default(),
            uploads: Uploads::default(),
        }
    }
}

pub(super) struct Exchange {
    pub(super) link: Arc<Link>,
    pub(super) head: http::request::Parts,
    /// The start of the request's body, already taken from `upload`.
    pub(super) taken: Bytes,
    pub(super) share: Share,
    pub(super) upload: RecvStream,
    pub(super) client: Client,
    pub(super) started: Instant,
    pub(super) endless: bool,
    /// Set by inspect if it understood the request.
    pub(super) call: Option<(Method, Arc<Call>)>,
}

impl Exchange {
    pub(super) fn new(
        link: Arc<Link>,
        request: http::Request<RecvStream>,
        respond: SendResponse<Bytes>,
        endless: bool,
    ) -> Box<Self> {
        let (head, upload) = request.into_parts();
        let client = Client { respond, answered: false };
        let (taken, share, started) = (Bytes::new(), Share::default(), Instant::now());
        Box::new(Self { link, head, taken, share, upload, client, started, endless, call: None })
    }

    pub(super) fn writing_call(&self) -> Option<Arc<Call>> {
        self.call.as_ref().filter(|(_, call)| !call.writes.is_empty()).map(|(_, call)| call.clone())
    }
}

/// The client's side of a stream.
pub(super) struct Client {
    pub(super) respond: SendResponse<Bytes>,
    /// Set once the reply's last frame is queued.
    pub(super) answered: bool,
}

impl Client {
    /// Ends when the client cancels the call or disconnects. Only for use before a reply has begun.
    pub(super) async fn left(&mut self) {
        _ = poll_fn(|cx| self.respond.poll_reset(cx)).await;
    }

    /// Answers with a status of levee's own.
    pub(super) fn answer(&mut self, status: Status) {
        self.answered = self.respond.send_response(status.into_http(), true).is_ok();
    }
}

impl Drop for Client {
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

/// By default, nothing is known.
#[derive(Debug, Default)]
pub(super) struct Ended {
    pub(super) delivery: Delivery,
    /// etcd's own status.
    pub(super) status: Option<Closing>,
    pub(super) answer: Option<Answer>,
    pub(super) reply_bytes: u64,
    pub(super) limited: Vec<Limited>,
    pub(super) shielded: Option<Mode>,
}

impl Ended {
    pub(super) fn undelivered(delivery: Delivery) -> Self {
        Self { delivery, ..Self::default() }
    }

    /// `None` for the fallback of a compare that held.
    pub(super) fn outcome(&self, call: &Call, write: &WriteOp) -> Option<Outcome> {
        let Some(answer) = &self.answer else {
            return Some(match self.delivery {
                Delivery::Refused => Outcome::Refused,
                Delivery::Sent if self.status != Some(Closing::TurnedDown) => Outcome::Unknown,
                Delivery::Sent | Delivery::Unsent => Outcome::Failed,
            });
        };
        match call.fate(write.place, answer) {
            // Deleting nothing makes no revision.
            Fate::Ran(answer) if write.operation == Operation::Delete && !answer.found => Some(Outcome::Conflict),
            Fate::Ran(_) => Some(Outcome::Committed),
            Fate::Lost => Some(Outcome::Conflict),
            Fate::NotNeeded => None,
            Fate::Unanswered => Some(Outcome::Unknown),
        }
    }
}
