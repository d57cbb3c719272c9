//! etcd's members: connecting to the best one, and telling connections when to leave theirs.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use strum::VariantArray;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::roster::{EtcdVersion, Leave, MemberState, Roster};
use crate::config::address::{Address, Endpoint};
use crate::net::tls::{Rotating, TowardsEtcd};
use crate::net::{self, ReadAhead, Stream};
use crate::telemetry::{self, metric};

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// For a client with no other member to try. It is gRPC's own: to start again would only add to a slow etcd's handshakes.
const LAST_DIAL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub(crate) enum Protocol {
    Http1,
    Http2,
}

pub(crate) struct Member {
    pub(crate) endpoint: Endpoint,
    tls: Option<Arc<Rotating<TowardsEtcd>>>,
    pub(super) position: usize,
    /// Set by any bytes on any connection: a member that is merely slow must not be cut off.
    pub(super) heard: Arc<AtomicBool>,
    closing: Mutex<CancellationToken>,
    avoided: Mutex<CancellationToken>,
    pub(super) suspected: Notify,
}

pub(crate) struct Members {
    pub(crate) all: Vec<Arc<Member>>,
    turn: AtomicUsize,
    roster: watch::Sender<Roster>,
    any_up: watch::Sender<bool>,
}

impl Members {
    pub(crate) fn new(endpoints: &[Endpoint], tls: Option<Arc<Rotating<TowardsEtcd>>>) -> Self {
        let member = |(position, endpoint): (usize, &Endpoint)| Member {
            endpoint: endpoint.clone(),
            tls: tls.clone().filter(|_| endpoint.tls),
            position,
            heard: Arc::default(),
            closing: Mutex::default(),
            avoided: Mutex::default(),
            suspected: Notify::new(),
        };
        let all = endpoints.iter().enumerate().map(member).map(Arc::new).collect();
        let roster = watch::Sender::new(Roster::new(endpoints.len(), Instant::now()));
        let members = Self { all, turn: AtomicUsize::new(0), roster, any_up: watch::Sender::new(false) };
        members.all.iter().for_each(|member| members.record(member, MemberState::Down, None));
        members
    }

    pub(crate) fn any_up(&self) -> watch::Receiver<bool> {
        self.any_up.subscribe()
    }

    /// The members that answer, best first, starting with a different one each time.
    pub(super) fn in_turn(&self) -> Vec<Arc<Member>> {
        let order = self.roster.borrow().in_turn(self.turn.fetch_add(1, Ordering::Relaxed));
        order.into_iter().filter_map(|position| self.all.get(position).cloned()).collect()
    }

    /// Connects to the member that must answer a client's Status call, if versions are mixed. kube-apiserver asks each
    /// endpoint for its version once, and levee is only one endpoint.
    pub(crate) async fn dial_oldest(&self) -> Option<(Arc<Member>, Stream)> {
        let mut oldest = None;
        self.roster.send_modify(|roster| oldest = roster.meet_version_check());
        let member = self.all.get(oldest?)?;
        Some((member.clone(), member.dial(Protocol::Http2).await.ok()?))
    }

    /// Connects to the best member that takes the connection.
    pub(crate) async fn dial(&self, protocol: Protocol) -> io::Result<(Arc<Member>, Stream)> {
        let mut failure = io::Error::other("no etcd member answers");
        let mut members = self.in_turn().into_iter().peekable();
        while let Some(member) = members.next() {
            let limit = if members.peek().is_some() { DIAL_TIMEOUT } else { LAST_DIAL_TIMEOUT };
            match member.dial_within(limit, protocol).await {
                Ok(stream) => return Ok((member, stream)),
                Err(error) => failure = io::Error::new(error.kind(), format!("{}: {error}", member.endpoint)),
            }
            member.suspect();
        }
        Err(failure)
    }

    /// Waits for a member that is not known to be unable to serve a read.
    pub(super) async fn wait_for_leader(&self) {
        _ = self.roster.subscribe().wait_for(|roster| roster.best_state() <= MemberState::Unknown).await;
    }

    /// Keeps [`Self::any_up`] current for ever, after waiting up to `grace` for all members.
    pub(super) async fn publish_any_up(&self, grace: Duration) {
        let mut roster = self.roster.subscribe();
        _ = tokio::time::timeout(grace, roster.wait_for(|roster| roster.in_turn(0).len() == self.all.len())).await;
        loop {
            let any = roster.borrow_and_update().best_state() != MemberState::Down;
            self.any_up.send_if_modified(|was| std::mem::replace(was, any) != any);
            _ = roster.changed().await;
        }
    }

    pub(super) fn state(&self, member: &Member) -> MemberState {
        self.roster.borrow().state(member.position)
    }

    /// Takes in the result of a health check, and acts on it.
    pub(super) fn record(&self, member: &Member, state: MemberState, version: Option<EtcdVersion>) {
        let (before, endpoint) = (self.state(member), member.endpoint.to_string());
        self.roster.send_modify(|roster| roster.record(member.position, state, version, Instant::now()));
        if state != before && state != MemberState::Down {
            tracing::info!("etcd at {endpoint} {}", state.describe());
        }
        metrics::gauge!(metric::UPSTREAM_UP, "endpoint" => endpoint.clone()).set(u8::from(state != MemberState::Down));
        for each in MemberState::VARIANTS {
            metrics::gauge!(metric::UPSTREAM_STATE, "endpoint" => endpoint.clone(), "state" => <&str>::from(each))
                .set(u8::from(*each == state));
        }
        let roster = self.roster.borrow();
        telemetry::blind("etcd", roster.best_state().blind_spot().map(String::from));
        for member in &self.all {
            match roster.must_leave(member.position) {
                Some(Leave::Now) => member.cut_connections(),
                Some(Leave::AfterCalls) => std::mem::take(&mut *member.avoided.lock()).cancel(),
                None => {}
            }
        }
    }
}

impl Member {
    /// Asks for a health check now.
    pub(crate) fn suspect(&self) {
        self.suspected.notify_one();
    }

    /// Cancelled when new calls should go to another member. Those in flight may still succeed.
    pub(crate) fn avoided(&self) -> CancellationToken {
        self.avoided.lock().clone()
    }

    /// Cancelled when connections must close: the member is frozen, cut off from its peers, or a learner.
    pub(crate) fn closing(&self) -> CancellationToken {
        self.closing.lock().clone()
    }

    pub(super) fn cut_connections(&self) {
        std::mem::take(&mut *self.closing.lock()).cancel();
    }

    pub(crate) async fn dial(&self, protocol: Protocol) -> io::Result<Stream> {
        self.dial_within(DIAL_TIMEOUT, protocol).await
    }

    async fn dial_within(&self, limit: Duration, protocol: Protocol) -> io::Result<Stream> {
        let timed_out = |_| io::Error::new(io::ErrorKind::TimedOut, "connecting timed out");
        tokio::time::timeout(limit, self.connect(protocol)).await.map_err(timed_out)?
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
