//! How levee's own reads of etcd learn what is missing, and hand over what they found.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;

use super::addresses::{Address, MAX_ADDRESSES};
use super::chain::Follows;
use super::cluster::Cluster;
use super::objects::{self, Inconsistency, ServiceCidr};
use super::services::{Holdings, MAX_SERVICES};
use super::{Moment, State};
use crate::kube::key::{printable, printable_cut};
use crate::model::{Operation, Record, Write};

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

/// A key as etcd holds it, or for a delete, as it held it.
pub(crate) struct Object<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) value: &'a [u8],
    /// Zero for a delete.
    pub(crate) created: i64,
    pub(crate) revision: i64,
}

impl Object<'_> {
    fn service(&self) -> Arc<str> {
        let slashes = memchr::memrchr_iter(b'/', self.key);
        let start = slashes.take(2).last().map_or(0, |slash| slash + 1);
        printable_cut(self.key.get(start..).unwrap_or_default(), 128).into()
    }

    fn ip(&self) -> Option<IpAddr> {
        str::from_utf8(self.key).ok()?.rsplit('/').next()?.parse().ok()
    }

    fn address(&self) -> Option<Address> {
        (self.created > 0)
            .then(|| Address { created: self.created, for_service: objects::is_for_a_service(self.value) })
    }

    fn write(&self) -> Write {
        let operation = match self.created {
            0 => Operation::Delete,
            created if created == self.revision => Operation::Create,
            _ => Operation::Update,
        };
        let value = (self.created > 0).then(|| Bytes::copy_from_slice(self.value));
        Write::committed(Bytes::copy_from_slice(self.key), operation, value, self.revision)
    }
}

/// Gathers the pages of a list, keeping only what matters of each object.
pub(crate) struct Listing {
    collection: Collection,
    services: Vec<(Arc<str>, i64, Holdings)>,
    addresses: BTreeMap<IpAddr, Address>,
}

impl Listing {
    pub(crate) fn new(collection: Collection) -> Self {
        Self { collection, services: Vec::new(), addresses: BTreeMap::new() }
    }

    pub(crate) fn add(&mut self, object: &Object<'_>) {
        match self.collection {
            Collection::Services => {
                self.services.push((object.service(), object.created, objects::service_holdings(object.value)));
            }
            Collection::IpAddresses => self.addresses.extend(object.ip().zip(object.address())),
        }
    }

    /// It holds too many to keep, so there is no use in reading on.
    pub(crate) fn is_overfull(&self) -> bool {
        self.services.len() > MAX_SERVICES || self.addresses.len() > MAX_ADDRESSES
    }
}

/// How far a bitmap is known.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    /// Of its last known write; zero if it was absent.
    pub(crate) revision: i64,
    /// It is known up to this revision of etcd; zero if it is not known at all.
    pub(crate) through: i64,
    /// The first write that waits for the revision before it.
    pub(crate) waiting: Option<i64>,
    pub(crate) value_bytes: u64,
}

#[derive(Clone)]
pub(crate) struct Feed(pub(super) Arc<Mutex<State>>);

impl Feed {
    fn with<T>(&self, prefix: &str, act: impl FnOnce(&mut Cluster) -> T) -> T {
        act(self.0.lock().cluster(prefix))
    }

    /// The highest revision that anything here is known at.
    pub(crate) fn revision(&self) -> i64 {
        let state = self.0.lock();
        let allocators = state.clusters.values().flat_map(|cluster| cluster.allocators.values());
        let collections =
            state.clusters.values().map(|cluster| cluster.addresses.through.max(cluster.services.through));
        allocators.map(|allocator| allocator.chain.through).chain(collections).max().unwrap_or(0)
    }

    /// A poll of these prefixes was answered. Any others are no longer configured.
    pub(crate) fn polled(&self, prefixes: &[String]) {
        let state = &mut *self.0.lock();
        state.last_poll = Some(Instant::now());
        state.clusters.retain(|prefix, _| prefixes.contains(prefix));
    }

    /// etcd holds another history now.
    pub(crate) fn restored(&self) {
        let state = &mut *self.0.lock();
        let had_ranges = state.clusters.values().any(|cluster| !cluster.allocators.is_empty());
        std::mem::take(&mut state.clusters).values_mut().for_each(Cluster::flush);
        if had_ranges {
            let reason = "etcd was restored or replaced, so the ranges were read again";
            state.record(Record::gap(Moment::now().time, 0, reason));
        }
    }

    pub(crate) fn bitmap_keys(&self, prefix: &str) -> Vec<Vec<u8>> {
        self.0.lock().clusters.get(prefix).map_or_else(Vec::new, |cluster| cluster.allocators.keys().cloned().collect())
    }

    /// Takes a poll's word that at revision `polled` the bitmap's own was `revision` (zero: it was absent).
    /// Gives its position if it is not known that far.
    pub(crate) fn behind(&self, prefix: &str, key: &[u8], revision: i64, polled: i64) -> Option<Position> {
        self.with(prefix, |cluster| {
            let (allocator, journal) = cluster.allocator(key)?;
            let chain = &mut allocator.chain;
            let waiting = chain.first_waiting();
            let current = chain.through > 0 && chain.revision == revision && waiting.is_none_or(|at| at > polled);
            if !current && chain.through <= polled {
                let value_bytes = allocator.value_bytes;
                return Some(Position { revision: chain.revision, through: chain.through, waiting, value_bytes });
            }
            chain.confirm(polled);
            allocator.advance(None, journal);
            None
        })
    }

    /// Takes a bitmap's first value, as it was at revision `through`.
    pub(crate) fn seed(&self, prefix: &str, key: &[u8], found: Option<(i64, Bytes)>, through: i64) {
        self.with(prefix, |cluster| {
            // The proxy may have been quicker.
            if let Some((allocator, journal)) = cluster.allocator(key).filter(|(it, _)| it.chain.through == 0) {
                allocator.seed(found, through, Moment::now(), journal);
            }
        });
    }

    /// As [`Self::seed`], for a bitmap whose writes since it was last known cannot be had, for this `cause`.
    pub(crate) fn skip(&self, prefix: &str, key: &[u8], found: Option<(i64, Bytes)>, through: i64, cause: &str) {
        self.with(prefix, |cluster| {
            if let Some((allocator, journal)) = cluster.allocator(key).filter(|(it, _)| it.chain.through <= through) {
                let (key, since) = (printable(key), allocator.chain.through);
                let reason = format!("changes to {key} from revision {since} to {through} are not known: {cause}");
                journal.gap(key.into_owned(), reason);
                allocator.seed(found, through, Moment::now(), journal);
            }
        });
    }

    /// Takes a bitmap's first write after revision `after`.
    pub(crate) fn fill(&self, prefix: &str, object: &Object<'_>, after: i64) {
        let (write, keys) = (object.write(), self.0.lock().config.borrow().key_map());
        let resource = keys.parse(object.key).resource;
        self.with(prefix, |cluster| cluster.on_bitmap(&write, resource, Follows::Quiet(after), Moment::now()));
    }

    pub(crate) fn service_cidrs<'a>(&self, prefix: &str, objects: impl Iterator<Item = Object<'a>>) {
        let cidrs: Vec<_> = objects.map(|object| ServiceCidr::read(&object)).collect();
        self.with(prefix, |cluster| cluster.addresses.set_cidrs(&cidrs));
    }

    /// Takes the Events about the default ServiceCIDR.
    pub(crate) fn events<'a>(&self, prefix: &str, objects: impl Iterator<Item = Object<'a>>) {
        let reports = objects.filter_map(|object| Some((object.revision, Inconsistency::read(object.value)?)));
        let latest = reports.max_by_key(|(revision, _)| *revision).map(|(_, report)| report);
        self.with(prefix, |cluster| cluster.inconsistency = latest);
    }

    /// The revision up to which a collection is known, if it is.
    pub(crate) fn through(&self, prefix: &str, collection: Collection) -> Option<i64> {
        Some(self.with(prefix, |cluster| *through(cluster, collection))).filter(|revision| *revision > 0)
    }

    pub(crate) fn listed(&self, prefix: &str, listing: Listing, revision: i64) {
        self.with(prefix, |cluster| match listing.collection {
            Collection::Services => cluster.services.replace(listing.services, revision),
            Collection::IpAddresses => {
                let since = cluster.addresses.through;
                if cluster.addresses.replace(listing.addresses, revision) {
                    let key = format!("{prefix}/{}", Collection::IpAddresses.path());
                    let what = format!("changes to {key} from revision {since} to {revision}");
                    cluster.journal.gap(key, format!("{what} are not known: etcd no longer has them"));
                }
            }
        });
    }

    /// Takes an event of the watch that follows a listing.
    pub(crate) fn changed(&self, prefix: &str, collection: Collection, object: &Object<'_>) {
        self.with(prefix, |cluster| {
            match (collection, object.ip()) {
                (Collection::Services, _) if object.created == 0 => {
                    cluster.services.remove(&object.service(), object.revision);
                }
                (Collection::Services, _) => {
                    cluster.services.put(object.service(), objects::service_holdings(object.value), object.revision);
                }
                (Collection::IpAddresses, Some(ip)) => {
                    let moment = Moment::now();
                    if cluster.addresses.set(ip, object.address(), object.revision, moment) {
                        cluster.audit_address(ip, &object.write(), moment, true);
                    }
                }
                (Collection::IpAddresses, None) => {}
            }
            *through(cluster, collection) = object.revision;
        });
    }

    /// The watch has had every event up to `revision`.
    pub(crate) fn progressed(&self, prefix: &str, collection: Collection, revision: i64) {
        self.with(prefix, |cluster| *through(cluster, collection) = revision.max(*through(cluster, collection)));
    }

    /// The watch has ended.
    pub(crate) fn interrupted(&self, prefix: &str, collection: Collection) {
        if let (Collection::Services, Some(cluster)) = (collection, self.0.lock().clusters.get_mut(prefix)) {
            cluster.services.followed = false;
        }
    }
}

fn through(cluster: &mut Cluster, collection: Collection) -> &mut i64 {
    match collection {
        Collection::Services => &mut cluster.services.through,
        Collection::IpAddresses => &mut cluster.addresses.through,
    }
}
