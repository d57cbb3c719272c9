//! Old and new Kubernetes, each started as few times as its scenarios allow.

use lab::{Apiserver, Etcd, Levee, wait_until};
use serde_json::json;

use crate::support::*;
use crate::traffic::{self, assert_audited, assert_shown};

const DUAL_STACK: &str = "10.96.0.0/12,fd00:10:96::/108";
const SHORT_GRACE: &str = "ranges.leak_grace = '8s'";

/// Two apiservers, of which one goes past the proxy, and a levee that only watches.
struct TwoApiservers {
    etcd: Etcd,
    proxy: Levee,
    watch: Levee,
    api: Apiserver,
}

impl TwoApiservers {
    /// Starts them, checks ordinary traffic through both, then churn and a leak, and ends the second apiserver.
    async fn exercised(version: &str, ip_range_name: &str) -> Self {
        let etcd = Etcd::start().await;
        let proxy = Levee::serve(LEVEE, &etcd.url()).config(SHORT_GRACE).start().await;
        let watch = Levee::watch(LEVEE, &etcd.url()).config(SHORT_GRACE).start().await;
        let start = |url: String| Apiserver::builder(&url).version(version).service_range(DUAL_STACK).start();
        let (api, other) = (start(proxy.url()).await, start(etcd.url()).await);

        let (through, past) =
            tokio::join!(traffic::random(&api.admin, 1, true), traffic::random(&other.admin, 2, true));
        let expected = [through, past].concat();
        let late = Levee::serve(LEVEE, &etcd.url()).start().await;
        assert_shown(&late, &api.admin).await;
        for levee in [&proxy, &watch] {
            assert_audited(levee, &api.admin, &expected).await;
            assert_shown(levee, &api.admin).await;
            assert_eq!(opened(levee), [""; 0]);
        }
        range_with(&proxy, json!({"name": ip_range_name, "range": "10.96.0.0/12", "capacity": 1_048_574})).await;
        range_with(&proxy, json!({"name": "servicenodeports", "range": "30000-32767", "capacity": 2768})).await;

        let levees = [&proxy, &watch, &late];
        let involved = ["servicenodeports (30000-32767)", &format!("{ip_range_name} (10.96.0.0/12)")];
        traffic::churn(&api.admin, &levees, &involved).await;
        traffic::leak(&etcd, &other.admin, &levees[..2]).await;
        Self { etcd, proxy, watch, api }
    }
}

#[tokio::test]
async fn kubernetes_1_30_keeps_bitmaps_which_a_new_range_rewrites_and_an_upgrade_leaves_stale() {
    let TwoApiservers { etcd, proxy, watch, mut api } = TwoApiservers::exercised("1.30", "serviceips").await;
    range_with(&proxy, json!({"name": "secondaryserviceips", "range": "fd00:10:96::/108", "capacity": 65_535})).await;

    let outside = traffic::owners(&api.admin).await.keys().filter(|item| item.contains('.')).count();
    let moved = "192.152.183.0/24,fd00:10:96::/108";
    api.restart(&["--service-cluster-ip-range", moved]).await;
    for levee in [&proxy, &watch] {
        finding(levee, "range_changed", &["10.96.0.0/12", "192.152.183.0/24", &format!(" {outside} Services lie")])
            .await;
    }

    drop((api, watch, proxy));
    let levee = Levee::serve(LEVEE, &etcd.url()).config("findings.close_after = '1s'").start().await;
    let api = Apiserver::builder(&levee.url()).service_range(moved).start().await;
    api.admin.create_service("upgraded", json!({})).await.ok();
    range_with(&levee, json!({"name": "kubernetes", "range": "192.152.183.0/24", "used": 1, "stale": false})).await;
    for (name, stale) in [("serviceips", true), ("secondaryserviceips", true), ("servicenodeports", false)] {
        range_with(&levee, json!({"name": name, "stale": stale})).await;
    }
    let is_quiet = async || !levee.api("/api/v1/findings").await["findings"].to_string().contains("ranges/serviceips");
    wait_until("no finding about the stale bitmap", is_quiet).await;
}

#[tokio::test]
async fn kubernetes_1_34_keeps_ipaddresses_in_servicecidrs_and_ignores_a_new_range() {
    let TwoApiservers { etcd: _etcd, proxy, watch, mut api } = TwoApiservers::exercised("1.34", "kubernetes").await;
    range_with(&proxy, json!({"range": "fd00:10:96::/108", "capacity": 1_048_575, "source": "ipaddresses"})).await;

    let inner = json!({"metadata": {"name": "inner"}, "spec": {"cidrs": ["10.96.0.0/30"]}});
    api.admin.post("/apis/networking.k8s.io/v1/servicecidrs", &inner).await.ok();
    api.admin.create_service("second", json!({"clusterIP": "10.96.0.2"})).await.ok();
    range_with(&proxy, json!({"name": "inner", "used": 2, "capacity": 2, "within": "kubernetes"})).await;

    api.restart(&["--service-cluster-ip-range", "192.152.183.0/24"]).await;
    for levee in [&proxy, &watch] {
        finding(levee, "range_mismatch", &["10.96.0.0/12", "192.152.183.0/24"]).await;
        assert!(!opened(levee).contains(&"range_filling".to_owned()));
    }
}

#[tokio::test]
async fn kubernetes_1_17_keeps_bitmaps_as_json_and_a_small_range_fills_up() {
    let etcd = Etcd::start().await;
    let levee = Levee::serve(LEVEE, &etcd.url()).config("").start().await;
    let api = Apiserver::builder(&levee.url()).version("1.17").service_range("10.0.0.0/27");
    let api = api.flags(["--storage-media-type=application/json"]).start().await;
    let expected = traffic::random(&api.admin, 3, false).await;
    assert_audited(&levee, &api.admin, &expected).await;
    assert_shown(&levee, &api.admin).await;
    assert_eq!(opened(&levee), [""; 0]);
    let stored = etcd.etcdctl(["get", "--print-value-only", "/registry/ranges/serviceips"]).await.success();
    assert!(stored.starts_with('{'), "{stored}");

    traffic::fill(&api.admin, &levee).await;
    let explained = levee.cli(["explain", "/registry/ranges/serviceips"]).await.success();
    assert!(explained.contains("default/filler-23"), "{explained}");

    levee.write_config("ranges.expected_node_ports = '20000-22767'");
    finding(&levee, "range_mismatch", &["30000-32767", "20000-22767"]).await;
}

#[tokio::test]
async fn with_services_encrypted_owners_and_leaks_are_unknown_but_the_rest_is_found() {
    let dir = lab::scratch();
    let encryption = dir.path().join("encryption.json");
    let provider = json!({"aescbc": {"keys": [{"name": "test", "secret": "A".repeat(43) + "="}]}});
    let resources = json!([{"resources": ["services"], "providers": [provider]}]);
    let config =
        json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": resources});
    std::fs::write(&encryption, config.to_string()).unwrap();

    let etcd = Etcd::start().await;
    let levee = Levee::serve(LEVEE, &etcd.url()).config("ranges.leak_grace = '1s'").start().await;
    let api = Apiserver::builder(&levee.url()).service_range("10.0.0.0/27");
    let api = api.flags(["--encryption-provider-config", encryption.to_str().unwrap()]).start().await;
    let expected = traffic::random(&api.admin, 4, false).await;
    assert_audited(&levee, &api.admin, &expected).await;
    traffic::fill(&api.admin, &levee).await;
    assert_eq!(opened(&levee), ["range_filling"]);
    traffic::churn(&api.admin, &[&levee], &["servicenodeports"]).await;

    assert_eq!(opened(&levee), ["range_filling", "range_churn"]);
    for name in ["kubernetes", "servicenodeports"] {
        let range = range_with(&levee, json!({"name": name, "owners_known": false, "leaked": null})).await;
        assert!(range["recent"].as_array().unwrap().iter().all(|change| change["owner"].is_null()));
    }
}
