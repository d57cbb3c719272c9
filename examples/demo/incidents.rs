//! Public incidents, replayed, and what levee says of each.

use std::net::Ipv4Addr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::stage::{FIRST_RANGE, SECOND_RANGE, Stage, chapter, say};
use crate::storms::FOUGHT_OVER;

const CONFIGMAPS: &str = "/api/v1/namespaces/default/configmaps";

pub async fn restarts(stage: &mut Stage) {
    chapter(
        "Incident 1 of 6: a routine restart looks like a failure (Red Hat bug 1668057)",
        "A client watches a ConfigMap while etcd, and then levee, is restarted between writes.",
    );
    let admin = stage.apiserver.admin.clone();
    let created = admin.post(CONFIGMAPS, &json!({"metadata": {"name": "counter"}})).await.ok();
    let mut watch = admin.watch(CONFIGMAPS, created["metadata"]["resourceVersion"].as_str().expect("a version")).await;
    let writes: Vec<_> = (1..=15).map(|number| number.to_string()).collect();
    for (index, number) in writes.iter().enumerate() {
        if index == 5 {
            stage.etcd.stop().await;
            stage.etcd.restart().await;
            say("  restarted etcd");
        } else if index == 10 {
            stage.levee.stop().await;
            stage.levee.restart().await;
            say(format!("  restarted levee (pid {})", stage.levee.process.pid()));
        }
        let patch = json!({"data": {"number": number}});
        lab::wait_until("a write", async || admin.patch(&format!("{CONFIGMAPS}/counter"), &patch).await.is_ok()).await;
    }
    let mut seen: Vec<String> = Vec::new();
    while seen.last() != writes.last() {
        let event = watch.next().await.expect("the watch to stay open");
        seen.extend(event["object"]["data"]["number"].as_str().map(Into::into));
    }
    let lost = writes.iter().filter(|number| !seen.contains(number)).count();
    let repeated = seen.len() + lost - writes.len();
    let errors = stage.levee.log().lines().filter(|line| line.contains("ERROR")).count();
    say(format!(
        "  {} writes, {} events: {lost} lost, {repeated} repeated. Lines at ERROR in levee's log: {errors}.",
        writes.len(),
        seen.len()
    ));
}

pub async fn allocations(stage: &Stage) {
    chapter(
        "Allocations, decoded",
        "Three Services are created. Node ports live in a bitmap, addresses in IPAddress objects.",
    );
    for name in ["web", "shop", "search"] {
        let spec = stage.apiserver.admin.create_service(name, json!({"type": "NodePort"})).await.ok()["spec"].take();
        say(format!(
            "  the API gave {name} the address {} and port {}",
            spec["clusterIP"].as_str().unwrap_or("?"),
            spec["ports"][0]["nodePort"]
        ));
    }
    lab::wait_until("levee to see the allocations", async || {
        stage.levee.api("/api/v1/ranges").await.to_string().matches("default/search").count() >= 2
    })
    .await;
    stage.show(&["ranges", "--changes", "3"]).await;
}

pub async fn large_bitmap(stage: &Stage) {
    const KEY: &str = "/kubernetes.io/ranges/serviceips";
    chapter(
        "Incident 2 of 6: 700 KB of AAAA that nobody can identify (Red Hat bug 1419727)",
        "Today's apiserver refuses a /10, so the demo sends that old cluster's writes through levee itself.",
    );
    let mut etcd = stage.levee.client().await;
    // A big-endian number: bit n stands for the network's address + 1 + n.
    let mut bits = vec![0u8; 1 << 19];
    let mut revision = 0;
    for (index, bit) in [4_190_000, 175_444, 2_871_003, 909_112, 3_333_001, 1_500_777].into_iter().enumerate() {
        bits[(1 << 19) - 1 - bit / 8] |= 1 << (bit % 8);
        let data = BASE64_STANDARD.encode(&bits[bits.iter().position(|byte| *byte != 0).unwrap_or(0)..]);
        let bitmap = json!({"kind": "RangeAllocation", "apiVersion": "v1", "metadata": {}, "range": "10.192.0.0/10", "data": data}).to_string();
        let swap = etcd_client::Txn::new()
            .when([etcd_client::Compare::mod_revision(KEY, etcd_client::CompareOp::Equal, revision)])
            .and_then([etcd_client::TxnOp::put(KEY, bitmap.as_str(), None)]);
        revision = etcd.txn(swap).await.expect("a write").header().expect("a header").revision();
        if index == 0 {
            say(format!("  {KEY} = {bitmap:.100}...  ({} bytes)", bitmap.len()));
        }
        let (name, address) = (format!("app-{index}"), Ipv4Addr::from_bits(0x0ac0_0001 + bit as u32));
        let service = json!({"kind": "Service", "apiVersion": "v1", "metadata": {"name": name, "namespace": "old"}, "spec": {"clusterIP": address}});
        etcd.put(format!("/kubernetes.io/services/specs/old/{name}"), service.to_string(), None)
            .await
            .expect("a write");
    }
    stage.finding("large_value", |finding| finding["key"] == KEY).await;
    lab::wait_until("levee to see the last Service", async || {
        stage.levee.api("/api/v1/ranges").await.to_string().contains("old/app-5")
    })
    .await;
    stage.show_part(&["explain", KEY], |paragraph| !paragraph.starts_with("To look further")).await;
}

pub async fn changed_range(stage: &mut Stage) {
    chapter(
        "Incident 3 of 6: a new --service-cluster-ip-range has no effect (MicroK8s forum)",
        &format!("Restarting kube-apiserver with {SECOND_RANGE} in place of {FIRST_RANGE}..."),
    );
    stage.apiserver.restart(&["--service-cluster-ip-range", SECOND_RANGE]).await;
    say(format!("  restarted kube-apiserver (pid {})", stage.apiserver.process.pid()));
    stage.finding("range_mismatch", |_| true).await;
    stage.show_finding("range_mismatch").await;
}

pub async fn churn(stage: &Stage) {
    chapter(
        "Incident 4 of 6: the allocator is busy, yet no Service appears (Kubernetes issue 130377)",
        "A controller keeps creating a NodePort Service that a quota refuses.",
    );
    stage.finding("range_churn", |finding| finding["writers"].to_string().contains("ingress-controller")).await;
    stage.show_finding("range_churn").await;
}

pub async fn fight(stage: &Stage) -> Value {
    chapter(
        "Incident 5 of 6: two controllers fight for ever (VMware AKO operator)",
        "One adds a label through the first apiserver, and the other removes it through the second.",
    );
    let finding = stage.finding("fight", |finding| finding["key"] == FOUGHT_OVER).await;
    stage.show(&["top", "--limit", "4"]).await;
    stage.show_finding("fight").await;
    finding
}

pub async fn missing_node(stage: &Stage) {
    chapter(
        "Incident 6 of 6: a master never registers (OpenStack Magnum)",
        "Its kubelet asks for the Node five times every ten seconds.",
    );
    stage.finding("miss_storm", |finding| finding["resource"] == "nodes").await;
    stage.show_finding("miss_storm").await;
}
