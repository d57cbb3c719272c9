//! The alert rules and the dashboard, with promtool, a real Prometheus and a real Alertmanager.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Json;
use base64::Engine;
use etcd_client::{Client, Compare, CompareOp, Txn, TxnOp};
use lab::{Etcd, Levee};
use serde_json::{Value, json};

use crate::{LEVEE, alerts, documents, items, loopback, manual, read, source, text, write};

const FOUGHT: &str = "/registry/example.io/widgets/default/fought";
const RULE: &str = "[[limits.rule]]\nname = 'trial'\nresource = 'widgets.example.io'\nwrites_per_second = 1";
const SECRET: &str = "/registry/secrets/payroll/PRIVATE";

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

/// Two controllers fight over a label and an entry of a map, whose names must stay out of metrics.
fn fought_over(round: usize, owner: &str) -> Value {
    let (side, time) = (["adder", "remover"][round % 2], jiff::Timestamp::from_second(round as i64).unwrap());
    let metadata = json!({
        "labels": {"PRIVATE": side},
        "ownerReferences": [{"kind": "App", "name": owner, "controller": true}],
        "managedFields": [{"manager": format!("{side}/PRIVATE"), "operation": "Update", "time": time}],
    });
    json!({"metadata": metadata, "spec": {"users": {"PRIVATE": side}}})
}

/// Fights through two apiservers, now and then with a stale revision, while a node port comes and goes.
async fn storm(sidecars: &[Levee; 2]) -> ! {
    let mut clients = [sidecars[0].client().await, sidecars[1].client().await];
    let (mut widget, mut secret, mut range, mut round) = (0, 0, 0, 0);
    let mut watch = clients[0].watch(FOUGHT, None).await.unwrap();
    loop {
        round += 1;
        let value = fought_over(round, "shop");
        let (client, before) = (&mut clients[round % 2], widget);
        widget = swap(client, FOUGHT, &value, widget).await;
        secret = swap(client, SECRET, &fought_over(round, "PRIVATE"), secret).await;
        watch.message().await.unwrap();
        if round % 20 == 0 {
            swap(client, FOUGHT, &value, before).await;
            let data = base64::engine::general_purpose::STANDARD.encode([1 + u8::from(round % 40 == 0) * 2]);
            let ports = json!({"kind": "RangeAllocation", "apiVersion": "v1", "range": "30000-32767", "data": data});
            range = swap(client, "/registry/ranges/servicenodeports", &ports, range).await;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Posts each alert that it gets to a webhook, as it would to a pager.
struct Alertmanager {
    process: lab::Process,
    address: String,
    pages: Arc<Mutex<Vec<Value>>>,
    _dir: tempfile::TempDir,
}

impl Alertmanager {
    async fn start() -> Self {
        let (dir, address, pages) = (lab::scratch(), loopback(), Arc::new(Mutex::new(Vec::new())));
        let (pager, received) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), pages.clone());
        let config = json!({
            "route": {"receiver": "pager", "group_by": ["..."], "group_wait": "0s"},
            "receivers": [{"name": "pager", "webhook_configs": [{"url": format!("http://{}", pager.local_addr().unwrap())}]}],
        });
        let page =
            async move |Json(body): Json<Value>| received.lock().unwrap().extend(items(&body["alerts"]).cloned());
        tokio::spawn(axum::serve(pager, axum::Router::new().fallback(page)).into_future());
        write(&dir.path().join("config.yml"), config.to_string());
        // Debian's build reads its templates from /usr/share, and the package may only have been unpacked.
        let script = r#"mount --bind "${0%/*}/../share" /usr/share && exec "$0" "$@""#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]);
        command.arg(lab::program("prometheus-alertmanager").canonicalize().unwrap());
        command.args(["--config.file=config.yml", "--storage.path=data", "--cluster.listen-address="]);
        command.args(["--web.listen-address", &address]).current_dir(&dir);
        Self { process: lab::Process::spawn(&mut command, &dir.path().join("log")), address, pages, _dir: dir }
    }

    fn pages(&self) -> Vec<Value> {
        self.process.assert_running();
        self.pages.lock().unwrap().clone()
    }
}

struct Prometheus {
    process: lab::Process,
    address: String,
    _dir: tempfile::TempDir,
}

impl Prometheus {
    fn scraping(targets: &[&String], alertmanager: &Alertmanager) -> Self {
        let (dir, address) = (lab::scratch(), loopback());
        let config = json!({
            "global": {"scrape_interval": "3s", "evaluation_interval": "3s"},
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager.address]}]}]},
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
async fn a_fight_pages_once_with_its_details_and_prometheus_answers_every_panel() {
    let etcd = Etcd::start().await;
    let sidecar = || Levee::serve(LEVEE, &etcd.url()).config(RULE).start();
    let (sidecars, watch) = ([sidecar().await, sidecar().await], Levee::watch(LEVEE, &etcd.url()).start().await);
    let all = [&sidecars[0], &sidecars[1], &watch];
    let alertmanager = Alertmanager::start().await;
    let prometheus = Prometheus::scraping(&all.map(|levee| &levee.admin), &alertmanager);

    let checks = async {
        for levee in all {
            let fight = async || levee.metrics().await.sum("levee_finding", &[("kind", "fight")]) == 2.0;
            lab::wait_until("each levee to find both fights", fight).await;
        }
        let both = async || Some(alertmanager.pages()).filter(|pages| pages.len() >= 2);
        let pages = lab::wait_for_within(lab::PATIENCE * 2, "a page for each fight", both).await;
        let notes = |key: &str| &pages.iter().find(|page| page["labels"]["key"] == key).expect(key)["annotations"];
        let asked = all.iter().min_by_key(|levee| &levee.admin).unwrap();
        let findings = asked.api("/api/v1/findings").await;
        let id = text(&items(&findings["findings"]).find(|finding| finding["key"] == FOUGHT).unwrap()["id"]);
        let ask = format!("Ask levee on {}: `sudo levee findings`. To slow it for 30 minutes:", asked.admin);
        assert_eq!(notes(FOUGHT)["summary"], format!("fight: {FOUGHT}, owned by App/shop"));
        assert_eq!(
            notes(FOUGHT)["description"],
            format!(
                "levee has found {id} in {FOUGHT:?}. Namespace: \"default\". Owner: App/shop. \
                 Field: metadata.labels, spec. Writer: adder, remover. {ask} `sudo levee brake {id}`."
            )
        );
        let secret = text(&notes("/registry/secrets/payroll/<redacted>")["description"]);
        assert!(secret.contains("Owner: App/<redacted>.") && !secret.contains("fight-"), "{secret}");
        let (status, runbook) = lab::http_get(text(&notes(FOUGHT)["runbook_url"])).await.unwrap();
        assert!(status == 200 && runbook.starts_with("LeveeFinding\n") && runbook.contains("levee brake"), "{runbook}");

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
            assert!(!scrape.contains("PRIVATE"), "{scrape}");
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
        assert_eq!(alertmanager.pages().len(), 2, "{:#?}", alertmanager.pages());
    };
    tokio::select! {
        () = checks => {}
        _ = storm(&sidecars) => {}
    }
}
