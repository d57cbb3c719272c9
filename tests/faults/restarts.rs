//! etcd and levee come and go.

use std::process::Command;
use std::time::Duration;

use lab::grpc::Connection;
use lab::proto::{key, put};
use lab::{Etcd, Process, wait_until};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::{assert_unavailable, connect, serve};

#[tokio::test]
async fn a_go_client_resumes_its_watch_with_no_event_lost_or_repeated() {
    let mut etcd = Etcd::start().await;
    let mut levee = serve(&etcd.url()).start().await;
    let mut watch = Command::new(lab::program("etcdctl"));
    watch.args(["--endpoints", &levee.url(), "watch", "--prefix", "--rev=1", "n/"]);
    let watcher = Process::spawn(&mut watch, &levee.dir().join("watcher"));
    let seen = || watcher.log().lines().filter(|line| line.starts_with("n/")).map(String::from).collect::<Vec<_>>();

    let mut written = Vec::new();
    let mut write = async |etcd: &Etcd| {
        let direct = Connection::open(&etcd.url()).await;
        for _ in 0..25 {
            written.push(format!("n/{}", written.len()));
            direct.call("KV/Put", &put(written.last().unwrap(), [b'x'; 20_000])).await.ok();
        }
        written.clone()
    };
    for fault in ["etcd stops", "etcd is killed", "levee stops", "levee is killed"] {
        let mut plain = connect(&levee).await.watch("quiet/").await;
        write(&etcd).await;
        match fault {
            "etcd stops" => etcd.stop().await,
            "etcd is killed" => etcd.kill(),
            "levee stops" => assert!(levee.stop().await.success()),
            _ => levee.process.kill(),
        }
        while plain.next().await.is_some() {}
        assert_unavailable(&plain.finish().await);

        if fault.starts_with("etcd") {
            etcd.restart().await;
        }
        let expected = write(&etcd).await;
        if fault.starts_with("levee") {
            levee.restart().await;
        }
        wait_until(&format!("the watch to resume after {fault}"), async || {
            watcher.assert_running();
            seen().len() >= expected.len()
        })
        .await;
        assert_eq!(seen(), expected, "{fault}");
    }
    levee.assert_no_error_logged();
}

#[tokio::test]
async fn with_no_etcd_levee_takes_no_connections_rests_and_recovers() {
    let port = lab::free_port();
    let url = format!("http://127.0.0.1:{port}");
    let levee = serve(&url).spawn();
    let assert_down = async || {
        wait_until("levee to be unready", async || matches!(levee.get("/readyz").await, Some((503, _)))).await;
        wait_until("levee to refuse connections", async || TcpStream::connect(&levee.listen).await.is_err()).await;
        assert_eq!(levee.get("/livez").await.unwrap().0, 200);
        assert_eq!(levee.metrics().await.get("levee_upstream_up", &[("endpoint", &url)]), Some(0.0));
    };
    assert_down().await;

    let mut etcd = Etcd::builder().port(port).start().await;
    levee.ready().await;
    let open = Connection::open(&levee.url()).await;
    open.call("KV/Put", &put("a", "1")).await.ok();
    etcd.kill();
    assert_down().await;
    assert!(
        open.call("KV/Range", &key("a")).await.broken.is_some(),
        "an open connection would stay in a client's rotation"
    );

    let (cpu, lines) = (levee.process.cpu_seconds(), levee.log().lines().count());
    tokio::time::sleep(Duration::from_secs(5)).await;
    let cpu = levee.process.cpu_seconds() - cpu;
    assert!(cpu < 0.25, "{cpu} s of CPU in 5 s of waiting");
    assert!(levee.log().lines().count() <= lines + 2, "{}", levee.log());

    etcd.restart().await;
    levee.ready().await;
    assert_eq!(Connection::open(&levee.url()).await.call("KV/Range", &key("a")).await.ok().get(2).get(5).text(), "1");
    assert!(levee.log().lines().any(|line| line.contains("WARN") && line.contains(&url)), "{}", levee.log());
    levee.assert_no_error_logged();
}

#[tokio::test]
async fn probes_and_cancelled_calls_are_routine_and_no_line_floods_the_log() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).flags(["--log-level=debug"]).start().await;
    let connection = Connection::open(&levee.url()).await;
    for _ in 0..100 {
        for bytes in [&b""[..], b"PRI * HT", b"not a protocol\r\n\r\n", b"\x16\x03\x01\x00\x05hello"] {
            TcpStream::connect(&levee.listen).await.unwrap().write_all(bytes).await.unwrap();
        }
        connection.watch("a").await.cancel();
        connection.begin("KV/Put", &put("a", "")).await.cancel();
        Connection::open(&levee.url()).await.call("KV/Range", &key("b")).await.ok();
    }
    drop(connection);
    wait_until("every connection and stream to be let go", async || {
        let metrics = levee.metrics().await;
        metrics.get("levee_connections", &[]) == Some(0.0) && metrics.get("levee_streams", &[]) == Some(0.0)
    })
    .await;
    levee.stop().await;
    let log = levee.log();
    assert!(!log.contains("ERROR") && !log.contains("WARN") && log.lines().count() < 80, "{log}");
}

/// etcd answers too many pings with GOAWAY, and a connection with no stream may have none.
#[tokio::test]
async fn quiet_connections_are_not_pinged_into_a_goaway() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).start().await;
    let (idle, watching) = (connect(&levee).await, connect(&levee).await);
    let mut watch = watching.watch("a").await;
    tokio::time::sleep(Duration::from_secs(35)).await;
    idle.call("KV/Put", &put("a", "")).await.ok();
    assert!(watch.next().await.is_some());
    assert!(!levee.log().contains("WARN") && !etcd.process.log().contains("too many pings"), "{}", levee.log());
}
