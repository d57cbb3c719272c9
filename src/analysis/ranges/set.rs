//! The ranges under one etcd prefix.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::addresses::{Addresses, IpAddress, MAX_CIDRS};
use super::allocator::Allocator;
use super::chain::{ChainedWrite, Content, Follows};
use super::journal::Journal;
use super::load::{LoadedRanges, MAX_BITMAPS};
use super::objects::{Inconsistency, ServiceCidr, StoredObject, service_holdings};
use super::pool::Pool;
use super::services::Services;
use super::tracked::{ADDRESSES_PATH, SERVICES_PATH, Tracked};
use crate::analysis::meter::Moment;
use crate::kube::bitmap::{Bitmap, Changes, Item, Range};
use crate::kube::key::{Resource, shown};
use crate::model::{Operation, RangeSource, RangeView, Write, WriteRecord};

#[derive(Default)]
pub(crate) struct RangeSet {
    pub(crate) allocators: BTreeMap<Vec<u8>, Allocator>,
    pub(crate) addresses: Addresses,
    pub(crate) services: Services,
    cidrs: Vec<ServiceCidr>,
    /// The latest one that etcd still holds, with its key.
    pub(crate) inconsistency: Option<(Vec<u8>, Inconsistency)>,
    /// The revision at which all this was last read from etcd. Zero until then.
    loaded_at: i64,
    pub(crate) journal: Journal,
}

impl RangeSet {
    /// Absent if there is no room for another.
    pub(crate) fn allocator(&mut self, key: &[u8]) -> Option<(&mut Allocator, &mut Journal)> {
        if !self.allocators.contains_key(key) {
            if self.allocators.len() >= MAX_BITMAPS {
                self.allocators.retain(|_, other| other.chain.revision > 0 || other.chain.first_waiting().is_some());
            }
            (self.allocators.len() < MAX_BITMAPS).then_some(())?;
            // A bitmap that the last read did not find was absent then.
            self.allocators.entry(key.to_vec()).or_insert(Allocator::new(key)).chain.through = self.loaded_at;
        }
        Some((self.allocators.get_mut(key)?, &mut self.journal))
    }

    /// False if this bitmap is not followed.
    pub(crate) fn on_bitmap(
        &mut self,
        write: &Write,
        resource: Resource<'_>,
        follows: Follows,
        moment: Moment,
    ) -> bool {
        let Some(revision) = write.revision else { return false };
        let content = match &write.value {
            _ if write.operation == Operation::Delete => Content::Deleted,
            Some(value) => Content::Value(value.clone()),
            None => Content::Shed,
        };
        let step = ChainedWrite { revision, follows, content, record: WriteRecord::new(write, resource), moment };
        self.allocator(&write.key).map(|(allocator, journal)| allocator.offer(step, journal)).is_some()
    }

    /// Takes the create or delete of an IPAddress. False for an update, which allocates nothing.
    pub(super) fn on_address(&mut self, ip: IpAddr, commit: &Write, moment: Moment) -> bool {
        let object = StoredObject::of(commit);
        if commit.operation == Operation::Update || commit.operation == Operation::Put && self.addresses.has(ip) {
            return false;
        }
        if object.revision > self.loaded_at {
            self.addresses.set(ip, IpAddress::read(&object), object.revision, Some(moment));
        }
        let (record, changes) =
            (WriteRecord::new(commit, Resource::named("ipaddresses")), Changes::one(Item::Ip(ip), object.created > 0));
        self.journal.changed(record, moment, self.addresses.range_of(ip), changes, RangeSource::IpAddresses);
        true
    }

    /// Brings what is known of an object up to date, unless it was read from etcd after this commit.
    pub(super) fn apply(&mut self, tracked: Tracked, commit: &Write) {
        let object = StoredObject::of(commit);
        match tracked {
            _ if object.revision <= self.loaded_at => {}
            Tracked::Bitmap => {}
            Tracked::Address(_) if commit.operation == Operation::Update => {}
            Tracked::Address(ip) => self.addresses.set(ip, IpAddress::read(&object), object.revision, None),
            Tracked::Service if object.created == 0 => self.services.remove(&object.service(), object.revision),
            Tracked::Service => self.services.put(object.service(), service_holdings(object.value), object.revision),
            Tracked::Cidr => {
                let mut cidr = ServiceCidr::read(&object);
                let former = self.cidrs.extract_if(.., |known| known.key == cidr.key).last();
                cidr.created = former.map_or(cidr.created, |former| former.created);
                self.cidrs.extend(Some(cidr).filter(|_| object.created > 0 && self.cidrs.len() < MAX_CIDRS));
                self.cidrs.sort_by(|a, b| a.key.cmp(&b.key));
                self.addresses.set_cidrs(&self.cidrs);
            }
            Tracked::Event => {
                self.inconsistency.take_if(|(key, _)| key == object.key);
                self.inconsistency =
                    Inconsistency::read(object.value).map(|it| (object.key.into(), it)).or(self.inconsistency.take());
            }
        }
    }

    /// Starts again from what a read found. Where that differs from what was known, changes were missed.
    pub(super) fn load(&mut self, mut loaded: LoadedRanges, moment: Moment) {
        let LoadedRanges { revision, ref prefix, .. } = loaded;
        let missed =
            |key: &str, since: i64| format!("changes to {key} from revision {since} to {revision} are not known");
        let may_read =
            |key: &[u8]| loaded.refused.iter().all(|path| !key.starts_with(format!("{prefix}/{path}").as_bytes()));
        let keys: BTreeSet<_> =
            self.allocators.keys().chain(loaded.bitmaps.keys()).filter(|key| may_read(key)).cloned().collect();
        for key in keys {
            let found = loaded.bitmaps.remove(&key);
            let Some((allocator, journal)) = self.allocator(&key).filter(|(it, _)| it.chain.through <= revision) else {
                continue;
            };
            if allocator.chain.through > 0 && allocator.chain.revision != found.as_ref().map_or(0, |found| found.0) {
                journal.gap(shown(&key), moment, missed(&shown(&key), allocator.chain.through));
            }
            allocator.seed(found, revision, moment, journal);
        }
        let (since, key) = (self.addresses.through, format!("{prefix}/{ADDRESSES_PATH}"));
        if !loaded.refused.contains(&ADDRESSES_PATH) && self.addresses.replace(loaded.addresses, revision) {
            self.journal.gap(key.clone(), moment, missed(&key, since));
        }
        if !loaded.refused.contains(&SERVICES_PATH) {
            self.services.replace(loaded.services, revision);
        }
        let latest = loaded.inconsistencies.into_iter().max_by_key(|(_, revision, _)| *revision);
        self.inconsistency = latest.map(|(key, _, report)| (key, report));
        (self.cidrs, self.loaded_at) = (loaded.cidrs, revision);
        self.addresses.set_cidrs(&self.cidrs);
    }

    /// The stream has brought every commit up to `through` of the keys that it `sees`.
    pub(super) fn progress(&mut self, prefix: &str, through: i64, sees: &impl Fn(&[u8]) -> bool) {
        self.services.followed = self.services.through > 0 && sees(format!("{prefix}/{SERVICES_PATH}").as_bytes());
        if self.services.followed {
            self.services.through = self.services.through.max(through);
        }
        for (_, allocator) in self.allocators.iter_mut().filter(|(key, it)| it.chain.through > 0 && sees(key)) {
            // Each write that is taken lets the next one be confirmed.
            let mut before = 0;
            while std::mem::replace(&mut before, allocator.chain.through) != allocator.chain.through && before > 0 {
                allocator.chain.confirm(through);
                allocator.advance(None, &mut self.journal);
            }
        }
    }

    pub(crate) fn tick(&mut self, now: Instant, timeout: Duration) {
        self.addresses.tick(&self.services, now);
        for allocator in self.allocators.values_mut() {
            allocator.advance(now.checked_sub(timeout), &mut self.journal);
            allocator.stale = is_stale(allocator, &self.addresses, &self.services);
            let Some((bitmap, pool)) = allocator.current_mut() else { continue };
            pool.tick(&self.services, now);
            if pool.needs_search(&self.services) {
                let item = |offset| bitmap.range.item(offset);
                bitmap.with_offsets(|offsets| pool.search(offsets.map(item), &self.services, now));
            }
        }
    }

    /// Audits all that is waiting.
    pub(crate) fn flush(&mut self, now: Instant) {
        self.allocators.values_mut().for_each(|allocator| allocator.advance(Some(now), &mut self.journal));
    }

    /// The bitmaps that the cluster allocates from.
    pub(crate) fn bitmaps_in_force(&self) -> impl Iterator<Item = (&Allocator, &Pool)> {
        let bitmaps = self.allocators.values().filter_map(|allocator| Some((allocator, allocator.current()?.1)));
        bitmaps.filter(|(_, pool)| !matches!(pool.range, Range::Cidr(_)) || self.addresses.in_use_since.is_none())
    }

    /// The ranges that the cluster allocates from, less those that another one covers.
    pub(crate) fn pools_in_force(&self) -> impl Iterator<Item = &Pool> {
        let outermost = self.addresses.cidrs().iter().filter(|cidr| cidr.within.is_none());
        self.bitmaps_in_force().map(|(_, pool)| pool).chain(outermost.map(|cidr| &cidr.pool))
    }

    pub(crate) fn views(&self, grace: Duration, now: Instant) -> impl Iterator<Item = RangeView> {
        let cidrs = self.addresses.cidrs().iter();
        let cidrs = cidrs
            .map(move |cidr| RangeView { within: cidr.within.clone(), ..cidr.pool.view(&self.services, grace, now) });
        cidrs.chain(self.allocators.values().filter_map(move |allocator| {
            let view = allocator.current()?.1.view(&self.services, grace, now);
            Some(RangeView {
                stale: allocator.stale,
                value_bytes: Some(allocator.value_bytes),
                bytes_per_changed_bit: allocator.bytes_per_changed_bit(),
                leaked: view.leaked.filter(|_| !allocator.stale),
                ..view
            })
        }))
    }
}

/// Where there are ServiceCIDRs, a bitmap of addresses is stale unless dual writes keep it in step.
fn is_stale(allocator: &Allocator, addresses: &Addresses, services: &Services) -> bool {
    let (Some(since), Some((bitmap @ Bitmap { range: Range::Cidr(_), .. }, _))) =
        (addresses.in_use_since, allocator.current())
    else {
        return false;
    };
    let missing = |item: Item, revision: i64| {
        revision <= allocator.chain.through && bitmap.range.offset(item).is_some() && !bitmap.contains(item)
    };
    allocator.chain.revision < since
        || match services.known() {
            true => services.claims().any(|(item, revision, _)| missing(item, revision)),
            false => addresses.items().any(|(item, revision)| missing(item, revision)),
        }
}
