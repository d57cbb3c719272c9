//! One client connection, from the handshake to its end.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use h2::RecvStream;
use h2::server::{Connection, SendResponse};
use tokio::io::AsyncReadExt;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tower::{ServiceBuilder, ServiceExt, service_fn};

use super::exchange::{Ended, Exchange, Link, Next};
use super::{Proxy, admit, forward, inspect, shield, upstream, web};
use crate::net::{Cork, Mended, Stream};
use crate::wire::{self, grpc};

/// Streams have windows of their own. A shared one would let stalled streams block the others.
pub(super) const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
/// What a client may send on a stream that is waiting for the byte budget.
pub(super) const REQUEST_WINDOW: u32 = 128 << 10;
pub(super) const SEND_BUFFER_BYTES: usize = 128 << 10;
/// grpc-go's own limit.
pub(super) const MAX_HEADER_BYTES: u32 = 16 << 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(120);
/// Time for whole replies on other streams to get out before a connection is cut.
const LAST_WORDS: Duration = Duration::from_millis(100);

pub(super) async fn serve(proxy: Arc<Proxy>, stream: Stream) {
    let _counted = proxy.connections.enter();
    let greeting = proxy.draining.run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, greet(&proxy, stream))).await;
    // Boxed so that a connection holds the memory only of the state that it is in.
    let served = match greeting {
        Some(Ok(Ok((stream, start)))) if start == *b"PRI " => Box::pin(serve_http2(&proxy, stream, &start)).await,
        Some(Ok(Ok((stream, start)))) => Box::pin(web::serve_http1(&proxy, stream, &start)).await,
        Some(Ok(Err(error))) => Err(error),
        Some(Err(_)) | None => Ok(()),
    };
    if let Err(error) = served {
        tracing::debug!("a client connection ended: {error}");
    }
}

/// Does the TLS handshake, and reads enough to tell HTTP/2 from HTTP/1.
async fn greet(proxy: &Proxy, mut stream: Stream) -> io::Result<(Stream, [u8; 4])> {
    if let Some(tls) = &proxy.parts.tls {
        let accepted = Box::pin(tokio_rustls::TlsAcceptor::from(tls.current()).accept(stream)).await;
        // A bare TCP probe ends with another kind of error, and is routine.
        stream = Box::new(accepted.inspect_err(|error| {
            if error.kind() == io::ErrorKind::InvalidData {
                tracing::warn!("refused a client in the TLS handshake: {error}");
            }
        })?);
    }
    let mut start = [0; 4];
    stream.read_exact(&mut start).await?;
    Ok((stream, start))
}

async fn serve_http2(proxy: &Arc<Proxy>, stream: Stream, start: &[u8]) -> io::Result<()> {
    let going_away = proxy.draining.child_token();
    let connecting = Box::pin(upstream::connect(&proxy.parts.members, going_away.clone())).await;
    let upstream::Upstream { sender, socket, task: _task } =
        connecting.inspect_err(|error| tracing::warn!("closed a client's connection: cannot reach etcd: {error}"))?;
    let link = Arc::new(Link::new(proxy.clone(), sender, socket));

    let cork = Cork::to_client(Mended::wrap(stream, start.len()), start);
    // Like etcd, levee caps neither streams nor cancellations.
    let handshake = h2::server::Builder::new()
        .initial_window_size(REQUEST_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_header_list_size(MAX_HEADER_BYTES)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .max_pending_accept_reset_streams(usize::MAX)
        .max_local_error_reset_streams(None)
        .handshake(cork.clone());
    let mut connection = timeout(HANDSHAKE_TIMEOUT, Box::pin(handshake)).await?.map_err(io::Error::other)?;

    let cut = async {
        link.broken.cancelled().await;
        sleep(LAST_WORDS).await;
    };
    let serve = async {
        if let Some(ended) = until(&going_away, accept(&mut connection, &cork, &link)).await {
            return ended;
        }
        proxy.shield.forget_size_limit();
        connection.graceful_shutdown();
        loop {
            match timeout(Duration::from_secs(1), accept(&mut connection, &cork, &link)).await {
                Ok(ended) => return ended,
                // h2 would wait for ever for a client that does not acknowledge the GOAWAY.
                Err(_)
                    if !connection.has_streams()
                        && poll_fn(|cx| Poll::Ready(cork.poll_release(cx))).await.is_ready() =>
                {
                    return Ok(());
                }
                Err(_) => {}
            }
        }
    };
    tokio::select! {
        biased;
        ended = serve => ended,
        () = cut => Ok(()),
    }
}

/// Looks at `stop` first, so that a GOAWAY goes out before the refusals that it explains.
async fn until<T>(stop: &CancellationToken, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        () = stop.cancelled() => None,
        done = pin!(work) => Some(done),
    }
}

/// Drives the connection to its end, with a task for each stream.
async fn accept(connection: &mut Connection<Cork, Bytes>, cork: &Cork, link: &Arc<Link>) -> io::Result<()> {
    poll_fn(|cx| {
        while let Poll::Ready(accepted) = connection.poll_accept(cx) {
            let Some(accepted) = accepted else { return Poll::Ready(Ok(())) };
            let (request, respond) = accepted.map_err(io::Error::other)?;
            spawn_stream(link.clone(), request, respond);
        }
        _ = cork.poll_release(cx)?;
        Poll::Pending
    })
    .await
}

fn spawn_stream(link: Arc<Link>, request: http::Request<RecvStream>, respond: SendResponse<Bytes>) {
    if !grpc::is_grpc(request.headers()) {
        tokio::spawn(web::serve_http2(link.proxy.clone(), request, respond));
        return;
    }
    let proxy = link.proxy.clone();
    let endless = wire::is_endless(request.uri().path());
    let exchange = Exchange::new(link, request, respond, endless);
    tokio::spawn(async move {
        let _counted = if endless { proxy.endless_streams.enter() } else { proxy.calls.enter() };
        _ = stack().oneshot(exchange).await;
    });
}

fn stack() -> impl Next {
    ServiceBuilder::new()
        .layer_fn(|next| before(next, inspect::inspect))
        .layer_fn(|next| before(next, admit::admit))
        .layer_fn(|next| before(next, shield::shield))
        .service(service_fn(forward::forward))
}

fn before<N: Next, F>(next: N, layer: impl Fn(Box<Exchange>, N) -> F + Copy + Send + 'static) -> impl Next
where
    F: Future<Output = Result<Ended, Infallible>> + Send,
{
    service_fn(move |exchange| layer(exchange, next))
}
