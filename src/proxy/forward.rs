//! Sends a call to etcd, once, and its reply to the client, at the pace of the slower side.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::client::ResponseFuture;
use h2::{Reason, RecvStream, SendStream};
use http::HeaderMap;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tower::Service;

use super::exchange::{CallFuture, CallResult, ClientStream, Delivery, Exchange};
use super::stalls::{MAX_STALLED_BYTES, Stall, Stalls};
use super::tap::Tap;
use super::upstream::Upstream;
use super::windows::{BUSY_REPLY_WINDOW, MAX_REPLY_WINDOW, REPLY_WINDOW, SEND_BUFFER_BYTES};
use crate::net::{ChunkQueue, WriterHandle};
use crate::wire::grpc::{self, StatusClass};
use crate::wire::reply::ReplyReader;

/// Once stalled calls hold this much, what waits for a client is kept where it can be returned to the system.
const MAP_ABOVE_BYTES: usize = MAX_STALLED_BYTES / 16;
/// Asking h2 for room wakes a call's task a second time. So a long-lived stream asks only for a chunk larger than
/// this, or after this many in a row. What it sends unasked is well within [`SEND_BUFFER_BYTES`].
const SMALL_CHUNK_BYTES: usize = 8 << 10;
const UNASKED_CHUNKS: u8 = 7;

#[derive(Clone)]
pub(super) struct Forward(pub(super) Arc<ForwardState>);

pub(super) struct ForwardState {
    pub(super) etcd: Upstream,
    pub(super) client_socket: WriterHandle,
    pub(super) stalls: Arc<Stalls>,
    /// Cancelled at shutdown, to end long-lived streams.
    pub(super) ending: CancellationToken,
}

impl Service<Box<Exchange>> for Forward {
    type Response = CallResult;
    type Error = Infallible;
    type Future = CallFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, exchange: Box<Exchange>) -> CallFuture {
        Box::pin(self.clone().forward(exchange))
    }
}

impl Forward {
    async fn forward(self, exchange: Box<Exchange>) -> Result<CallResult, Infallible> {
        let ForwardState { etcd, ending, .. } = &*self.0;
        let Exchange { mut head, buffered, mut reservation, upload, mut client, long_lived, tap, call, .. } = *exchange;
        let complete = upload.is_end_stream();
        grpc::leave_timeout_unindexed(&mut head.headers);
        let mut zero_copy = etcd.socket.zero_copy(&buffered);
        let request = http::Request::from_parts(head, ());
        let Ok((response, mut to_etcd)) = etcd.sender.clone().send_request(request, false) else {
            client.respond.send_reset(Reason::REFUSED_STREAM);
            return Ok(CallResult::undelivered(Delivery::Unsent));
        };
        // The end goes in a DATA frame even if that is empty: etcd never answers a call that ends with its headers.
        if complete || !buffered.is_empty() {
            // A failure here shows in the response too.
            _ = to_etcd.send_data(buffered, complete);
        }

        let mut upload = (!complete).then(|| Pipe::new(upload, to_etcd, 0));
        let request_bytes = call.as_ref().map_or(0, |(_, call)| call.message_bytes());
        let reader = ReplyReader::new(call.map(|(method, _)| method));
        let mut reply = ReplyPipe {
            response,
            body: None,
            reader,
            status: None,
            error: None,
            tap,
            state: &self.0,
            stall: None,
            request_bytes,
            long_lived,
        };
        let mut ending = pin!(long_lived.then(|| ending.cancelled()));
        // A watch is the stream most likely to stall, so it must have been read for a while, and gets less.
        let (step, window) =
            if long_lived { (2 * REPLY_WINDOW, BUSY_REPLY_WINDOW) } else { (REPLY_WINDOW, MAX_REPLY_WINDOW) };
        let mut asked_at = 0;
        let end = poll_fn(|cx| {
            // etcd may answer before it has read everything, so only the reply decides how the call ends.
            if upload.as_mut().is_some_and(|upload| upload.poll_upload(cx, &mut reply.tap).is_ready()) {
                upload = None;
            }
            let ending = ending.as_mut().as_pin_mut().is_some_and(|ending| ending.poll(cx).is_ready());
            let end = reply.poll(cx, &mut client, ending);
            if reply.body.is_some() {
                drop(std::mem::take(&mut reservation));
                zero_copy = None;
            }
            let bytes = reply.reader.bytes() + if long_lived { 0 } else { reply.reader.bytes_to_come() };
            if bytes > asked_at + u64::from(step) {
                asked_at = reply.reader.bytes();
                etcd.wanted_window.fetch_max(window, Ordering::Relaxed);
            }
            end
        })
        .await;

        let mut delivery = Delivery::Sent;
        match end {
            Ok(()) => client.answered = true,
            Err(Interruption::Receiver) => {}
            // Dropping `client` resets the stream, after which etcd's client resumes a watch and repeats no write.
            Err(Interruption::Evicted) => {
                tracing::warn!("ended a call whose client is not reading: stalled calls hold too much memory");
            }
            Err(Interruption::Stopped) => reply.interrupt(&mut client, "levee is shutting down"),
            Err(Interruption::Sender(error)) => match error.reason().filter(|_| error.is_remote()) {
                // h2 gives a stream this error only if it is past the last one that etcd promised to serve.
                Some(reason) if reason == Reason::REFUSED_STREAM || error.is_go_away() && reply.body.is_none() => {
                    delivery = Delivery::Unsent;
                    client.respond.send_reset(Reason::REFUSED_STREAM);
                }
                Some(reason) if error.is_reset() => client.respond.send_reset(reason),
                _ if reply.reader.at_boundary() => reply.interrupt(&mut client, "levee lost its connection to etcd"),
                // Trailers after half a message would read as corruption, not as a lost connection.
                _ => {
                    etcd.broken.cancel();
                    if let Some(body) = &mut reply.body {
                        _ = poll_fn(|cx| body.to.poll_reset(cx)).await;
                    }
                }
            },
        }
        let (answer, reply_bytes) = reply.reader.finish();
        Ok(CallResult {
            delivery,
            status: reply.status,
            error: reply.error,
            answer,
            reply_bytes,
            ..CallResult::default()
        })
    }
}

/// Why a pipe did not reach the end of its stream.
enum Interruption {
    Sender(h2::Error),
    Receiver,
    Stopped,
    Evicted,
}

struct ReplyPipe<'a> {
    response: ResponseFuture,
    body: Option<Pipe>,
    reader: ReplyReader,
    status: Option<StatusClass>,
    error: Option<http::HeaderValue>,
    state: &'a ForwardState,
    /// Set while the client is not taking the reply.
    stall: Option<Stall>,
    /// The request stays in memory until the call ends.
    request_bytes: usize,
    long_lived: bool,
    tap: Option<Box<Tap>>,
}

impl ReplyPipe<'_> {
    /// With `ending`, stops at the next message boundary.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut ClientStream,
        ending: bool,
    ) -> Poll<Result<(), Interruption>> {
        let body = match &mut self.body {
            Some(body) => body,
            None => {
                let Poll::Ready(response) = Pin::new(&mut self.response).poll(cx).map_err(Interruption::Sender)? else {
                    return if ending {
                        Poll::Ready(Err(Interruption::Stopped))
                    } else {
                        client.respond.poll_reset(cx).map(|_| Err(Interruption::Receiver))
                    };
                };
                let (head, from) = response.into_parts();
                (self.status, self.error) = (grpc::status_class(&head.headers), grpc::error(&head.headers));
                let complete = from.is_end_stream();
                let to = client.respond.send_response(http::Response::from_parts(head, ()), complete);
                if complete {
                    return Poll::Ready(to.map(drop).map_err(|_| Interruption::Receiver));
                }
                let to = to.map_err(|_| Interruption::Receiver)?;
                self.body.insert(Pipe::new(from, to, if self.long_lived { UNASKED_CHUNKS } else { 0 }))
            }
        };
        let ForwardState { client_socket, stalls, .. } = self.state;
        loop {
            let may_wait_long = stalls.bytes() > MAP_ABOVE_BYTES;
            // While the socket is full, bytes given to h2 would only keep their read buffers alive there.
            let sent = if body.unsent.is_empty() || client_socket.poll_writable(cx, may_wait_long).is_ready() {
                body.poll_send(cx)
            } else {
                body.to.poll_reset(cx).map(|_| Err(Interruption::Receiver))
            };
            let blocked = sent?.is_pending();
            self.tap.iter_mut().for_each(|tap| tap.set_blocked(blocked));
            if blocked {
                // etcd gets no window back for these, so it stops by itself.
                while let Poll::Ready(Some(Ok(chunk))) = body.from.poll_data(cx) {
                    body.waiting.push(chunk, may_wait_long);
                }
                let stall = self.stall.get_or_insert_with(|| stalls.enter());
                stall.set_bytes(body.waiting.memory() + SEND_BUFFER_BYTES + self.request_bytes);
                return Pin::new(&mut stall.evicted).poll(cx).map(|_| Err(Interruption::Evicted));
            }
            self.stall = None;
            if ending && self.reader.at_boundary() {
                return Poll::Ready(Err(Interruption::Stopped));
            }
            let Some(mut chunk) = ready!(body.poll_chunk(cx))? else { break };
            chunk.truncate(self.reader.feed(&chunk, ending));
            self.tap.iter_mut().for_each(|tap| tap.response(&chunk));
            body.unsent = chunk;
        }
        let trailers = ready!(body.from.poll_trailers(cx)).map_err(Interruption::Sender)?;
        self.status = trailers.as_ref().and_then(grpc::status_class);
        self.error = trailers.as_ref().and_then(grpc::error);
        Poll::Ready(body.finish(trailers))
    }

    /// Unavailable is the one status after which a watch resumes unnoticed and a write is not sent again.
    fn interrupt(&mut self, client: &mut ClientStream, why: &str) {
        let status = Status::unavailable(why);
        let Some(body) = &mut self.body else { return client.answer(status) };
        let mut trailers = HeaderMap::new();
        client.answered = status.add_header(&mut trailers).is_ok() && body.to.send_trailers(trailers).is_ok();
    }
}

/// One direction of a stream. The sender gets its window back only as the receiver takes the bytes.
struct Pipe {
    from: RecvStream,
    to: SendStream<Bytes>,
    unsent: Bytes,
    /// What came after `unsent`.
    waiting: ChunkQueue,
    /// The small chunks that may still be sent without asking for room, and what that is reset to by asking.
    unasked: (u8, u8),
}

impl Pipe {
    fn new(from: RecvStream, to: SendStream<Bytes>, unasked_chunks: u8) -> Self {
        Self { from, to, unsent: Bytes::new(), waiting: ChunkQueue::default(), unasked: (0, unasked_chunks) }
    }

    fn poll_upload(&mut self, cx: &mut Context<'_>, tap: &mut Option<Box<Tap>>) -> Poll<Result<(), Interruption>> {
        loop {
            ready!(self.poll_send(cx))?;
            let Some(chunk) = ready!(self.poll_chunk(cx))? else { break };
            tap.iter_mut().for_each(|tap| tap.request(&chunk));
            self.unsent = chunk;
        }
        let trailers = ready!(self.from.poll_trailers(cx)).map_err(Interruption::Sender)?;
        Poll::Ready(self.finish(trailers))
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Interruption>> {
        while !self.unsent.is_empty() {
            let room = ready!(self.poll_room(cx)).ok_or(Interruption::Receiver)?;
            let piece = self.unsent.split_to(room.min(self.unsent.len()));
            _ = self.from.flow_control().release_capacity(piece.len());
            self.to.send_data(piece, false).map_err(|_| Interruption::Receiver)?;
        }
        Poll::Ready(Ok(()))
    }

    /// `None` if the receiver has left.
    fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<Option<usize>> {
        let (left, allowed) = &mut self.unasked;
        if *left > 0 && self.unsent.len() <= SMALL_CHUNK_BYTES {
            *left -= 1;
            return Poll::Ready(Some(self.unsent.len()));
        }
        *left = 0;
        self.to.reserve_capacity(self.unsent.len());
        let mut room = Some(self.to.capacity());
        while room == Some(0) {
            room = ready!(self.to.poll_capacity(cx)).and_then(Result::ok);
        }
        if room >= Some(self.unsent.len()) {
            *left = *allowed;
        }
        Poll::Ready(room)
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Interruption>> {
        if let Some(chunk) = self.waiting.pop() {
            return Poll::Ready(Ok(Some(chunk)));
        }
        match self.from.poll_data(cx) {
            Poll::Ready(chunk) => Poll::Ready(chunk.transpose().map_err(Interruption::Sender)),
            Poll::Pending => self.to.poll_reset(cx).map(|_| Err(Interruption::Receiver)),
        }
    }

    fn finish(&mut self, trailers: Option<HeaderMap>) -> Result<(), Interruption> {
        let sent = match trailers {
            Some(trailers) => self.to.send_trailers(trailers),
            None => self.to.send_data(Bytes::new(), true),
        };
        sent.map_err(|_| Interruption::Receiver)
    }
}
