//! A live storm through levee to a real etcd, with no apiserver running.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use lab::grpc::Connection;
use lab::{Etcd, Levee, proto};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::LEVEE;

pub const FOUGHT_OVER: &str = "/registry/example.io/widgets/shop/blue";
pub const FIELD: &str = r#"metadata.labels["example.io/owner"]"#;
pub const WRITERS: [&str; 2] = ["left-operator", "right-operator"];
pub const MISSING: &str = "/registry/minions/10.0.0.11";
pub const PORTS: &str = "/registry/ranges/servicenodeports";

/// Markup, a shell substitution, quotes, a title-setting escape sequence, a C1 control and a direction override.
pub const HOSTILE: &str = "<img/src=x><b/id=injected>$(id)'\"\x1b]2;taken\x07\u{9b}\u{202e}\n";
/// What must be left of it, as text.
pub const HOSTILE_START: &str = "<img/src=x><b/id=injected>$(id)'";

const CONFIG: &str = "admin_hosts = ['levee.test']\n[[limits.rule]]\nname = 'widgets'\nresource = 'widgets.example.io'\nwrites_per_second = 2\n";

pub struct Storm {
    clients: JoinSet<()>,
    pub levee: Levee,
    pub etcd: Etcd,
}

pub fn hostile_key() -> String {
    format!("/registry/configmaps/default/{HOSTILE}")
}

pub fn is_plain_text(text: &str) -> bool {
    !text.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}')
}

impl Storm {
    /// A levee that has seen nothing yet.
    pub async fn calm() -> Self {
        let etcd = Etcd::start().await;
        let levee = Levee::serve(LEVEE, &etcd.url()).config(CONFIG).start().await;
        Self { clients: JoinSet::new(), levee, etcd }
    }

    pub async fn raging() -> Self {
        let mut storm = Self::calm().await;
        storm.rage().await;
        storm
    }

    /// Starts two fights, reads of a missing key and changes to a bitmap, and waits for the fights to be found.
    pub async fn rage(&mut self) {
        let url = self.levee.url();
        let hostile_writers = ["a", "b"].map(|side| format!("{HOSTILE}{side}"));
        self.clients.spawn(rewrite(url.clone(), FOUGHT_OVER.into(), 40, |turn| {
            contested("example.io/owner", WRITERS[turn % 2])
        }));
        self.clients.spawn(rewrite(url.clone(), hostile_key(), 120, move |turn| {
            contested(HOSTILE.trim_end(), &hostile_writers[turn % 2])
        }));
        self.clients.spawn(rewrite(url.clone(), PORTS.into(), 1000, ports));
        self.clients.spawn(async move {
            let etcd = Connection::open(&url).await;
            loop {
                etcd.call("KV/Range", &proto::key(MISSING)).await;
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        });
        lab::wait_until("both fights, with their writers", async || {
            let named = |finding: &&Value| finding["writers"].as_array().is_some_and(|writers| writers.len() >= 2);
            let reply = self.levee.api("/api/v1/findings").await;
            reply["findings"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|finding| finding["kind"] == "fight")
                .filter(named)
                .count()
                == 2
        })
        .await;
    }

    pub async fn stop_clients(&mut self) {
        self.clients.shutdown().await;
    }
}

/// Writes as the apiserver does, each write on condition of the one before.
async fn rewrite(url: String, key: String, pause_ms: u64, value: impl Fn(usize) -> Value) {
    let etcd = Connection::open(&url).await;
    let mut revision = 0;
    for turn in 0.. {
        revision = etcd.call("KV/Txn", &proto::swap(&key, value(turn).to_string(), revision)).await.ok().revision();
        tokio::time::sleep(Duration::from_millis(pause_ms)).await;
    }
}

/// An object whose `label` has just been set by `manager`.
fn contested(label: &str, manager: &str) -> Value {
    let entry = json!({
        "manager": manager, "operation": "Update", "time": format!("{:.0}", jiff::Timestamp::now()),
        "fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:labels": {format!("f:{label}"): {}}}},
    });
    json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": {"labels": {label: manager}, "managedFields": [entry]}})
}

/// Takes one more port each turn, from 30000 up.
fn ports(turn: usize) -> Value {
    let taken = turn + 1;
    let top = Some((1u8 << (taken % 8)) - 1).filter(|byte| *byte > 0);
    let bits: Vec<_> = top.into_iter().chain(std::iter::repeat_n(0xff, taken / 8)).collect();
    json!({"kind": "RangeAllocation", "apiVersion": "v1", "range": "30000-32767", "data": BASE64_STANDARD.encode(bits)})
}
