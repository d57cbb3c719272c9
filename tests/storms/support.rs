use std::convert::Infallible;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use lab::{Apiserver, Levee, Process, wait_for_within};
use serde_json::{Value, json};
use tokio::time::MissedTickBehavior;

pub const LEVEE: &str = env!("CARGO_BIN_EXE_levee");
/// A flood takes a minute to show, and takes it again if the machine stalls.
const PATIENCE: Duration = Duration::from_secs(240);

/// Calls `act` with 0, 1, 2 and so on, `rate` times a second or as fast as it goes.
pub async fn repeat(rate: f64, mut act: impl AsyncFnMut(u64)) -> Infallible {
    let mut ticks = tokio::time::interval(Duration::from_secs_f64(1.0 / rate));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut turn = 0;
    loop {
        ticks.tick().await;
        act(turn).await;
        turn += 1;
    }
}

/// As [`repeat`], with the turns dealt out among several clients.
pub async fn repeat_among(clients: u64, rate: f64, act: impl AsyncFn(u64)) -> Infallible {
    let act = &act;
    let client = |client| Box::pin(repeat(rate / clients as f64, async move |turn| act(turn * clients + client).await));
    futures_util::future::select_all((0..clients).map(client)).await.0
}

/// Keeps up a storm until `check` is done.
pub async fn during<T>(storm: impl Future<Output = Infallible>, check: impl Future<Output = T>) -> T {
    tokio::select! {
        never = Box::pin(storm) => match never {},
        checked = Box::pin(check) => checked,
    }
}

/// The `open` or `recent` ones.
pub async fn findings(levee: &Levee, list: &str) -> Vec<Value> {
    let list = if list == "open" { "findings" } else { list };
    levee.api("/api/v1/findings").await[list].as_array().expect("a list of findings").clone()
}

/// `subject` is a finding's key or, if it has none, its resource.
fn is(finding: &Value, kind: &str, subject: &str) -> bool {
    finding["kind"] == kind && subject_of(finding) == subject
}

fn subject_of(finding: &Value) -> &str {
    finding["key"].as_str().or(finding["resource"].as_str()).expect("a key or resource")
}

pub async fn finding(levee: &Levee, kind: &str, subject: &str) -> Value {
    finding_where(levee, kind, subject, |_| true).await
}

pub async fn finding_where(levee: &Levee, kind: &str, subject: &str, ready: impl Fn(&Value) -> bool) -> Value {
    let found = wait_for_within(PATIENCE, &format!("{kind} on {subject}"), async || {
        findings(levee, "open").await.into_iter().find(|finding| is(finding, kind, subject) && ready(finding))
    })
    .await;
    eprintln!("{kind}: {}", text(&found["summary"]));
    assert!(found["since"].is_string() && !text(&found["advice"]).is_empty(), "{found}");
    found
}

pub async fn closed(levee: &Levee, kind: &str, subject: &str) -> Value {
    wait_for_within(PATIENCE, &format!("{kind} on {subject} to close"), async || {
        findings(levee, "recent").await.into_iter().find(|finding| is(finding, kind, subject))
    })
    .await
}

/// Everything that is or has been open, as `kind subject`, sorted and without repeats.
pub async fn ever_found(levee: &Levee) -> Vec<String> {
    let all = [findings(levee, "open").await, findings(levee, "recent").await].concat();
    let mut names: Vec<_> = all.iter().map(|it| format!("{} {}", text(&it["kind"]), subject_of(it))).collect();
    // A crowded machine does stall etcd.
    names.retain(|name| !name.starts_with("etcd_slow"));
    names.sort();
    names.dedup();
    names
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not a string: {value}"))
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("not a number: {value}"))
}

pub fn names(finding: &Value, writer: &str) -> bool {
    finding["writers"].as_array().is_some_and(|writers| writers.iter().any(|named| named == writer))
}

/// Pastes a finding's rule into the configuration, as an operator would.
pub fn enforce(levee: &Levee, config: &str, finding: &Value) {
    levee.write_config(&format!("{config}\n[limits]\nmode = \"enforce\"\n\n{}", text(&finding["rule"])));
}

/// The flags that make kube-apiserver write `dir/apiserver.log`, and levee follow it.
pub fn apiserver_audit(dir: &Path) -> ([String; 2], [String; 1]) {
    let (policy, log) = (dir.join("policy.json"), dir.join("apiserver.log").display().to_string());
    let rules = json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
        "rules": [{"level": "Metadata"}],
    });
    std::fs::write(&policy, rules.to_string()).unwrap();
    let apiserver = [format!("--audit-policy-file={}", policy.display()), format!("--audit-log-path={log}")];
    (apiserver, [format!("--apiserver-audit-log={log}")])
}

pub fn custom(kind: &str, name: &str, status: Value) -> Value {
    json!({"apiVersion": "example.io/v1", "kind": kind, "metadata": {"name": name}, "status": status})
}

pub const STAMP: &str = "status.conditions[type=Ready].lastTransitionTime";

/// A status that differs from turn to turn in [`STAMP`] alone.
pub fn stamped(turn: u64) -> Value {
    let time = jiff::Timestamp::from_second(1_800_000_000 + turn as i64).unwrap().to_string();
    json!({"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": time}]})
}

/// A patch that renews a Lease.
pub fn renewal() -> Value {
    json!({"spec": {"renewTime": format!("{:.6}", jiff::Timestamp::now())}})
}

/// All that levee shows or writes about a key.
pub async fn all_output(levee: &Levee, key: &str) -> String {
    let (findings, detail) = (levee.api("/api/v1/findings").await, levee.api(&format!("/api/v1/key?key={key}")).await);
    format!("{findings}{detail}{:?}{}{}", levee.audit(), levee.metrics().await.text, levee.log())
}

/// Runs kube-controller-manager or kube-scheduler.
pub fn start_controller(api: &Apiserver, program: &str, flags: &[&str]) -> Process {
    let mut command = Command::new(lab::program(program));
    command.arg("--kubeconfig").arg(api.kubeconfig("admin")).args(["--secure-port=0", "--leader-elect"]).args(flags);
    // It renews as often as ever, but does not give up its lead if the machine stalls.
    command.args(["--leader-elect-lease-duration=120s", "--leader-elect-renew-deadline=100s"]);
    Process::spawn(&mut command, &api.dir().join(format!("{program}.log")))
}
