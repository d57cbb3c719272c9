//! `-n` and `-o json` as kubectl takes them, and `findings --fail-on`.

use serde_json::Value;

use crate::LEVEE;
use crate::storm::{FOUGHT_OVER, Storm};

async fn run(storm: &Storm, words: &str) -> lab::Output {
    storm.levee.cli(words.split(' ')).await
}

async fn json(storm: &Storm, words: &str) -> Value {
    serde_json::from_str(&run(storm, words).await.success()).unwrap()
}

fn column<'a>(list: &'a Value, name: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[name].as_str().unwrap()).collect()
}

#[tokio::test]
async fn objects_and_namespaces_are_named_as_in_kubectl() {
    let storm = Storm::raging().await;
    storm.levee.client().await.put("jobs/1", "not Kubernetes", None).await.unwrap();
    lab::wait_until("a whole key", async || json(&storm, "explain jobs/1 -ojson").await["key"] == "jobs/1").await;
    for (words, key) in [
        ("explain widgets/blue -n shop -o json", FOUGHT_OVER),
        ("explain widget blue --namespace=shop -o=json", FOUGHT_OVER),
        ("-n shop -ojson explain widget -nshop blue", FOUGHT_OVER),
        ("--output json explain widgets/shop/blue -n shop", FOUGHT_OVER),
        ("explain cm foo --json", "/registry/configmaps/default/foo"),
        ("explain node a -n shop --json", "/registry/minions/a"),
    ] {
        assert_eq!(json(&storm, words).await["key"], key, "{words}");
    }
    for words in
        ["explain widgets/shop/blue -n other", "explain cm/a b", "top -o yaml", "-n shop ranges", "findings -n a,b"]
    {
        assert_eq!(run(&storm, words).await.code, Some(2), "{words}");
    }
    assert_eq!(column(&json(&storm, "-n shop top -o json").await["keys"], "key"), [FOUGHT_OVER]);
    assert_eq!(column(&json(&storm, "findings -n shop -o json").await["findings"], "key"), [FOUGHT_OVER]);
    let text = run(&storm, "top --by size -n shop").await.success();
    assert!(text.contains(FOUGHT_OVER), "{text}");
    let log = storm.levee.audit_path();
    for command in ["audit", "report"] {
        let printed = lab::run(LEVEE, [command, log.to_str().unwrap(), "-o", "json"]).await.success();
        assert!(serde_json::from_str::<Value>(&printed).unwrap().is_object(), "{printed}");
    }

    let rows = lab::run(LEVEE, ["usage", "--etcd", &storm.etcd.url(), "-n", "shop", "--group=key", "-ojson"]).await;
    let file = storm.etcd.snapshot().await;
    let stored =
        lab::run(LEVEE, ["usage", "--snapshot", file.to_str().unwrap(), "-nshop", "--group=key", "-ojson"]).await;
    for usage in [rows, stored].map(|output| serde_json::from_str::<Value>(&output.success()).unwrap()) {
        assert_eq!((column(&usage["rows"], "name"), usage["objects"].as_u64()), (vec![FOUGHT_OVER], Some(1)));
    }
    lab::wait_until("a report of one namespace", async || {
        let report = lab::run(LEVEE, ["report", log.to_str().unwrap(), "-n", "shop"]).await.success();
        assert!(!report.contains("configmaps"), "{report}");
        report.contains(FOUGHT_OVER)
    })
    .await;

    let fight = json(&storm, "findings -n shop --json").await["findings"][0]["id"].as_str().unwrap().to_owned();
    assert_eq!(run(&storm, &format!("brake {fight} -n other")).await.code, Some(2));
    let shop = json(&storm, "brake widget blue -n shop -o json").await["name"].clone();
    let other = json(&storm, "brake cm/foo -n other -o json").await["name"].clone();
    lab::wait_until("both brakes", async || {
        json(&storm, "limits --json").await["brakes"].to_string().contains(other.as_str().unwrap())
    })
    .await;
    let limits = json(&storm, "limits -n other -o json").await;
    assert_eq!(column(&limits["brakes"], "name"), [&other]);
    assert_eq!(column(&limits["rules"], "name"), ["widgets"], "it applies in every namespace");
    assert_eq!(json(&storm, "release --all -n shop -o json").await["released"], Value::from([shop]));
    assert_eq!(json(&storm, "release configmap foo -n other -o json").await["released"], Value::from([other]));
}

#[tokio::test]
async fn findings_fail_from_a_severity_and_when_levee_is_blind() {
    let mut storm = Storm::calm().await;
    lab::wait_until("an all-clear", async || run(&storm, "findings --fail-on info").await.code == Some(0)).await;
    storm.rage().await;
    for (flags, code) in
        [("--all", 0), ("--fail-on=warning -ojson", 1), ("--fail-on=critical", 0), ("--fail-on=info -n other", 0)]
    {
        assert_eq!(run(&storm, &format!("findings {flags}")).await.code, Some(code), "{flags}");
    }
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut piped = std::process::Command::new(LEVEE);
    piped.args(["findings", "--fail-on=warning", "--admin", &storm.levee.admin]).stdout(writer);
    assert_eq!(piped.output().unwrap().status.code(), Some(1), "a closed pipe hides nothing");

    storm.stop_clients().await;
    storm.etcd.kill();
    lab::wait_until("no all-clear", async || {
        let output = run(&storm, "findings --fail-on=critical -n other").await;
        output.code == Some(1) && output.stderr.contains("no all-clear")
    })
    .await;
}

#[tokio::test]
async fn a_storm_over_many_keys_belongs_to_their_namespace() {
    let etcd = lab::Etcd::start().await;
    let levee = lab::Levee::serve(LEVEE, &etcd.url()).config("[findings]\nhot_writes_per_second = 2").start().await;
    let mut client = levee.client().await;
    let storm = async {
        for turn in 0_u64.. {
            let put = |n| etcd_client::TxnOp::put(format!("/registry/replicasets/cart/{n}"), turn.to_string(), None);
            client.txn(etcd_client::Txn::new().and_then((0..25).map(put).collect::<Vec<_>>())).await.unwrap();
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    let checks = async {
        let log = levee.audit_path();
        let audit = async |namespace| lab::run(LEVEE, ["audit", log.to_str().unwrap(), "-n", namespace]).await.stdout;
        lab::wait_until("the storm in the log", async || audit("cart").await.contains("resource_storm")).await;
        assert!(!audit("shop").await.contains("resource_storm"));
        let verdict = levee.cli(["findings", "-n", "cart", "--fail-on", "info"]).await;
        assert!(verdict.code == Some(1) && verdict.stdout.contains("resource_storm"), "{verdict:?}");
        assert!(!levee.cli(["findings", "-n", "shop"]).await.success().contains("resource_storm"));
    };
    tokio::select! {
        () = storm => {}
        () = checks => {}
    }
}
