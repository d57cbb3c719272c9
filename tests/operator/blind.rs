//! What levee cannot see is said, and never passes for all clear.

use std::time::Duration;

use lab::{Etcd, Levee, wait_for, wait_until};
use serde_json::{Value, json};

use crate::LEVEE;
use crate::browser::Browser;

const KEY: &str = "/registry/configmaps/shop/hot";
const COMMANDS: [&[&str]; 4] = [&["findings"], &["top"], &["ranges"], &["explain", KEY]];

async fn blind_to(levee: &Levee, part: &str) -> Option<Value> {
    let status = levee.api("/api/v1/status").await;
    status["status"]["blind"].as_array().unwrap().iter().find(|spot| spot["part"] == part).cloned()
}

/// Writes [`KEY`] until each levee has a finding about it.
async fn storm(through: &str, levees: &[&Levee]) {
    let (mut client, mut turn) = (lab::connect(through).await, 0);
    for levee in levees {
        wait_until("a finding", async || {
            for _ in 0..5 {
                turn += 1;
                client.put(KEY, json!({"turn": turn}).to_string(), None).await.unwrap();
            }
            levee.api("/api/v1/findings").await["findings"][0]["key"] == KEY
        })
        .await;
    }
}

async fn printed(levee: &Levee, command: &[&str]) -> String {
    levee.cli(command).await.success().split_whitespace().collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn with_etcd_lost_findings_stay_open_and_everything_says_why() {
    let (mut etcd, browser) = tokio::join!(Etcd::start(), Browser::start());
    // On a slow machine the outage lasts long enough to be a finding itself.
    let settings = "findings.close_after = '2s'\nfindings.silence = [{kinds = ['etcd_unreachable']}]";
    let proxy = Levee::serve(LEVEE, &etcd.url()).config(settings).start().await;
    let watch = Levee::watch(LEVEE, &etcd.url()).config(settings).start().await;
    let calm = Levee::serve(LEVEE, &etcd.url()).config(&settings.replace("'etcd_", "'hot_key', 'etcd_")).start().await;
    assert!(printed(&calm, &["findings"]).await.starts_with("No open findings."));
    storm(&proxy.url(), &[&proxy, &watch]).await;

    etcd.kill();
    let control = tokio::time::timeout(Duration::from_secs(2), async { etcd.client().await.get(KEY, None).await });
    assert!(!control.await.is_ok_and(|reply| reply.is_ok()), "a direct client is cut off too");
    for levee in [&proxy, &watch] {
        let spot = wait_for("a blind spot", async || blind_to(levee, "etcd").await).await;
        // Held well past the time at which it would have closed.
        wait_until("the finding to be held", async || {
            let reply = levee.api("/api/v1/findings").await;
            assert_eq!((&reply["findings"][0]["key"], &reply["recent"]), (&json!(KEY), &json!([])));
            let time = |value: &Value| value.as_str().map(|time| time.parse::<jiff::Timestamp>().unwrap().as_second());
            time(&reply["findings"][0]["unconfirmed_since"])
                .is_some_and(|seen| time(&reply["status"]["time"]) > Some(seen + 5))
        })
        .await;
        for command in COMMANDS {
            let text = printed(levee, command).await;
            assert!(text.starts_with("Since 20") && text.contains(spot["reason"].as_str().unwrap()), "{text}");
        }
        assert_eq!(blind_to(levee, "etcd").await.unwrap()["since"], spot["since"]);
    }
    assert!(blind_to(&watch, "watch").await.is_some());
    let text = printed(&calm, &["findings"]).await;
    assert!(text.contains("no all-clear") && !text.contains("No open findings"), "{text}");
    browser.open(&format!("http://{}/", calm.admin)).await;
    assert!(!browser.expect("main", &["since", "etcd", "no all-clear"]).await.contains("No open findings"));

    etcd.restart().await;
    for levee in [&proxy, &watch] {
        let ended =
            wait_for("the finding to close", async || levee.api("/api/v1/findings").await["recent"].get(0).cloned())
                .await;
        assert!(ended["unconfirmed_since"].is_string(), "{ended}");
        assert_eq!(levee.api("/api/v1/status").await["status"]["blind"], json!([]));
    }
}

#[tokio::test]
async fn a_rejected_configuration_is_said_and_a_silenced_finding_has_not_ended() {
    let etcd = Etcd::start().await;
    let levee = Levee::serve(LEVEE, &etcd.url()).config("").start().await;
    levee.write_config("[[findings.silence]]\nkinds = ['hotkey']");
    wait_for("a blind spot", async || blind_to(&levee, "config").await).await;
    for command in COMMANDS {
        let text = printed(&levee, command).await;
        assert!(
            text.contains("levee.toml:2") && text.contains("`hot_key`") && !text.contains("No open findings"),
            "{text}"
        );
    }

    storm(&levee.url(), &[&levee]).await;
    levee.write_config("[[findings.silence]]\nkey = 'cm/shop/hot'");
    let mut client = levee.client().await;
    wait_until("the silence", async || {
        for _ in 0..5 {
            client.put(KEY, json!({"turn": fastrand::u64(..)}).to_string(), None).await.unwrap();
        }
        levee.api("/api/v1/findings").await["silenced"][0]["key"] == KEY
    })
    .await;
    let text = printed(&levee, &["findings"]).await;
    assert!(
        text.contains("Silenced, and still going on") && !text.contains("ended") && !text.contains("Since"),
        "{text}"
    );
    levee.stop().await;
    let closed = levee.audit().into_iter().find(|record| record["state"] == "closed").unwrap();
    assert_eq!(closed["silenced"], true);
    let log = levee.audit_path();
    for view in ["--limit=10", "--records"] {
        let text = lab::run(LEVEE, ["audit", log.to_str().unwrap(), "--type=finding", view]).await.success();
        assert!(text.contains("silenced") && !text.contains("closed"), "{text}");
    }
}

#[tokio::test]
async fn a_list_says_which_share_of_the_traffic_it_covers() {
    let etcd = Etcd::start().await;
    let levee = Levee::serve(LEVEE, &etcd.url()).start().await;
    let (mut through, mut direct) = (levee.client().await, etcd.client().await);
    // A quarter of the commits pass through levee, and the rest go to one key.
    wait_until("both shares", async || {
        for key in [KEY, "/registry/pods/shop/other"] {
            through.put(key, "v", None).await.unwrap();
            for _ in 0..3 {
                direct.put("/registry/pods/shop/elsewhere", "v", None).await.unwrap();
            }
        }
        let keys = levee.api("/api/v1/keys?limit=1").await;
        let near = |share: &Value, truth: f64| share.as_f64().is_some_and(|share| (share - truth).abs() < 0.03);
        near(&keys["share"], 0.75) && near(&keys["status"]["share_carried"], 0.25)
    })
    .await;
    let text = printed(&levee, &["top", "--limit=1"]).await;
    assert!(text.contains("These rows cover") && text.contains("It carried about 2"), "{text}");
}

/// Only a debug build can be made to panic.
#[cfg(debug_assertions)]
#[tokio::test]
async fn a_recurring_panic_in_the_ranges_shows_and_forwarding_goes_on() {
    const BITMAP: &str = "/registry/ranges/serviceips";
    let etcd = Etcd::start().await;
    let levee = Levee::serve(LEVEE, &etcd.url()).env("LEVEE_PANIC_ON_KEY", BITMAP).start().await;
    assert_eq!(levee.metrics().await.get("levee_degraded", &[("part", "analysis")]), Some(0.0));
    let bitmap = json!({"kind": "RangeAllocation", "range": "10.0.0.0/24", "data": "AQ=="}).to_string();
    etcd.client().await.put(BITMAP, bitmap, None).await.unwrap();

    let restarts = || levee.audit().iter().filter(|record| record["type"] == "gap").count();
    wait_until("two restarts", async || restarts() >= 2).await;
    assert_eq!(levee.metrics().await.get("levee_degraded", &[("part", "analysis")]), Some(1.0));
    assert!(printed(&levee, &["findings"]).await.contains("analysis task died"));
    assert_eq!(levee.get("/livez").await.unwrap().0, 200);

    etcd.client().await.delete(BITMAP, None).await.unwrap();
    storm(&levee.url(), &[&levee]).await;
}
