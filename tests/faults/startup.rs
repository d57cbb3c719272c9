//! What is broken at the start, with and without `--fail-open`.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use lab::proto::put;
use lab::{Etcd, LeveeBuilder, Metrics};

use crate::{connect, serve};

/// Without the flag levee exits with `status` and names `cause`. With it, it names it and forwards.
async fn fails_open(status: i32, cause: &str, broken: impl Fn(LeveeBuilder) -> LeveeBuilder) -> Metrics {
    let etcd = Etcd::start().await;
    let strict = broken(serve(&etcd.url())).spawn();
    assert_eq!(strict.process.exited().await.code(), Some(status));
    assert!(strict.log().contains(cause), "{}", strict.log());

    let metrics = format!("127.0.0.1:{}", lab::free_port());
    let levee = broken(serve(&etcd.url())).flags(["--fail-open", "--metrics", &metrics]).spawn();
    connect(&levee).await.call("KV/Put", &put("a", "1")).await.ok();
    levee.logged(cause).await;
    let get = async |path: &str| lab::http_get(&format!("http://{metrics}{path}")).await.unwrap();
    lab::wait_until("levee to be ready", async || get("/readyz").await.0 == 200).await;
    let metrics = Metrics::parse(get("/metrics").await.1);
    assert!(levee.stop().await.success());
    metrics
}

#[tokio::test]
async fn a_busy_admin_port_fails_open() {
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = busy.local_addr().unwrap().to_string();
    let metrics = fails_open(1, &address, |levee| levee.flags(["--admin", &address])).await;
    assert_eq!(metrics.get("levee_degraded", &[("part", "admin")]), Some(1.0));
}

#[tokio::test]
async fn an_unwritable_audit_path_fails_open() {
    let dir = lab::scratch();
    std::fs::write(dir.path().join("file"), "").unwrap();
    let path = format!("{}/file/audit.jsonl", dir.path().display());
    let metrics = fails_open(1, &path, |levee| levee.flags(["--audit-log", &path])).await;
    assert_eq!(metrics.get("levee_audit_log_up", &[]), Some(0.0));
}

#[tokio::test]
async fn bad_rules_fail_open() {
    let rule = "[limits]\nmode = 'enforce'\n[[limits.rule]]\nname = 'typo'\nwrites_per_secnod = 1";
    let metrics = fails_open(2, "writes_per_secnod", |levee| levee.config(rule)).await;
    assert_eq!(metrics.get("levee_config_ok", &[]), Some(0.0));
}

#[tokio::test]
async fn a_busy_listen_port_is_named_in_one_line_even_with_fail_open() {
    let etcd = Etcd::start().await;
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = taken.local_addr().unwrap().to_string();
    let levee = serve(&etcd.url()).flags(["--fail-open", "--listen", &busy]).spawn();
    assert_eq!(levee.process.exited().await.code(), Some(1));
    let log = levee.log();
    assert_eq!(log.lines().filter(|line| line.contains(&busy) && line.contains("in use")).count(), 1, "{log}");
}

#[tokio::test]
async fn a_socket_is_private_and_is_taken_over_only_from_the_dead() {
    let etcd = Etcd::start().await;
    let mut levee = serve(&etcd.url()).unix_socket().start().await;
    let path = levee.dir().join("etcd.sock");
    levee.process.kill();
    assert!(path.exists());
    levee.restart().await;
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let file = levee.dir().join("precious");
    std::fs::write(&file, "not a socket").unwrap();
    for taken in [&path, &file] {
        let second = serve(&etcd.url()).flags([format!("--listen=unix://{}", taken.display())]).spawn();
        assert_eq!(second.process.exited().await.code(), Some(1));
        assert!(second.log().contains(taken.to_str().unwrap()), "{}", second.log());
    }
    assert_eq!(std::fs::read_to_string(file).unwrap(), "not a socket");
    connect(&levee).await.call("KV/Put", &put("a", "1")).await.ok();
}
