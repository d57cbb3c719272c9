//! Merges several logs: records in order of time, commits in order of revision, and each commit once.
//!
//! Records come in roughly in order, and wait in a window. At level `all` every proxy records every commit, and says
//! whether it carried it. A commit is `direct` only if each proxy that was running says that it did not.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;

use hashbrown::HashMap;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value};

use super::reader::AuditEntry;
use crate::model::{Record, WATCH_INSTANCE};

/// Longer than a record waits in levee for its event and its user.
const WINDOW: SignedDuration = SignedDuration::from_secs(10);
const MAX_WAITING: usize = 24_000;
const MAX_WAITING_BYTES: usize = 8 << 20;
/// A gap is written this soon after what it stands for.
const GAP_DELAY: SignedDuration = SignedDuration::from_secs(3);
/// Between this many and twice as many commits are known after they have left the window.
const REMEMBERED: usize = 50_000;
const MAX_SPANS: usize = 100_000;
const MAX_INSTANCES: usize = 64;

#[derive(Default)]
pub(crate) struct Merge {
    /// By time and arrival. `None` is the turn of a commit, and goes to the lowest revision that is waiting then.
    slots: BTreeMap<(Timestamp, u64), Option<String>>,
    commits: BTreeMap<(i64, u64), Commit>,
    /// The places in `commits`, by a hash of the commit.
    places: HashMap<u64, (i64, u64)>,
    arrivals: u64,
    bytes: usize,
    /// Hashes of commits that have left the window, each with whether a proxy carried it. The newer map is first.
    emitted: [HashMap<u64, bool>; 2],
    /// Every revision so far, as spans, to tell what a replay repeats.
    revisions: BTreeMap<i64, i64>,
    /// By input, the revision of the last commit that was taken.
    last_taken: HashMap<usize, i64>,
    instances: Vec<Instance>,
    /// Revisions that a proxy carried, though their commits' records do not say so; true for a delete of a range.
    carried: BTreeMap<i64, bool>,
    /// The times of gaps, and of writes that may have committed, with their keys.
    uncertain: VecDeque<(Timestamp, Option<String>)>,
    /// Commits that may be direct: no proxy says that it carried them, but some proxy's log does not mention them.
    pub(crate) unattributed: u64,
}

struct Instance {
    name: String,
    is_running: bool,
    has_records: bool,
}

struct Commit {
    json: String,
    id: u64,
    key: String,
    time: Timestamp,
    is_carried: bool,
    /// A watch's record of a delete, with nothing that a range's record would not say.
    is_bare_delete: bool,
    may_be_expiry: bool,
    /// Bits by position in `instances`: the proxies that were running, and those that saw it and did not carry it.
    running: u64,
    witnesses: u64,
}

impl Merge {
    /// Takes the first record of each input, the earliest first. A log that begins midway is of a levee that was running.
    pub(crate) fn expect(&mut self, instance: &str, is_start: bool) {
        if self.instances.len() < MAX_INSTANCES && self.instances.iter().all(|known| known.name != instance) {
            self.instances.push(Instance { name: instance.into(), is_running: !is_start, has_records: false });
        }
    }

    pub(crate) fn instances(&self) -> impl Iterator<Item = &str> {
        self.instances.iter().map(|instance| &*instance.name)
    }

    /// `time` is the record's own, or else that of the one before it in its `input`. Before a record that
    /// [is a restore](AuditEntry::is_restore), take all that waits.
    pub(crate) fn add(&mut self, input: usize, time: Timestamp, entry: &AuditEntry<'_>, json: &str) {
        let instance = self.note_instance(time, entry);
        if entry.is_restore() {
            (self.emitted, self.revisions, self.carried) = Default::default();
        }
        let is_write = entry.record_type == "write";
        if entry.record_type == "gap" && entry.key.is_none() || entry.outcome == "unknown" {
            self.uncertain.push_back((time, entry.key.clone().filter(|_| entry.range_end.is_none())));
            self.uncertain.drain(..self.uncertain.len().saturating_sub(1024));
        }
        if let Some(revision) = entry.revision {
            let is_range = is_write && entry.deleted.is_some();
            if is_range || entry.record_type == "carried" || entry.lease.is_some() {
                self.carried.insert(revision, is_range);
                if self.carried.len() > MAX_WAITING {
                    self.carried.pop_first();
                }
            }
            if (is_write || entry.record_type == "removal") && entry.outcome == "committed" {
                return self.add_commit(input, time, entry, json, instance);
            }
        }
        self.queue(time, Some(json.into()));
    }

    fn note_instance(&mut self, time: Timestamp, entry: &AuditEntry<'_>) -> Option<usize> {
        let name = entry.instance.as_deref()?;
        self.expect(name, false);
        let (index, instance) = self.instances.iter_mut().enumerate().find(|(_, known)| known.name == name)?;
        // A levee that cannot read its log back writes no gap for a restart, so one is added here.
        let has_gap = entry.record_type == "start"
            && !entry.resumes
            && instance.has_records
            && (instance.is_running || name.ends_with(WATCH_INSTANCE));
        instance.is_running = entry.record_type == "start" || instance.is_running && entry.record_type != "stop";
        instance.has_records = true;
        if has_gap {
            let mut gap = Record::gap(None, 0, "levee started again, and could not resume from this log");
            (gap.time, gap.instance) = (entry.time, Some(name.into()));
            self.queue(time, serde_json::to_string(&gap).ok());
        }
        Some(index)
    }

    fn queue(&mut self, time: Timestamp, json: Option<String>) {
        self.arrivals += 1;
        self.bytes += json.as_ref().map_or(0, String::len);
        self.slots.insert((time, self.arrivals), json);
    }

    fn add_commit(&mut self, input: usize, time: Timestamp, entry: &AuditEntry, json: &str, instance: Option<usize>) {
        let Some(revision) = entry.revision else { return };
        let name = (revision, &entry.record_type, &entry.key, &entry.range_end, entry.value_bytes);
        let id = foldhash::quality::FixedState::default().hash_one(name);
        let (is_carried, is_live) = (entry.source != "watch", entry.time.is_some() && !entry.late);
        let bit = instance.filter(|_| is_live && !is_carried).map_or(0, |index| 1 << index);
        let waiting = self.places.get(&id).and_then(|place| self.commits.get_mut(place));
        // Keys may look alike once they are cut or redacted, so one levee's live records are all different commits.
        if let Some(commit) = waiting.filter(|commit| !(is_carried && commit.is_carried) && commit.witnesses & bit == 0)
        {
            self.bytes -= commit.json.len();
            commit.json = if is_carried { combine(json, &commit.json) } else { combine(&commit.json, json) };
            self.bytes += commit.json.len();
            commit.witnesses |= bit;
            commit.is_carried |= is_carried;
            commit.may_be_expiry |= entry.leased;
            return;
        }
        let continues_revision = self.last_taken.get(&input) == Some(&revision);
        let was_carried = self.emitted.iter().find_map(|emitted| emitted.get(&id));
        let is_known = self.revisions.range(..=revision).next_back().is_some_and(|(_, last)| revision <= *last);
        if was_carried.is_some_and(|was| !(*was && is_carried)) || !is_live && is_known && !continues_revision {
            return;
        }
        self.last_taken.insert(input, revision);
        if !is_known {
            let before = self.revisions.range(..revision).next_back().filter(|(_, last)| **last == revision - 1);
            let first = before.map_or(revision, |(first, _)| *first);
            let last = self.revisions.remove(&revision.saturating_add(1)).unwrap_or(revision);
            self.revisions.insert(first, last);
            if self.revisions.len() > MAX_SPANS {
                self.revisions.pop_first();
            }
        }
        let is_proxy = |(_, it): &(usize, &Instance)| it.is_running && !it.name.ends_with(WATCH_INSTANCE);
        let commit = Commit {
            json: json.into(),
            id,
            key: entry.key.clone().unwrap_or_default(),
            time,
            is_carried,
            is_bare_delete: entry.released_total.is_none(),
            // A removal only sums up writes.
            may_be_expiry: entry.leased || entry.record_type != "write",
            running: self.instances.iter().enumerate().filter(is_proxy).map(|(index, _)| 1 << index).sum(),
            witnesses: bit,
        };
        self.bytes += json.len();
        self.queue(time, None);
        self.places.insert(id, (revision, self.arrivals));
        self.commits.insert((revision, self.arrivals), commit);
    }

    /// The next record and its place in time, once it has waited out the window. Without `now`, nothing waits.
    pub(crate) fn take(&mut self, now: Option<Timestamp>) -> Option<(Timestamp, String)> {
        loop {
            let is_full = self.slots.len() > MAX_WAITING || self.bytes > MAX_WAITING_BYTES;
            let first = self.slots.first_entry()?;
            let time = first.key().0;
            if !is_full && now.is_some_and(|now| now.duration_since(time) < WINDOW) {
                return None;
            }
            if let Some(json) = first.remove() {
                self.bytes -= json.len();
                return Some((time, json));
            }
            let ((revision, _), commit) = self.commits.pop_first()?;
            if let Some(found) = self.finish(revision, commit) {
                return Some(found);
            }
        }
    }

    /// Gives nothing for a key that the record of a range's delete stands for.
    fn finish(&mut self, revision: i64, commit: Commit) -> Option<(Timestamp, String)> {
        let Commit { mut json, id, key, time, is_carried, running, witnesses, .. } = commit;
        self.bytes -= json.len();
        self.places.remove(&id);
        if self.emitted[0].len() >= REMEMBERED {
            self.emitted = [HashMap::new(), std::mem::take(&mut self.emitted[0])];
        }
        self.emitted[0].insert(id, is_carried);
        match self.carried.get(&revision) {
            Some(true) if !is_carried && commit.is_bare_delete => return None,
            None if !is_carried && !commit.may_be_expiry && running != 0 => {
                let is_uncertain = self.uncertain.iter().any(|(at, of_key)| match of_key {
                    Some(of_key) => *of_key == key && at.duration_since(time).abs() < WINDOW,
                    None => (SignedDuration::ZERO..GAP_DELAY).contains(&at.duration_since(time)),
                });
                if running & !witnesses == 0 && !is_uncertain && !json.contains(r#""direct":"#) {
                    json.insert_str(json.len() - 1, r#","direct":true"#);
                } else {
                    self.unattributed += 1;
                }
            }
            _ => {}
        }
        Some((time, json))
    }
}

/// One commit's record, with what only `other` knows of the change.
fn combine(kept: &str, other: &str) -> String {
    let has = |json: &str, name: &str| json.contains(&format!("\"{name}\":"));
    let names = ["fields", "writer", "user", "user_agent", "pod", "audit_id"];
    let missing: Vec<_> = names.into_iter().filter(|name| !has(kept, name) && has(other, name)).collect();
    let parse = |json| serde_json::from_str::<Map<String, Value>>(json).ok();
    if !missing.is_empty()
        && let Some((mut record, other)) = parse(kept).zip(parse(other))
    {
        record.extend(other.into_iter().filter(|(name, _)| missing.contains(&name.as_str())));
        return Value::from(record).to_string();
    }
    kept.into()
}
