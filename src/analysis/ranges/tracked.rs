//! Which keys bear on ranges.

use std::net::IpAddr;

use crate::kube::key::KeyParts;
use crate::kube::policy::{self, Protection};

/// Where bitmaps are stored below a prefix: by Kubernetes, by OpenShift, and by OpenShift as custom resources.
pub(crate) const BITMAP_PATHS: [&str; 3] =
    ["ranges/", "rangeallocations/", "security.internal.openshift.io/rangeallocations/"];
pub(super) const SERVICES_PATH: &str = "services/specs/";
pub(super) const ADDRESSES_PATH: &str = "ipaddresses/";

/// Where all of them are, below a prefix.
pub(crate) fn paths() -> impl Iterator<Item = &'static str> {
    BITMAP_PATHS.into_iter().chain(["servicecidrs/", "events/default/kubernetes.", ADDRESSES_PATH, SERVICES_PATH])
}

#[derive(Clone, Copy)]
pub(super) enum Tracked {
    Bitmap,
    Address(IpAddr),
    Service,
    Cidr,
    /// It may be about the ServiceCIDR `kubernetes`.
    Event,
}

impl Tracked {
    pub(super) fn of(parts: &KeyParts<'_>) -> Option<Self> {
        match (parts.resource.plural, parts.resource.group, parts.namespace, parts.name?) {
            (_, _, None, _) if policy::of(parts.resource).0 == Protection::Bitmap => Some(Self::Bitmap),
            ("ipaddresses", None, None, name) => name.parse().ok().map(Self::Address),
            ("services", None, Some(_), _) => Some(Self::Service),
            ("servicecidrs", None, None, _) => Some(Self::Cidr),
            ("events", None, Some("default"), name) if name.starts_with("kubernetes.") => Some(Self::Event),
            _ => None,
        }
    }
}
