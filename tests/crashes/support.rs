use std::time::{Duration, Instant};

use lab::grpc::Connection;
use lab::proto::put;
use lab::{Levee, LeveeBuilder, Signal, wait_until};
use rustix::process::Pid;

pub const LEVEE: &str = env!("CARGO_BIN_EXE_levee");
/// Refuses every write of the key `limited` but the first.
pub const RULE: &str = "[limits]\nmode = 'enforce'\n[[limits.rule]]\nname = 'slow'\nkey = 'limited'\n\
                        writes_per_second = 0.01\nburst = 1\nmax_delay = '0s'";

pub fn serve(etcd: &str) -> LeveeBuilder {
    Levee::serve(LEVEE, etcd)
}

pub async fn can_write(url: &str) -> bool {
    let Ok(connection) = Connection::try_open(url).await else { return false };
    connection.call("KV/Put", &put("a", "")).await.is_ok()
}

pub async fn is_limited(connection: &Connection) -> bool {
    connection.call("KV/Put", &put("limited", "")).await;
    connection.call("KV/Put", &put("limited", "")).await.error().contains("slow")
}

/// Signals the worker, and waits until another has taken its place.
pub async fn replace_worker(levee: &Levee, signal: Signal) {
    let old = levee.worker();
    levee.signal_worker(signal);
    wait_until("a new worker", async || levee.worker().is_some() && levee.worker() != old).await;
}

pub async fn crash(levee: &Levee) {
    replace_worker(levee, Signal::KILL).await;
    levee.ready().await;
}

pub async fn restarts(levee: &Levee) -> f64 {
    levee.metrics().await.sum("levee_restarts_total", &[])
}

pub async fn is_degraded(levee: &Levee, part: &str) -> bool {
    levee.metrics().await.get("levee_degraded", &[("part", part)]) == Some(1.0)
}

/// The reasons of the audit log's gaps.
pub fn gaps(levee: &Levee) -> Vec<String> {
    let gaps = levee.audit().into_iter().filter(|record| record["type"] == "gap");
    gaps.map(|gap| gap["reason"].as_str().unwrap().into()).collect()
}

pub fn has_ended(process: Pid) -> bool {
    std::fs::read_to_string(format!("/proc/{process}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

#[track_caller]
pub fn assert_within(seconds: u64, since: Instant) {
    assert!(since.elapsed() < Duration::from_secs(seconds), "{:?}", since.elapsed());
}
