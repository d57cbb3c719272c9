//! What people and controllers do to Services, and the check that levee has seen exactly that.

use std::collections::BTreeMap;

use lab::{Etcd, Levee, User, wait_for};
use serde_json::{Value, json};

use crate::support::*;

const SERVICES: &str = "/api/v1/namespaces/default/services";

pub fn holdings(service: &Value) -> Vec<String> {
    let spec = &service["spec"];
    let ips = if spec["clusterIPs"].is_null() { json!([spec["clusterIP"]]) } else { spec["clusterIPs"].clone() };
    let node_ports = spec["ports"].as_array().unwrap().iter().map(|port| &port["nodePort"]);
    let ports = node_ports.chain([&spec["healthCheckNodePort"]]).filter_map(Value::as_u64).map(|port| port.to_string());
    texts(&ips).into_iter().filter(|ip| ip != "None").chain(ports).collect()
}

/// Creates and deletes Services at random, and gives what the API handed out and took back, signed.
pub async fn random(user: &User, seed: u64, dual_stack: bool) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (mut live, mut changes) = (Vec::<(String, Vec<String>)>::new(), Vec::new());
    for step in 0..40 {
        if !live.is_empty() && rng.u8(..5) < 2 {
            let (name, held) = live.swap_remove(rng.usize(..live.len()));
            user.delete(&format!("{SERVICES}/{name}")).await.ok();
            changes.extend(held.iter().map(|item| format!("-{item}")));
            continue;
        }
        let mut spec = match rng.u8(..5) {
            0 => json!({"clusterIP": "None"}),
            1 => json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"}),
            2 => json!({"type": "NodePort"}),
            _ => json!({}),
        };
        if dual_stack && rng.bool() {
            spec["ipFamilyPolicy"] = "RequireDualStack".into();
        }
        let name = format!("random-{seed}-{step}");
        let held = holdings(&user.create_service(&name, spec).await.ok());
        changes.extend(held.iter().map(|item| format!("+{item}")));
        live.push((name, held));
    }
    changes
}

/// Who holds what, as the API has it.
pub async fn owners(user: &User) -> BTreeMap<String, String> {
    let services = user.get(SERVICES).await.ok();
    let held = |service: &Value| {
        let name = format!("default/{}", service["metadata"]["name"].as_str().unwrap());
        holdings(service).into_iter().map(move |item| (item, name.clone()))
    };
    services["items"].as_array().unwrap().iter().flat_map(held).collect()
}

/// `levee`, which has run since before the apiserver, audited `expected` once each and nothing else.
pub async fn assert_audited(levee: &Levee, user: &User, expected: &[String]) {
    let first = holdings(&user.get(&format!("{SERVICES}/kubernetes")).await.ok());
    let mut expected: Vec<_> = first.iter().map(|ip| format!("+{ip}")).chain(expected.iter().cloned()).collect();
    let enough = async || Some(changes(levee)).filter(|audited| audited.len() >= expected.len());
    let mut audited = wait_for("every allocation to be audited", enough).await;
    audited.sort();
    expected.sort();
    assert_eq!(audited, expected);
}

/// `levee` counts what the API has, and names the right owner for what was allocated last.
pub async fn assert_shown(levee: &Levee, user: &User) {
    let owners = owners(user).await;
    let shown = wait_for("the counts to be the API's", async || {
        let ranges = ranges(levee).await;
        let used: u64 = ranges.iter().map(|range| range["used"].as_u64().unwrap()).sum();
        let recent = || ranges.iter().flat_map(|range| range["recent"].as_array().unwrap());
        let known =
            ranges.iter().all(|range| range["leaked"] == 0) && recent().all(|change| change["owner"].is_string());
        (known && used == owners.len() as u64).then(|| recent().cloned().collect::<Vec<_>>())
    });
    let shown = shown.await;
    for (item, owner) in &owners {
        if let Some(latest) = shown.iter().find(|change| change["item"] == *item) {
            assert_eq!((&latest["action"], &latest["owner"]), (&json!("allocated"), &json!(owner)));
        }
    }
}

/// Creates NodePort Services against a quota of none, until each levee has found that out.
pub async fn churn(user: &User, levees: &[&Levee], ranges: &[&str]) {
    let quotas = "/api/v1/namespaces/default/resourcequotas";
    let none = json!({"services.nodeports": "0"});
    let mut quota = user.post(quotas, &json!({"metadata": {"name": "none"}, "spec": {"hard": none}})).await.ok();
    // No controller runs here to do this.
    quota["status"] = json!({"hard": none, "used": none});
    user.put(&format!("{quotas}/none/status"), &quota).await.ok();
    let refused = async {
        loop {
            if user.create_service("refused", json!({"type": "NodePort"})).await.is_ok() {
                user.delete(&format!("{SERVICES}/refused")).await.ok();
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    let found = futures_util::future::join_all(levees.iter().map(|levee| finding(levee, "range_churn", ranges)));
    tokio::select! {
        _ = refused => {}
        _ = found => {}
    }
    user.delete(&format!("{quotas}/none")).await.ok();
}

/// Takes a Service out of etcd behind the apiserver's back, and expects each levee to name all that it held.
pub async fn leak(etcd: &Etcd, user: &User, levees: &[&Levee]) {
    let held = holdings(&user.create_service("leaked", json!({"type": "NodePort"})).await.ok());
    etcd.etcdctl(["del", "/registry/services/specs/default/leaked"]).await.success();
    for levee in levees {
        for item in &held {
            finding(levee, "range_leak", &[item]).await;
        }
    }
}

/// Adds Services to a /27 until 24 of its 30 addresses are taken.
pub async fn fill(user: &User, levee: &Levee) {
    let used = owners(user).await.keys().filter(|item| item.contains('.')).count();
    for number in used..24 {
        assert!(!opened(levee).contains(&"range_filling".to_owned()));
        user.create_service(&format!("filler-{number}"), json!({})).await.ok();
    }
    finding(levee, "range_filling", &["10.0.0.0/27", "24 of 30", "will be full in about"]).await;
}
