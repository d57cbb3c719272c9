//! The analysis itself, with no thread and no clock: observations in; audit records and snapshots out.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use bytes::Bytes;
use jiff::Timestamp;

use super::auditing::{Analysed, Auditor};
use super::book::Book;
use super::detect::{self, Forecast, Found, Scene};
use super::effects::Effects;
use super::meter::Moment;
use super::ranges::Ranges;
use super::traffic::Traffic;
use super::{Notice, publish};
use crate::audit::Audit;
use crate::audit::apiserver::Callers;
use crate::config::{Config, Live};
use crate::kube::key::KeyMap;
use crate::model::{
    EtcdStatus, Event, Finding, Kind, Observation, RangeView, ReplayProgress, Snapshot, Source, Status, Write,
};
use crate::telemetry;

/// How many untimed writes stand for a tick, as far as the tables' turnover goes.
const UNTIMED_A_TURN: u64 = 64;

pub(super) struct Analyst {
    started: (Instant, Timestamp),
    source: Source,
    config: Arc<Config>,
    key_map: KeyMap,
    traffic: Traffic,
    pub(super) ranges: Ranges,
    forecast: Forecast,
    effects: Effects,
    book: Book,
    auditor: Auditor,
    callers: Callers,
    replay: Option<ReplayProgress>,
    /// Writes up to this revision happened while the watch was away, or before it began.
    untimed_until: i64,
    skipped: u64,
    /// Not yet in a gap record: observations that the queue shed, and those that met a panic.
    lost: u64,
    panicked: u64,
    /// Lets a test see what a panic costs.
    pub(super) panic_on_key: Option<Vec<u8>>,
}

impl Analyst {
    pub(super) fn new(
        started: (Instant, SystemTime),
        source: Source,
        live: &Live,
        audit: Audit,
        callers: Callers,
    ) -> Self {
        let config = live.borrow().clone();
        Self {
            started: (started.0, Timestamp::try_from(started.1).unwrap_or_default()),
            source,
            key_map: config.key_map(),
            traffic: Traffic::new(),
            ranges: Ranges::new(live.clone(), audit.clone()),
            forecast: Forecast::default(),
            effects: Effects::default(),
            book: Book::default(),
            auditor: Auditor::new(audit, &config),
            config,
            callers,
            replay: None,
            untimed_until: 0,
            skipped: 0,
            lost: 0,
            panicked: 0,
            panic_on_key: None,
        }
    }

    pub(super) fn configure(&mut self, config: &Arc<Config>) {
        if !Arc::ptr_eq(config, &self.config) {
            self.key_map = config.key_map();
            self.auditor.level = config.audit_level;
            self.effects.keep_only(&config.limits);
            self.config = config.clone();
        }
    }

    fn moment(&self, at: Instant, time: SystemTime) -> Moment {
        Moment { elapsed: at.saturating_duration_since(self.started.0), time, untimed: false }
    }

    /// A panic costs this observation and what was known of its key.
    pub(super) fn observe(&mut self, observation: &Observation) {
        let at = self.moment(observation.at, observation.time);
        let analysis = AssertUnwindSafe(|| match &observation.event {
            Event::Write(write) => self.write(at, observation, write),
            Event::Read(read) => self.traffic.read(at, read, &self.key_map),
        });
        if catch_unwind(analysis).is_err() {
            let key: &[u8] = match &observation.event {
                Event::Write(write) => &write.key,
                Event::Read(read) => &read.key,
            };
            self.traffic.keys.remove(self.traffic.id(key));
            self.panicked += 1;
            telemetry::dropped("analysis", 1);
        }
    }

    fn write(&mut self, mut at: Moment, observation: &Observation, write: &Write) {
        debug_assert!(self.panic_on_key.as_deref() != Some(&write.key), "a test asked for this panic");
        let subject = self.traffic.subject(&write.key, &self.key_map);
        if write.source != self.source {
            return self.traffic.followed_write(at, &subject, write);
        }
        let revision = write.revision.unwrap_or(i64::MAX);
        at.untimed = revision <= self.untimed_until;
        let replay = self.replay.as_mut().filter(|replay| !replay.done && revision <= replay.last_revision);
        let replayed = replay.map(|replay| replay.revision = revision).is_some();

        let change = self.traffic.write(at, &subject, write, &self.config.findings);
        self.effects.write(at, write);
        let audited = match replayed {
            true => self.ranges.on_replayed(write, &subject.parts),
            false => self.ranges.on_write(observation, write, &subject.parts),
        };
        if !audited {
            let analysed =
                Analysed { at, replayed, write, resource: subject.parts.resource, change: change.as_deref() };
            self.auditor.write(analysed, self.traffic.keys.get_mut(subject.id), &self.config.findings);
        }
        if at.untimed && self.traffic.total.group.activity.writes.untimed.is_multiple_of(UNTIMED_A_TURN) {
            self.traffic.turn_over(at.second());
        }
    }

    pub(super) fn lost(&mut self, observations: u64) {
        if observations > 0 {
            self.lost += observations;
            self.traffic.lose_track();
        }
    }

    pub(super) fn notice(&mut self, notice: Notice, now: Instant, time: SystemTime) {
        match notice {
            Notice::Gap { revisions, reason } => {
                self.traffic.lose_track();
                self.untimed_until = self.replay.filter(|replay| !replay.done).map_or(0, |replay| replay.last_revision);
                self.auditor.gap(time, revisions, &reason);
            }
            Notice::CatchingUp { last_revision } => self.untimed_until = self.untimed_until.max(last_revision),
            Notice::ReplayBegins { first_revision, last_revision } => {
                self.untimed_until = last_revision;
                self.replay =
                    Some(ReplayProgress { first_revision, last_revision, revision: first_revision, done: false });
            }
            Notice::ReplayEnds => {
                self.replay =
                    self.replay.map(|replay| ReplayProgress { revision: replay.last_revision, done: true, ..replay });
                let at = self.moment(now, time);
                let views = self.ranges.views(now);
                let found = detect::run(&Scene { replayed: true, ..self.scene(at, &views, &[]) });
                let found = found.into_iter().map(|(finding, _)| finding).collect();
                self.book.add_replayed(at, found, &self.config.findings, &self.auditor);
            }
            Notice::FollowingStopped => self.traffic.watches_lost(),
        }
    }

    fn scene<'a>(&'a self, at: Moment, ranges: &'a [RangeView], range_findings: &[Finding]) -> Scene<'a> {
        Scene {
            now: at.second(),
            time: at.time,
            replayed: false,
            traffic: &self.traffic,
            settings: &self.config.findings,
            callers: &self.callers,
            book: &self.book,
            ranges,
            churning: range_findings.iter().chain(self.book.open()).any(|finding| finding.kind == Kind::RangeChurn),
        }
    }

    /// To be called about once a second, once everything before `now` has been observed.
    pub(super) fn tick(&mut self, now: Instant, time: SystemTime, cluster: &EtcdStatus) -> Snapshot {
        let at = self.moment(now, time);
        self.flush(time);
        self.traffic.tick(at.second());
        self.forecast.sample(at, cluster);
        self.ranges.tick(now);

        let (views, mut findings) = (self.ranges.views(now), self.ranges.findings(now));
        findings.iter_mut().for_each(|finding| detect::blame_refused_services(finding, &self.callers, time));
        let scene = self.scene(at, &views, &findings);
        let found = detect::run(&scene);
        findings.extend(self.forecast.detect(&scene));
        self.mark_keys(at, &found);
        findings.extend(found.into_iter().map(|(finding, _)| finding));
        self.book.update(at, findings, &self.config.findings, &self.auditor);
        self.snapshot(at, cluster, views)
    }

    /// A key with a finding keeps its row, and its writes are notable.
    fn mark_keys(&mut self, at: Moment, found: &Found) {
        self.traffic.keys.values_mut().for_each(|key| key.reported = false);
        for (finding, id) in found.iter().filter_map(|(finding, id)| Some((finding, (*id)?))) {
            self.traffic.keys.pin(id, at.second() + 60);
            if let Some(key) = self.traffic.keys.get_mut(id) {
                key.reported |= finding.kind.is_a_pattern() || finding.kind == Kind::ConflictStorm;
            }
        }
    }

    /// Writes the summary and gap records that are due.
    pub(super) fn flush(&mut self, time: SystemTime) {
        self.traffic.keys.values_mut().for_each(|key| self.auditor.summarise(time, key));
        for (count, reason) in [
            (std::mem::take(&mut self.lost), "the analysis fell behind, and skipped reads and writes"),
            (std::mem::take(&mut self.panicked), "the analysis failed on a key, and forgot it"),
        ] {
            if count > 0 {
                self.skipped += count;
                self.auditor.gap(time, count, reason);
            }
        }
    }

    /// After a panic that no one key can be blamed for.
    pub(super) fn start_afresh(&mut self, time: SystemTime) {
        (self.traffic, self.forecast) = (Traffic::new(), Forecast::default());
        telemetry::dropped("analysis", 1);
        self.auditor.gap(time, 0, "the analysis failed, and forgot all keys");
    }

    pub(super) fn keys_to_follow(&mut self, now: Instant) -> Vec<Bytes> {
        self.traffic.keys_to_follow(now.saturating_duration_since(self.started.0).as_secs() as u32)
    }

    fn snapshot(&self, at: Moment, cluster: &EtcdStatus, ranges: Vec<RangeView>) -> Snapshot {
        let (now, traffic) = (at.second(), &self.traffic);
        Snapshot {
            status: Status {
                time: Timestamp::try_from(at.time).unwrap_or_default(),
                started: self.started.1,
                source: self.source,
                unavailable: publish::unavailable(self.source, cluster),
                replay: self.replay,
                skipped: self.skipped,
                database: publish::database(cluster),
                blind: Vec::new(),
            },
            total: publish::resource(&traffic.total, now),
            keys: traffic.keys.values().map(|key| publish::key(key, at, &self.callers)).collect(),
            namespaces: publish::namespaces(traffic, now),
            resources: traffic.resources.values().map(|resource| publish::resource(resource, now)).collect(),
            findings: self.book.open().cloned().collect(),
            recent: self.book.recent(),
            ranges,
            rules: self.effects.rules(now),
            shield: self.effects.shield(now),
        }
    }
}
