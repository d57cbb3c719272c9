//! The ranges on simulated time, with this test in the place of both the proxy and etcd.

use std::time::SystemTime;

use base64::Engine;
use bytes::Bytes;
use serde_json::{Value, json};

use super::tracked::{ADDRESSES_PATH, SERVICES_PATH};
use super::*;
use crate::analysis::analyst::Analyst;
use crate::config::Config;
use crate::kube::bitmap::samples::protobuf;
use crate::kube::key::KeyMap;
use crate::model::{Finding, Operation, RangeAction, Snapshot, Source};

mod findings;
mod ordering;

fn metrics(views: &[RangeView]) -> String {
    crate::testing::series(
        &Snapshot { ranges: views.into(), ..Snapshot::empty(Source::Proxy, Default::default()) },
        true,
    )
}

const P: &str = "/registry";
const IPS: &str = "/registry/ranges/serviceips";
const SMALL: &str = "10.0.0.0/27";

struct Rig {
    analyst: Analyst,
    grace: Duration,
    now: Instant,
    revision: i64,
    /// Of the bitmap at `IPS`.
    bitmap_revision: i64,
}

impl Rig {
    fn new(settings: &str) -> Self {
        let config = Config { ranges: toml::from_str(settings).unwrap(), ..Config::default() };
        let (now, grace) = (Instant::now(), config.ranges.leak_grace.0);
        Self {
            analyst: Analyst::new(Moment::new(now, now, SystemTime::now()), Source::Proxy, config.into()),
            grace,
            now,
            revision: 10,
            bitmap_revision: 5,
        }
    }

    /// With a bitmap, and the Service `kubernetes` on its first address.
    fn started(settings: &str) -> Self {
        let mut rig = Self::new(settings);
        rig.load(10, (5, protobuf(SMALL, [0])), Vec::new());
        rig.service("kubernetes", Some("10.0.0.1"));
        rig
    }

    fn moment(&self) -> Moment {
        Moment::new(self.analyst.started.instant, self.now, SystemTime::now())
    }

    /// Reads the ranges at revision `at`, and finds the bitmap and nothing else.
    fn load(&mut self, at: i64, (revision, value): (i64, Bytes), refused: Vec<&'static str>) {
        let (mut loaded, moment) = (LoadedRanges::new(P), self.moment());
        loaded.add(&StoredObject { key: IPS.as_bytes(), value: &value, created: 2, revision });
        loaded.finish(at, refused);
        self.analyst.ranges.reload(Some(at));
        self.analyst.ranges.loaded(at, vec![loaded], moment);
    }

    fn commit(&mut self, write: &Write) -> bool {
        let moment = self.moment();
        self.analyst.ranges.on_commit(moment, write, &KeyMap::default().parse(&write.key), false)
    }

    fn views(&self) -> Vec<RangeView> {
        self.analyst.ranges.views(self.grace, self.now)
    }

    fn findings(&self) -> Vec<Finding> {
        self.analyst.detect(self.moment(), &Default::default(), false).into_iter().map(|found| found.finding).collect()
    }

    fn next(&mut self) -> i64 {
        self.revision += 1;
        self.revision
    }

    fn proxied(&mut self, write: Write) -> bool {
        self.commit(&Write { source: Source::Proxy, ..write })
    }

    fn swap_value(&mut self, value: Bytes) {
        let write = swap(value, self.bitmap_revision, self.next());
        self.bitmap_revision = self.revision;
        assert!(self.proxied(write));
    }

    fn swap(&mut self, offsets: impl IntoIterator<Item = u64>) {
        self.swap_value(protobuf(SMALL, offsets));
    }

    /// Creates an object, or without a value deletes it.
    fn watched(&mut self, path: &str, name: &str, value: Option<&str>) {
        let write = Write::watched(
            format!("{P}/{path}{name}").into(),
            value.map(|value| value.to_owned().into()),
            1,
            self.next(),
        );
        self.commit(&write);
        self.analyst.ranges.progress(self.revision, |key| key != IPS.as_bytes());
    }

    fn service(&mut self, name: &str, ip: Option<&str>) {
        let value = ip.map(|ip| json!({"spec": {"clusterIP": ip}}).to_string());
        self.watched(SERVICES_PATH, &format!("default/{name}"), value.as_deref());
    }

    fn address(&mut self, ip: &str, parent: &str) {
        let value = json!({"spec": {"parentRef": {"resource": parent}}}).to_string();
        self.watched(ADDRESSES_PATH, ip, Some(&value));
    }

    /// Leaves these ServiceCIDRs and no others.
    fn cidrs(&mut self, cidrs: &[(&str, &str)]) {
        let others = self
            .views()
            .into_iter()
            .filter(|view| view.value_bytes.is_none() && cidrs.iter().all(|(name, _)| *name != view.name));
        others.for_each(|view| self.watched("servicecidrs/", &view.name, None));
        cidrs.iter().for_each(|(name, cidr)| {
            self.watched("servicecidrs/", name, Some(&json!({"spec": {"cidrs": [cidr]}}).to_string()))
        });
    }

    fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            self.analyst.ranges.progress(self.revision, |key| key != IPS.as_bytes());
            self.analyst.ranges.tick(self.now);
        }
    }

    fn view(&self, name: &str) -> RangeView {
        self.views().into_iter().find(|view| view.name == name).unwrap()
    }

    fn summary(&self, kind: &str) -> Option<String> {
        self.findings().into_iter().find(|finding| finding.kind == kind).map(|finding| finding.summary)
    }

    /// The new records, each as `REVISION SOURCE +ALLOCATED -RELEASED`, with `?` where it has a note.
    fn log(&mut self) -> Vec<String> {
        let line = |record: Value| {
            if record["type"] == "gap" {
                return "gap".to_owned();
            }
            let mut line = format!("{} {}", record["revision"], record["source"].as_str().unwrap());
            for (field, sign) in [("allocated", '+'), ("released", '-')] {
                let items = record[field].as_array().into_iter().flatten();
                line.extend(items.map(|item| format!(" {sign}{}", item.as_str().unwrap())));
            }
            line + record.get("note").map_or("", |_| " ?")
        };
        self.analyst.take_records().map(|record| line(json!(record))).collect()
    }
}

fn swap(value: Bytes, previous: i64, revision: i64) -> Write {
    Write {
        previous_revision: Some(previous),
        ..Write::committed(IPS.into(), Operation::Update, Some(value), revision)
    }
}

#[test]
fn a_view_names_owners_and_what_each_bit_cost() {
    let mut rig = Rig::started("");
    rig.swap([0, 4]);
    rig.service("web", Some("10.0.0.5"));
    rig.service("web", None);
    rig.swap([0]);
    rig.swap([0, 4]);
    rig.service("db", Some("10.0.0.5"));
    rig.wait(1);
    let view = rig.view("serviceips");
    let recent: Vec<_> = view.recent.iter().map(|change| (change.action, change.owner.as_deref().unwrap())).collect();
    use RangeAction::*;
    assert_eq!(recent, [(Allocated, "default/db"), (Released, "default/web"), (Allocated, "default/web")]);
    assert_eq!((view.used, view.capacity, view.allocations, view.releases), (2, 30, 2, 1));
    assert_eq!(view.bytes_per_changed_bit, view.value_bytes);
    assert_eq!(view.map.cells[..6], [1, 0, 0, 0, 1, 0]);
    assert!(metrics(&[view]).contains(r#"levee_range_used{name="serviceips",range="10.0.0.0/27"} 2"#));
}

#[test]
fn a_repair_of_thousands_of_bits_gives_one_bounded_record() {
    let mut rig = Rig::started("");
    rig.swap_value(protobuf("10.0.0.0/16", [0]));
    rig.log();
    rig.swap_value(protobuf("10.0.0.0/16", 1..9001));
    let [record] = &rig.analyst.take_records().collect::<Vec<_>>()[..] else { panic!("not one record") };
    let record = json!(record);
    assert_eq!((record["allocated"].as_array().unwrap().len(), &record["allocated_total"]), (256, &json!(9000)));
    let view = rig.view("serviceips");
    assert_eq!((view.used, view.map.cells.iter().sum::<u32>(), view.recent.len()), (9000, 9000, 64));
}

#[test]
fn openshifts_uid_blocks_are_counted_and_belong_to_no_service() {
    let mut rig = Rig::started("leak_grace = '1s'");
    let key = "/registry/security.internal.openshift.io/rangeallocations/scc-uid";
    let data = base64::engine::general_purpose::STANDARD.encode([0b101]);
    let value = json!({"data": data, "kind": "RangeAllocation", "range": "1000000000-1999999999/10000"}).to_string();
    assert!(rig.proxied(Write { key: key.into(), ..swap(value.into(), 0, 20) }));
    rig.wait(5);
    assert_eq!(rig.log(), ["20 proxy +1000000000/10000 +1000020000/10000"]);
    let view = rig.view("scc-uid");
    assert_eq!((view.used, view.capacity, view.leaked), (2, 100_000, None));
}

#[test]
fn a_bitmap_is_stale_unless_dual_writes_keep_it_in_step_and_they_are_audited_once() {
    let mut rig = Rig::started("filling_percent = 1");
    rig.cidrs(&[("kubernetes", SMALL)]);
    rig.wait(1);
    assert!(rig.view("serviceips").stale);
    assert_eq!(rig.findings(), []);

    rig.address("10.0.0.3", "services");
    rig.swap([0, 2]);
    rig.service("dual", Some("10.0.0.3"));
    rig.wait(5);
    assert!(!rig.view("serviceips").stale);
    assert_eq!(rig.log(), ["13 watch +10.0.0.3", "14 proxy ?"]);

    rig.service("later", Some("10.0.0.4"));
    rig.analyst.ranges.progress(rig.revision, |_| true);
    rig.wait(1);
    assert!(rig.view("serviceips").stale);
    assert!(!metrics(&rig.views()).contains("serviceips"));
}

#[test]
fn history_is_explained_without_times_and_leaves_the_present_alone() {
    let mut rig = Rig::started("");
    let audited = [(2, [3, 4]), (3, [3, 5])].map(|(revision, offsets)| {
        let write = Write::committed(IPS.into(), Operation::Update, Some(protobuf(SMALL, offsets)), revision);
        rig.analyst.ranges.on_replayed(&write, &KeyMap::default().parse(IPS.as_bytes()))
    });
    assert_eq!(audited, [false, true]);
    assert_eq!(rig.log(), ["3 watch +10.0.0.6 -10.0.0.5"]);
    assert_eq!(rig.view("serviceips").used, 1);
}
