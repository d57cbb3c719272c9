//! One client connection, from the handshake to its end.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use h2::server::Connection;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use super::exchange::{CallService, Exchange};
use super::state::Proxy;
use super::windows::{CONNECTION_WINDOW, MAX_HEADER_BYTES, REQUEST_WINDOW, SEND_BUFFER_BYTES};
use super::{stack, upstream, web};
use crate::etcd::members::Protocol;
use crate::net::{CoalescingWriter, RewritingReader, Stream};
use crate::wire::grpc;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(120);
/// Time for whole replies on other streams to get out before a connection is cut.
const FLUSH_BEFORE_CLOSE: Duration = Duration::from_millis(100);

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
    let connecting = Box::pin(async {
        upstream::connect(proxy.parts.members.dial(Protocol::Http2).await?, proxy.stalls.clone(), going_away.clone())
            .await
    })
    .await;
    let (etcd, _task) =
        connecting.inspect_err(|error| tracing::warn!("closed a client's connection: cannot reach etcd: {error}"))?;
    let broken = etcd.broken.clone();
    let writer = CoalescingWriter::new(stream, 0);
    let stack = stack::build(proxy, etcd, writer.handle());
    let reader = RewritingReader::new(start.chain(writer.clone()));
    // Like etcd, levee caps neither streams nor cancellations.
    let handshake = h2::server::Builder::new()
        .initial_window_size(REQUEST_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_header_list_size(MAX_HEADER_BYTES)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .max_pending_accept_reset_streams(usize::MAX)
        .max_local_error_reset_streams(None)
        .handshake(tokio::io::join(reader, writer.clone()));
    let mut connection = timeout(HANDSHAKE_TIMEOUT, Box::pin(handshake)).await?.map_err(io::Error::other)?;

    let cut = async {
        broken.cancelled().await;
        sleep(FLUSH_BEFORE_CLOSE).await;
    };
    let serve = async {
        tokio::select! {
            // Checked first, so that the GOAWAY goes out before any stream is refused.
            biased;
            () = going_away.cancelled() => {}
            ended = accept(&mut connection, &writer, proxy, &stack) => return ended,
        }
        proxy.swaps.forget_size_limit();
        connection.graceful_shutdown();
        loop {
            match timeout(Duration::from_secs(1), accept(&mut connection, &writer, proxy, &stack)).await {
                Ok(ended) => return ended,
                // h2 would wait for ever for a client that does not acknowledge the GOAWAY.
                Err(_)
                    if !connection.has_streams()
                        && poll_fn(|cx| Poll::Ready(writer.poll_send(cx))).await.is_ready() =>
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

/// Drives the connection to its end, with a task for each stream.
async fn accept(
    connection: &mut Connection<impl AsyncRead + AsyncWrite + Unpin, Bytes>,
    writer: &CoalescingWriter,
    proxy: &Arc<Proxy>,
    stack: &impl CallService,
) -> io::Result<()> {
    poll_fn(|cx| {
        while let Poll::Ready(accepted) = connection.poll_accept(cx) {
            let Some(accepted) = accepted else { return Poll::Ready(Ok(())) };
            let ((request, respond), proxy) = (accepted.map_err(io::Error::other)?, proxy.clone());
            if !grpc::is_grpc(request.headers()) {
                tokio::spawn(web::serve_http2(proxy, request, respond));
                continue;
            }
            let (exchange, stack) = (Exchange::new(request, respond), stack.clone());
            tokio::spawn(async move {
                let _counted = if exchange.long_lived { proxy.long_lived_streams.enter() } else { proxy.calls.enter() };
                let is_status = exchange.head.uri.path() == "/etcdserverpb.Maintenance/Status";
                match if is_status { Box::pin(stack_to_oldest(&proxy)).await } else { None } {
                    Some((stack, _task)) => _ = stack.oneshot(exchange).await,
                    None => _ = stack.oneshot(exchange).await,
                }
            });
        }
        _ = writer.poll_send(cx)?;
        Poll::Pending
    })
    .await
}

/// A connection for one call, while members run different versions.
async fn stack_to_oldest(proxy: &Proxy) -> Option<(impl CallService + use<>, JoinSet<()>)> {
    let oldest = proxy.parts.members.dial_oldest().await?;
    let (etcd, task) = upstream::connect(oldest, proxy.stalls.clone(), Default::default()).await.ok()?;
    Some((stack::build(proxy, etcd, Default::default()), task))
}
