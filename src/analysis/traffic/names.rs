//! What a key or a group of keys is called.

use crate::analysis::table::Id;
use crate::kube::key::{self, KeyParts, REDACTED, printable_cut};
use crate::kube::policy::{self, Role};

const MAX_NAME_BYTES: usize = 253;

/// What a key or group is in Kubernetes' terms, safe to show.
#[derive(Clone, Debug, Default)]
pub(crate) struct Names {
    pub(crate) resource: String,
    pub(crate) resource_id: Id,
    pub(crate) namespace: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) role: Role,
}

impl Names {
    pub(super) fn new(subject: &Subject<'_>) -> Self {
        let redacted = subject.is_redacted();
        let shown = |part: &str| {
            if redacted { REDACTED.into() } else { printable_cut(part.as_bytes(), MAX_NAME_BYTES).into_owned() }
        };
        Self {
            resource: subject.parts.resource.to_string(),
            resource_id: subject.resource_id,
            namespace: subject.parts.namespace.map(shown),
            name: subject.parts.name.map(shown),
            role: policy::of(subject.parts.resource).1,
        }
    }

    pub(super) fn of_scope(subject: &Subject<'_>) -> Self {
        Self { name: None, ..Self::new(subject) }
    }

    pub(super) fn of_resource(subject: &Subject<'_>) -> Self {
        Self { namespace: None, ..Self::of_scope(subject) }
    }
}

/// The key of an observation, and the rows that it counts in.
pub(crate) struct Subject<'a> {
    pub(super) key: &'a [u8],
    pub(crate) parts: KeyParts<'a>,
    pub(crate) id: Id,
    pub(super) resource_id: Id,
    pub(super) scope_id: Option<Id>,
}

impl Subject<'_> {
    /// Its name is a credential.
    pub(super) fn is_redacted(&self) -> bool {
        key::shown(self.key).ends_with(REDACTED)
    }
}
