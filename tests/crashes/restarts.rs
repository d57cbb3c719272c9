//! The supervisor replaces a worker that dies or hangs, and no other.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use lab::grpc::{Connection, tls_config};
use lab::proto::put;
use lab::{Certificate, Etcd, Identity, Levee, Pki, Signal, wait_until};
use rustix::process::{Resource, Rlimit, prlimit};
use serde_json::json;
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::support::*;

/// Nothing is tried twice: a client or a probe that comes between two workers waits for the next.
async fn survives_six(levee: &Levee, signal: Signal, seconds: u64, cause: &str) {
    for count in 1..=6 {
        prlimit(levee.worker(), Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
        let start = Instant::now();
        replace_worker(levee, signal).await;
        let url = levee.url();
        let (wrote, live) = tokio::join!(can_write(&url), levee.get("/livez"));
        assert_within(seconds, start);
        assert_eq!((wrote, live), (true, Some((200, "ok\n".into()))));
        wait_until("a gap", async || gaps(levee).len() == count).await;
    }
    assert_eq!(levee.metrics().await.get("levee_restarts_total", &[("cause", cause)]), Some(6.0));
    assert!(!is_degraded(levee, "crash_loop").await);
    assert!(levee.stop().await.success());
}

#[tokio::test]
async fn writes_work_within_2_seconds_of_each_kill_or_abort() {
    let etcd = Etcd::start().await;
    let _quiet = lab::alone().await;
    for (levee, signal, name) in
        [(serve(&etcd.url()), Signal::KILL, "SIGKILL"), (serve(&etcd.url()).unix_socket(), Signal::ABORT, "SIGABRT")]
    {
        let levee = levee.start().await;
        survives_six(&levee, signal, 2, "crash").await;
        assert!(gaps(&levee).iter().all(|gap| gap.contains(name)) && levee.log().contains(name), "{}", levee.log());
        assert!(!levee.dir().join("etcd.sock").exists());
    }
}

#[tokio::test]
async fn writes_work_within_10_seconds_of_each_hang() {
    let etcd = Etcd::start().await;
    survives_six(&serve(&etcd.url()).start().await, Signal::STOP, 10, "hang").await;
}

#[tokio::test]
async fn a_slow_worker_or_a_pause_of_both_processes_is_no_hang() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).start().await;
    let connection = Connection::open(&levee.url()).await;
    for _ in 0..5 {
        levee.signal_worker(Signal::STOP);
        sleep(Duration::from_secs(2)).await;
        levee.signal_worker(Signal::CONT);
        sleep(Duration::from_millis(100)).await;
    }
    levee.signal_all(Signal::STOP);
    sleep(Duration::from_secs(9)).await;
    levee.signal_all(Signal::CONT);
    sleep(Duration::from_secs(1)).await;
    connection.call("KV/Put", &put("a", "")).await.ok();
    assert_eq!(restarts(&levee).await, 0.0);
}

#[tokio::test]
async fn with_no_member_the_listener_closes_whichever_worker_runs() {
    let mut etcd = Etcd::start().await;
    let levees = [serve(&etcd.url()).start().await, serve(&etcd.url()).unix_socket().start().await];
    etcd.kill();
    for levee in &levees {
        for _ in 0..2 {
            replace_worker(levee, Signal::KILL).await;
            assert_eq!(levee.get("/readyz").await.unwrap().0, 503);
            wait_until("a refusal", async || lab::grpc::dial(&levee.url()).await.is_err()).await;
        }
    }
    etcd.restart().await;
    for levee in &levees {
        levee.ready().await;
        assert!(can_write(&levee.url()).await);
    }
    etcd.kill();
    wait_until("a refusal", async || TcpStream::connect(&levees[0].listen).await.is_err()).await;
}

#[tokio::test]
async fn after_ten_deaths_levee_only_forwards_and_still_checks_its_clients() {
    let pki = Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).start().await;
    let levee = serve(&etcd.url()).etcd_tls(&pki).listen_tls(&pki.server()).config(RULE).audit_all().start().await;
    let open = async |client: &Identity, show| Connection::try_open_tls(&levee.url(), tls_config(client, show)).await;
    for _ in 0..9 {
        crash(&levee).await;
    }
    assert!(is_limited(&open(&pki.client(), true).await.unwrap()).await);
    assert!(!is_degraded(&levee, "crash_loop").await);

    crash(&levee).await;
    let connection = open(&pki.client(), true).await.unwrap();
    for key in ["limited", "limited", "unseen"] {
        connection.call("KV/Put", &put(key, "")).await.ok();
    }
    let stranger = pki.issue(&Certificate::leaf("stranger"), Some(&pki.ca()));
    for refused in [open(&stranger, true).await, open(&pki.client(), false).await].into_iter().flatten() {
        assert!(!refused.call("KV/Put", &put("a", "")).await.is_ok());
    }
    let notice = "without analysis or rules for 5 min";
    assert!(is_degraded(&levee, "crash_loop").await);
    assert!(levee.cli(["findings"]).await.stdout.contains(notice));
    assert!(levee.stop().await.success());
    assert!(levee.log().lines().any(|line| line.contains("ERROR") && line.contains(notice)), "{}", levee.log());
    assert!(gaps(&levee).last().unwrap().contains(notice) && levee.audited_writes("unseen").is_empty());
}

#[tokio::test]
async fn the_memory_metric_counts_both_processes_and_their_code_once() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).start().await;
    let bytes = |process: String, field: &str| {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
        status.split_once(field).unwrap().1.split_whitespace().next().unwrap().parse::<f64>().unwrap() * 1024.0
    };
    wait_until("the metric to match", async || {
        let shown = levee.metrics().await.sum("process_resident_memory_bytes", &[]);
        let both =
            bytes(levee.process.pid().to_string(), "RssAnon:") + bytes(levee.worker().unwrap().to_string(), "VmRSS:");
        (shown - both).abs() < 1e6
    })
    .await;
}

/// The test stands in for the supervisor, to ask for a bypass of seconds rather than minutes.
#[tokio::test]
async fn analysis_and_rules_come_back_on_open_connections() {
    let (etcd, dir) = (Etcd::start().await, lab::scratch());
    let (config, audit) = (dir.path().join("levee.toml"), dir.path().join("audit.jsonl"));
    std::fs::write(&config, RULE).unwrap();
    let (mut supervisor, worker) = UnixStream::pair().unwrap();
    let restarts = json!({"crashes": 10, "hangs": 0, "cause": "it died", "bypass": Duration::from_secs(5)});
    writeln!(supervisor, "{}", json!(["begin", restarts.to_string(), false])).unwrap();
    let listen = format!("unix://{}/etcd.sock", dir.path().display());
    let mut command = tokio::process::Command::new(LEVEE);
    command.args(["serve", "--etcd", &etcd.url(), "--listen", &listen, "--admin=127.0.0.1:0", "--audit-level=all"]);
    command.arg("--config").arg(config).arg("--audit-log").arg(&audit).env("_LEVEE_WORKER", "1");
    let _worker = command.stdin(OwnedFd::from(worker)).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();

    let connection = lab::wait_for("the listener", async || Connection::try_open(&listen).await.ok()).await;
    assert!(!is_limited(&connection).await);
    wait_until("the rule", async || is_limited(&connection).await).await;
    let logged = |text| std::fs::read_to_string(&audit).unwrap().contains(text);
    wait_until("records", async || logged("rules until now") && logged(r#""key":"limited""#)).await;
}
