//! A TCP relay on loopback that stands in for a bad network.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Block {
    #[default]
    Nothing,
    Everything,
    /// Raft traffic from the etcd member with this ID.
    Member(u64),
}

#[derive(Clone, Default)]
struct Faults {
    delay: Duration,
    block: Block,
    /// Connections that were opened before this time carry nothing more.
    silenced: Option<Instant>,
    /// Connections that were opened before this time are closed.
    closed: Option<Instant>,
}

/// Runs on the test's runtime until it is dropped.
pub struct Relay {
    pub port: u16,
    faults: watch::Sender<Faults>,
    _task: JoinSet<()>,
}

impl Relay {
    pub async fn to(target: u16) -> Self {
        let port = crate::free_port();
        let listener = TcpListener::bind(("127.0.0.1", port)).await.expect("a free port");
        let ((faults, current), mut task) = (watch::channel(Faults::default()), JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(carry(client, target, current.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { port, faults, _task: task }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Adds this much in each direction, with no limit on bandwidth.
    pub fn delay(&self, delay: Duration) {
        self.faults.send_modify(|faults| faults.delay = delay);
    }

    /// Closes such connections, open or new.
    pub fn block(&self, block: Block) {
        self.faults.send_modify(|faults| faults.block = block);
    }

    pub fn close_open_connections(&self) {
        self.faults.send_modify(|faults| faults.closed = Some(Instant::now()));
    }

    /// Open connections swallow all bytes from now on, as behind a firewall that forgot them. New ones work.
    pub fn silence_open_connections(&self) {
        self.faults.send_modify(|faults| faults.silenced = Some(Instant::now()));
    }
}

struct Link {
    opened: Instant,
    faults: watch::Receiver<Faults>,
    sender: OnceLock<u64>,
}

impl Link {
    fn is_blocked(&self, faults: &Faults) -> bool {
        faults.closed > Some(self.opened)
            || faults.block == Block::Everything
            || self.sender.get().is_some_and(|id| faults.block == Block::Member(*id))
    }

    fn is_silent(&self) -> bool {
        self.faults.borrow().silenced > Some(self.opened)
    }

    async fn pump(&self, mut from: OwnedReadHalf, mut to: OwnedWriteHalf) -> io::Result<()> {
        let (queue, mut queued) = mpsc::channel::<(Instant, Vec<u8>)>(1024);
        let read = async move {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                raft_sender(&buffer[..length]).map(|id| self.sender.set(id));
                let faults = self.faults.borrow().clone();
                if self.is_blocked(&faults) {
                    break;
                } else if !self.is_silent() {
                    _ = queue.send((Instant::now() + faults.delay, buffer[..length].to_vec())).await;
                }
            }
        };
        let write = async move {
            while let Some((due, bytes)) = queued.recv().await {
                if due > Instant::now() {
                    tokio::time::sleep_until(due).await;
                }
                to.write_all(&bytes).await?;
            }
            Ok(())
        };
        tokio::join!(read, write).1
    }
}

async fn carry(client: TcpStream, target: u16, mut faults: watch::Receiver<Faults>) -> io::Result<()> {
    let link = Link { opened: Instant::now(), faults: faults.clone(), sender: OnceLock::new() };
    let server = TcpStream::connect(("127.0.0.1", target)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
    tokio::select! {
        biased;
        _ = faults.wait_for(|faults| link.is_blocked(faults)) => Ok(()),
        ended = link.pump(from_client, to_server) => ended,
        ended = link.pump(from_server, to_client) => ended,
    }
}

/// etcd names the sending member in the head of each Raft request.
fn raft_sender(bytes: &[u8]) -> Option<u64> {
    let head = (bytes.starts_with(b"GET /raft") || bytes.starts_with(b"POST /raft")).then_some(bytes)?;
    let head = String::from_utf8_lossy(&head[..head.len().min(2048)]);
    u64::from_str_radix(head.lines().find_map(|line| line.strip_prefix("X-Server-From: "))?, 16).ok()
}
