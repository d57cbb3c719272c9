//! gRPC over bare HTTP/2: one connection, no retries, no size limits, and every header and trailer in view.

use std::io;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use h2::client::{ResponseFuture, SendRequest};
use http::{HeaderMap, Request};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::Identity;
use crate::proto::Message;

pub const UNAVAILABLE: u32 = 14;
const WINDOW: u32 = 1 << 20;

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

/// Connects to `http://host:port` or `unix:///path`, ignoring any `s` in the scheme.
pub async fn dial(url: &str) -> io::Result<Box<dyn Socket>> {
    let (scheme, address) = url.split_once("://").expect("a URL");
    if scheme.starts_with("unix") {
        return Ok(Box::new(UnixStream::connect(address).await?));
    }
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    Ok(Box::new(socket))
}

/// Trusts the CA of `identity`, and shows its certificate if `show` is set.
pub fn tls_config(identity: &Identity, show: bool) -> ClientConfig {
    let certificates = |path| CertificateDer::pem_file_iter(path).expect("a PEM file").map(|one| one.expect("PEM"));
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(&identity.ca));
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().expect("TLS versions").with_root_certificates(roots);
    let mut config = if show {
        let key = PrivateKeyDer::from_pem_file(&identity.key).expect("a key");
        builder.with_client_auth_cert(certificates(&identity.cert).collect(), key).expect("a matching key")
    } else {
        builder.with_no_client_auth()
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    config
}

/// Clones share the connection, which closes with the last of them and of their streams.
#[derive(Clone)]
pub struct Connection {
    sender: SendRequest<Bytes>,
    scheme: &'static str,
}

impl Connection {
    pub async fn open(url: &str) -> Self {
        Self::try_open(url).await.unwrap_or_else(|error| panic!("cannot connect to {url}: {error}"))
    }

    pub async fn try_open(url: &str) -> io::Result<Self> {
        Self::handshake(dial(url).await?, "http", WINDOW).await
    }

    /// With this stream window, which is how much it takes in for a stream that is not read.
    pub async fn open_with_window(url: &str, window: u32) -> Self {
        Self::handshake(dial(url).await.expect("a connection"), "http", window).await.expect("a handshake")
    }

    pub async fn try_open_tls(url: &str, config: ClientConfig) -> io::Result<Self> {
        let name = "localhost".try_into().expect("a server name");
        let socket = tokio_rustls::TlsConnector::from(Arc::new(config)).connect(name, dial(url).await?).await?;
        Self::handshake(Box::new(socket), "https", WINDOW).await
    }

    async fn handshake(socket: Box<dyn Socket>, scheme: &'static str, window: u32) -> io::Result<Self> {
        let mut builder = h2::client::Builder::new();
        // As in grpc-go, a stream that is not read never takes the whole connection's window.
        builder.initial_window_size(window).initial_connection_window_size(1 << 30);
        builder.max_concurrent_reset_streams(100_000).max_local_error_reset_streams(None);
        let (sender, connection) = builder.handshake(socket).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(Self { sender, scheme })
    }

    /// A unary call. `method` is a whole path, or short for one of etcd's own, as in `KV/Put`.
    pub async fn call(&self, method: &str, request: &Message) -> Reply {
        self.call_with(method, &[], request.framed()).await
    }

    /// Sends `body` as it is, with extra headers.
    pub async fn call_with(&self, method: &str, headers: &[(&str, &str)], body: Bytes) -> Reply {
        match self.try_stream(method, headers).await {
            Ok(mut stream) => {
                stream.send_raw(body, true);
                stream.finish().await
            }
            Err(error) => Reply { broken: Some(error.to_string()), ..Reply::default() },
        }
    }

    /// A watch of all keys under a prefix, which etcd has confirmed.
    pub async fn watch(&self, under: &str) -> Stream {
        let mut stream = self.stream("Watch/Watch", &[]).await;
        stream.send(&crate::proto::watch(under, 0));
        assert_eq!(stream.next().await.expect("a reply to a new watch").get_int(3), 1);
        stream
    }

    /// Sends a unary call, whose reply [`Stream::finish`] gives.
    pub async fn begin(&self, method: &str, request: &Message) -> Stream {
        let mut stream = self.stream(method, &[]).await;
        stream.send_raw(request.framed(), true);
        stream
    }

    pub async fn stream(&self, method: &str, headers: &[(&str, &str)]) -> Stream {
        self.try_stream(method, headers).await.unwrap_or_else(|error| panic!("cannot start {method}: {error}"))
    }

    pub async fn try_stream(&self, method: &str, headers: &[(&str, &str)]) -> Result<Stream, h2::Error> {
        let package = if method.starts_with('/') { "" } else { "/etcdserverpb." };
        let mut request = Request::post(format!("{}://localhost{package}{method}", self.scheme));
        for default in [("content-type", "application/grpc"), ("te", "trailers")] {
            if headers.iter().all(|(name, _)| *name != default.0) {
                request = request.header(default.0, default.1);
            }
        }
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        self.request(request.body(()).expect("a valid request"), false).await
    }

    /// Any HTTP/2 request.
    pub async fn request(&self, request: Request<()>, end: bool) -> Result<Stream, h2::Error> {
        let (response, send) = self.sender.clone().ready().await?.send_request(request, end)?;
        Ok(Stream { send, response: Some(response), body: None, unread: BytesMut::new(), reply: Reply::default() })
    }
}

/// Everything that came back on a stream.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub http_status: u16,
    pub headers: HeaderMap,
    /// Those that [`Stream::next`] has not handed out.
    pub messages: Vec<Message>,
    /// How many messages had the compressed flag.
    pub compressed: usize,
    /// Bytes after the last whole message.
    pub rest: Vec<u8>,
    pub trailers: Option<HeaderMap>,
    /// Why the stream or its connection broke, if it did.
    pub broken: Option<String>,
}

impl Reply {
    pub fn code(&self) -> Option<u32> {
        self.closing("grpc-status")?.parse().ok()
    }

    pub fn error(&self) -> &str {
        self.closing("grpc-message").unwrap_or_default()
    }

    pub fn is_ok(&self) -> bool {
        self.code() == Some(0)
    }

    /// The one message of a call that must have succeeded.
    #[track_caller]
    pub fn ok(mut self) -> Message {
        assert!(self.is_ok(), "status {:?} {:?}, broken: {:?}", self.code(), self.error(), self.broken);
        assert_eq!(self.messages.len(), 1);
        self.messages.remove(0)
    }

    fn closing(&self, name: &str) -> Option<&str> {
        self.trailers.as_ref().unwrap_or(&self.headers).get(name)?.to_str().ok()
    }
}

pub struct Stream {
    send: h2::SendStream<Bytes>,
    response: Option<ResponseFuture>,
    body: Option<h2::RecvStream>,
    unread: BytesMut,
    reply: Reply,
}

impl Stream {
    pub fn send(&mut self, message: &Message) {
        self.send_raw(message.framed(), false);
    }

    /// A failure shows when the stream is read.
    pub fn send_raw(&mut self, bytes: Bytes, end: bool) {
        let _ = self.send.send_data(bytes, end);
    }

    pub fn half_close(&mut self) {
        self.send_raw(Bytes::new(), true);
    }

    pub fn cancel(mut self) {
        self.send.send_reset(h2::Reason::CANCEL);
    }

    /// The next message, or `None` at the stream's end.
    pub async fn next(&mut self) -> Option<Message> {
        loop {
            if let Some([flag, length @ ..]) = self.unread.first_chunk::<5>().copied() {
                let length = u32::from_be_bytes(length) as usize;
                if self.unread.len() >= 5 + length {
                    self.unread.advance(5);
                    self.reply.compressed += usize::from(flag);
                    return Some(Message(self.unread.split_to(length).to_vec()));
                }
            }
            let chunk = self.chunk().await?;
            self.unread.extend_from_slice(&chunk);
        }
    }

    /// The next bytes of the body, for a reply too large to keep.
    pub async fn chunk(&mut self) -> Option<Bytes> {
        let read = tokio::time::timeout(crate::PATIENCE, self.read()).await.expect("a stream that goes on or ends");
        read.unwrap_or_else(|error| {
            (self.response, self.body) = (None, None);
            self.reply.broken = Some(error.to_string());
            None
        })
    }

    pub async fn finish(mut self) -> Reply {
        while let Some(message) = self.next().await {
            self.reply.messages.push(message);
        }
        Reply { rest: self.unread.to_vec(), ..self.reply }
    }

    async fn read(&mut self) -> Result<Option<Bytes>, h2::Error> {
        if let Some(response) = &mut self.response {
            let (head, body) = response.await?.into_parts();
            (self.reply.http_status, self.reply.headers) = (head.status.as_u16(), head.headers);
            (self.response, self.body) = (None, Some(body));
        }
        let Some(body) = &mut self.body else { return Ok(None) };
        if let Some(chunk) = body.data().await.transpose()? {
            body.flow_control().release_capacity(chunk.len())?;
            return Ok(Some(chunk));
        }
        self.reply.trailers = body.trailers().await?;
        self.body = None;
        Ok(None)
    }
}
