//! The tables that observations go into, and that findings and snapshots are made from.

mod activity;
mod authors;
mod budget;
mod calls;
mod changes;
mod families;
mod groups;
mod key;
mod names;
mod returns;
mod seen;

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use bytes::Bytes;

pub(super) use self::activity::{Activity, Rejections};
pub(super) use self::authors::{Deed, Deeds, JOIN_DELAY, MAX_WAITING, field_bits};
use self::authors::{LIST_DELAY, MAX_OPEN_LISTS, WaitingCall};
use self::budget::{DiffBudget, KEPT_BYTES};
use self::calls::{LeaseTraffic, SlowSpells};
use self::families::Families;
pub(super) use self::families::Family;
pub(super) use self::groups::{Group, ListTraffic, LiveData, Origin, ResourceTraffic};
pub(super) use self::key::Key;
pub(super) use self::names::{Names, Subject};
use self::seen::SeenKeys;
use super::meter::Moment;
use super::table::{BusiestTable, Id};
use crate::audit::apiserver::{Action, Author, Callers, EtcdCall};
use crate::config::findings::FindingSettings;
use crate::kube::key::{self as kube, KeyMap};
use crate::kube::policy::Role;
use crate::model::{Change, Operation, Outcome, Read, UNKNOWN, Write};

const KEYS: usize = 512;
const RESOURCES: usize = 256;
const SCOPES: usize = 512;
const WRITERS: usize = 64;
const LISTINGS: usize = 128;
/// A controller may write a resource's objects one after another, so a sampled key is kept until its next turn.
const SAMPLE_SECONDS: u32 = 180;
const SAMPLE_INTERVAL_SECONDS: u32 = 5;
/// A key that is written again keeps its row for this long, which covers a controller that resyncs every ten minutes.
const TRIAL_SECONDS: u32 = 660;
/// Of the keys that keep a row because they may be wasteful.
const MAX_SUSPECTS: usize = KEYS / 2;
const MAX_SUSPECTS_OF_A_RESOURCE: usize = 40;

pub(super) struct Traffic {
    hasher: foldhash::quality::RandomState,
    pub(super) keys: BusiestTable<Key>,
    pub(super) resources: BusiestTable<ResourceTraffic>,
    /// A resource in one namespace.
    pub(super) scopes: BusiestTable<Group>,
    pub(super) listings: BusiestTable<ListTraffic>,
    pub(super) total: ResourceTraffic,
    pub(super) live_data: LiveData,
    pub(super) families: Families,
    /// Commits by user or field manager, which is in place of each group's resource.
    pub(super) writers: BusiestTable<Group>,
    pub(super) leases: LeaseTraffic,
    pub(super) stalls: SlowSpells,
    /// The users found at the last tick, by revision.
    pub(super) authors: hashbrown::HashMap<i64, Author>,
    waiting: VecDeque<WaitingCall>,
    /// Lists whose request is not in the log yet.
    open_lists: Vec<WaitingCall>,
    /// An apiserver's log is followed.
    joins: bool,
    seen: SeenKeys,
    budget: DiffBudget,
}

impl Traffic {
    pub(super) fn new() -> Self {
        Self {
            hasher: Default::default(),
            keys: BusiestTable::new(KEYS),
            resources: BusiestTable::new(RESOURCES),
            scopes: BusiestTable::new(SCOPES),
            listings: BusiestTable::new(LISTINGS),
            total: ResourceTraffic::default(),
            live_data: LiveData::default(),
            families: Families::new(),
            writers: BusiestTable::new(WRITERS),
            leases: LeaseTraffic::default(),
            stalls: SlowSpells::default(),
            authors: Default::default(),
            waiting: VecDeque::new(),
            open_lists: Vec::new(),
            joins: false,
            seen: SeenKeys::default(),
            budget: DiffBudget::default(),
        }
    }

    pub(super) fn id(&self, name: impl Hash) -> Id {
        self.hasher.hash_one(name)
    }

    pub(super) fn subject<'a>(&self, key: &'a [u8], map: &KeyMap) -> Subject<'a> {
        let parts = map.parse(key);
        let resource_id = self.id(parts.resource);
        let scope_id = parts.namespace.map(|namespace| self.id((resource_id, namespace)));
        Subject { key, parts, id: self.id(key), resource_id, scope_id }
    }

    pub(super) fn scope(&self, resource: &str, namespace: &str) -> Option<&Group> {
        self.scopes.get(self.id((self.id(kube::Resource::named(resource)), namespace)))
    }

    /// Gives what the write changed, if it was looked into.
    pub(super) fn write(
        &mut self,
        at: Moment,
        subject: &Subject<'_>,
        write: &Write,
        is_logged: bool,
        settings: &FindingSettings,
    ) -> Option<Arc<Change>> {
        let now = at.second();
        let committed = write.outcome == Outcome::Committed;
        self.total.write(at, write);
        if let Some(scope) = self.hit_scope(now, subject) {
            scope.write(at, write);
        }
        let is_heartbeat = crate::kube::policy::of(subject.parts.resource).1 == Role::Heartbeat;
        let repeated = !is_heartbeat && self.seen.contains(subject.id);
        if !is_heartbeat && write.operation != Operation::Create {
            self.seen.insert(subject.id, now);
        }
        let (mut sample, mut on_trial, mut origin, mut strays) = (false, false, None, 0);
        let mut family =
            (committed && write.operation == Operation::Delete).then(|| self.families.delete(subject.id)).flatten();
        let mut typical_bytes = (0, 0);
        let new = || ResourceTraffic::named(Names::of_resource(subject));
        if let Some(resource) = self.resources.hit(subject.resource_id, now, false, new) {
            resource.write(at, write);
            if repeated && matches!(write.outcome, Outcome::Committed | Outcome::Refused) {
                resource.repeats.add(at, 1);
            }
            let has_room = resource.suspects < MAX_SUSPECTS_OF_A_RESOURCE && self.total.suspects < MAX_SUSPECTS;
            let is_new = self.keys.get(subject.id).is_none_or(|key| key.trial_until == 0);
            on_trial = (repeated || write.error.is_some()) && has_room && is_new && !at.untimed;
            resource.suspects += usize::from(on_trial);
            self.total.suspects += usize::from(on_trial);
            strays = resource.strays;
            let activity = &resource.group.activity;
            typical_bytes = (activity.bytes.total, activity.writes.total - activity.deletes.total);
            match write.operation {
                Operation::Create if committed => origin = resource.create(at, subject, write, &mut self.budget),
                Operation::Delete if committed && family.is_none() => resource.strays += 1,
                Operation::Update | Operation::Put if committed && now >= resource.next_sample => {
                    resource.next_sample = now + SAMPLE_INTERVAL_SECONDS;
                    sample = activity.writes.rate(now) >= settings.resource_updates_per_second / 2.0;
                }
                _ => {}
            }
        }
        if !write.range_end.is_empty() {
            if committed {
                self.delete_range(write);
            }
            return None;
        }

        let large = write.value_bytes as u64 >= settings.large_value_bytes.0;
        let key = if is_heartbeat && !large {
            // A thousand Leases would otherwise take every row in turn.
            self.keys.hit_if_busy(subject.id, now, || Key::new(subject))
        } else {
            self.keys.hit(subject.id, now, large || sample || on_trial, || Key::new(subject))
        };
        if committed {
            let before = key.as_ref().filter(|key| key.written.is_some()).map(|key| key.value_bytes);
            self.live_data.commit(at, write, before, || typical_bytes.0 / typical_bytes.1.max(1));
        }
        let change = key.and_then(|key| key.write(at, write, &mut self.budget));
        if sample {
            self.keys.pin(subject.id, now + SAMPLE_SECONDS);
        }
        if let Some(key) = self.keys.get_mut(subject.id).filter(|_| on_trial) {
            key.trial_until = now + TRIAL_SECONDS;
            self.keys.pin(subject.id, now + 2);
        }
        if committed && !at.untimed {
            let action = match write.operation {
                Operation::Create => Action::Create,
                Operation::Delete => Action::Delete,
                Operation::Update | Operation::Put => Action::Write,
            };
            let mut call = WaitingCall::new(at, action, subject).changing(change.as_deref());

            call.object.take_if(|_| write.operation == Operation::Put || !is_logged);
            if let Some(origin) = origin {
                call.manager.clone_from(&origin.creator);
                // An object that comes back under its old name is followed as a key.
                if let Some(parent) = origin.owner.as_ref().or(origin.stem.as_ref()).filter(|_| !repeated) {
                    let id = *family.insert(self.id((subject.resource_id, subject.scope_id, parent)));
                    let (names, bytes) = (Names::of_scope(subject), write.value_bytes as u64);
                    self.families.create(at, (id, subject.id), names, origin, bytes, strays);
                }
            }
            self.wait(WaitingCall { family, revision: write.revision, bytes: write.value_bytes as u64, ..call });
        }
        change
    }

    fn wait(&mut self, call: WaitingCall) {
        if self.joins && self.waiting.len() < MAX_WAITING {
            self.waiting.push_back(call);
        } else {
            self.count_writer(&call, None);
        }
    }

    fn count_writer(&mut self, call: &WaitingCall, user: Option<String>) {
        let name = user.as_deref().or(call.manager.as_deref()).unwrap_or(UNKNOWN);
        let new = || Group { names: Names { resource: name.into(), ..Names::default() }, ..Group::default() };
        if call.action.is_write()
            && let Some(writer) = self.writers.hit(self.hasher.hash_one(name), call.at.second(), false, new)
        {
            writer.activity.writes.add(call.at, 1);
            writer.activity.bytes.add(call.at, call.bytes);
            writer.largest.add(call.at, call.bytes);
        }
    }

    /// Looks for the requests behind the calls that have waited long enough.
    pub(super) fn join(&mut self, at: Moment, callers: &Callers) {
        self.joins = callers.is_following();
        self.authors.clear();
        let mut again = std::mem::take(&mut self.open_lists).into_iter();
        let is_due = |call: &mut WaitingCall| call.at.elapsed + JOIN_DELAY <= at.elapsed;
        while let Some(call) = again.next().or_else(|| self.waiting.pop_front_if(is_due)) {
            let (action, manager) = (call.action, call.manager.as_deref());
            let author = call.object.zip(call.at.time.try_into().ok()).and_then(|((object, collection), time)| {
                callers.author(&EtcdCall { action, object, collection, time, manager })
            });
            let may_wait = call.at.elapsed + LIST_DELAY > at.elapsed && self.open_lists.len() < MAX_OPEN_LISTS;
            if author.is_none() && action == Action::List && may_wait {
                self.open_lists.push(call);
                continue;
            }
            let caller = author.as_ref().map(|author| author.caller.clone());
            self.count_writer(&call, caller.as_ref().map(ToString::to_string));
            let deed =
                Deed { second: call.at.second(), action, caller, has_manager: manager.is_some(), fields: call.fields };
            let of_groups = [
                self.resources.get_mut(call.resource).map(|resource| &mut resource.group.deeds),
                call.scope.and_then(|id| self.scopes.get_mut(id)).map(|scope| &mut scope.deeds),
                call.family.and_then(|id| self.families.table.get_mut(id)).map(|family| &mut family.deeds),
            ];
            let own = match action {
                Action::List => self.listings.get_mut(call.row).map(|listing| &mut listing.deeds),
                _ => self.keys.get_mut(call.row).map(|key| {
                    key.blame.take();
                    &mut key.deeds
                }),
            };
            of_groups
                .into_iter()
                .filter(|_| action.is_write())
                .chain([own])
                .flatten()
                .for_each(|deeds| deeds.add(&deed));
            self.authors.extend(call.revision.zip(author));
        }
    }

    /// etcd sent `events` about keys of this one's resource on watches.
    pub(super) fn watched(&mut self, at: Moment, key: &[u8], events: u64, bytes: u64, map: &KeyMap) {
        let subject = &self.subject(key, map);
        let new = || ResourceTraffic::named(Names::of_resource(subject));
        if let Some(resource) = self.resources.hit(subject.resource_id, at.second(), false, new) {
            resource.watch_events.add(at, events);
            resource.watch_bytes.add(at, bytes);
        }
    }

    fn delete_range(&mut self, write: &Write) {
        let covers = |key: &Bytes| *key >= write.key && (*key < write.range_end || *write.range_end == [0]);
        for key in self.keys.values_mut().filter(|key| key.exact.as_ref().is_some_and(covers)) {
            key.value_bytes = 0;
            key.lose_track(&mut self.budget);
        }
    }

    pub(super) fn read(&mut self, at: Moment, read: &Read, map: &KeyMap) {
        let now = at.second();
        let is_list = !read.range_end.is_empty();
        let subject = &self.subject(if is_list { groups::list_prefix(read) } else { &read.key }, map);
        self.total.group.activity.read(at, read);
        if let Some(scope) = self.hit_scope(now, subject) {
            scope.activity.read(at, read);
        }
        let new = || ResourceTraffic::named(Names::of_resource(subject));
        if let Some(resource) = self.resources.hit(subject.resource_id, now, false, new) {
            resource.group.activity.read(at, read);
        }
        if self.joins && (is_list || read.missed) {
            self.wait(WaitingCall::new(at, if is_list { Action::List } else { Action::Miss }, subject));
        }
        if is_list {
            let prefix = || kube::shown(subject.key);
            let new = || ListTraffic { prefix: prefix(), names: Names::new(subject), ..ListTraffic::default() };
            if let Some(listing) = self.listings.hit(subject.id, now, read.reply_bytes >= 1 << 20, new) {
                listing.read(at, read);
            }
        } else if let Some(key) = self.keys.hit(subject.id, now, false, || Key::new(subject)) {
            key.activity.read(at, read);
            key.missing = read.missed;
        }
    }

    fn hit_scope(&mut self, now: u32, subject: &Subject<'_>) -> Option<&mut Group> {
        self.scopes.hit(subject.scope_id?, now, false, || Group { names: Names::of_scope(subject), ..Group::default() })
    }

    /// Writes were missed, so no key's next write follows from its last.
    pub(super) fn lose_track(&mut self) {
        self.keys.values_mut().for_each(|key| key.lose_track(&mut self.budget));
    }

    /// Keys that may be wasteful keep their rows, up to a number for each resource.
    fn pin_suspects(&mut self, at: Moment) {
        let suspects = self.keys.values().filter(|key| key.is_suspect(at));
        let mut suspects: Vec<_> =
            suspects.map(|key| (key.activity.writes.total, key.id, key.names.resource_id)).collect();
        suspects.sort_unstable();
        self.total.suspects = 0;
        self.resources.values_mut().for_each(|resource| resource.suspects = 0);
        for (_, id, resource) in suspects.into_iter().rev() {
            if let Some(resource) = self.resources.get_mut(resource)
                && resource.suspects < MAX_SUSPECTS_OF_A_RESOURCE
                && self.total.suspects < MAX_SUSPECTS
            {
                resource.suspects += 1;
                self.total.suspects += 1;
                self.keys.pin(id, at.second() + 2);
            }
        }
    }

    pub(super) fn tick(&mut self, at: Moment) {
        let now = at.second();
        self.pin_suspects(at);
        self.families.table.tick(now);
        self.writers.tick(now);
        self.keys.tick(now);
        self.resources.tick(now);
        self.scopes.tick(now);
        self.listings.tick(now);
        self.divide_budget(now);
        self.release_values(now);
    }

    /// A replay goes through minutes of writes between two ticks, and needs rows to turn over as they would have.
    pub(super) fn turn_over(&mut self, now: u32) {
        self.keys.choose_spares(now);
        self.resources.choose_spares(now);
        self.scopes.choose_spares(now);
        self.release_values(now);
    }

    /// Each key gets an equal share or, if that is more, its share of the writes.
    fn divide_budget(&mut self, now: u32) {
        let writes = |key: &Key| key.activity.writes.so_far(now, 2) as f64;
        let active = self.keys.values().map(writes).filter(|writes| *writes > 0.0);
        let (keys, total) = active.fold((1.0, 1.0), |(keys, total), writes| (keys + 1.0, total + writes));
        for key in self.keys.values_mut() {
            let fraction = f64::max(1.0 / keys, writes(key) / total);
            key.changes.share.set(fraction);
        }
    }

    /// Lets go of large values that are no longer being written, then of the idlest keys' until there is room.
    fn release_values(&mut self, now: u32) {
        let mut holders: Vec<_> = self.keys.values_mut().filter(|key| key.changes.kept_bytes() > 0).collect();
        self.budget.kept_bytes = holders.iter().map(|key| key.changes.kept_bytes()).sum();
        let crowded = |budget: &DiffBudget| budget.kept_bytes > KEPT_BYTES / 4 * 3;
        if crowded(&self.budget) {
            holders.sort_by_cached_key(|key| (key.activity.writes.so_far(now, 10), key.activity.writes.total));
        }
        for key in holders {
            let stale = key.changes.kept_bytes() > 16 << 10 && key.written < Some(now.saturating_sub(TRIAL_SECONDS));
            if stale || crowded(&self.budget) {
                key.changes.forget_value(&mut self.budget);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn kept_values_stay_within_their_budget_and_the_busiest_key_keeps_its_own() {
        let (mut traffic, map, settings) = (Traffic::new(), KeyMap::default(), FindingSettings::default());
        // Taken for JSON, and so kept, but given up on at once by a diff.
        let value = Bytes::from(vec![b'{'; 100_000]);
        let kept = |traffic: &Traffic| traffic.keys.values().map(|key| key.changes.kept_bytes()).sum::<usize>();
        let started = std::time::Instant::now();
        for turn in 0..10_000 {
            let at = Moment::new(started, started + Duration::from_millis(turn * 5), SystemTime::UNIX_EPOCH);
            let key = if turn % 40 == 0 { "busiest".to_owned() } else { format!("k{}", turn % 499) };
            let write = Write::committed(key.into(), Operation::Update, Some(value.clone()), turn as i64);
            traffic.write(at, &traffic.subject(&write.key, &map), &write, true, &settings);
            if turn % 200 == 199 {
                assert!(kept(&traffic) <= KEPT_BYTES);
                traffic.tick(at);
            }
        }
        assert!(kept(&traffic) > KEPT_BYTES / 2);
        let busiest = traffic.keys.get(traffic.id(&b"busiest"[..])).unwrap();
        assert!(
            busiest.changes.recent.front().is_some_and(|(second, _)| *second >= 45),
            "{:?}",
            busiest.changes.recent
        );
    }
}
