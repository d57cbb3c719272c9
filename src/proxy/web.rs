//! What etcd serves besides gRPC. Only its read-only paths pass: a write through the JSON gateway
//! would bypass limits and audit.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::state::Proxy;
use crate::etcd::members::{self, Protocol};
use crate::net::Stream;

/// Each also allows what is below it, such as `/readyz/linearizable_read`.
const READ_ONLY: [&str; 7] = ["/version", "/health", "/livez", "/readyz", "/metrics", "/debug/vars", "/debug/pprof"];
const MAX_GATEWAY_BODY: usize = 16 << 20;

type WebBody = Either<Incoming, Full<Bytes>>;

pub(super) async fn serve_http1(proxy: &Proxy, mut client: Stream, start: &[u8]) -> io::Result<()> {
    let serve = async {
        // With nothing left to keep out, a plain relay also carries the gateway's WebSockets.
        if allows_gateway(proxy) {
            let (_, mut etcd) = proxy.parts.members.dial(Protocol::Http1).await?;
            etcd.write_all(start).await?;
            return tokio::io::copy_bidirectional(&mut client, &mut etcd).await.map(drop);
        }
        let (reader, writer) = tokio::io::split(client);
        let client = TokioIo::new(tokio::io::join(start.chain(reader), writer));
        let service = hyper::service::service_fn(async |request: Request<Incoming>| {
            Ok::<_, Infallible>(answer(proxy, request.map(|_| Full::default()), false).await)
        });
        hyper::server::conn::http1::Builder::new().serve_connection(client, service).await.map_err(io::Error::other)
    };
    proxy.ending.run_until_cancelled(serve).await.unwrap_or(Ok(()))
}

/// Goes to etcd as HTTP/1.1, because without TLS etcd takes all HTTP/2 for gRPC.
pub(super) async fn serve_http2(
    proxy: Arc<Proxy>,
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
) -> Option<()> {
    let (head, mut upload) = request.into_parts();
    let (gateway, mut body) = (allows_gateway(&proxy), Vec::new());
    while gateway && let Some(chunk) = upload.data().await {
        body.extend_from_slice(chunk.as_ref().ok().filter(|_| body.len() <= MAX_GATEWAY_BODY)?);
        upload.flow_control().release_capacity(chunk.ok()?.len()).ok()?;
    }
    let (head, mut body) = tokio::select! {
        response = answer(&proxy, Request::from_parts(head, body.into()), gateway) => response.into_parts(),
        _ = poll_fn(|cx| respond.poll_reset(cx)) => return None,
    };
    let mut client = respond.send_response(Response::from_parts(head, ()), false).ok()?;
    loop {
        let frame = tokio::select! {
            frame = body.frame() => frame,
            _ = poll_fn(|cx| client.poll_reset(cx)) => return None,
        };
        let Some(frame) = frame else { return client.send_data(Bytes::new(), true).ok() };
        let mut data = frame.ok()?.into_data().unwrap_or_default();
        while !data.is_empty() {
            client.reserve_capacity(data.len());
            let room = poll_fn(|cx| client.poll_capacity(cx)).await?.ok()?;
            client.send_data(data.split_to(room.min(data.len())), false).ok()?;
        }
    }
}

fn allows_gateway(proxy: &Proxy) -> bool {
    proxy.parts.config.borrow().allow_json_gateway
}

async fn answer(proxy: &Proxy, request: Request<Full<Bytes>>, gateway: bool) -> Response<WebBody> {
    if !gateway && !is_read_only(request.method(), request.uri().path()) {
        let why = "levee forwards only gRPC and etcd's read-only paths, because the JSON gateway would bypass limits \
                   and audit; --allow-json-gateway allows it\n";
        return own(StatusCode::FORBIDDEN, why.into());
    }
    fetch(proxy, request)
        .await
        .unwrap_or_else(|error| own(StatusCode::BAD_GATEWAY, format!("levee cannot reach etcd: {error}\n")))
}

async fn fetch(proxy: &Proxy, request: Request<Full<Bytes>>) -> io::Result<Response<WebBody>> {
    let (mut head, body) = request.into_parts();
    if let Some(host) = head.uri.authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok()) {
        head.headers.insert(HOST, host);
    }
    head.uri = head.uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
    head.version = Version::HTTP_11;
    head.headers.remove(CONTENT_LENGTH);
    remove_hop_headers(&mut head.headers);
    let (_, stream) = proxy.parts.members.dial(Protocol::Http1).await?;
    let mut response = members::fetch(stream, Request::from_parts(head, body)).await?;
    remove_hop_headers(response.headers_mut());
    Ok(response.map(Either::Left))
}

fn is_read_only(method: &Method, path: &str) -> bool {
    // No dots or escapes, with which a path could lead somewhere else.
    let plain = path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/_-".contains(&byte));
    let below = |known: &&str| path.strip_prefix(known).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    matches!(*method, Method::GET | Method::HEAD) && plain && READ_ONLY.iter().any(below)
}

fn remove_hop_headers(headers: &mut HeaderMap) {
    [CONNECTION, TRANSFER_ENCODING, UPGRADE].into_iter().for_each(|name| _ = headers.remove(name));
    headers.remove("keep-alive");
}

fn own(status: StatusCode, text: String) -> Response<WebBody> {
    let mut response = Response::new(Either::Right(text.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
