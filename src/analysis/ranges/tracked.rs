//! Which writes bear on ranges.

use std::net::IpAddr;

use crate::kube::key::KeyParts;
use crate::kube::policy::{self, Protection};
use crate::model::{Operation, Source, Write};

pub(super) enum Tracked {
    Bitmap,
    /// Its IPAddress was created or deleted.
    Address(IpAddr),
    Service,
}

impl Tracked {
    pub(super) fn of(write: &Write, parts: &KeyParts<'_>) -> Option<Self> {
        let deletes = write.operation == Operation::Delete;
        // A delete without a condition also commits when there is nothing to delete.
        if deletes && write.source == Source::Proxy && write.previous_revision.is_none_or(|revision| revision == 0) {
            return None;
        }
        match (parts.resource.plural, parts.resource.group, parts.namespace) {
            (.., None) if policy::of(parts.resource).0 == Protection::Bitmap => parts.name.and(Some(Self::Bitmap)),
            ("ipaddresses", None, None) if deletes || write.operation == Operation::Create => {
                parts.name?.parse().ok().map(Self::Address)
            }
            ("services", None, Some(_)) if !deletes => Some(Self::Service),
            _ => None,
        }
    }
}
