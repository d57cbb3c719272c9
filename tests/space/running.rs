//! A levee that arrives beside a full etcd, while nothing is being written.

use std::time::Duration;

use lab::{Etcd, Levee, Relay, wait_for, wait_until};
use serde_json::{Value, json};

use crate::support::*;

const HOT: &str = "/registry/configmaps/shop/hot";

/// Runs the finding's commands in a shell, as they stand, and gives their names.
async fn follow(etcd: &Etcd, finding: &Value) -> Vec<String> {
    let program = lab::program("etcdctl-3.5");
    let mut names = Vec::new();
    for command in finding["todo"].as_str().unwrap().split('`').skip(1).step_by(2) {
        let script = format!("etcdctl() {{ '{}' --endpoints={} \"$@\"; }}; {command}", program.display(), etcd.url());
        lab::run("sh", ["-c", &script]).await.success();
        names.extend(command.split(' ').nth(1).map(String::from));
    }
    names
}

async fn assert_writes_work(etcd: &Etcd, levee: &Levee) {
    etcd.client().await.put("/registry/pods/a/b", vec![0; 500_000], None).await.unwrap();
    wait_until("the findings to close", async || levee.api("/api/v1/findings").await["findings"] == json!([])).await;
    assert_eq!(levee.metrics().await.get("levee_etcd_alarm", &[("alarm", "NOSPACE")]), Some(0.0));
}

#[tokio::test]
async fn the_steps_free_an_etcd_that_is_full_of_live_data() {
    let etcd = with_quota(16).await;
    let small = |n| (format!("/registry/example.io/reports/ns{}/r{n}", n % 50), object("other", 0, 100));
    put_all(&mut etcd.client().await, (0..1000).map(small)).await;
    fill(&etcd, |n| format!("/registry/example.io/reports/scans/r{n}")).await;
    let scanned = usage_json(&["--etcd", &etcd.url(), "--group=namespace"]).await;
    assert_eq!([&scanned["rows"][0]["name"], &scanned["alarms"][0]], ["scans", "NOSPACE"]);

    let levee = Levee::serve(LEVEE, &etcd.url()).config("findings.close_after = '1s'").start().await;
    let words = "reports.example.io in namespace scans, owned by Scan/nightly; written by reporter";
    let alarm = finding(&levee, "etcd_alarm", words).await;
    assert_eq!(levee.metrics().await.get("levee_etcd_alarm", &[("alarm", "NOSPACE")]), Some(1.0));
    assert_eq!(follow(&etcd, &alarm).await, ["del", "compact", "defrag", "alarm"]);
    assert_writes_work(&etcd, &levee).await;
    assert_eq!(usage_json(&["--etcd", &etcd.url()]).await["objects"], 1001);
}

#[tokio::test]
async fn the_steps_free_an_etcd_that_is_full_of_history_and_shrink_as_they_are_taken() {
    let etcd = with_quota(16).await;
    let small = |n| (format!("/registry/configmaps/ns{}/c{n}", n % 20), object("other", 0, 100));
    put_all(&mut etcd.client().await, (0..200).map(small)).await;
    fill(&etcd, |_| HOT.into()).await;
    let levee = Levee::watch(LEVEE, &etcd.url()).config("findings.close_after = '1s'").start().await;
    let alarm = finding(&levee, "etcd_alarm", &format!("of the history belongs to {HOT}")).await;
    let before_disarming = alarm["todo"].as_str().unwrap().split("(4)").next();
    assert_eq!(follow(&etcd, &json!({"todo": before_disarming})).await, ["compact", "defrag"]);
    let alarm = finding(&levee, "etcd_alarm", "has room again").await;
    assert!(etcd.client().await.put("a", "b", None).await.is_err());
    assert_eq!(follow(&etcd, &alarm).await, ["alarm"]);
    assert_writes_work(&etcd, &levee).await;
}

#[tokio::test]
async fn past_70_percent_a_cheap_survey_names_the_holder_unless_it_is_off_or_etcd_is_slow() {
    let etcd = with_quota(64).await;
    let mut client = etcd.client().await;
    let pods =
        put_all(&mut client, (0..4000).map(|n| (format!("/registry/pods/ns{}/p{n}", n % 200), "p".repeat(1500)))).await;
    put_all(&mut client, (0..300).map(|n| (format!("/registry/secrets/ns{n}/alice-password"), "s".repeat(200)))).await;
    let release = |n| (format!("/registry/secrets/ns150/release.v{n}"), "s".repeat(40_000));
    let releases = put_all(&mut client, (0..1050).map(release)).await;
    let slow = Relay::to(etcd.port).await;
    slow.delay(Duration::from_millis(600));
    let waiting = Levee::serve(LEVEE, &slow.url()).start().await;
    let off = Levee::serve(LEVEE, &etcd.url()).config("survey.enabled = false").start().await;
    let levee = Levee::serve(LEVEE, &etcd.url()).start().await;

    let found = finding(&levee, "etcd_nearly_full", "secrets in namespace ns150").await;
    assert_eq!([&found["resource"], &found["namespace"]], ["secrets", "ns150"]);
    let survey = &levee.api("/api/v1/space").await["survey"];
    assert!(survey["bytes_read"].as_u64() < Some(16 << 20), "{survey}");
    assert_eq!([&survey["resources"][0]["objects"], &survey["resources"][1]["objects"]], [1350, 4000]);
    let metrics = levee.metrics().await;
    let stored = |name, label, value| json!(metrics.get(name, &[(label, value)]).unwrap() as u64);
    assert_near(&stored("levee_stored_bytes", "resource", "pods"), pods, 2);
    assert_near(&stored("levee_stored_bytes", "resource", "secrets"), releases, 5);
    assert_near(&stored("levee_namespace_stored_bytes", "namespace", "ns150"), releases, 5);
    assert!(!metrics.text.contains("alice") && !metrics.text.contains("release.v"));

    for levee in [&off, &waiting] {
        finding(levee, "etcd_nearly_full", "is in use").await;
        assert_eq!(levee.api("/api/v1/space").await["survey"], Value::Null);
    }
    slow.delay(Duration::ZERO);
    finding(&waiting, "etcd_nearly_full", "secrets in namespace ns150").await;
    assert_eq!(levee.api("/api/v1/space").await["survey"]["time"], survey["time"], "surveyed again within the hour");
}

#[tokio::test]
async fn an_interval_surveys_an_etcd_with_room_and_a_lost_etcd_is_a_finding() {
    let mut etcd = Etcd::start().await;
    etcd.client().await.put("/registry/pods/a/b", "12345", None).await.unwrap();
    let config = "survey.interval = '6h'\nfindings.close_after = '1s'";
    let levee = Levee::serve(LEVEE, &etcd.url()).config(config).start().await;
    let stored = async || levee.metrics().await.get("levee_stored_bytes", &[("resource", "pods")]);
    assert_eq!(wait_for("a survey", stored).await, 5.0);

    let killed = jiff::Timestamp::now();
    etcd.kill();
    let lost = finding(&levee, "etcd_unreachable", "No etcd member has answered levee since 20").await;
    let [since, opened] =
        [&lost["evidence"]["unreachable_since"], &lost["since"]].map(|time| time.as_str().unwrap().parse().unwrap());
    assert!(killed <= since && since < opened, "{lost}");
    assert_eq!(levee.metrics().await.get("levee_etcd_alarm", &[("alarm", "NOSPACE")]), None);
    etcd.restart().await;
    wait_until("it to close", async || open(&levee, "etcd_unreachable").await.is_none()).await;
}
