//! The analysis itself, with no thread and no clock: observations in; audit records and snapshots out.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use hashbrown::HashSet;
use jiff::Timestamp;

use super::auditing::{Analysed, Auditor};
use super::commits::CommitStream;
use super::coverage::Coverage;
use super::detect::context::DetectContext;
use super::detect::detection::Candidate;
use super::detect::kinds::KINDS;
use super::effects::Effects;
use super::held::is_held_back;
use super::meter::Moment;
use super::minutes::MinuteCounter;
use super::notice::Notice;
use super::ranges::{LoadedRanges, Ranges};
use super::removals::Removals;
use super::space::Space;
use super::table::Id;
use super::tracker::FindingTracker;
use super::traffic::Traffic;
use super::{detect, publish};
use crate::analysis::detect::open::Cause;
use crate::audit::apiserver::Callers;
use crate::config::{AuditLevel, Config};
use crate::kube::key::{KeyMap, shown};
use crate::model::{
    BlindSpot, EtcdStatus, Event, Finding, KeyStats, MinuteRecord, Observation, Outcome, Record, RecordBody,
    ReplayProgress, Snapshot, Source, Status, Unavailable, Write,
};
use crate::telemetry;

/// A replay has few ticks, so the tables make room for new keys after this many writes instead.
const UNTIMED_A_TURN: u64 = 64;

/// What a tick needs from outside the analysis.
pub(super) struct Surroundings<'a> {
    pub(super) etcd: &'a EtcdStatus,
    pub(super) callers: &'a Callers,
    pub(super) blind: &'a [BlindSpot],
}

pub(super) struct Analyst {
    pub(super) started: Moment,
    source: Source,
    config: Arc<Config>,
    key_map: KeyMap,
    traffic: Traffic,
    pub(super) ranges: Ranges,
    space: Space,
    pub(super) commits: CommitStream,
    /// Of all commits in the stream, and of this proxy's own.
    coverage: [Coverage; 2],
    /// Commits that did not pass through this levee, until they are taken for the budgets or the counters.
    pub(super) others: Vec<Write>,
    effects: Effects,
    pub(super) tracker: FindingTracker,
    auditor: Auditor,
    removals: Removals,
    minutes: MinuteCounter,
    /// Keys that a detector has just found to be written too often.
    looping: HashSet<Id>,
    replay: Option<ReplayProgress>,
    /// Writes up to this revision happened while the watch was away, or before it began.
    untimed_until: i64,
    /// The revision of etcd when the stream began.
    ranges_from: i64,
    skipped: u64,
    /// Not yet in a gap record: observations that the queue shed, and those that met a panic.
    lost: u64,
    panicked: u64,
    /// And requests that levee could not read, but etcd may have stored.
    unparsed: u64,
    /// Lets a test see what a panic costs.
    pub(super) panic_on_key: Option<Vec<u8>>,
}

impl Analyst {
    pub(super) fn new(started: Moment, source: Source, config: Arc<Config>) -> Self {
        Self {
            started,
            source,
            key_map: config.key_map(),
            config,
            traffic: Traffic::new(),
            ranges: Ranges::default(),
            space: Space::default(),
            commits: CommitStream::new(source),
            coverage: Default::default(),
            others: Vec::new(),
            effects: Effects::default(),
            tracker: FindingTracker::default(),
            auditor: Auditor::default(),
            removals: Removals::default(),
            minutes: MinuteCounter::default(),
            looping: HashSet::new(),
            replay: None,
            untimed_until: 0,
            ranges_from: 0,
            skipped: 0,
            lost: 0,
            panicked: 0,
            unparsed: 0,
            panic_on_key: None,
        }
    }

    pub(super) fn configure(&mut self, config: &Arc<Config>) {
        if !Arc::ptr_eq(config, &self.config) {
            self.key_map = config.key_map();
            self.config = config.clone();
        }
    }

    pub(super) fn record(&mut self, record: Record) {
        self.auditor.records.push(record);
    }

    /// All that belongs in the audit log, since the last call.
    pub(super) fn take_records(&mut self) -> impl Iterator<Item = Record> {
        let wanted = self.config.audit_level != AuditLevel::None;
        let all =
            self.auditor.records.drain(..).chain(self.ranges.take_records()).chain(self.tracker.records.drain(..));
        all.filter(move |_| wanted)
    }

    /// Gives up waiting for what would complete a record, and makes the last ones.
    pub(super) fn stop(&mut self, at: Moment) {
        self.ranges.flush(at.instant);
        self.auditor.release(None, &self.traffic.authors);
        self.removals.settle(None, self.commits.through(), &mut self.auditor.records);
        self.record_minute(at, true);
        self.tracker.interrupt(at);
        // The tracker's records are taken last.
        self.tracker.records.push(Record::new(at.time, RecordBody::Stop { revision: self.commits.through() }));
    }

    /// Level `all` has a record of each write, and needs a minute's only for its findings.
    fn record_minute(&mut self, at: Moment, stopping: bool) {
        let Some((since, rows)) = self.minutes.take(at.time, stopping) else { return };
        let shown = self.tracker.open().map(|open| &open.finding).filter(|finding| !finding.silenced);
        let open = shown.filter_map(|finding| Some((finding.id.clone(), finding.totals?))).collect();
        let since = since.try_into().unwrap_or_default();
        let minute = MinuteRecord { since, source: self.source, revision: self.commits.through(), rows, open };
        if !minute.open.is_empty() || !minute.rows.is_empty() && self.config.audit_level != AuditLevel::All {
            self.record(Record::new(at.time, RecordBody::Minute(Box::new(minute))));
        }
    }

    fn settle_removals(&mut self, at: Moment) {
        let through = self.commits.through().filter(|_| self.commits.sees_all());
        self.removals.settle(Some(at), through, &mut self.auditor.records);
    }

    pub(super) fn observe(&mut self, observation: Observation) {
        let at = Moment::new(self.started.instant, observation.at, observation.time);
        match observation.event {
            Event::Tapped(event) => self.commits.tapped(at, event),
            Event::Write(event) if event.source == Source::Watch => self.commits.event(at, event),
            Event::Write(write) if write.outcome == Outcome::Committed => self.own_commit(at, write),
            Event::Write(write) => self.guarded(&write.key, |analyst| analyst.write(at, &write)),
            Event::Read(read) => self.guarded(&read.key, |it| it.traffic.read(at, &read, &it.key_map)),
            Event::Lease { ttl } => self.traffic.leases.add(at, ttl),
            Event::Revoked(revocation) => self.removals.revoked(at, revocation),
            Event::Unparsed => self.unparsed += 1,
            Event::Slow { waited, answered } => self.traffic.stalls.add(at, waited, answered),
        }
        self.take_commits(at, false);
        if self.removals.is_full() {
            self.settle_removals(at);
        }
    }

    /// A panic costs one observation, and what was known of its key.
    fn guarded(&mut self, key: &[u8], analyse: impl FnOnce(&mut Self)) {
        if catch_unwind(AssertUnwindSafe(|| analyse(self))).is_err() {
            self.traffic.keys.remove(self.traffic.id(key));
            if Ranges::follows(&self.key_map.parse(key)) {
                self.ranges.reload(None);
            }
            self.panicked += 1;
            telemetry::dropped("analysis", 1);
        }
    }

    fn own_commit(&mut self, at: Moment, reply: Write) {
        let revision = reply.revision.unwrap_or_default();
        self.coverage[1].commit(revision);
        if !reply.range_end.is_empty() {
            self.removals.range_deleted(at, revision);
            match self.commits.range_deleted(at, &reply) {
                true => self.record_only(at, &reply),
                false => self.guarded(&reply.key, |it| it.write(at, &reply)),
            }
        } else if let Some(late) = self.commits.reply(at, reply) {
            // A reply this late finds its commit analysed, and at level `all` recorded, as another writer's.
            if self.config.audit_level != AuditLevel::All || !late.limited.is_empty() {
                return self.record_only(at, &late);
            }
            self.record(Record::new(at.time, RecordBody::Carried { revision }));
            self.minutes.add(&late, &self.key_map.parse(&late.key));
        }
    }

    /// For a write of this proxy's whose commits the analysis takes from a watch.
    fn record_only(&mut self, at: Moment, write: &Write) {
        let parts = self.key_map.parse(&write.key);
        self.minutes.add(write, &parts);
        let resource = parts.resource;
        let analysed = Analysed { at, replayed: false, looping: false, leased: false, write, resource, change: None };
        self.auditor.write(analysed, None, &self.config);
    }

    /// Analyses the commits that are ready. They count in the second in which they leave the stream.
    pub(super) fn take_commits(&mut self, now: Moment, flush: bool) {
        while let Some((seen, commit)) = self.commits.take(now, flush) {
            let revision = commit.revision.unwrap_or_default();
            let replayed = self.replay.is_some_and(|replay| !replay.done && revision <= replay.last_revision);
            self.coverage[0].commit(revision);
            self.guarded(&commit.key, |analyst| analyst.write(Moment { time: seen.time, ..now }, &commit));
            if commit.source == Source::Watch && !replayed {
                self.others.push(commit);
            }
        }
    }

    pub(super) fn ranges_loaded(&mut self, asked: i64, loaded: Vec<LoadedRanges>, at: Moment) {
        let has = |key| loaded.iter().any(|it| it.bitmaps.contains_key(key));
        debug_assert!(!self.panic_on_key.as_ref().is_some_and(has), "a test asked for this panic");
        self.ranges.loaded(asked, loaded, at);
    }

    /// etcd sent these on a client's watch, whose range starts at `key`.
    pub(super) fn watched(&mut self, at: Moment, key: &[u8], events: u64, bytes: u64) {
        if events > 0 {
            self.traffic.watched(at, key, events, bytes, &self.key_map);
        }
    }

    /// To be called several times a second.
    pub(super) fn advance(&mut self, at: Moment) {
        self.take_commits(at, false);
        if let Some(lost) = self.commits.replan(at) {
            self.gap(at, lost, "some commits did not reach levee in time".into(), None);
        }
        // History says nothing of the ranges' present state, so they are read where it ends.
        if let Some(through) = self.commits.through() {
            self.ranges.progress(through.max(self.ranges_from), |key| self.commits.sees(key));
        }
    }

    /// `revisions` is zero if their number is not known.
    fn gap(&mut self, at: Moment, revisions: u64, reason: String, reload_at: Option<i64>) {
        tracing::warn!("{reason}");
        self.traffic.lose_track();
        self.ranges.reload(reload_at);
        self.untimed_until = self.replay.filter(|replay| !replay.done).map_or(0, |replay| replay.last_revision);
        // Among other tenants' revisions, levee cannot count its own.
        self.record(Record::gap(at.time, if self.commits.sees_all() { revisions } else { 0 }, reason));
    }

    /// Takes a commit, or a write of this proxy's that did not commit.
    fn write(&mut self, mut at: Moment, write: &Write) {
        debug_assert!(self.panic_on_key.as_deref() != Some(&write.key), "a test asked for this panic");
        let subject = self.traffic.subject(&write.key, &self.key_map);
        let revision = write.revision.unwrap_or(i64::MAX);
        at.untimed = revision <= self.untimed_until;
        let replay = self.replay.as_mut().filter(|replay| !replay.done && revision <= replay.last_revision);
        let replayed = replay.map(|replay| replay.revision = revision).is_some();

        // With one log, another apiserver's commit could only match the wrong request.
        let is_logged = write.source == self.source || self.config.apiserver_audit_log.len() > 1;
        let change = self.traffic.write(at, &subject, write, is_logged, &self.config.findings);
        self.effects.write(at, write);
        let leased = self.removals.commit(at, replayed, write, subject.parts.resource);
        if write.source == self.source && !replayed {
            self.minutes.add(write, &subject.parts);
        }

        let audited = match replayed {
            true => self.ranges.on_replayed(write, &subject.parts),
            false => self.ranges.on_commit(at, write, &subject.parts, self.commits.sees(&write.key)),
        };
        // Another sidecar has the record of another's commit, so only the fullest level repeats it.
        if !audited && (write.source == self.source || self.config.audit_level == AuditLevel::All) {
            let looping = self.looping.contains(&subject.id);
            let analysed = Analysed {
                at,
                replayed,
                looping,
                leased,
                write,
                resource: subject.parts.resource,
                change: change.as_deref(),
            };
            self.auditor.write(analysed, self.traffic.keys.get(subject.id), &self.config);
        }
        if at.untimed && self.traffic.total.group.activity.writes.untimed.is_multiple_of(UNTIMED_A_TURN) {
            self.traffic.turn_over(at.second());
        }
    }

    pub(super) fn lost(&mut self, at: Moment, observations: u64) {
        if observations > 0 {
            self.lost += observations;
            self.commits.overloaded(at);
            self.ranges.reload(None);
            self.traffic.lose_track();
        }
    }

    pub(super) fn notice(&mut self, notice: Notice, at: Moment) {
        match notice {
            Notice::Polled { scope, start, revision } => {
                if self.commits.through().is_none() {
                    self.ranges_from = revision;
                }
                self.commits.polled(scope, start, revision);
            }
            Notice::Disconnected => self.commits.disconnected(),
            Notice::Compacted { through, is_loss } => {
                let first = self.commits.through().unwrap_or_default() + 1;
                let missed = self.commits.skip_to(through);
                if missed > 0 && is_loss {
                    let reason = format!("etcd compacted revisions {first} to {through} before levee had seen them");
                    self.gap(at, missed, reason, Some(through + 1));
                }
            }
            Notice::Restored { reason } => {
                self.take_commits(at, true);
                self.commits.restored();
                self.ranges.restored(at);
                self.gap(at, 0, reason, None);
            }
            Notice::TooHeavy(range) => {
                let keys = shown(&range.start);
                if self.commits.too_heavy(at, range) {
                    let reason = format!("levee stopped watching {keys} for a minute, so as not to add to its traffic");
                    tracing::warn!("{reason}");
                    self.traffic.lose_track();
                    self.record(Record::gap_in(keys, at.time, 0, reason));
                }
            }
            Notice::CatchingUp { last_revision } => self.untimed_until = self.untimed_until.max(last_revision),
            Notice::ReplayBegins { first_revision, last_revision } => {
                self.untimed_until = last_revision;
                self.replay =
                    Some(ReplayProgress { first_revision, last_revision, revision: first_revision, done: false });
            }
            Notice::ReplayEnds => {
                // In a proxy, the last of it is still waiting for replies.
                self.take_commits(at, true);
                self.replay =
                    self.replay.map(|replay| ReplayProgress { revision: replay.last_revision, done: true, ..replay });
                // The apiserver's audit log tells of the present, not of history.
                let found = self.detect(at, &Callers::default(), true);
                self.tracker.add_replayed(at, found, &self.config.findings);
            }
        }
    }

    pub(super) fn detect(&self, at: Moment, callers: &Callers, replayed: bool) -> Vec<Candidate> {
        let Self { traffic, ranges, space, config, tracker, .. } = self;
        let (kind, churning, loops) = Default::default();
        detect::run(DetectContext {
            at,
            replayed,
            traffic,
            ranges,
            space,
            config,
            callers,
            open: tracker.still_open(),
            last_run: tracker.updated,
            kind,
            churning,
            loops,
        })
    }

    /// To be called about once a second, once everything before `at` has been observed.
    pub(super) fn tick(&mut self, at: Moment, around: &Surroundings<'_>) -> Snapshot {
        self.advance(at);
        self.auditor.summarise(at);
        self.record_gaps(at);
        self.settle_removals(at);
        self.record_minute(at, false);
        self.traffic.join(at, around.callers);
        self.auditor.release(Some(at), &self.traffic.authors);
        self.traffic.tick(at);
        self.space.sample(at, around.etcd);
        self.ranges.tick(at.instant);
        let found = self.detect(at, around.callers, false);
        // A key with a finding keeps its row, and if that is about its rate, its writes are notable.
        let keys = || found.iter().filter_map(|it| Some((it.detection.row?, it.detection.cause)));
        keys().for_each(|(id, _)| self.traffic.keys.pin(id, at.second() + 60));
        self.looping = keys().filter(|(_, cause)| *cause != Cause::Other).map(|(id, _)| id).collect();

        let missing: Vec<_> =
            KINDS.iter().map(|kind| kind.needs.missing(self.source, around.etcd, around.blind)).collect();
        let sees_no_writes = around.blind.iter().any(|spot| matches!(spot.part.as_str(), "etcd" | "watch"));
        self.tracker.hold_back(at, |about| is_held_back(&self.traffic, about, at));
        let resting: Vec<_> =
            self.commits.resting().map(|range| self.key_map.parse(&range.start).resource.to_string()).collect();
        self.tracker.update(at, found, &self.config.findings, |Candidate { rank, finding, .. }| {
            sees_no_writes && KINDS[*rank].needs_etcd()
                || missing[*rank].is_some()
                || resting.contains(&finding.resource)
        });
        let unavailable = KINDS
            .iter()
            .zip(missing)
            .filter_map(|(kind, reason)| Some(Unavailable { kind: kind.name.into(), reason: reason?.into() }));
        self.snapshot(at, around, unavailable.collect())
    }

    fn record_gaps(&mut self, at: Moment) {
        if let count @ 1.. = std::mem::take(&mut self.unparsed) {
            self.record(Record::gap(at.time, count, "etcd may have stored requests that levee could not read"));
        }
        for (count, reason) in [
            (std::mem::take(&mut self.lost), "the analysis fell behind, and skipped reads and writes"),
            (std::mem::take(&mut self.panicked), "the analysis failed on a key, and forgot it"),
        ] {
            if count > 0 {
                self.skipped += count;
                self.record(Record::gap(at.time, count, reason));
            }
        }
    }

    fn snapshot(&mut self, at: Moment, around: &Surroundings<'_>, unavailable: Vec<Unavailable>) -> Snapshot {
        let [known, carried] = self.coverage.each_mut().map(|coverage| coverage.tick(around.etcd.revision));
        let (now, traffic) = (at.second(), &self.traffic);
        let (silenced, findings) = self
            .tracker
            .open()
            .map(|open| Finding { local: KINDS[open.rank].needs.is_local(), ..open.finding.clone() })
            .partition(|it: &Finding| it.silenced);
        let ranges = self.ranges.views(self.config.ranges.leak_grace.0, at.instant);
        debug_assert!(ranges.iter().all(|range| self.panic_on_key.as_deref() != Some(range.key.as_bytes())));
        Snapshot {
            status: Status {
                time: Timestamp::try_from(at.time).unwrap_or_default(),
                started: Timestamp::try_from(self.started.time).unwrap_or_default(),
                source: self.source,
                unavailable,
                replay: self.replay,
                skipped: self.skipped,
                database: publish::database(around.etcd),
                share_of_commits: if self.commits.sees_all() { Some(1.0) } else { known },
                share_carried: carried.filter(|_| self.source == Source::Proxy),
                blind: around.blind.to_vec(),
            },
            total: publish::resource(&traffic.total, now),
            keys: traffic
                .keys
                .values()
                .map(|key| KeyStats {
                    followed: key.exact.as_ref().is_some_and(|key| self.commits.sees(key)),
                    ..publish::key(key, at)
                })
                .collect(),
            namespaces: publish::namespaces(traffic, now),
            resources: traffic.resources.values().map(|resource| publish::resource(resource, now)).collect(),
            writers: publish::writers(traffic, now),
            findings,
            recent: self.tracker.recent(),
            silenced,
            ranges,
            rules: Vec::new(),
            in_force: Default::default(),
            shield: self.effects.shield(now),
            space: self.space.view(),
        }
    }
}
