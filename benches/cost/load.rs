//! The work that is sent through each proxy.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lab::Identity;
use lab::grpc::{self, Connection};
use lab::proto::{self, Message};

use crate::values;

const LIST_PREFIX: &str = "/registry/secrets/list/";

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Swap(usize),
    LargePut,
    BitmapSwap,
    List,
    /// With this many keys in each write.
    Watch(usize),
}

impl Work {
    pub const ALL: [Self; 7] =
        [Self::Swap(1), Self::Swap(64), Self::LargePut, Self::BitmapSwap, Self::List, Self::Watch(1), Self::Watch(100)];

    pub fn name(self) -> String {
        match self {
            Self::Swap(in_flight) => format!("1 KiB swap, {in_flight} in flight"),
            Self::LargePut => "700 KB Put".into(),
            Self::BitmapSwap => "700 KB bitmap swap".into(),
            Self::List => "50 MB Range".into(),
            Self::Watch(at_once) => format!("watch event, 100 streams, {at_once} at a time"),
        }
    }
}

pub struct Target {
    pub url: String,
    pub identity: Option<Identity>,
    /// Where it writes. levee would follow the others' writes to keys of its own, and be charged for that.
    pub root: &'static str,
}

impl Target {
    pub fn plain(url: String) -> Self {
        Self { url, identity: None, root: "/registry" }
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
    pub per_second: f64,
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

pub async fn fill_list(etcd: &Connection) {
    for n in 0..500 {
        call(etcd, "KV/Put", &proto::put(format!("{LIST_PREFIX}{n}"), values::configmap(100_000, n))).await;
    }
}

/// Many puts in one Txn.
pub fn puts(entries: impl Iterator<Item = (String, Vec<u8>)>) -> Message {
    entries.fold(Message::new(), |txn, (key, value)| txn.bytes(2, Message::new().bytes(2, proto::put(key, value))))
}

/// `cpu` reads the proxy's CPU time. Connecting is left out of the measurement.
pub async fn run(work: Work, target: &Target, etcd: &Connection, cpu: impl Fn() -> f64) -> Sample {
    let (client, root) = (target.connect().await, target.root);
    let turn = Cell::new(fastrand::u64(..1 << 60));
    let next = || turn.replace(turn.get() + 1);
    let swaps = async |key: String, count: u64, value: &dyn Fn(u64) -> Vec<u8>| {
        let stored = call(etcd, "KV/Range", &proto::key(&key).int(8, 1)).await.0;
        let (mut revision, mut latencies) = (stored.get_all(2).first().map_or(0, |kv| kv.get_int(3)), Vec::new());
        for n in 0..count {
            let (reply, latency) = call(&client, "KV/Txn", &proto::swap(&key, value(n), revision)).await;
            assert_eq!(reply.get_int(2), 1, "the swap lost");
            revision = reply.revision();
            latencies.push(latency);
        }
        latencies
    };
    let repeat = async |count: usize, method: &str, request: &dyn Fn() -> Message| {
        let mut latencies = Vec::new();
        for _ in 0..count {
            latencies.push(call(&client, method, &request()).await.1);
        }
        latencies
    };
    call(&client, "KV/Range", &proto::key("warm")).await;
    match work {
        Work::Swap(in_flight) => {
            let count = if in_flight == 1 { 1500 } else { 100 };
            let small = |_| values::configmap(1024, next());
            let writers = (0..in_flight).map(|n| swaps(format!("{root}/configmaps/bench/{n}"), count, &small));
            measure(cpu, async { join_all(writers).await.concat() }).await
        }
        Work::LargePut => {
            let put = || proto::put(format!("{root}/configmaps/bench/large"), values::configmap(700_000, next()));
            measure(cpu, repeat(50, "KV/Put", &put)).await
        }
        Work::BitmapSwap => {
            let all: Vec<_> = (0..50).map(|taken| values::bitmap(taken, true)).collect();
            measure(cpu, swaps(format!("{root}/ranges/serviceips"), 50, &|n| all[n as usize].clone())).await
        }
        Work::List => measure(cpu, repeat(2, "KV/Range", &|| proto::prefix(LIST_PREFIX))).await,
        Work::Watch(at_once) => {
            let prefix = |n| format!("/registry/pods/watched-{n}/");
            let mut watches = join_all((0..100).map(async |n| target.connect().await.watch(&prefix(n)).await)).await;
            // A proxy may confirm a watch before etcd has it.
            tokio::time::sleep(Duration::from_millis(300)).await;
            let events = async {
                let mut latencies = Vec::new();
                for first in (0..100).step_by(at_once).cycle().take(if at_once == 1 { 1500 } else { 40 }) {
                    let streams = first..first + at_once;
                    let txn = puts(streams.clone().map(|n| (prefix(n) + "pod", values::configmap(1024, next()))));
                    let started = Instant::now();
                    let arrivals = watches[streams].iter_mut().map(async |watch| {
                        assert_eq!(watch.next().await.expect("an event").get_all(11).len(), 1);
                        started.elapsed().as_secs_f64()
                    });
                    latencies.extend(tokio::join!(call(etcd, "KV/Txn", &txn), join_all(arrivals)).1);
                }
                latencies
            };
            measure(cpu, events).await
        }
    }
}

/// `work` gives the latency of each operation.
pub async fn measure(cpu: impl Fn() -> f64, work: impl Future<Output = Vec<f64>>) -> Sample {
    let (cpu_before, started) = (cpu(), Instant::now());
    let latencies = work.await;
    let per_second = latencies.len() as f64 / started.elapsed().as_secs_f64();
    // levee's analysis and audit run behind the traffic, and are part of its cost.
    tokio::time::sleep(Duration::from_millis(250)).await;
    Sample { cpu_per_operation: (cpu() - cpu_before) / latencies.len() as f64, per_second, latencies }
}
