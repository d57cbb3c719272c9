//! The work that is sent through each proxy.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lab::Identity;
use lab::grpc::{self, Connection, Stream};
use lab::proto::{self, Message};

use crate::values;

pub const LIST_PREFIX: &str = "/registry/secrets/list/";

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    /// With this many in flight.
    Swap(usize),
    PodSwap,
    LargePut,
    BitmapSwap,
    List,
    /// `at_once` is the number of keys in each write.
    Watch {
        at_once: usize,
        previous: bool,
    },
}

impl Work {
    pub const ALL: [Self; 9] = [
        Self::Swap(1),
        Self::Swap(64),
        Self::LargePut,
        Self::BitmapSwap,
        Self::List,
        Self::Watch { at_once: 1, previous: false },
        Self::Watch { at_once: 100, previous: false },
        Self::Watch { at_once: 1, previous: true },
        Self::Watch { at_once: 100, previous: true },
    ];

    pub fn name(self) -> String {
        match self {
            Self::Swap(in_flight) => format!("1 KiB swap, {in_flight} in flight"),
            Self::PodSwap => "Pod swap, 64 in flight".into(),
            Self::LargePut => "700 KB Put".into(),
            Self::BitmapSwap => "700 KB bitmap swap".into(),
            Self::List => "50 MB Range".into(),
            Self::Watch { at_once, previous: false } => format!("watch event, {at_once} at a time"),
            Self::Watch { at_once, previous: true } => format!("watch event with previous value, {at_once} at a time"),
        }
    }
}

pub struct Target {
    pub url: String,
    pub identity: Option<Identity>,
}

impl Target {
    pub fn plain(url: String) -> Self {
        Self { url, identity: None }
    }

    pub async fn try_connect(&self) -> std::io::Result<Connection> {
        match &self.identity {
            Some(identity) => Connection::try_open_tls(&self.url, grpc::tls_config(identity, true)).await,
            None => Connection::try_open(&self.url).await,
        }
    }

    pub async fn connect(&self) -> Connection {
        self.try_connect().await.unwrap_or_else(|error| panic!("{}: {error}", self.url))
    }
}

pub struct Sample {
    pub cpu_per_operation: f64,
    pub latencies: Vec<f64>,
}

/// With the headers that etcd's Go client sends.
pub async fn call(connection: &Connection, method: &str, request: &Message) -> (Message, f64) {
    let timeout = format!("{}u", 33_000_000 + fastrand::u32(..999_999));
    let headers = [("user-agent", "grpc-go/1.72.1"), ("grpc-timeout", &timeout), ("client-api-version", "3.6")];
    let (body, started) = (request.framed(), Instant::now());
    let reply = connection.call_with(method, &headers, body).await;
    (reply.ok(), started.elapsed().as_secs_f64())
}

/// Many puts in one Txn.
pub fn puts(entries: impl Iterator<Item = (String, Vec<u8>)>) -> Message {
    entries.fold(Message::new(), |txn, (key, value)| txn.bytes(2, Message::new().bytes(2, proto::put(key, value))))
}

/// A watch of all keys under `prefix`, which etcd has confirmed.
pub async fn watch(connection: &Connection, prefix: &str, previous: bool) -> Stream {
    let mut stream = connection.stream("Watch/Watch", &[]).await;
    stream.send(&Message::new().bytes(1, proto::prefix(prefix).int(6, previous.into())));
    assert_eq!(stream.next().await.expect("a reply to a new watch").get_int(3), 1);
    stream
}

/// One kind of work through one proxy. As an apiserver's do, its connections and watches outlast the rounds.
pub struct Client {
    work: Work,
    proxy: Connection,
    etcd: Connection,
    watches: Vec<Stream>,
}

impl Client {
    /// For each proxy and its etcd. A round that is not measured opens the windows and fills the pools.
    pub async fn prepare_all<'a>(work: Work, paths: impl Iterator<Item = (&'a Target, &'a Connection)>) -> Vec<Self> {
        let mut clients = join_all(paths.map(|(target, etcd)| Self::prepare(work, target, etcd))).await;
        if let Work::Watch { .. } = work {
            // A proxy may confirm a watch before etcd has it, and levee's own watch gives way to new ones after 10 s.
            tokio::time::sleep(Duration::from_secs(11)).await;
        }
        for client in &mut clients {
            client.send().await;
        }
        clients
    }

    pub async fn prepare(work: Work, target: &Target, etcd: &Connection) -> Self {
        let (proxy, mut watches) = (target.connect().await, Vec::new());
        match work {
            Work::List => {
                for n in 0..500 {
                    call(&proxy, "KV/Put", &proto::put(format!("{LIST_PREFIX}{n}"), values::configmap(100_000, n)))
                        .await;
                }
            }
            Work::Watch { previous, .. } => {
                let open = async |n| watch(&target.connect().await, &watched(n), previous).await;
                watches = join_all((0..100).map(open)).await;
            }
            _ => {}
        }
        Self { work, proxy, etcd: etcd.clone(), watches }
    }

    /// `cpu` reads the proxy's CPU time.
    pub async fn run(&mut self, cpu: impl Fn() -> f64) -> Sample {
        let before = cpu();
        let latencies = self.send().await;
        // levee's analysis and audit run behind the traffic, and are part of its cost.
        let behind = if let Work::Watch { .. } = self.work { 650 } else { 250 };
        tokio::time::sleep(Duration::from_millis(behind)).await;
        Sample { cpu_per_operation: (cpu() - before) / latencies.len() as f64, latencies }
    }

    /// Gives the latency of each operation.
    async fn send(&mut self) -> Vec<f64> {
        let small = |_| values::configmap(1024, fastrand::u64(..));
        match self.work {
            Work::Swap(in_flight) => {
                let count = if in_flight == 1 { 1500 } else { 100 };
                let writers =
                    (0..in_flight).map(|n| self.swaps(format!("/registry/configmaps/bench/{n}"), count, &small));
                join_all(writers).await.concat()
            }
            Work::PodSwap => {
                let pod = |_| values::pod(fastrand::u64(..));
                join_all((0..64).map(|n| self.swaps(format!("/registry/pods/bench/{n}"), 100, &pod))).await.concat()
            }
            Work::LargePut => {
                let put =
                    || proto::put("/registry/configmaps/bench/large", values::configmap(700_000, fastrand::u64(..)));
                self.repeat(50, "KV/Put", &put).await
            }
            Work::BitmapSwap => {
                let all: Vec<_> = (0..50).map(|taken| values::bitmap(taken, true)).collect();
                self.swaps("/registry/ranges/serviceips".into(), 50, &|n| all[n].clone()).await
            }
            Work::List => self.repeat(4, "KV/Range", &|| proto::prefix(LIST_PREFIX)).await,
            Work::Watch { at_once, .. } => {
                let mut latencies = Vec::new();
                for first in (0..100).step_by(at_once).cycle().take(if at_once == 1 { 1500 } else { 40 }) {
                    let streams = first..first + at_once;
                    let txn = puts(streams.clone().map(|n| (watched(n) + "pod", small(n))));
                    let started = Instant::now();
                    let arrivals = self.watches[streams].iter_mut().map(async |watch| {
                        assert_eq!(watch.next().await.expect("an event").get_all(11).len(), 1);
                        started.elapsed().as_secs_f64()
                    });
                    latencies.extend(tokio::join!(call(&self.etcd, "KV/Txn", &txn), join_all(arrivals)).1);
                }
                latencies
            }
        }
    }

    async fn swaps(&self, key: String, count: usize, value: &dyn Fn(usize) -> Vec<u8>) -> Vec<f64> {
        let stored = call(&self.etcd, "KV/Range", &proto::key(&key).int(8, 1)).await.0;
        let (mut revision, mut latencies) = (stored.get_all(2).first().map_or(0, |kv| kv.get_int(3)), Vec::new());
        for n in 0..count {
            let (reply, latency) = call(&self.proxy, "KV/Txn", &proto::swap(&key, value(n), revision)).await;
            assert_eq!(reply.get_int(2), 1, "the swap lost");
            revision = reply.revision();
            latencies.push(latency);
        }
        latencies
    }

    async fn repeat(&self, count: usize, method: &str, request: &dyn Fn() -> Message) -> Vec<f64> {
        let mut latencies = Vec::new();
        for _ in 0..count {
            latencies.push(call(&self.proxy, method, &request()).await.1);
        }
        latencies
    }
}

fn watched(stream: usize) -> String {
    format!("/registry/pods/watched-{stream}/")
}
