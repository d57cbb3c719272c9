//! `levee doctor` against real etcd, sound and broken.

use std::path::Path;

use etcd_client::{Client, Txn, TxnOp};
use lab::proto::Message;
use lab::{Certificate, Cluster, Etcd, Identity, Levee, Pki, wait_for, wait_until};
use serde_json::{Value, json};

use crate::LEVEE;

const TLS_FLAGS: [&str; 3] = ["--etcd-cafile", "--etcd-certfile", "--etcd-keyfile"];

struct Report(Vec<Value>);

/// No levee runs at its `--admin`, unless `flags` name another.
async fn run(etcd: &str, flags: &[impl AsRef<str>]) -> lab::Output {
    let nobody = format!("--admin=127.0.0.1:{}", lab::free_port());
    lab::run(LEVEE, ["doctor", &nobody, "--etcd", etcd].into_iter().chain(flags.iter().map(AsRef::as_ref))).await
}

async fn doctor(etcd: &str, flags: &[&str]) -> Report {
    let output = run(etcd, &[flags, &["-ojson"]].concat()).await;
    let reply: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let checks = reply["checks"].as_array().unwrap().clone();
    let failed = checks.iter().any(|check| check["status"] == "failed");
    assert_eq!((output.code, &reply["ok"]), (Some(failed.into()), &json!(!failed)));
    assert!(checks.iter().all(|check| (check["status"] == "ok") == check["cure"].is_null()), "{reply:#}");
    Report(checks)
}

async fn with_tls(etcd: &str, identity: &Identity) -> Report {
    doctor(etcd, &identity.flags(TLS_FLAGS).iter().map(String::as_str).collect::<Vec<_>>()).await
}

impl Report {
    fn has(&self, check: &str, status: &str, words: &str) -> bool {
        self.0.iter().any(|it| it["check"] == check && it["status"] == status && it.to_string().contains(words))
    }

    #[track_caller]
    fn says(&self, check: &str, status: &str, words: &str) -> &Self {
        assert!(self.has(check, status, words), "no {status} {check} with {words:?} in {:#}", json!(self.0));
        self
    }
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[tokio::test]
async fn a_sound_etcd_passes_and_nothing_changes() {
    let (etcd, dir) = (Etcd::start().await, lab::scratch());
    let proposals = async || etcd.metrics().await.get("etcd_server_proposals_committed_total", &[]).unwrap();
    let (folder, before) = (dir.path().display(), proposals().await);
    let flags = [format!("--listen=unix://{folder}/run/etcd.sock"), format!("--audit-log={folder}/audit.jsonl")];
    let printed = run(&etcd.url(), &flags).await.success();
    assert!(printed.contains("0 failed") && printed.contains("no levee answers"), "{printed}");
    let report = doctor(&etcd.url(), &[]).await;
    for check in ["settings", "member", "version", "leader", "alarms", "rights", "space", "compaction"] {
        report.says(check, "ok", "");
    }
    report.says("audit_log", "unknown", "--apiserver-audit-log").says("levee", "warning", "no levee answers");
    assert_eq!((proposals().await, dir.path().read_dir().unwrap().count()), (before, 0));

    let config = dir.path().join("levee.toml");
    std::fs::write(&config, "etcd_quota = 1").unwrap();
    for wrong in [["--config", text(&config)], ["--etcd-certfile", "alone"], ["--listen", &etcd.url()[7..]]] {
        assert_eq!(run(&etcd.url(), &wrong).await.code, Some(2), "{wrong:?}");
    }
}

#[tokio::test]
async fn each_fault_of_tls_is_named() {
    let pki = Pki::new().await;
    let issue = |certificate| pki.issue(&certificate, Some(&pki.ca()));
    let serving = |server: Identity| {
        let flags = server.flags(["--trusted-ca-file", "--cert-file", "--key-file"]);
        Etcd::builder().tls(&pki).flags(flags).spawn_alone()
    };
    let old = || issue(Certificate::leaf("old").years(2001, 2002));
    let (expired, misnamed) = (serving(old()), serving(issue(Certificate::leaf("a").with("subjectAltName=DNS:other"))));
    let (etcd, plain) = tokio::join!(Etcd::builder().tls(&pki).start(), Etcd::start());
    let (url, good) = (etcd.url(), pki.client());
    with_tls(&url, &good).await.says("rights", "ok", "").says("certificate", "ok", "Its certificate");
    with_tls(&url, &issue(Certificate::leaf("brief"))).await.says("certificate", "warning", "expires in 29d");

    let stranger = pki.issue(&Certificate::ca("stranger"), None);
    for (url, identity, check, words) in [
        (&url, Identity { ca: stranger.cert.clone(), ..pki.client() }, "member", "Give --etcd-cafile the CA"),
        (
            &url,
            pki.issue(&Certificate::leaf("guest"), Some(&stranger)),
            "member",
            "It refuses levee's client certificate",
        ),
        (&url, old(), "member", "expired on"),
        (&url, old(), "certificate", "expired on 2002-01-01"),
        (&url, Identity { key: pki.server().key, ..pki.client() }, "certificate", "not its key"),
        (&plain.url().replace("http", "https"), pki.client(), "member", "It speaks plaintext"),
    ] {
        with_tls(url, &identity).await.says(check, "failed", words);
    }
    doctor(&url.replace("https", "http"), &[]).await.says("member", "failed", "It speaks TLS");
    let report = doctor(&url, &["--etcd-cafile", text(&good.ca)]).await;
    report.says("member", "failed", "levee has none").says("space", "unknown", "").says("rights", "unknown", "");
    for (etcd, words) in [(expired, "expired on"), (misnamed, "no subject alternative name for 127.0.0.1")] {
        wait_until(words, async || with_tls(&etcd.url(), &good).await.has("member", "failed", words)).await;
    }
}

#[tokio::test]
async fn members_that_are_strangers_learners_frozen_gone_or_without_a_leader() {
    let (mut cluster, other) = tokio::join!(Cluster::start(Etcd::builder(), &["3.5"; 3]), Etcd::start());
    doctor(&cluster.urls(), &[]).await.says("cluster", "ok", "All 3");
    doctor(&format!("{},{}", cluster.urls(), other.url()), &[]).await.says("cluster", "failed", "different clusters");
    cluster.replace_with_learner(2, "3.5").await;
    doctor(&cluster.urls(), &[]).await.says("leader", "failed", "learner").says("leader", "ok", "");

    cluster.members[2].kill();
    cluster.members[1].freeze();
    let leaderless =
        async || Some(doctor(&cluster.urls(), &[]).await).filter(|it| it.has("leader", "failed", "no leader"));
    let report = wait_for("no leader", leaderless).await;
    report.says("member", "failed", "no answer within").says("member", "failed", "Connection refused");
    report.says("latency", "unknown", "").says("cluster", "unknown", "").says("space", "ok", "");
}

#[tokio::test]
async fn rights_are_tried_and_what_etcd_denies_is_unknown() {
    // This etcd gives its Status only to root, and has no metrics on its client port.
    let no_http = format!("--listen-client-http-urls=http://127.0.0.1:{}", lab::free_port());
    let etcd = Etcd::builder().version("forky").flags([&no_http, "--bcrypt-cost=4"]).spawn_alone();
    wait_until("etcd to take a write", async || etcd.etcdctl(["put", "a", "b"]).await.code == Some(0)).await;
    let commands = "user add root:r,user grant-role root root,user add idle:i,auth enable";
    for words in commands.split(',') {
        etcd.etcdctl(words.split(' ')).await.success();
    }
    let report = doctor(&etcd.url(), &[]).await;
    report
        .says("rights", "failed", "user name is empty")
        .says("alarms", "unknown", "root")
        .says("space", "unknown", "");
    let dir = lab::scratch();
    let login = dir.path().join("login");
    for (credentials, check, status, words) in [
        ("idle:i", "rights", "failed", "permission denied"),
        ("root:wrong", "rights", "failed", "authentication failed"),
        ("root", "settings", "failed", "expected user:password"),
        ("root:r", "rights", "warning", "as kube-apiserver does"),
        ("root:r", "space", "unknown", "--etcd-quota-bytes"),
    ] {
        std::fs::write(&login, credentials).unwrap();
        doctor(&etcd.url(), &["--etcd-credentials-file", text(&login)]).await.says(check, status, words);
    }
}

async fn renew_lease(client: &mut Client, seconds: u64) -> i64 {
    let spec = Message::new().bytes(4, Message::new().int(1, 1_800_000_000 + seconds));
    let lease =
        Message::new().raw("k8s\0").bytes(1, Message::new().bytes(2, "Lease")).bytes(2, Message::new().bytes(2, spec));
    client.put("/registry/leases/kube-system/a", lease.as_ref(), None).await.unwrap().header().unwrap().revision()
}

#[tokio::test]
async fn old_history_a_near_quota_and_the_alarm() {
    let etcd = Etcd::builder().flags(["--quota-backend-bytes=4000000"]).start().await;
    let mut client = etcd.client().await;
    let first = renew_lease(&mut client, 0).await;
    client.compact(first, None).await.unwrap();
    renew_lease(&mut client, 300).await;
    let sees = async |check, status, words| {
        wait_until(words, async || doctor(&etcd.url(), &[]).await.has(check, status, words)).await;
    };
    sees("compaction", "ok", "about 5m00s").await;
    renew_lease(&mut client, 4 * 3600).await;
    sees("compaction", "warning", "about 4h00m").await;

    // etcd learns its size only when it flushes, as it does for a hash.
    let mut grow = async || {
        let stored = client.txn(Txn::new().and_then([TxnOp::put("bulk", [0; 100_000], None)])).await.is_ok();
        client.hash().await.unwrap();
        (stored, client.status().await.unwrap().db_size())
    };
    while grow().await.1 < 3_300_000 {}
    let report = doctor(&etcd.url(), &[]).await;
    report.says("space", "failed", "levee usage").says("compaction", "failed", "stopped").says("alarms", "ok", "");
    while grow().await.0 {}
    sees("alarms", "failed", "etcdctl alarm disarm").await;
}

#[tokio::test]
async fn the_audit_log_must_name_writers_and_a_running_levee_must_be_whole() {
    let (etcd, dir) = (Etcd::start().await, lab::scratch());
    let event = |verb: &str, stage: &str, time: jiff::Timestamp| {
        let user = json!({"username": "alice"});
        json!({"level": "Metadata", "verb": verb, "stage": stage, "user": user, "stageTimestamp": time}).to_string()
            + "\n"
    };
    let (now, done) = (jiff::Timestamp::now(), "ResponseComplete");
    let logs = [
        (Some(event("patch", done, now) + &event("get", done, now) + "{\"torn"), "ok", "level Metadata"),
        (Some(event("patch", done, jiff::Timestamp::UNIX_EPOCH)), "warning", " old."),
        (Some(event("get", done, now) + &event("patch", "RequestReceived", now)), "failed", "of 2 events"),
        (Some("2026-01-01T00:00:00Z AUDIT: id=\"1\"\n".into()), "failed", "--audit-log-format=json"),
        (Some(String::new()), "failed", "level None"),
        (None, "failed", "No such file"),
    ];
    let mut flags = vec![format!("--apiserver-audit-log={}", text(dir.path()))];
    for (number, (contents, ..)) in logs.iter().enumerate() {
        let path = dir.path().join(number.to_string());
        contents.iter().for_each(|contents| std::fs::write(&path, contents).unwrap());
        flags.push(format!("--apiserver-audit-log={}", text(&path)));
    }
    let report = doctor(&etcd.url(), &flags.iter().map(String::as_str).collect::<Vec<_>>()).await;
    logs.iter().for_each(|(_, status, words)| _ = report.says("audit_log", status, words));
    report.says("audit_log", "failed", "not a regular file");

    let levee = Levee::serve(LEVEE, &etcd.url()).config("").start().await;
    let ask = async |etcd: &str| doctor(etcd, &["--admin", &levee.admin]).await;
    wait_until("a whole levee", async || ask(&etcd.url()).await.has("levee", "ok", "`levee serve`")).await;
    let elsewhere = format!("http://127.0.0.1:{}", lab::free_port());
    ask(&elsewhere).await.says("levee", "warning", &format!("levee doctor --etcd={}", etcd.url()));
    levee.write_config("not toml");
    wait_until("a broken file", async || ask(&etcd.url()).await.has("levee", "failed", "levee check")).await;
    levee.signal_all(lab::Signal::STOP);
    ask(&etcd.url()).await.says("levee", "failed", "no answer in time");
}
