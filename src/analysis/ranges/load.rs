//! What one read of etcd found of the ranges under a prefix.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;

use super::addresses::{IpAddress, MAX_ADDRESSES};
use super::objects::{self, Inconsistency, ServiceCidr, StoredObject};
use super::services::{Holdings, MAX_SERVICES};
use super::tracked::{ADDRESSES_PATH, SERVICES_PATH, Tracked};
use crate::kube::key::KeyMap;

/// Kubernetes has three and OpenShift one.
pub(super) const MAX_BITMAPS: usize = 8;

/// Keeps only what matters of each object, however many pages they come in.
#[derive(Default)]
pub(crate) struct LoadedRanges {
    pub(super) prefix: String,
    keys: KeyMap,
    pub(super) revision: i64,
    /// The paths that levee may not read.
    pub(super) refused: Vec<&'static str>,
    /// Each with the revision that wrote it.
    pub(crate) bitmaps: BTreeMap<Vec<u8>, (i64, Bytes)>,
    pub(super) cidrs: Vec<ServiceCidr>,
    pub(super) inconsistencies: Vec<(Vec<u8>, i64, Inconsistency)>,
    pub(super) services: Vec<(Arc<str>, i64, Holdings)>,
    pub(super) addresses: BTreeMap<IpAddr, IpAddress>,
}

impl LoadedRanges {
    pub(crate) fn new(prefix: &str) -> Self {
        Self { prefix: prefix.into(), keys: KeyMap::new(&[prefix.into()]), ..Self::default() }
    }

    pub(crate) fn add(&mut self, object: &StoredObject<'_>) {
        match Tracked::of(&self.keys.parse(object.key)) {
            Some(Tracked::Bitmap) if self.bitmaps.len() < MAX_BITMAPS => {
                self.bitmaps.insert(object.key.into(), (object.revision, Bytes::copy_from_slice(object.value)));
            }
            Some(Tracked::Address(ip)) => self.addresses.extend(IpAddress::read(object).map(|address| (ip, address))),
            Some(Tracked::Service) => {
                self.services.push((object.service(), object.created, objects::service_holdings(object.value)))
            }
            Some(Tracked::Cidr) => self.cidrs.push(ServiceCidr::read(object)),
            Some(Tracked::Event) => self
                .inconsistencies
                .extend(Inconsistency::read(object.value).map(|it| (object.key.into(), object.revision, it))),
            Some(Tracked::Bitmap) | None => {}
        }
    }

    /// It holds too many of what is under `directory` to keep, so there is no use in reading on.
    pub(crate) fn is_overfull(&self, directory: &str) -> bool {
        directory.ends_with(SERVICES_PATH) && self.services.len() > MAX_SERVICES
            || directory.ends_with(ADDRESSES_PATH) && self.addresses.len() > MAX_ADDRESSES
    }

    /// True if it has ranges for Services, and levee may not read those.
    pub(crate) fn finish(&mut self, revision: i64, refused: Vec<&'static str>) -> bool {
        (self.revision, self.refused) = (revision, refused);
        self.refused.contains(&SERVICES_PATH) && !(self.bitmaps.is_empty() && self.cidrs.is_empty())
    }
}
