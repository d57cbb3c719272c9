//! A small etcd fills up with no levee there. Only what levee then says is used to get out.

use std::path::Path;

use lab::{Apiserver, Etcd, Levee};
use serde_json::json;

use crate::stage::{chapter, say};

pub async fn play(binary: &Path) {
    chapter(
        "etcd is full, and levee comes only afterwards",
        "Another control plane has a quota of 24 MiB, and something keeps creating objects in it.",
    );
    let etcd = Etcd::builder().flags([format!("--quota-backend-bytes={}", 24 << 20)]).start().await;
    let apiserver = Apiserver::start(&etcd.url()).await;
    say(format!("  etcd (pid {}), kube-apiserver (pid {})", etcd.process.pid(), apiserver.process.pid()));
    apiserver.admin.post("/api/v1/namespaces", &json!({"metadata": {"name": "scans"}})).await.ok();
    let owner = json!({"apiVersion": "batch/v1", "kind": "CronJob", "name": "nightly-scan", "uid": "1"});
    let report = json!({
        "metadata": {"generateName": "report-", "ownerReferences": [owner]},
        "data": {"results": "x".repeat(200_000)},
    });
    let scanner = apiserver.user("alice", "scanner");
    while scanner.post("/api/v1/namespaces/scans/configmaps", &report).await.is_ok() {}
    let ordinary = json!({"metadata": {"generateName": "ordinary-"}});
    let write = async || apiserver.admin.post("/api/v1/namespaces/default/configmaps", &ordinary).await;
    say(format!("  An ordinary write now gets: {}", write().await.json()["message"]));

    let levee = Levee::watch(binary, &etcd.url()).start().await;
    show("levee usage --etcd ...", &lab::run(binary, ["usage", "--etcd", &etcd.url(), "--limit=3"]).await.success());
    say(format!("\n  waiting for levee watch (pid {}) to survey etcd...", levee.process.pid()));
    let todo = lab::wait_for("the survey", async || {
        let alarm = &levee.api("/api/v1/findings").await["findings"][0];
        alarm["todo"].as_str().filter(|_| alarm["evidence"]["holder"].is_object()).map(String::from)
    })
    .await;
    show(
        "levee findings",
        levee.cli(["findings"]).await.success().split("\nquota_forecast").next().unwrap_or_default(),
    );

    let etcdctl = format!(r#"etcdctl() {{ "$0" --endpoints={} "$@"; }}"#, etcd.url());
    for command in todo.split('`').skip(1).step_by(2) {
        let (script, program) = (format!("{etcdctl}; {command}"), lab::program("etcdctl-3.5"));
        show(command, &lab::run("sh", ["-c", &script, &program.to_string_lossy()]).await.success());
    }
    lab::wait_until("a write", async || write().await.is_ok()).await;
    say("\n  Writes work again.");
}

fn show(command: &str, output: &str) {
    say(format!("\n  $ {command}"));
    output.trim_end().lines().for_each(|line| say(format!("  {line}").trim_end()));
}
