//! The alert rules and the dashboard, with promtool and a real Prometheus.

use std::process::Command;
use std::time::Duration;

use base64::Engine;
use etcd_client::{Client, Compare, CompareOp, Txn, TxnOp};
use lab::{Etcd, Levee};
use serde_json::{Value, json};

use crate::{LEVEE, alerts, documents, items, loopback, manual, read, source, text, write};

const FOUGHT: &str = "/registry/example.io/widgets/default/fought";
const RULE: &str = "[[limits.rule]]\nname = 'trial'\nresource = 'widgets.example.io'\nwrites_per_second = 1";

#[tokio::test]
async fn each_alert_fires_and_stays_quiet_under_promtool() {
    let file = source("tests/ship/alerts.test.yaml");
    lab::run(lab::program("promtool"), ["test", "rules", file.to_str().unwrap()]).await.success();
    let tests = documents(&read(file)).remove(0);
    for name in alerts().iter().map(|alert| &alert["alert"]) {
        for firing in [true, false] {
            let mut checks = items(&tests["tests"]).flat_map(|test| items(&test["alert_rule_test"]));
            let tested =
                checks.any(|check| check["alertname"] == *name && (check["exp_alerts"] != json!([])) == firing);
            assert!(tested, "no test has {name} with firing = {firing}");
        }
    }
}

/// Writes as kube-apiserver does, and gives the key's revision.
async fn swap(client: &mut Client, key: &str, value: &Value, revision: i64) -> i64 {
    let txn = Txn::new().when([Compare::mod_revision(key, CompareOp::Equal, revision)]);
    let txn = txn.and_then([TxnOp::put(key, value.to_string(), None)]).or_else([TxnOp::get(key, None)]);
    client.txn(txn).await.unwrap();
    client.get(key, None).await.unwrap().kvs()[0].mod_revision()
}

/// Two apiservers fight over a label, now and then with a stale revision, while a node port comes and goes.
async fn storm(sidecars: &[Levee; 2]) -> ! {
    let mut clients = [sidecars[0].client().await, sidecars[1].client().await];
    let (mut widget, mut range, mut round) = (0, 0, 0);
    loop {
        round += 1;
        let value = json!({"metadata": {"labels": {"side": (round % 2).to_string()}}});
        let (client, before) = (&mut clients[round % 2], widget);
        widget = swap(client, FOUGHT, &value, widget).await;
        if round % 20 == 0 {
            swap(client, FOUGHT, &value, before).await;
            let data = base64::engine::general_purpose::STANDARD.encode([1 + u8::from(round % 40 == 0) * 2]);
            let ports = json!({"kind": "RangeAllocation", "apiVersion": "v1", "range": "30000-32767", "data": data});
            range = swap(client, "/registry/ranges/servicenodeports", &ports, range).await;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

struct Prometheus {
    process: lab::Process,
    address: String,
    _dir: tempfile::TempDir,
}

impl Prometheus {
    fn scraping(targets: &[&String]) -> Self {
        let (dir, address) = (lab::scratch(), loopback());
        let config = json!({
            "global": {"scrape_interval": "3s", "evaluation_interval": "3s"},
            "rule_files": [source("config/alerts.yaml")],
            "scrape_configs": [{"job_name": "levee", "static_configs": [{"targets": targets}]}],
        });
        write(&dir.path().join("prometheus.yml"), config.to_string());
        let mut command = Command::new(lab::program("prometheus"));
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address", &address]);
        Self { process: lab::Process::spawn(command.current_dir(&dir), &dir.path().join("log")), address, _dir: dir }
    }

    /// `None` while it starts.
    async fn get(&self, route: &str, query: &str) -> Option<Value> {
        self.process.assert_running();
        let query = form_urlencoded::Serializer::new(String::new()).append_pair("query", query).finish();
        let (status, body) = lab::http_get(&format!("http://{}/api/v1/{route}?{query}", self.address)).await?;
        assert!(matches!(status, 200 | 503), "{body}");
        serde_json::from_str::<Value>(&body).ok().map(|mut reply| reply["data"].take())
    }
}

#[tokio::test]
async fn prometheus_raises_one_alert_for_a_fight_and_answers_every_panel() {
    let etcd = Etcd::start().await;
    let sidecar = || Levee::serve(LEVEE, &etcd.url()).config(RULE).start();
    let (sidecars, watch) = ([sidecar().await, sidecar().await], Levee::watch(LEVEE, &etcd.url()).start().await);
    let all = [&sidecars[0], &sidecars[1], &watch];
    let prometheus = Prometheus::scraping(&all.map(|levee| &levee.admin));

    let checks = async {
        for levee in all {
            let fight = async || levee.metrics().await.sum("levee_finding", &[("kind", "fight")]) == 1.0;
            lab::wait_until("each levee to find the fight", fight).await;
        }
        let firing = lab::wait_for_within(lab::PATIENCE * 2, "the alert to fire", async || {
            let alerts = prometheus.get("alerts", "").await?;
            let firing: Vec<_> = items(&alerts["alerts"]).filter(|alert| alert["state"] == "firing").cloned().collect();
            firing.iter().any(|alert| alert["labels"]["alertname"] == "LeveeControllerFight").then_some(firing)
        })
        .await;
        assert_eq!(firing.len(), 1, "{firing:#?}");
        assert!(text(&firing[0]["annotations"]["summary"]).contains(FOUGHT));
        let rules = prometheus.get("rules", "").await.unwrap();
        items(&rules["groups"])
            .flat_map(|group| items(&group["rules"]))
            .for_each(|rule| assert_eq!(rule["health"], "ok", "{rule}"));

        let dashboard: Value = serde_json::from_str(&read(source("config/dashboard.json"))).unwrap();
        let queries: Vec<_> = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])).collect();
        assert!(queries.len() > 20);
        for query in queries {
            let query = text(&query["expr"]).replace("$cluster", ".*").replace("$__rate_interval", "1m");
            lab::wait_until(&query, async || prometheus.get("query", &query).await.unwrap()["result"] != json!([]))
                .await;
        }

        for levee in all {
            let (scrape, file) = (levee.metrics().await.text, levee.dir().join("scrape"));
            manual::assert_scrape_is_documented(&scrape);
            write(&file, scrape);
            let promtool = lab::program("promtool");
            let output = lab::run(
                "sh",
                ["-c", "\"$0\" check metrics < \"$1\"", promtool.to_str().unwrap(), file.to_str().unwrap()],
            )
            .await;
            assert_eq!((output.code, output.stdout + &output.stderr), (Some(0), String::new()));
        }
    };
    tokio::select! {
        () = checks => {}
        _ = storm(&sidecars) => {}
    }
}
