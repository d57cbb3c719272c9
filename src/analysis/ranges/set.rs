//! The ranges under one etcd prefix.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::addresses::Addresses;
use super::allocator::Allocator;
use super::chain::{ChainedWrite, Content, Follows};
use super::journal::{AddressWrite, Journal};
use super::objects::Inconsistency;
use super::pool::Pool;
use super::services::Services;
use crate::analysis::meter::Moment;
use crate::kube::bitmap::{Bitmap, Item, Range};
use crate::kube::key::Resource;
use crate::model::{Operation, RangeView, Write, WriteRecord};

/// Kubernetes has three and OpenShift one.
const MAX_BITMAPS: usize = 8;

#[derive(Default)]
pub(crate) struct RangeSet {
    pub(crate) allocators: BTreeMap<Vec<u8>, Allocator>,
    pub(crate) addresses: Addresses,
    pub(crate) services: Services,
    /// The latest one that etcd still holds.
    pub(crate) inconsistency: Option<Inconsistency>,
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
            self.allocators.insert(key.to_vec(), Allocator::new(key));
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

    pub(crate) fn audit_address(&mut self, ip: IpAddr, write: &Write, moment: Moment, from_own_watch: bool) {
        let write = AddressWrite {
            ip,
            revision: write.revision.unwrap_or_default(),
            allocated: write.operation != Operation::Delete,
            range: self.addresses.range_of(ip),
            record: WriteRecord::new(write, Resource::named("ipaddresses")),
            moment,
        };
        if from_own_watch { self.journal.address_unless_proxied(write) } else { self.journal.address(write) }
    }

    pub(crate) fn tick(&mut self, now: Instant, timeout: Duration) {
        self.journal.release(Some(now));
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
        self.journal.release(None);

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
