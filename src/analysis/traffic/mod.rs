//! The tables that observations go into, and that findings and snapshots are made from.

mod activity;
mod changes;
mod following;
mod groups;
mod key;
mod ration;

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use bytes::Bytes;

pub(super) use self::groups::{Group, Listing, LiveData, Origin, Resource};
pub(super) use self::key::Key;
use self::key::MAX_KEY_BYTES;
use self::ration::{KEPT_BYTES, Ration};
use super::meter::Moment;
use super::table::{Id, Table};
use crate::config::findings::FindingSettings;
use crate::kube::key::{self as kube, KeyMap, KeyParts, printable_cut};
use crate::model::{Change, Operation, Outcome, Read, Write};

const KEYS: usize = 512;
const RESOURCES: usize = 256;
const SCOPES: usize = 512;
const LISTINGS: usize = 128;
const MAX_NAME_BYTES: usize = 253;
/// A resource's objects may be written in turn, so a sampled key keeps its row until it can have come round.
const SAMPLE_SECONDS: u32 = 180;
const SAMPLE_INTERVAL_SECONDS: u32 = 5;

/// What a key or group is in Kubernetes' terms, safe to show.
#[derive(Clone, Debug, Default)]
pub(super) struct Names {
    pub(super) resource: String,
    pub(super) resource_id: Id,
    pub(super) namespace: Option<String>,
    pub(super) name: Option<String>,
}

impl Names {
    fn new(subject: &Subject<'_>) -> Self {
        let shown = |part: &str| printable_cut(part.as_bytes(), MAX_NAME_BYTES).into_owned();
        Self {
            resource: subject.parts.resource.to_string(),
            resource_id: subject.resource_id,
            namespace: subject.parts.namespace.map(shown),
            name: subject.parts.name.map(shown),
        }
    }

    fn of_scope(subject: &Subject<'_>) -> Self {
        Self { name: None, ..Self::new(subject) }
    }

    fn of_resource(subject: &Subject<'_>) -> Self {
        Self { namespace: None, ..Self::of_scope(subject) }
    }
}

/// The key of an observation, and the rows that it counts in.
pub(super) struct Subject<'a> {
    key: &'a [u8],
    pub(super) parts: KeyParts<'a>,
    pub(super) id: Id,
    resource_id: Id,
    scope_id: Option<Id>,
}

pub(super) struct Traffic {
    hasher: foldhash::quality::RandomState,
    pub(super) keys: Table<Key>,
    pub(super) resources: Table<Resource>,
    /// A resource in one namespace.
    pub(super) scopes: Table<Group>,
    pub(super) listings: Table<Listing>,
    pub(super) total: Resource,
    pub(super) live_data: LiveData,
    ration: Ration,
}

impl Traffic {
    pub(super) fn new() -> Self {
        Self {
            hasher: Default::default(),
            keys: Table::new(KEYS),
            resources: Table::new(RESOURCES),
            scopes: Table::new(SCOPES),
            listings: Table::new(LISTINGS),
            total: Resource::default(),
            live_data: LiveData::default(),
            ration: Ration::default(),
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
        settings: &FindingSettings,
    ) -> Option<Arc<Change>> {
        let now = at.second();
        let committed = write.outcome == Outcome::Committed;
        self.total.write(at, write);
        if let Some(scope) = self.hit_scope(now, subject) {
            scope.write(at, write);
        }
        let mut sample = false;
        let mut typical_bytes = (0, 0);
        let new = || Resource::named(Names::of_resource(subject));
        if let Some(resource) = self.resources.hit(subject.resource_id, now, false, new) {
            resource.write(at, write);
            let activity = &resource.group.activity;
            typical_bytes = (activity.bytes.total, activity.writes.total - activity.deletes.total);
            match write.operation {
                Operation::Create if committed => resource.sample_create(at, subject, write, &mut self.ration),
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
        let key = self.keys.hit(subject.id, now, large || sample, || Key::new(subject));
        if committed {
            let before = key.as_ref().filter(|key| key.written.is_some()).map(|key| key.value_bytes);
            self.live_data.commit(at, write, before, || typical_bytes.0 / typical_bytes.1.max(1));
        }
        let change = key.and_then(|key| key.write(at, write, &mut self.ration));
        if sample {
            self.keys.pin(subject.id, now + SAMPLE_SECONDS);
        }
        change
    }

    /// Takes a commit from the watch of one key. Groups count only this levee's own traffic.
    pub(super) fn followed_write(&mut self, at: Moment, subject: &Subject<'_>, write: &Write) {
        if let Some(key) = self.keys.get_mut(subject.id) {
            key.followed_write(at, write, &mut self.ration);
        }
    }

    fn delete_range(&mut self, write: &Write) {
        let covers = |key: &Bytes| *key >= write.key && (*key < write.range_end || *write.range_end == [0]);
        for key in self.keys.values_mut().filter(|key| key.exact.as_ref().is_some_and(covers)) {
            key.value_bytes = 0;
            key.lose_track(&mut self.ration);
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
        let new = || Resource::named(Names::of_resource(subject));
        if let Some(resource) = self.resources.hit(subject.resource_id, now, false, new) {
            resource.group.activity.read(at, read);
        }
        if is_list {
            let prefix = || printable_cut(subject.key, MAX_KEY_BYTES).into_owned();
            let new = || Listing { prefix: prefix(), names: Names::new(subject), ..Listing::default() };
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
        self.keys.values_mut().for_each(|key| key.lose_track(&mut self.ration));
    }

    pub(super) fn watches_lost(&mut self) {
        self.keys.values_mut().for_each(|key| key.following.watch_lost());
    }

    pub(super) fn keys_to_follow(&mut self, now: u32) -> Vec<Bytes> {
        following::choose(self.keys.values_mut(), now)
    }

    pub(super) fn tick(&mut self, now: u32) {
        self.keys.tick(now);
        self.resources.tick(now);
        self.scopes.tick(now);
        self.listings.tick(now);
        self.divide_ration(now);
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
    fn divide_ration(&mut self, now: u32) {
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
        self.ration.kept_bytes = holders.iter().map(|key| key.changes.kept_bytes()).sum();
        let crowded = |ration: &Ration| ration.kept_bytes > KEPT_BYTES / 4 * 3;
        if crowded(&self.ration) {
            holders.sort_by_cached_key(|key| (key.activity.writes.so_far(now, 10), key.activity.writes.total));
        }
        for key in holders {
            let stale = key.changes.kept_bytes() > 16 << 10 && key.written < Some(now.saturating_sub(SAMPLE_SECONDS));
            if stale || crowded(&self.ration) {
                key.changes.forget_value(&mut self.ration);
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
        for turn in 0..10_000 {
            let at = Moment { elapsed: Duration::from_millis(turn * 5), time: SystemTime::UNIX_EPOCH, untimed: false };
            let key = if turn % 40 == 0 { "busiest".to_owned() } else { format!("k{}", turn % 499) };
            let write = Write::committed(key.into(), Operation::Update, Some(value.clone()), turn as i64);
            traffic.write(at, &traffic.subject(&write.key, &map), &write, &settings);
            if turn % 200 == 199 {
                assert!(kept(&traffic) <= KEPT_BYTES);
                traffic.tick(at.second());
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
