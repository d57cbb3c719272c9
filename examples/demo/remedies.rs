//! A rule, a brake and the shield taking hold. The figures are etcd's own, read past levee.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lab::{Apiserver, Levee};
use serde_json::{Value, json};

use crate::stage::{Stage, chapter, say};
use crate::storms::{FOUGHT_OVER, Storm, WEB, WEB_KEY};

const WINDOW: Duration = Duration::from_secs(4);
const CLIENTS: usize = 16;
const PATCHES_EACH: usize = 4;
const CONFIGMAPS: &str = "/api/v1/namespaces/default/configmaps";

/// Puts the finding's own rule in force, and gives the configuration.
pub async fn rule(stage: &Stage, second: &Levee, fight: &Value) -> String {
    chapter(
        "A rule takes hold",
        "The rule that the finding suggests goes into both levees' configuration. Nothing restarts.",
    );
    say(format!(
        "  before: {:.1} writes a second to the fought-over key",
        commits_per_second(stage, FOUGHT_OVER).await
    ));
    let config = fight["rule"].as_str().expect("a suggested rule").to_owned();
    second.write_config(&config);
    stage.configure(&config, |limits| limits["rules"][0]["effect"].is_object()).await;
    say(format!("  after:  {:.1} writes a second", commits_per_second(stage, FOUGHT_OVER).await));
    let metrics = stage.levee.metrics().await;
    let decided = |decision| metrics.sum("levee_limit_decisions_total", &[("decision", decision), ("mode", "enforce")]);
    say(format!(
        "  The first levee held {} writes for a moment and refused {}.",
        decided("delayed"),
        decided("refused")
    ));
    config
}

pub async fn brake(stage: &Stage, second: &Apiserver) {
    chapter(
        "One command stops a fight on both apiservers",
        "An autoscaler and a GitOps tool disagree about a Deployment's replicas. No file is edited.",
    );
    let _fight = Storm::replicas(&stage.apiserver, second).await;
    stage.finding("fight", |finding| finding["key"] == WEB_KEY).await;
    say(format!("  before: {:.1} writes a second to the Deployment", commits_per_second(stage, WEB_KEY).await));
    stage.show(&["brake", "deployments/default/web"]).await;
    say(format!("  after:  {:.1} writes a second", commits_per_second(stage, WEB_KEY).await));
    let mut stored = 0;
    for edit in 0..20 {
        let patch = json!({"metadata": {"labels": {"edit": edit.to_string()}}});
        stored += usize::from(stage.apiserver.admin.patch(WEB, &patch).await.is_ok());
    }
    say(format!("  {stored} of 20 other edits to that Deployment were stored at the first try."));
    stage.show(&["limits"]).await;
    stage.show(&["release", "deployments/default/web"]).await;
}

pub async fn shield(stage: &Stage, config: &str) {
    chapter(
        "The shield takes hold",
        &format!(
            "{CLIENTS} clients patch one 100 KB ConfigMap, {PATCHES_EACH} times each. A write that has lost its race\n\
             still takes its whole value through Raft, unless the shield sends it as a read."
        ),
    );
    let crowded = json!({"metadata": {"name": "crowded"}, "data": {"padding": "x".repeat(100_000)}});
    stage.apiserver.admin.post(CONFIGMAPS, &crowded).await.ok();
    say(format!("  before: {}", crowd(stage, "off").await));
    stage
        .configure(&format!("{config}\n[shield]\nenabled = true\n"), |limits| limits["shield"]["enabled"] == true)
        .await;
    // It stands by until levee's next check of etcd has shown that auth is off.
    lab::wait_until("the shield to act", async || {
        crowd(stage, "starting").await;
        stage.levee.metrics().await.sum("levee_shield_writes_total", &[("mode", "enforce")]) > 0.0
    })
    .await;
    say(format!("  after:  {}", crowd(stage, "on").await));
}

async fn commits_per_second(stage: &Stage, key: &str) -> f64 {
    let mut etcd = stage.etcd.client().await;
    let mut version = async || etcd.get(key, None).await.expect("a read").kvs()[0].version();
    let (first, start) = (version().await, Instant::now());
    tokio::time::sleep(WINDOW).await;
    (version().await - first) as f64 / start.elapsed().as_secs_f64()
}

async fn crowd(stage: &Stage, round: &str) -> String {
    let before = stage.etcd.metrics().await;
    let client = async |number| {
        let (user, mut succeeded) = (stage.apiserver.user("alice", "worker"), 0);
        for turn in 0..PATCHES_EACH {
            let patch = json!({"data": {format!("worker-{number}"): format!("{round}-{turn}")}});
            succeeded += usize::from(user.patch(&format!("{CONFIGMAPS}/crowded"), &patch).await.is_ok());
        }
        succeeded
    };
    let succeeded: usize = join_all((0..CLIENTS).map(client)).await.into_iter().sum();
    let after = stage.etcd.metrics().await;
    let growth = |name| after.sum(name, &[]) - before.sum(name, &[]);
    format!(
        "{} Raft proposals and {:.1} MB of log for {succeeded} of {} patches done",
        growth("etcd_server_proposals_committed_total"),
        growth("etcd_disk_wal_write_bytes_total") / 1e6,
        CLIENTS * PATCHES_EACH,
    )
}
