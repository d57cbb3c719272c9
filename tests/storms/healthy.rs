//! A control plane doing what it is meant to do.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use lab::{Apiserver, Etcd, Levee, User, wait_for_within, wait_until};
use serde_json::{Value, json};

use crate::support::*;

const NODE_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
const CRONJOBS: &str = "/apis/batch/v1/namespaces/default/cronjobs";
const PODS: &str = "/api/v1/namespaces/default/pods";

#[tokio::test]
async fn a_start_elections_two_rollouts_leases_and_probes_raise_nothing() {
    assert_eq!(live(7000, false).await, [] as [Value; 0]);
}

#[tokio::test]
#[ignore = "takes ten minutes; scripts/healthy-cluster runs it"]
async fn ten_minutes_with_cron_jobs_and_an_autoscaler_raise_nothing_above_info() {
    let found = live(60_000, true).await;
    found.iter().for_each(|finding| eprintln!("{}: {}", finding["severity"], finding["summary"]));
    assert!(found.iter().all(|finding| finding["severity"] == "info"));
}

/// Runs until the nodes have renewed their leases this many times, and gives all that was found.
async fn live(enough: u64, is_busy: bool) -> Vec<Value> {
    let etcd = Etcd::start().await;
    let serve = Levee::serve(LEVEE, &etcd.url()).start().await;
    let watch = Levee::watch(LEVEE, &etcd.url()).start().await;
    let api = &Apiserver::start(&serve.url()).await;
    let flex_volumes = format!("--flex-volume-plugin-dir={}", api.dir().join("volumes").display());
    let _controllers = [
        start_controller(api, "kube-controller-manager", &[&flex_volumes]),
        start_controller(api, "kube-scheduler", &[]),
    ];
    let kubelet = &api.user("carol", "kubelet");
    wait_until("the namespace of node leases", async || {
        kubelet.get("/api/v1/namespaces/kube-node-lease").await.is_ok()
    })
    .await;
    for n in 0..3 {
        let room = json!({"pods": "500", "cpu": "64", "memory": "64Gi"});
        let status =
            json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
        kubelet.post("/api/v1/nodes", &json!({"metadata": {"name": format!("node-{n}")}, "status": status})).await.ok();
    }

    let renewals = Cell::new(0);
    let leases = repeat_among(10, 100.0, async |turn| {
        let mut lease = renewal();
        lease["metadata"] = json!({"name": format!("node-{}", turn % 1000)});
        match turn {
            ..1000 => kubelet.post(NODE_LEASES, &lease).await.ok(),
            _ => kubelet.patch(&format!("{NODE_LEASES}/node-{}", turn % 1000), &lease).await.ok(),
        };
        renewals.set(renewals.get() + 1);
    });
    let probes = repeat(1.0, async |_| _ = tokio::join!(kubelet.get("/livez"), kubelet.get("/readyz")));
    let life = async {
        roll_out_twice(api).await;
        // More than the longest window at the full rate.
        wait_for_within(lab::PATIENCE * 3 + Duration::from_secs(enough / 20), "rounds of renewals", async || {
            (renewals.get() > enough).then_some(())
        })
        .await;
    };
    let others = async { if is_busy { keep_busy(api).await } else { std::future::pending().await } };
    during(leases, during(probes, during(run_pods(kubelet), during(others, life)))).await;

    let mut found = Vec::new();
    for levee in [&serve, &watch] {
        found.extend([findings(levee, "open").await, findings(levee, "recent").await].concat());
        let metrics = levee.metrics().await;
        assert!(metrics.sum("levee_writes_total", &[("resource", "pods"), ("operation", "create")]) >= 600.0);
        assert_eq!(metrics.sum("levee_dropped_total", &[]), 0.0);
    }
    let probed = serve.api("/api/v1/keys?by=misses&limit=1").await;
    assert_eq!(probed["keys"][0]["key"], "/registry/health", "the probes were not seen");
    // A crowded machine does stall etcd.
    found.retain(|finding| finding["kind"] != "etcd_slow");
    found
}

/// Each minute a CronJob comes, and one goes. An autoscaler, which has no metrics here, is played by hand.
async fn keep_busy(api: &Apiserver) -> Infallible {
    let labels = json!({"app": "api"});
    let pod = json!({"containers": [{"name": "c", "image": "i"}], "tolerations": [{"operator": "Exists"}]});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let spec = json!({"replicas": 5, "selector": {"matchLabels": labels}, "template": template});
    api.admin.post(DEPLOYMENTS, &json!({"metadata": {"name": "api"}, "spec": spec})).await.ok();
    let mut job = json!({"spec": {"template": {"spec": pod}}});
    job["spec"]["template"]["spec"]["restartPolicy"] = "Never".into();
    let (autoscaler, mut random, mut replicas) = (api.user("alice", "autoscaler"), fastrand::Rng::with_seed(16), 5);
    repeat(1.0 / 15.0, async |turn| {
        replicas = (replicas + random.i32(-3..=3)).clamp(2, 20);
        autoscaler.patch(&format!("{DEPLOYMENTS}/api/scale"), &json!({"spec": {"replicas": replicas}})).await.ok();
        if turn % 4 == 0 {
            let spec = json!({"schedule": "* * * * *", "jobTemplate": job});
            api.admin.post(CRONJOBS, &json!({"metadata": {"name": format!("c{}", turn / 4)}, "spec": spec})).await.ok();
            api.admin.delete(&format!("{CRONJOBS}/c{}", (turn / 4).wrapping_sub(6))).await;
        }
    })
    .await
}

/// Creates a Deployment of 300 pods behind a Service, and then replaces them all.
async fn roll_out_twice(api: &Apiserver) {
    let labels = json!({"app": "web"});
    api.admin.create_service("web", json!({"selector": labels})).await.ok();
    let template = |image| {
        let spec = json!({"containers": [{"name": "web", "image": image}], "tolerations": [{"operator": "Exists"}]});
        json!({"metadata": {"labels": labels}, "spec": spec})
    };
    let rolled_out = async |generation: u64| {
        wait_for_within(Duration::from_secs(400), "the rollout", async || {
            let status = &api.admin.get(&format!("{DEPLOYMENTS}/web")).await.ok()["status"];
            let all = ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|count| status[count] == 300);
            (all && status["observedGeneration"] == generation).then_some(())
        })
        .await;
    };
    let spec = json!({"replicas": 300, "selector": {"matchLabels": labels}, "template": template("web:1")});
    api.admin.post(DEPLOYMENTS, &json!({"metadata": {"name": "web"}, "spec": spec})).await.ok();
    rolled_out(1).await;
    api.admin.patch(&format!("{DEPLOYMENTS}/web"), &json!({"spec": {"template": template("web:2")}})).await.ok();
    rolled_out(2).await;
}

/// Does a kubelet's part: reports each bound pod ready, and finishes off each deleted one.
async fn run_pods(kubelet: &User) -> Infallible {
    let (mut events, mut started) = (kubelet.watch(PODS, "0").await, 0u32);
    loop {
        // A new watch starts with every pod, which makes up for a request that failed or a watch that fell behind.
        let Ok(Some(event)) = tokio::time::timeout(Duration::from_secs(5), events.next()).await else {
            events = kubelet.watch(PODS, "0").await;
            continue;
        };
        let pod = &event["object"];
        let path = format!("{PODS}/{}", text(&pod["metadata"]["name"]));
        if event["type"] == "DELETED" || pod["spec"]["nodeName"].is_null() {
            continue;
        }
        if pod["metadata"]["deletionTimestamp"].is_string() {
            kubelet.delete(&format!("{path}?gracePeriodSeconds=0")).await;
        } else if pod["status"]["phase"] == "Running" && pod["spec"]["restartPolicy"] == "Never" {
            kubelet.patch(&format!("{path}/status"), &json!({"status": {"phase": "Succeeded"}})).await;
        } else if pod["status"]["phase"] == "Pending" {
            started += 1;
            let address = std::net::Ipv4Addr::from(0x0af4_0000 + started).to_string();
            let ready = json!([{"type": "Ready", "status": "True"}]);
            let status =
                json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "conditions": ready});
            kubelet.patch(&format!("{path}/status"), &json!({"status": status})).await;
        }
    }
}
