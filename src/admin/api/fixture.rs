//! A cluster in trouble at a fixed time, for snapshot tests of what people are shown.

use std::sync::Arc;

use futures_util::FutureExt;
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use tower::ServiceExt;

use crate::config::Config;
use crate::kube::fields;
use crate::kube::key::KeyMap;
use crate::model::{
    Change, ChangedField, Database, FieldCount, Finding, GroupStats, KeyStats, NamedRange, Operation, RangeAction,
    RangeChange, RangeView, Rates, RuleEffect, Snapshot, Source,
};

const LABEL: &str = r#"metadata.labels["example.io/skip"]"#;
const FOUGHT_OVER: &str = "/registry/cluster.example.io/clusters/default/prod";
const BITMAP: &str = "/registry/ranges/serviceips";

/// What the API answers to `path`, which follows `/api/v1/`.
pub(crate) fn get<T: DeserializeOwned>(path: &str) -> T {
    get_from(&snapshot(), path)
}

pub(crate) fn get_from<T: DeserializeOwned>(snapshot: &Snapshot, path: &str) -> T {
    let config: Config = toml::from_str("[[limits.rule]]\nname = 'clusters'\nwrites_per_second = 2").unwrap();
    let current = (Arc::new(snapshot.clone()), Arc::new(config));
    let request = http::Request::get(format!("/{}", path.replace(' ', "+"))).body(axum::body::Body::empty()).unwrap();
    let response = super::routes(Arc::new(move || current.clone())).oneshot(request).now_or_never().unwrap().unwrap();
    serde_json::from_slice(&axum::body::to_bytes(response.into_body(), usize::MAX).now_or_never().unwrap().unwrap())
        .unwrap()
}

pub(crate) fn empty(source: Source) -> Snapshot {
    let mut snapshot = Snapshot::empty(source, ago(600));
    snapshot.status.time = ago(0);
    snapshot.status.database =
        Some(Database { revision: 900, bytes: 8 << 20, bytes_in_use: 6 << 20, quota_bytes: None });
    snapshot
}

pub(crate) fn snapshot() -> Snapshot {
    let missing = Rates { reads_per_second: 0.5, misses_per_second: 0.5, ..Rates::default() };
    let keys = vec![
        fought_over(),
        key(BITMAP, 2.0, 699_000),
        key("/registry/configmaps/shop/it's $(here)", 0.1, 300),
        KeyStats { rates: missing, ..key("/registry/minions/10.0.0.11", 0.0, 0) },
    ];
    let group = |name: &str, key: &KeyStats| GroupStats {
        name: name.into(),
        rates: key.rates,
        value_bytes: key.value_bytes,
        writes: key.writes,
        history: key.history.clone(),
    };
    let closed = Finding {
        key: Some("/registry/minions/10.0.0.11".into()),
        since: Some(ago(500)),
        until: Some(ago(200)),
        ..finding("miss_storm", "nodes", "A missing node is read over and over.".into(), "Find its reader.".into())
    };
    Snapshot {
        total: group("", &key("", 8.1, 173_000)),
        resources: keys.iter().map(|key| group(&key.resource, key)).collect(),
        namespaces: keys.iter().filter_map(|key| Some(group(key.namespace.as_ref()?, key))).collect(),
        keys,
        findings: vec![churn(), fight()],
        recent: vec![Arc::new(closed)],
        ranges: vec![range()],
        rules: vec![RuleEffect {
            affected: Vec::new(),
            rule: "clusters".into(),
            delayed: 40,
            last_key: FOUGHT_OVER.into(),
            ..Default::default()
        }],
        ..empty(Source::Proxy)
    }
}

fn finding(kind: &str, resource: &str, summary: String, todo: String) -> Finding {
    Finding { kind: kind.into(), resource: resource.into(), summary, advice: todo.clone(), todo, ..Finding::default() }
}

fn ago(seconds: i64) -> Timestamp {
    "2026-03-01T03:00:00Z".parse::<Timestamp>().unwrap() - SignedDuration::from_secs(seconds)
}

fn key(key: &str, writes_per_second: f64, value_bytes: u64) -> KeyStats {
    let parts = KeyMap::default().parse(key.as_bytes());
    let bytes_per_second = writes_per_second * value_bytes as f64;
    KeyStats {
        key: key.into(),
        resource: parts.resource.to_string(),
        namespace: parts.namespace.map(Into::into),
        name: parts.name.map(Into::into),
        rates: Rates { writes_per_second, bytes_per_second, ..Rates::default() },
        value_bytes,
        writes: (writes_per_second * 25.0) as u64,
        encoding: Some("json".into()),
        history: [0.0, 0.5, 1.0, 1.0].map(|share| share * writes_per_second as f32).into(),
        ..KeyStats::default()
    }
}

fn fought_over() -> KeyStats {
    let change = |revision, change, writer: Option<&str>| Change {
        time: Some(ago(900 - revision)),
        revision,
        operation: Operation::Update,
        value_bytes: 620,
        fields: vec![ChangedField { path: LABEL.into(), change }],
        more_fields: 0,
        writer: writer.map(Into::into),
        note: None,
    };
    let mut key = key(FOUGHT_OVER, 6.0, 620);
    key.rates.conflicts_per_second = 0.3;
    key.fields = [FieldCount { name: LABEL.into(), count: 2 }].into();
    key.writers = ["labeller".into()].into();
    key.changes =
        [change(900, fields::ChangeKind::Added, Some("labeller")), change(899, fields::ChangeKind::Removed, None)]
            .map(Arc::new)
            .into();
    key
}

fn fight() -> Finding {
    let rule = format!("[[limits.rule]]\nname = \"prod\"\nkey = \"{FOUGHT_OVER}\"\nwrites_per_second = 1\n");
    let todo = String::from(
        "Make one of the writers leave the field alone. Until that is done, this rule slows the loop down, \
         once limits.mode is enforce:",
    );
    Finding {
        key: Some(FOUGHT_OVER.into()),
        fields: vec![LABEL.into()],
        writers: vec!["labeller".into(), "unknown".into()],
        rule: Some(rule),
        since: Some(ago(25)),
        ..finding("fight", "clusters.cluster.example.io", "A label keeps coming back.".into(), todo)
    }
}

fn churn() -> Finding {
    Finding {
        key: Some(BITMAP.into()),
        ranges: vec![NamedRange { name: "serviceips".into(), range: "10.192.0.0/10".into() }],
        since: Some(ago(70)),
        ..finding(
            "range_churn",
            "ranges",
            "Addresses are taken and given back.".into(),
            "Look for refused creates.".into(),
        )
    }
}

fn range() -> RangeView {
    let change = |revision, action, item: &str, owner: Option<&str>| RangeChange {
        time: ago(900 - revision),
        revision,
        action,
        item: item.into(),
        owner: owner.map(Into::into),
        cell: 0,
    };
    RangeView {
        name: "serviceips".into(),
        range: "10.192.0.0/10".into(),
        key: BITMAP.into(),
        unit: "addresses".into(),
        used: 4,
        capacity: 4_194_302,
        allocations: 27,
        releases: 23,
        value_bytes: Some(699_000),
        bytes_per_changed_bit: Some(699_000),
        owners_known: true,
        recent: vec![
            change(898, RangeAction::Released, "10.200.0.7", None),
            change(880, RangeAction::Allocated, "10.194.173.85", Some("shop/web")),
        ],
        ..RangeView::default()
    }
}
