//! The analysis on simulated time.

mod blame;
mod calls;
mod etcd_state;
mod floods;
mod healthy;
mod labels;
mod patterns;
mod planned;
mod records;
mod sizes;
mod waste;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use serde_json::{Value, json};

use super::Notice;
use super::analyst::{Analyst, Surroundings};
use super::meter::Moment;
use crate::analysis::kind_names;
use crate::audit::apiserver::Callers;
use crate::config::{self, Config};
use crate::model::{
    BlindSpot, EtcdStatus, Event, Finding, Observation, Operation, Outcome, Read, Severity, Snapshot, Source, Write,
};

const STEP_MS: u64 = 10;
const KEY: &str = "/registry/example.io/widgets/default/w";

struct Sim {
    analyst: Analyst,
    source: Source,
    started: Instant,
    ms: u64,
    revision: i64,
    revisions: HashMap<String, i64>,
    cluster: EtcdStatus,
    snapshot: Snapshot,
    /// Each finding as it opened, with the second.
    opened: Vec<(u64, Finding)>,
    blind: Vec<BlindSpot>,
    callers: Callers,
    tick_ms: u64,
}

fn parse_config(text: &str) -> Arc<Config> {
    Arc::new(
        config::file::parse("levee.toml".as_ref(), text, &kind_names())
            .unwrap_or_else(|error| panic!("{error}\n{text}")),
    )
}

impl Sim {
    fn new() -> Self {
        Self::with(Source::Proxy, "")
    }

    fn with(source: Source, config: &str) -> Self {
        let started = Instant::now();
        Self {
            analyst: Analyst::new(Moment::new(started, started, SystemTime::UNIX_EPOCH), source, parse_config(config)),
            source,
            started,
            ms: 0,
            revision: 1,
            revisions: HashMap::new(),
            cluster: EtcdStatus::default(),
            snapshot: Snapshot::empty(source, Default::default()),
            opened: Vec::new(),
            blind: Vec::new(),
            callers: Callers::default(),
            tick_ms: 1000,
        }
    }

    fn now(&self) -> Moment {
        let elapsed = Duration::from_millis(self.ms);
        Moment::new(self.started, self.started + elapsed, SystemTime::UNIX_EPOCH + elapsed)
    }

    /// Lets `seconds` pass, and calls `act` with 0, 1, 2 and so on at `rate` a second.
    fn run(&mut self, seconds: u64, rate: f64, mut act: impl FnMut(&mut Self, u64)) {
        let (from, mut done) = (self.ms, 0);
        while self.ms < from + seconds * 1000 {
            while (done as f64) < rate * (self.ms + STEP_MS - from) as f64 / 1000.0 {
                act(self, done);
                done += 1;
            }
            self.ms += STEP_MS;
            if self.ms.is_multiple_of(self.tick_ms) {
                self.tick();
            }
        }
    }

    fn rest(&mut self, seconds: u64) {
        self.run(seconds, 0.0, |_, _| ());
    }

    fn tick(&mut self) {
        let around = Surroundings { etcd: &self.cluster, callers: &self.callers, blind: &self.blind };
        self.snapshot = self.analyst.tick(self.now(), &around);
        for finding in self.snapshot.findings.iter().filter(|finding| finding.since == Some(self.snapshot.status.time))
        {
            assert_eq!(finding.summary.matches(". ").count(), 0, "not one sentence: {}", finding.summary);
            if let Some(rule) = &finding.rule {
                assert!(finding.advice.ends_with(&format!("\n\n{rule}")));
                assert_ne!(*parse_config(rule), Config::default());
            }
            self.opened.push((self.ms / 1000, finding.clone()));
        }
    }

    fn notice(&mut self, notice: Notice) {
        self.analyst.notice(notice, self.now());
    }

    fn observe(&mut self, event: Event) {
        let Moment { instant: at, time, .. } = self.now();
        self.analyst.observe(Observation { at, time, event });
    }

    /// Makes a commit that the analysis is not told of.
    fn commit(&mut self, key: &str, value: Option<Bytes>) -> Write {
        self.revision += 1;
        let previous = match value {
            Some(_) => self.revisions.insert(key.to_owned(), self.revision),
            None => self.revisions.remove(key),
        };
        let operation = match (&value, previous) {
            (None, _) => Operation::Delete,
            (_, None) => Operation::Create,
            (_, Some(_)) => Operation::Update,
        };
        let previous_revision = (self.source == Source::Proxy).then_some(previous.unwrap_or(0));
        let write = Write::committed(key.to_owned().into(), operation, value, self.revision);
        Write { source: self.source, previous_revision, ..write }
    }

    fn put(&mut self, key: &str, value: impl Into<Bytes>) {
        let write = self.commit(key, Some(value.into()));
        self.observe(Event::Write(write));
    }

    fn delete(&mut self, key: &str) {
        let write = self.commit(key, None);
        self.observe(Event::Write(write));
    }

    /// A write of 1,000 bytes that does not commit.
    fn uncommitted(&self, key: &str, outcome: Outcome) -> Write {
        let write = Write::committed(key.to_owned().into(), Operation::Update, None, 0);
        Write { outcome, source: Source::Proxy, revision: None, value_bytes: 1000, ..write }
    }

    fn read(&mut self, key: &str, range_end: &str, reply_bytes: u64) {
        let missed = reply_bytes == 0;
        let (key, range_end) = (key.to_owned().into(), range_end.to_owned().into());
        self.observe(Event::Read(Read { key, range_end, missed, reply_bytes }));
    }

    fn kinds(&self) -> Vec<&str> {
        self.opened.iter().map(|(_, finding)| finding.kind.as_str()).collect()
    }

    /// The one finding that has ever opened, as it stands now.
    #[track_caller]
    fn only(&self, kind: &str, within_seconds: u64) -> &Finding {
        assert_eq!(self.kinds(), [kind], "{:#?}", self.opened);
        assert!(self.opened[0].0 <= within_seconds, "opened after {} s", self.opened[0].0);
        &self.snapshot.findings[0]
    }

    #[track_caller]
    fn assert_quiet(&self) {
        assert!(self.opened.is_empty(), "{:#?}", self.opened);
    }

    /// Those of this type since the last call.
    fn records(&mut self, types: &[&str]) -> Vec<Value> {
        let all = self.analyst.take_records().map(|record| serde_json::to_value(record).unwrap());
        all.filter(|record| types.iter().any(|name| record["type"] == *name)).collect()
    }
}

fn object(status: Value) -> String {
    json!({ "apiVersion": "example.io/v1", "kind": "Widget", "metadata": { "name": "w" }, "status": status })
        .to_string()
}

/// An object as `manager` left it with its write at `second`.
fn managed(manager: &str, second: u64, mut object: Value) -> String {
    let time = jiff::Timestamp::from_second(second as i64).unwrap();
    object["metadata"]["managedFields"] = json!([{ "manager": manager, "operation": "Update", "time": time }]);
    object.to_string()
}

fn owned_by(kind: &str, name: &str) -> Value {
    json!({ "metadata": { "ownerReferences": [{ "kind": kind, "name": name, "controller": true }] } })
}

#[track_caller]
fn assert_near(figure: &Value, expected: f64) {
    assert!(figure.as_f64().is_some_and(|figure| (figure / expected - 1.0).abs() < 0.1), "{figure} for {expected}");
}

fn counted(n: u64) -> String {
    object(json!({ "count": n }))
}

fn stamped(n: u64) -> String {
    let time = jiff::Timestamp::from_second(1_800_000_000 + n as i64).unwrap();
    object(json!({ "conditions": [{ "type": "Ready", "lastTransitionTime": time }] }))
}

const STAMP: &str = "status.conditions[type=Ready].lastTransitionTime";

fn flipped(n: u64) -> String {
    object(json!({ "mode": if n.is_multiple_of(2) { "on" } else { "off" } }))
}

fn encrypted(n: u64) -> String {
    format!("k8s:enc:aescbc:v1:k:{n}")
}
