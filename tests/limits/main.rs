//! Rules and the shield, against real etcd and kube-apiserver.

mod apiserver;
mod counts;
mod histories;
mod names;
mod rules;
mod shield;

use lab::{Etcd, Levee, LeveeBuilder};

const KEY: &str = "/registry/configmaps/default/hot";
const SHIELD: &str = "[shield]\nenabled = true";

fn serve(etcd: &Etcd, config: &str) -> LeveeBuilder {
    Levee::serve(env!("CARGO_BIN_EXE_levee"), &etcd.url()).config(config)
}

/// A configuration that enforces one rule, named `calm`.
fn enforcing(rule: &str) -> String {
    format!("[limits]\nmode = 'enforce'\n[[limits.rule]]\nname = 'calm'\n{rule}\n")
}

/// The number of commits to `key`, by etcd's count.
async fn commits(etcd: &Etcd, key: &str) -> i64 {
    etcd.client().await.get(key, None).await.unwrap().kvs().first().map_or(0, |kv| kv.version())
}

async fn metric(levee: &Levee, name: &str, labels: &[(&str, &str)]) -> f64 {
    levee.metrics().await.sum(name, labels)
}

async fn until_metric(levee: &Levee, name: &str, labels: &[(&str, &str)], value: f64) {
    lab::wait_until(&format!("{name} {labels:?} to be {value}"), async || metric(levee, name, labels).await == value)
        .await;
}
