use std::time::Duration;

use lab::wait_for_within;
use serde_json::json;

use super::*;

/// One of them carries none of it.
#[tokio::test]
async fn a_flood_and_a_fight_spread_over_levees_are_found_by_every_levee() {
    const FOUGHT_OVER: &str = "/registry/example.io/widgets/default/w";
    let etcd = Etcd::start().await;
    let levees = three_sidecars(&etcd, "").await;
    let storm = async {
        let mut clients = [levees[0].client().await, levees[1].client().await, etcd.client().await];
        let mut ticks = tokio::time::interval(Duration::from_secs(1) / 21);
        for turn in 0.. {
            ticks.tick().await;
            clients[turn % 3].put(format!("/registry/example.io/jobs/ci/{turn}"), "{}", None).await.unwrap();
            let side = json!({"spec": {"paused": turn % 2 == 0}}).to_string();
            clients[turn % 2].put(FOUGHT_OVER, side, None).await.unwrap();
        }
    };
    let check = async {
        for levee in &levees {
            let open = wait_for_within(Duration::from_secs(240), "both findings", async || {
                let reply = levee.api("/api/v1/findings").await;
                let of = |kind| reply["findings"].as_array()?.iter().find(|found| found["kind"] == kind).cloned();
                Some((of("create_flood")?, of("fight")?))
            });
            let (flood, fight) = open.await;
            assert_eq!([&flood["resource"], &fight["fields"]], [&json!("jobs.example.io"), &json!(["spec.paused"])]);
            let key = levee.api(&format!("/api/v1/key?key={FOUGHT_OVER}")).await;
            assert!(key["writes_per_second"].as_f64().unwrap() > 0.0, "{key}");
        }
    };
    tokio::select! { () = storm => {}, () = check => {} }
    assert_eq!(levees[2].metrics().await.sum("levee_writes_total", &[]), 0.0);
}
