//! How levee's own reads of etcd learn what is missing, and hand over what they found.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;

use super::addresses::{IpAddress, MAX_ADDRESSES};
use super::chain::Follows;
use super::objects::{self, Inconsistency, ServiceCidr, StoredObject};
use super::services::{Holdings, MAX_SERVICES};
use super::set::RangeSet;
use crate::analysis::meter::Moment;
use crate::kube::key::{KeyMap, printable};

/// The kinds of object that are listed once and then watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Collection {
    Services,
    IpAddresses,
}

impl Collection {
    /// Below the prefix.
    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Services => "services/specs/",
            Self::IpAddresses => "ipaddresses/",
        }
    }
}

/// Gathers the pages of a list, keeping only what matters of each object.
pub(crate) struct CollectionList {
    collection: Collection,
    services: Vec<(Arc<str>, i64, Holdings)>,
    addresses: BTreeMap<IpAddr, IpAddress>,
}

impl CollectionList {
    pub(crate) fn new(collection: Collection) -> Self {
        Self { collection, services: Vec::new(), addresses: BTreeMap::new() }
    }

    pub(crate) fn add(&mut self, object: &StoredObject<'_>) {
        match self.collection {
            Collection::Services => {
                self.services.push((object.service(), object.created, objects::service_holdings(object.value)));
            }
            Collection::IpAddresses => self.addresses.extend(object.ip().zip(address(object))),
        }
    }

    /// It holds too many to keep, so there is no use in reading on.
    pub(crate) fn is_overfull(&self) -> bool {
        self.services.len() > MAX_SERVICES || self.addresses.len() > MAX_ADDRESSES
    }
}

/// How far a bitmap is known.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BitmapPosition {
    /// Of its last known write; zero if it was absent.
    pub(crate) revision: i64,
    /// It is known up to this revision of etcd; zero if it is not known at all.
    pub(crate) through: i64,
    /// The first write that waits for the revision before it.
    pub(crate) waiting: Option<i64>,
    pub(crate) value_bytes: u64,
}

/// The ranges under one prefix, at the moment when a read of levee's own reports to them.
pub(crate) struct Feed<'a> {
    pub(super) set: &'a mut RangeSet,
    pub(super) prefix: &'a str,
    pub(super) moment: Moment,
}

impl Feed<'_> {
    pub(crate) fn bitmap_keys(self) -> Vec<Vec<u8>> {
        self.set.allocators.keys().cloned().collect()
    }

    /// Takes a poll's word that at revision `polled` the bitmap's own was `revision` (zero: it was absent).
    /// Gives its position if it is not known that far.
    pub(crate) fn behind(self, key: &[u8], revision: i64, polled: i64) -> Option<BitmapPosition> {
        let (allocator, journal) = self.set.allocator(key)?;
        let chain = &mut allocator.chain;
        let waiting = chain.first_waiting();
        let current = chain.through > 0 && chain.revision == revision && waiting.is_none_or(|at| at > polled);
        if !current && chain.through <= polled {
            let value_bytes = allocator.value_bytes;
            return Some(BitmapPosition { revision: chain.revision, through: chain.through, waiting, value_bytes });
        }
        chain.confirm(polled);
        allocator.advance(None, journal);
        None
    }

    /// Takes a bitmap's first value, as it was at revision `through`.
    pub(crate) fn seed(self, key: &[u8], found: Option<(i64, Bytes)>, through: i64) {
        // The proxy may have been quicker.
        if let Some((allocator, journal)) = self.set.allocator(key).filter(|(it, _)| it.chain.through == 0) {
            allocator.seed(found, through, self.moment, journal);
        }
    }

    /// As [`Self::seed`], for a bitmap whose writes since it was last known cannot be had, for this `cause`.
    pub(crate) fn skip(self, key: &[u8], found: Option<(i64, Bytes)>, through: i64, cause: &str) {
        if let Some((allocator, journal)) = self.set.allocator(key).filter(|(it, _)| it.chain.through <= through) {
            let (key, since) = (printable(key), allocator.chain.through);
            let reason = format!("changes to {key} from revision {since} to {through} are not known: {cause}");
            journal.gap(key.into_owned(), self.moment, reason);
            allocator.seed(found, through, self.moment, journal);
        }
    }

    /// Takes a bitmap's first write after revision `after`.
    pub(crate) fn fill(self, object: &StoredObject<'_>, after: i64) {
        let (write, keys) = (object.write(), KeyMap::new(&[self.prefix.into()]));
        let resource = keys.parse(object.key).resource;
        self.set.on_bitmap(&write, resource, Follows::Quiet(after), self.moment);
    }

    pub(crate) fn service_cidrs<'a>(self, objects: impl Iterator<Item = StoredObject<'a>>) {
        let cidrs: Vec<_> = objects.map(|object| ServiceCidr::read(&object)).collect();
        self.set.addresses.set_cidrs(&cidrs);
    }

    /// Takes the Events about the default ServiceCIDR.
    pub(crate) fn events<'a>(self, objects: impl Iterator<Item = StoredObject<'a>>) {
        let reports = objects.filter_map(|object| Some((object.revision, Inconsistency::read(object.value)?)));
        let latest = reports.max_by_key(|(revision, _)| *revision).map(|(_, report)| report);
        self.set.inconsistency = latest;
    }

    /// The revision up to which a collection is known, if it is.
    pub(crate) fn through(self, collection: Collection) -> Option<i64> {
        Some(*through(self.set, collection)).filter(|revision| *revision > 0)
    }

    pub(crate) fn listed(self, listing: CollectionList, revision: i64) {
        match listing.collection {
            Collection::Services => self.set.services.replace(listing.services, revision),
            Collection::IpAddresses => {
                let since = self.set.addresses.through;
                if self.set.addresses.replace(listing.addresses, revision) {
                    let key = format!("{}/{}", self.prefix, Collection::IpAddresses.path());
                    let what = format!("changes to {key} from revision {since} to {revision}");
                    self.set.journal.gap(key, self.moment, format!("{what} are not known: etcd no longer has them"));
                }
            }
        }
    }

    /// Takes an event of the watch that follows a listing.
    pub(crate) fn changed(self, collection: Collection, object: &StoredObject<'_>) {
        match (collection, object.ip()) {
            (Collection::Services, _) if object.created == 0 => {
                self.set.services.remove(&object.service(), object.revision);
            }
            (Collection::Services, _) => {
                self.set.services.put(object.service(), objects::service_holdings(object.value), object.revision);
            }
            (Collection::IpAddresses, Some(ip)) => {
                if self.set.addresses.set(ip, address(object), object.revision, self.moment) {
                    self.set.audit_address(ip, &object.write(), self.moment, true);
                }
            }
            (Collection::IpAddresses, None) => {}
        }
        *through(self.set, collection) = object.revision;
    }

    /// The watch has had every event up to `revision`.
    pub(crate) fn progressed(self, collection: Collection, revision: i64) {
        *through(self.set, collection) = revision.max(*through(self.set, collection));
    }

    /// The watch has ended.
    pub(crate) fn interrupted(self, collection: Collection) {
        self.set.services.followed &= collection != Collection::Services;
    }
}

fn through(set: &mut RangeSet, collection: Collection) -> &mut i64 {
    match collection {
        Collection::Services => &mut set.services.through,
        Collection::IpAddresses => &mut set.addresses.through,
    }
}

fn address(object: &StoredObject<'_>) -> Option<IpAddress> {
    (object.created > 0)
        .then(|| IpAddress { created: object.created, for_service: objects::is_for_a_service(object.value) })
}
