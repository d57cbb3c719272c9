//! Takes connections, but only while etcd answers: a client then skips levee as it would a dead member.

use std::cell::Cell;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, io};

use rustix::process::{Resource, getrlimit};
use socket2::Socket;
use tokio::io::{Interest, Ready};
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::connection;
use super::state::Proxy;
use super::threads::ProxyThreads;
use crate::config::address::Address;
use crate::etcd::members::{Members, Protocol};
use crate::net::listen::{self, Acceptor, ListenSocket};
use crate::telemetry::{self, metric};

const RETRY_AFTER: Duration = Duration::from_millis(100);
/// How often levee asks whether anyone still waits for a frozen etcd.
const HOLD_ROUND: Duration = Duration::from_secs(3);
/// Rounds for which it expects clients back that gave up waiting, as gRPC's do every 20 s.
const ROUNDS_FOR_RETURN: u32 = 5;
/// A member that is down refuses a connection within this time.
const REFUSAL_TIME: Duration = Duration::from_millis(250);

/// A client's socket of either kind, which is only asked whether it is readable.
type HeldSocket = tokio::net::UnixStream;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}")]
pub(crate) struct Error {
    address: Address,
    cause: io::Error,
}

pub(crate) struct Listener {
    socket: ListenSocket,
    open: Arc<AtomicBool>,
    /// Each connection holds a clone, so the reference count counts them.
    connections: Arc<()>,
    /// Descriptors that levee uses for itself, counted whenever a connection is the only one.
    own_descriptors: Cell<u64>,
}

impl Listener {
    /// Fails now, rather than when etcd first answers, if the address is taken.
    pub(crate) fn claim(address: &Address) -> Result<Self, Error> {
        let mut socket = ListenSocket::new("listener", address.clone());
        // The worker of a levee that was just killed may need a moment to end.
        for _ in 0..5 {
            if socket.bind().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse) {
                std::thread::sleep(RETRY_AFTER);
            }
        }
        socket.bind().map_err(|cause| Error { address: address.clone(), cause })?;
        Ok(Self { socket, open: Arc::default(), connections: Arc::default(), own_descriptors: Cell::new(0) })
    }

    /// True while connections are being taken.
    pub(crate) fn is_open(&self) -> Arc<AtomicBool> {
        self.open.clone()
    }

    /// Takes connections until it is dropped.
    pub(crate) async fn run(mut self, proxy: &Arc<Proxy>, threads: &mut ProxyThreads) -> Infallible {
        loop {
            let served = self.serve_while_up(proxy, threads).await;
            self.open.store(false, Ordering::Relaxed);
            if let Err(cause) = served {
                let error = Error { address: self.socket.address(), cause };
                tracing::error!("{error}");
                telemetry::degraded("listener", Some(format!("levee {error}.")));
                sleep(Duration::from_secs(1)).await;
            }
        }
    }

    /// Waits for a member to answer, and then takes connections until none does or the socket's file is gone.
    async fn serve_while_up(&mut self, proxy: &Arc<Proxy>, threads: &mut ProxyThreads) -> io::Result<()> {
        let (mut any_up, mut waiting) = (proxy.parts.members.any_up(), Vec::new());
        if self.socket.is_listening() {
            let listener = self.socket.listen()?;
            tokio::select! {
                biased;
                _ = any_up.wait_for(|up| *up) => {}
                () = self.hold(&listener, &proxy.parts.members, &mut waiting) => {
                    waiting.clear();
                    self.socket.refuse()?;
                }
            }
        }
        _ = any_up.wait_for(|up| *up).await;
        let (listener, address) = (self.socket.listen()?, self.socket.address());
        tracing::info!("listening on {address}");
        telemetry::degraded("listener", None);
        waiting
            .into_iter()
            .flat_map(HeldSocket::into_std)
            .for_each(|socket| self.hand_over(socket.into(), proxy, threads));
        let take_connections = async {
            loop {
                self.open.store(true, Ordering::Relaxed);
                self.hand_over(self.accept(&listener, 0).await, proxy, threads);
            }
        };
        tokio::select! {
            biased;
            _ = any_up.wait_for(|up| !up) => tracing::warn!("taking no connections until an etcd member answers"),
            () = listen::file_lost(&address, || self.socket.has_lost_its_file()) => {}
            () = take_connections => {}
        }
        Ok(())
    }

    /// Lets clients wait unanswered, as they would at the frozen member itself. They send no calls meanwhile, and
    /// unlike refused ones they do not back off, so they are served the moment that it runs again. Clients wait here
    /// for a new worker's first health check too. Returns when every member is down for certain, or nobody waits.
    async fn hold(&self, listener: &Acceptor, members: &Members, waiting: &mut Vec<HeldSocket>) {
        let mut rounds_left = 1;
        while rounds_left > 0 && may_be_frozen(members).await {
            let (end, earlier) = (Instant::now() + HOLD_ROUND, waiting.len());
            while let Ok(socket) = timeout_at(end, self.accept(listener, waiting.len())).await {
                waiting.extend(HeldSocket::from_std(socket.into()));
            }
            // Only a client that sits out a whole round counts for long, since probes come and go.
            rounds_left = match drop_closed(waiting).await {
                Some(oldest) if oldest < earlier => ROUNDS_FOR_RETURN,
                Some(_) if earlier == 0 => rounds_left,
                _ => rounds_left - 1,
            };
        }
    }

    /// Leaves clients in the backlog rather than use up the descriptors that probes and health checks need.
    async fn accept(&self, listener: &Acceptor, held: usize) -> Socket {
        let mut failed = false;
        loop {
            let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
            // With the next connection, which the listener's own reference stands for.
            let needed = 2 * (Arc::strong_count(&self.connections) + held) as u64;
            let error = if self.own_descriptors.get() + needed + (limit / 16).clamp(4, 256) > limit {
                io::Error::other(format!("levee is at its limit of {limit} open files"))
            } else {
                if std::mem::take(&mut failed) {
                    telemetry::degraded("listener", None);
                    self.open.store(true, Ordering::Relaxed);
                }
                match listener.accept().await {
                    Ok(socket) => {
                        if needed == 2 {
                            self.own_descriptors.set(fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as u64);
                        }
                        return socket;
                    }
                    Err(error) => error,
                }
            };
            if !std::mem::replace(&mut failed, true) {
                tracing::warn!("cannot accept a connection: {error}");
                telemetry::degraded("listener", Some(format!("New connections wait: {error}.")));
                self.open.store(false, Ordering::Relaxed);
            }
            sleep(RETRY_AFTER).await;
        }
    }

    fn hand_over(&self, socket: Socket, proxy: &Arc<Proxy>, threads: &mut ProxyThreads) {
        metrics::counter!(metric::CONNECTIONS_TOTAL).increment(1);
        let (proxy, counted) = (proxy.clone(), self.connections.clone());
        threads.spawn(async move {
            match listen::register(socket) {
                Ok(stream) => connection::serve(proxy, stream).await,
                Err(error) => tracing::debug!("a new connection failed: {error}"),
            }
            drop(counted);
        });
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.open.store(false, Ordering::Relaxed);
    }
}

/// The kernel takes connections for a frozen process, and refuses them for a dead one.
async fn may_be_frozen(members: &Members) -> bool {
    for member in &members.all {
        if !matches!(timeout(REFUSAL_TIME, member.dial(Protocol::Http2)).await, Ok(Err(_))) {
            return true;
        }
    }
    false
}

/// Keeps the sockets whose clients are still there, and gives the old place of the first that has sent something.
async fn drop_closed(sockets: &mut Vec<HeldSocket>) -> Option<usize> {
    let mut first = None;
    for (place, socket) in std::mem::take(sockets).into_iter().enumerate() {
        let ready = tokio::select! {
            biased;
            ready = unconstrained(socket.ready(Interest::READABLE)) => ready.unwrap_or(Ready::READ_CLOSED),
            () = async {} => Ready::EMPTY,
        };
        if !ready.is_read_closed() {
            first = first.or(ready.is_readable().then_some(place));
            sockets.push(socket);
        }
    }
    first
}
