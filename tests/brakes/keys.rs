//! A brake's life as a key in etcd.

use etcd_client::{GetOptions, PutOptions};
use lab::{Etcd, Levee, wait_until};
use serde_json::{Value, json};

use crate::{LEVEE, ask, items, limits, until_brakes};

const KEY: &str = "/registry/configmaps/default/hot";

async fn sidecar(etcd: &Etcd, config: &str) -> Levee {
    Levee::serve(LEVEE, &etcd.url()).config(config).start().await
}

async fn stores(levee: &Levee, key: &str) -> bool {
    levee.client().await.put(key, "{}", None).await.is_ok()
}

async fn until_audited(levee: &Levee, of_type: &str, expected: &[&str]) {
    wait_until(&format!("{expected:?} in the audit log"), async || {
        let records = levee.audit().into_iter().filter(|record| record["type"] == of_type);
        records.map(|record| record["event"].clone()).collect::<Vec<_>>() == expected
    })
    .await;
}

async fn checksum(levee: &Levee) -> f64 {
    levee.metrics().await.get("levee_rules_checksum", &[]).unwrap()
}

#[tokio::test]
async fn a_brake_reaches_every_sidecar_survives_a_restart_and_leaves_nothing() {
    let etcd = Etcd::start().await;
    let (first, mut second) = (sidecar(&etcd, "").await, sidecar(&etcd, "").await);
    let said = first.cli(["brake", "cm/default/hot", "--rate=0"]).await.success();
    assert!(said.contains(KEY) && said.contains("your own edits") && said.contains("may wait too"), "{said}");
    second.restart().await;
    for levee in [&first, &second] {
        until_brakes(levee, 1).await;
        assert!(!stores(levee, KEY).await && stores(levee, "/registry/configmaps/default/other").await);
    }
    assert_eq!(checksum(&first).await, checksum(&second).await);
    assert!(first.cli(["limits"]).await.success().contains("ends in"));
    assert_eq!(first.metrics().await.get("levee_held_seconds_count", &[]), Some(1.0));

    second.write_config("[brakes]\nenabled = false");
    limits(&second, "brakes to be off", |limits| limits["brakes_unavailable"].is_string()).await;
    assert!(stores(&second, KEY).await);
    assert_ne!(checksum(&first).await, checksum(&second).await);

    assert_eq!(items(&ask(&first, &["release", KEY]).await["released"]).len(), 1);
    until_brakes(&first, 0).await;
    assert!(stores(&first, KEY).await);
    until_audited(&first, "brake", &["applied", "released"]).await;
    assert!(!first.metrics().await.text.contains("brake-configmaps"));
    let mut client = etcd.client().await;
    assert_eq!(client.get("/levee/", Some(GetOptions::new().with_prefix())).await.unwrap().count(), 0);
    assert!(client.leases().await.unwrap().leases().is_empty());
    assert_eq!(first.cli(["release", KEY]).await.code, Some(1));
}

#[tokio::test]
async fn a_brake_ends_at_its_own_time_and_a_wrong_key_is_reported() {
    let etcd = Etcd::start().await;
    let levee = sidecar(&etcd, "").await;
    let brake = ask(&levee, &["brake", KEY, "--rate=0"]).await["brake"].take();
    ask(&levee, &["release", "--all"]).await;
    let with = |pointer: &str, value: Value| {
        let mut brake = brake.clone();
        *brake.pointer_mut(pointer).unwrap() = value;
        brake.to_string()
    };
    let mut client = etcd.client().await;
    let lease = client.lease_grant(3600, None).await.unwrap().id();
    for (name, value, lease) in [
        ("a", "{".into(), lease),
        ("b", brake.to_string(), 0),
        ("c", with("/rule/key", json!("/tenant/configmaps/default/hot")), lease),
        ("d", with("/until", json!("2999-01-01T00:00:00Z")), lease),
        // As a restore revives it.
        ("e", with("/until", json!("2020-01-01T00:00:00Z")), lease),
    ] {
        client.put(format!("/levee/brakes/{name}"), value, Some(PutOptions::new().with_lease(lease))).await.unwrap();
    }
    let found = limits(&levee, "four keys to be ignored", |limits| items(&limits["ignored_brakes"]).len() == 4).await;
    let reasons = ["a is malformed", "b has no lease", "c names another cluster's keys", "d does not end within a day"];
    assert_eq!(found["ignored_brakes"], json!(reasons.map(|reason| format!("/levee/brakes/{reason}"))));
    assert!(items(&found["brakes"]).is_empty() && stores(&levee, KEY).await);

    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(10);
    client
        .put("/levee/brakes/e", with("/until", json!(soon)), Some(PutOptions::new().with_lease(lease)))
        .await
        .unwrap();
    wait_until("the brake to expire", async || levee.audit().iter().any(|record| record["event"] == "expired")).await;
    assert!(stores(&levee, KEY).await);
}

#[tokio::test]
async fn what_cannot_be_braked_says_why() {
    let etcd = Etcd::start().await;
    let levee = sidecar(&etcd, "").await;
    for (args, why) in [
        (&["leases/kube-system/scheduler"][..], "protected"),
        (&["fight-00000000"], "no open finding"),
        (&["cm/default/*"], "not one object"),
        (&["/app/x"], "outside the prefixes"),
        (&[KEY, "--for=25h"], "from 1s to 24h"),
        (&[KEY, "--rate=-1"], "--rate"),
    ] {
        let output = levee.cli(["brake"].iter().chain(args)).await;
        assert!(output.code == Some(2) && output.stderr.contains(why), "{args:?}: {}", output.stderr);
    }
}

#[tokio::test]
async fn when_etcd_refuses_a_brake_its_rule_does_the_same() {
    let etcd = Etcd::start().await;
    let levee = sidecar(&etcd, "").await;
    let full = Etcd::start().await;
    let (mut client, alarm) = (full.client().await, etcd_client::AlarmType::Nospace);
    let mut options = etcd_client::AlarmOptions::new();
    options.with_member(client.status().await.unwrap().header().unwrap().member_id());
    client.alarm(etcd_client::AlarmAction::Activate, alarm, Some(options)).await.unwrap();
    let output = levee.cli(["brake", KEY, "--rate=0", "--etcd", &full.url()]).await;
    assert!(output.code == Some(1) && output.stderr.contains("space exceeded"), "{}", output.stderr);

    limits(&levee, "the first load", |limits| limits["brakes_unavailable"].is_null()).await;
    levee.write_config(&output.stdout[output.stdout.find("[[limits.rule]]").unwrap()..]);
    until_audited(&levee, "rule", &["added"]).await;
    assert!(!stores(&levee, KEY).await);
    levee.write_config("");
    until_audited(&levee, "rule", &["added", "removed"]).await;
    assert!(stores(&levee, KEY).await);
}

#[tokio::test]
async fn no_rule_limits_a_brakes_key_and_a_trial_says_whom_it_would_hold() {
    let etcd = Etcd::start().await;
    let rule = "[[limits.rule]]\nname = 'all'\nprefix = '/'\nwrites_per_second = 0.001\nmax_delay = '0s'";
    let levee = sidecar(&etcd, rule).await;
    limits(&levee, "the first load", |limits| limits["rules"][0]["since"].is_string()).await;
    for key in [KEY, "/levee/brakes/x"].repeat(5) {
        assert!(stores(&levee, key).await);
    }
    let found = limits(&levee, "the trial's figures", |limits| limits["rules"][0]["demand"]["peak_burst"] == 5.0).await;
    assert_eq!(found["rules"][0]["effect"]["affected"], json!([{"name": KEY, "count": 4}]));
    let said = levee.cli(["limits"]).await.success();
    assert!(said.contains(&format!("{KEY} (4)")) && said.contains("a burst of 5"), "{said}");
}

#[tokio::test]
async fn a_broken_file_does_not_turn_brakes_on() {
    let etcd = Etcd::start().await;
    let config = "[brakes]\nenabled = false\n[[limits.rule]]\nname = 'no budget'";
    let levee = Levee::serve(LEVEE, &etcd.url()).config(config).flags(["--fail-open"]).start().await;
    limits(&levee, "brakes to be off", |limits| limits["brakes_unavailable"] == "brakes.enabled is false").await;
}

#[tokio::test]
async fn with_auth_on_a_brake_needs_no_flag_but_the_right_to_write() {
    let etcd = Etcd::start().await;
    let mut client = etcd.client().await;
    client.user_add("root", "secret", None).await.unwrap();
    client.role_add("root").await.unwrap();
    client.user_grant_role("root", "root").await.unwrap();
    client.auth_enable().await.unwrap();
    let (dir, without) = (lab::scratch(), sidecar(&etcd, "").await);
    let file = dir.path().join("credentials");
    std::fs::write(&file, "root:secret").unwrap();
    let flags = ["--etcd-credentials-file", file.to_str().unwrap()];
    let levee = Levee::serve(LEVEE, &etcd.url()).flags(flags).start().await;
    ask(&levee, &["brake", KEY]).await;
    until_brakes(&levee, 1).await;
    let refused = json!("etcd does not let levee read /levee/");
    limits(&without, "the refusal to show", |limits| limits["brakes_unavailable"] == refused).await;
    assert_eq!(without.cli(["release", "--all"]).await.code, Some(1));
}

#[tokio::test]
async fn a_brake_finds_the_certificates_of_the_levee_that_it_asks() {
    let pki = lab::Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).start().await;
    let levee = Levee::serve(LEVEE, &etcd.url()).etcd_tls(&pki).unix_socket().start().await;
    ask(&levee, &["brake", KEY]).await;
    until_brakes(&levee, 1).await;
}
