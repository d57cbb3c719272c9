//! levee at rest, and what a large reply adds.

use std::time::{Duration, Instant};

use lab::grpc::Connection;
use lab::{Apiserver, Etcd, Levee};

use crate::load::{Client, Target, Work};
use crate::{heading, row, serve, stop};

/// The share of a core, and the RSS in MiB.
pub async fn idle(levee: &Levee) -> (f64, f64) {
    tokio::time::sleep(Duration::from_secs(10)).await;
    let (before, started) = (levee.process.cpu_seconds(), Instant::now());
    tokio::time::sleep(Duration::from_secs(30)).await;
    ((levee.process.cpu_seconds() - before) / started.elapsed().as_secs_f64(), levee.process.rss_mib())
}

pub async fn memory_and_idling() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd).start().await;
    let api = Apiserver::start(&levee.url()).await;
    let (cpu, rss) = idle(&levee).await;
    let connections = levee.metrics().await.sum("levee_connections", &[]);
    drop(api);

    let direct = Connection::open(&etcd.url()).await;
    Client::prepare(Work::List, &Target::plain(levee.url()), &direct).await;
    let dropped = stop(&levee).await;
    let fresh = serve(&etcd).start().await;
    let (at_rest, reader) = (fresh.process.rss_mib(), Connection::open(&fresh.url()).await);
    crate::load::call(&reader, "KV/Range", &lab::proto::prefix(crate::load::LIST_PREFIX)).await;
    heading(&["Measure", "Value"]);
    row(&[format!("RSS with an idle apiserver attached ({connections} connections)"), format!("{rss:.1} MiB")]);
    row(&["CPU then, as a share of one core".into(), format!("{:.2}%", cpu * 100.0)]);
    row(&["RSS that a 50 MB Range adds".into(), format!("{:.1} MiB", fresh.process.peak_rss_mib() - at_rest)]);
    println!("\nlevee_dropped_total: {dropped}");
}
