//! IPAddress objects, counted against the ServiceCIDRs.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Instant;

use super::objects::{ServiceCidr, StoredObject, is_for_a_service};
use super::pool::Pool;
use super::services::Services;
use crate::analysis::meter::Moment;
use crate::kube::bitmap::{Changes, Item, Range};
use crate::model::RangeSource;

pub(crate) const MAX_ADDRESSES: usize = 100_000;
pub(super) const MAX_CIDRS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct IpAddress {
    pub(crate) created: i64,
    /// False if its parent is something else, for which no Service need exist.
    pub(crate) for_service: bool,
}

impl IpAddress {
    /// Absent for a delete.
    pub(super) fn read(object: &StoredObject<'_>) -> Option<Self> {
        (object.created > 0).then(|| Self { created: object.created, for_service: is_for_a_service(object.value) })
    }
}

/// One family of a ServiceCIDR.
pub(crate) struct Cidr {
    pub(crate) pool: Pool,
    /// The name of one that covers it.
    pub(crate) within: Option<String>,
    /// It hands out no more addresses.
    pub(crate) terminating: bool,
}

#[derive(Default)]
pub(crate) struct Addresses {
    /// They are known up to this revision; zero until they have been listed.
    pub(crate) through: i64,
    /// The revision that created the oldest ServiceCIDR.
    pub(crate) in_use_since: Option<i64>,
    /// There are more than can be kept, so no count is known.
    overflowed: bool,
    cidrs: Vec<Cidr>,
    all: BTreeMap<IpAddr, IpAddress>,
}

impl Addresses {
    /// Those whose use is known.
    pub(crate) fn cidrs(&self) -> &[Cidr] {
        if self.through > 0 && !self.overflowed { &self.cidrs } else { &[] }
    }

    /// Each with the revision that created it.
    pub(crate) fn items(&self) -> impl Iterator<Item = (Item, i64)> {
        self.all.iter().map(|(ip, address)| (Item::Ip(*ip), address.created))
    }

    pub(crate) fn for_services(&self) -> impl Iterator<Item = Item> {
        self.all.iter().filter(|(_, address)| address.for_service).map(|(ip, _)| Item::Ip(*ip))
    }

    pub(super) fn has(&self, ip: IpAddr) -> bool {
        self.all.contains_key(&ip)
    }

    pub(crate) fn range_of(&self, ip: IpAddr) -> Option<Range> {
        let mut outermost = self.cidrs.iter().filter(|cidr| cidr.within.is_none()).map(|cidr| cidr.pool.range);
        outermost.find(|range| range.offset(Item::Ip(ip)).is_some())
    }

    pub(crate) fn set_cidrs(&mut self, listed: &[ServiceCidr]) {
        self.in_use_since = listed.iter().map(|cidr| cidr.created).min();
        let mut former = std::mem::take(&mut self.cidrs);
        let families = listed.iter().flat_map(|cidr| cidr.ranges.iter().map(move |range| (cidr, *range)));
        for (cidr, range) in families.take(MAX_CIDRS) {
            let kept = former.iter().position(|old| old.pool.key == cidr.key && old.pool.range == range);
            let new = || Pool::new(&cidr.name, &cidr.key, range, RangeSource::IpAddresses);
            let pool = kept.map_or_else(new, |index| former.swap_remove(index).pool);
            self.cidrs.push(Cidr { pool, within: None, terminating: cidr.terminating });
        }
        // Widest first, so that of two that overlap the first covers the second.
        self.cidrs.sort_by_key(|cidr| (cidr.terminating, std::cmp::Reverse(cidr.pool.capacity)));
        let mut outermost: Vec<(Range, String)> = Vec::new();
        for Cidr { pool, within, .. } in &mut self.cidrs {
            *within = outermost.iter().find(|(outer, _)| covers(*outer, pool.range)).map(|(_, name)| name.clone());
            outermost.extend(within.is_none().then(|| (pool.range, pool.name.clone())));
        }
        self.recount();
    }

    /// True if this differs from what was known.
    pub(crate) fn replace(&mut self, listed: BTreeMap<IpAddr, IpAddress>, revision: i64) -> bool {
        let differs = self.through > 0 && !listed.keys().eq(self.all.keys());
        (self.overflowed, self.through, self.all) = (false, revision, listed);
        self.check_room();
        self.recount();
        differs
    }

    /// `address` is absent for a delete. With a `moment`, this counts as an allocation or a release.
    pub(crate) fn set(&mut self, ip: IpAddr, address: Option<IpAddress>, revision: i64, moment: Option<Moment>) {
        match address {
            Some(address) if self.check_room() => _ = self.all.insert(ip, address),
            _ => _ = self.all.remove(&ip),
        }
        if let Some(moment) = moment {
            let changes = Changes::one(Item::Ip(ip), address.is_some());
            let pools = self.cidrs.iter_mut().map(|cidr| &mut cidr.pool);
            let holding = pools.filter(|pool| pool.range.offset(Item::Ip(ip)).is_some());
            holding.for_each(|pool| pool.note(&changes, revision, moment));
        }
    }

    pub(crate) fn tick(&mut self, services: &Services, now: Instant) {
        for Cidr { pool, .. } in &mut self.cidrs {
            pool.tick(services, now);
            if pool.needs_search(services) {
                let allocated = inside(&self.all, pool.range).filter(|(_, address)| address.for_service);
                pool.search(allocated.map(|(item, _)| item), services, now);
            }
        }
    }

    fn check_room(&mut self) -> bool {
        if self.all.len() > MAX_ADDRESSES && !std::mem::replace(&mut self.overflowed, true) {
            tracing::warn!("there are more than {MAX_ADDRESSES} IPAddress objects, so ServiceCIDRs are not shown");
        }
        !self.overflowed
    }

    pub(super) fn recount(&mut self) {
        for Cidr { pool, .. } in &mut self.cidrs {
            let range = pool.range;
            pool.recount(inside(&self.all, range).filter_map(|(item, _)| range.offset(item)));
        }
    }
}

fn covers(outer: Range, inner: Range) -> bool {
    matches!((outer, inner), (Range::Cidr(outer), Range::Cidr(inner)) if outer.contains(&inner))
}

fn inside(all: &BTreeMap<IpAddr, IpAddress>, range: Range) -> impl Iterator<Item = (Item, &IpAddress)> {
    let span = if let Range::Cidr(net) = range { Some(net.network()..=net.broadcast()) } else { None };
    let spanned = span.into_iter().flat_map(|span| all.range(span)).map(|(ip, address)| (Item::Ip(*ip), address));
    spanned.filter(move |(item, _)| range.offset(*item).is_some())
}
