//! Which of etcd's members answer, and connecting to them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::config::address::{Address, Endpoint};
use crate::net::tls::{Rotating, TowardsEtcd};
use crate::net::{self, ReadAhead, Stream};
use crate::telemetry::metric;

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const PREFACE_AND_SETTINGS: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

#[derive(Clone, Copy)]
pub(crate) enum Protocol {
    Http1,
    Http2,
}

pub(crate) struct Member {
    pub(crate) endpoint: Endpoint,
    tls: Option<Arc<Rotating<TowardsEtcd>>>,
    up: AtomicBool,
    /// Set by any bytes on any connection: a member that is merely slow must not be cut off.
    pub(super) heard: Arc<AtomicBool>,
    frozen: Mutex<CancellationToken>,
    pub(super) suspected: Notify,
}

pub(crate) struct Members {
    pub(crate) all: Vec<Arc<Member>>,
    turn: AtomicUsize,
    any_up: watch::Sender<bool>,
}

impl Members {
    pub(crate) fn new(endpoints: &[Endpoint], tls: Option<Arc<Rotating<TowardsEtcd>>>) -> Self {
        let member = |endpoint: &Endpoint| Member {
            endpoint: endpoint.clone(),
            tls: tls.clone().filter(|_| endpoint.tls),
            up: AtomicBool::new(false),
            heard: Arc::default(),
            frozen: Mutex::default(),
            suspected: Notify::new(),
        };
        let all = endpoints.iter().map(member).map(Arc::new).collect();
        Self { all, turn: AtomicUsize::new(0), any_up: watch::Sender::new(false) }
    }

    pub(crate) fn any_up(&self) -> watch::Receiver<bool> {
        self.any_up.subscribe()
    }

    /// The members that answer, starting with a different one each time.
    pub(crate) fn in_turn(&self) -> Vec<Arc<Member>> {
        let mut up: Vec<_> = self.all.iter().filter(|member| member.is_up()).cloned().collect();
        let first = self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(up.len());
        up.rotate_left(first.unwrap_or(0));
        up
    }

    /// Connects to the next member that answers.
    pub(crate) async fn dial(&self, protocol: Protocol) -> io::Result<(Arc<Member>, Stream)> {
        let mut failure = io::Error::other("no etcd member answers");
        for member in self.in_turn() {
            match member.dial(protocol).await {
                Ok(stream) => return Ok((member, stream)),
                Err(error) => failure = io::Error::new(error.kind(), format!("{}: {error}", member.endpoint)),
            }
            member.suspect();
        }
        Err(failure)
    }

    pub(super) fn set_up(&self, member: &Member, up: bool) {
        member.up.store(up, Ordering::Relaxed);
        metrics::gauge!(metric::UPSTREAM_UP, "endpoint" => member.endpoint.to_string()).set(u8::from(up));
        let any = self.all.iter().any(|member| member.is_up());
        self.any_up.send_if_modified(|was| std::mem::replace(was, any) != any);
    }
}

impl Member {
    pub(crate) fn is_up(&self) -> bool {
        self.up.load(Ordering::Relaxed)
    }

    /// Asks for a health check now.
    pub(crate) fn suspect(&self) {
        self.suspected.notify_one();
    }

    /// Cancelled when the member next falls silent, which nothing on a connection would show.
    pub(crate) fn frozen(&self) -> CancellationToken {
        self.frozen.lock().clone()
    }

    pub(super) fn cut_connections(&self) {
        std::mem::take(&mut *self.frozen.lock()).cancel();
    }

    pub(crate) async fn dial(&self, protocol: Protocol) -> io::Result<Stream> {
        let timed_out = |_| io::Error::new(io::ErrorKind::TimedOut, "connecting timed out");
        tokio::time::timeout(DIAL_TIMEOUT, self.connect(protocol)).await.map_err(timed_out)?
    }

    /// Waits for the first byte of a new connection, which a running etcd sends even while its database is locked.
    pub(super) async fn greet(&self) -> io::Result<()> {
        let mut stream = self.dial(Protocol::Http2).await?;
        stream.write_all(PREFACE_AND_SETTINGS).await?;
        stream.flush().await?;
        stream.read_u8().await.map(drop)
    }

    /// In TLS 1.3 a server turns down a client's certificate only after the handshake, where HTTP/2 loses the reason.
    pub(super) async fn tls_refusal(&self) -> Option<io::Error> {
        self.tls.as_ref()?;
        let first_read = async { self.dial(Protocol::Http2).await.ok()?.read_u8().await.err() };
        let error = tokio::time::timeout(Duration::from_secs(1), first_read).await.ok()??;
        (error.kind() == io::ErrorKind::InvalidData).then_some(error)
    }

    async fn connect(&self, protocol: Protocol) -> io::Result<Stream> {
        let heard = Some(self.heard.clone());
        let (stream, host): (Stream, _) = match &self.endpoint.address {
            Address::Tcp(address) => {
                let socket = TcpStream::connect((address.host.as_str(), address.port)).await?;
                net::tune(&socket)?;
                (Box::new(ReadAhead::new(socket, heard)), address.host.as_str())
            }
            Address::Unix(path) => (Box::new(ReadAhead::new(UnixStream::connect(path).await?, heard)), "localhost"),
        };
        let Some(tls) = self.tls.as_ref().map(|tls| tls.current()) else { return Ok(stream) };
        let config = match protocol {
            Protocol::Http1 => tls.http1.clone(),
            Protocol::Http2 => tls.http2.clone(),
        };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(tokio_rustls::TlsConnector::from(config).connect(name, stream).await?))
    }
}

/// One HTTP/1.1 request on a connection of its own.
pub(crate) async fn fetch(stream: Stream, request: http::Request<Full<Bytes>>) -> io::Result<http::Response<Incoming>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    sender.send_request(request).await.map_err(io::Error::other)
}
