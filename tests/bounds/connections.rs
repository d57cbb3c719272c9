//! kube-apiserver opens a connection for each resource, custom ones included.

use futures_util::{StreamExt, stream};
use lab::grpc::Connection;
use lab::proto::put;
use lab::{Etcd, wait_until};

use crate::serve;

const CONNECTIONS: usize = 8192;
const MAX_KIB_EACH: f64 = 100.0;

#[tokio::test]
async fn levee_holds_8192_connections_with_a_watch_on_each() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).start().await;
    let (url, base, files) = (levee.url(), levee.process.rss_mib(), levee.process.open_files());
    let open = async |_| Connection::open(&url).await.watch("a").await;
    let mut watches: Vec<_> = stream::iter(0..CONNECTIONS).map(open).buffer_unordered(64).collect().await;

    Connection::open(&url).await.call("KV/Put", &put("a", [1; 1000])).await.ok();
    for watch in &mut watches {
        assert_eq!(watch.next().await.expect("an open watch").get_all(11).len(), 1);
    }
    let each = (levee.process.peak_rss_mib() - base) * 1024.0 / CONNECTIONS as f64;
    eprintln!("{base:.1} MiB, and {each:.1} KiB for each of {CONNECTIONS} connections");
    assert!(each < MAX_KIB_EACH);

    drop(watches);
    wait_until("levee to close both sides of each", async || levee.process.open_files() < files + 20).await;
    levee.assert_no_error_logged();
}

#[tokio::test]
async fn out_of_file_descriptors_levee_serves_those_it_has_and_recovers() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).start().await;
    let first = Connection::open(&levee.url()).await;
    let mut watch = first.watch("a").await;
    let pid = levee.worker();
    let limit = rustix::process::Rlimit { current: Some(100), maximum: Some(100) };
    rustix::process::prlimit(pid, rustix::process::Resource::Nofile, limit).unwrap();

    let url = levee.url();
    let flood: Vec<_> = stream::iter(0..120).then(|_| Connection::try_open(&url)).collect().await;
    levee.logged("open files").await;
    let cpu = levee.process.cpu_seconds();
    // Long enough for levee's checks of etcd to run short of descriptors too, which must not count against etcd.
    tokio::time::sleep(std::time::Duration::from_secs(12)).await;
    assert!(levee.process.cpu_seconds() - cpu < 1.0, "levee spins");
    first.call("KV/Put", &put("a", "")).await.ok();
    assert!(watch.next().await.is_some());

    drop(flood);
    wait_until("a new connection to work", async || {
        let Ok(connection) = Connection::try_open(&url).await else { return false };
        connection.call("KV/Put", &put("a", "")).await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn connections_spread_over_threads() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).flags(["--threads=4"]).start().await;
    let turns_of_each = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", levee.worker().unwrap())).unwrap();
        let read =
            |thread: &std::fs::DirEntry, file| std::fs::read_to_string(thread.path().join(file)).unwrap_or_default();
        let proxies = threads.map(Result::unwrap).filter(|thread| read(thread, "comm").starts_with("proxy-"));
        // The last figure counts the times that the thread has run.
        let turns =
            proxies.map(|thread| read(&thread, "schedstat").split_whitespace().last().unwrap().parse().unwrap());
        turns.collect::<Vec<u64>>()
    };
    for _ in 0..4 {
        let connection = Connection::open(&levee.url()).await;
        for _ in 0..200 {
            connection.call("KV/Range", &lab::proto::key("a")).await.ok();
        }
    }
    let turns = turns_of_each();
    assert!(turns.len() == 4 && turns.iter().all(|turns| *turns > 50), "{turns:?}");
}
