//! The bytes that etcd sends to three real apiservers, with and without a levee in front of each.

use futures_util::future::join_all;
use lab::{Apiserver, Etcd, Levee, Storm};
use serde_json::json;

use crate::{dropped, heading, row, serve};

const CONFIGMAPS: &str = "/api/v1/namespaces/default/configmaps";
const EVENTS: &str = "/api/v1/namespaces/default/events";

/// A name, the collection, the bytes in an object, and the objects that each apiserver writes.
const LOADS: [(&str, &str, usize, u64); 3] = [
    ("ConfigMaps of 2 KB, created and patched", CONFIGMAPS, 2_000, 300),
    ("Events of 1 KB", EVENTS, 1_000, 300),
    ("A storm of Events of 100 KB", EVENTS, 100_000, 300),
];

/// The bytes that etcd sent under each load, and whether a levee's own watch stood down.
async fn measure(etcd: &Etcd, levees: &[Levee]) -> Vec<(f64, bool)> {
    let url = |index: usize| levees.get(index).map_or(etcd.url(), Levee::url);
    let apis = join_all((0..3).map(|index| Apiserver::builder(&url(index)).start())).await;
    let sent = async || {
        // What is on its way belongs to the load before.
        tokio::time::sleep(std::time::Duration::from_secs(4)).await;
        etcd.metrics().await.sum("etcd_network_client_grpc_sent_bytes_total", &[])
    };
    // levee's own watch takes this long to give way to the apiservers' new watches.
    tokio::time::sleep(std::time::Duration::from_secs(10)).await;
    let mut results = Vec::new();
    for (_, path, bytes, objects) in LOADS {
        let before = sent().await;
        let storm = |(index, api): (usize, &Apiserver)| {
            let user = api.user("alice", "bench");
            Storm::start(2, objects, move |turn| {
                let (user, name, text) = (user.clone(), format!("o{bytes}-{index}-{turn}"), "x".repeat(bytes));
                async move {
                    if path == EVENTS {
                        let about = json!({"namespace": "default"});
                        let event = json!({"metadata": {"name": name}, "involvedObject": about, "message": text});
                        return user.post(path, &event).await;
                    }
                    user.post(path, &json!({"metadata": {"name": name}, "data": {"a": text}})).await.ok();
                    user.patch(&format!("{path}/{name}"), &json!({"data": {"b": "y"}})).await
                }
            })
            .finish()
        };
        assert!(join_all(apis.iter().enumerate().map(storm)).await.iter().all(|tally| tally.failed == 0));
        let after = sent().await;
        let stood_down = |levee: &Levee| levee.log().contains("stopped watching");
        results.push((after - before, levees.iter().any(stood_down)));
    }
    results
}

pub async fn etcd_bytes() {
    let direct = measure(&Etcd::start().await, &[]).await;
    let etcd = Etcd::start().await;
    let levees = join_all([(); 3].map(|()| serve(&etcd).start())).await;
    let proxied = measure(&etcd, &levees).await;

    heading(&[
        "Load",
        "Written, MB",
        "etcd sends without levee, MB",
        "With levee, MB",
        "Ratio",
        "Own watch stood down",
    ]);
    for ((name, _, bytes, objects), ((direct, _), (proxied, stood_down))) in
        LOADS.iter().zip(direct.iter().zip(proxied))
    {
        let mb = |bytes: f64| format!("{:.2}", bytes / 1e6);
        let (written, ratio) = (3.0 * *bytes as f64 * *objects as f64, format!("{:.2}", proxied / direct));
        row(&[
            name.to_string(),
            mb(written),
            mb(*direct),
            mb(proxied),
            ratio,
            if stood_down { "yes" } else { "no" }.into(),
        ]);
    }
    println!("\nlevee_dropped_total: {}", join_all(levees.iter().map(dropped)).await.join("; "));
}
