//! What Kubernetes uses each resource for, and so how levee treats it. Limits, findings and labels all ask here.

use super::key::{KeyParts, Resource};

/// etcd's default `--max-request-bytes`, and so the size of the largest object.
pub(crate) const DEFAULT_REQUEST_LIMIT: u64 = 3 << 19;
pub(crate) const COMPACTION_KEY: &str = "compact_rev_key";
/// Marks a ConfigMap or Endpoints as a leader's lock, of the kind used before Leases.
pub(crate) const LEADER_ANNOTATION: &str = "control-plane.alpha.kubernetes.io/leader";

/// What a rule may do to a write, from the most to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Protection {
    None,
    /// Only a rule with `include_protected` applies.
    OptIn,
    /// Such a rule may hold it, but then forwards it.
    NeverRefused,
    /// As `NeverRefused`, and held only briefly, because the allocator writes it under a mutex.
    Bitmap,
}

/// Why a healthy cluster writes a resource often.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    #[default]
    None,
    /// Renewed on a timer.
    Heartbeat,
    /// Written once for each Service or namespace that comes or goes.
    Allocator,
    /// Its status is written whenever a pod comes, goes or gets ready.
    CountsPods,
    /// As `CountsPods`, and it grows with the number of pods.
    ListsPods,
}

/// How protected a resource is, and why it is written often.
pub(crate) fn of(resource: Resource<'_>) -> (Protection, Role) {
    match (resource.plural, resource.group) {
        // A refused write leaks the address.
        ("ranges", None) | ("rangeallocations", None | Some("security.internal.openshift.io")) => {
            (Protection::Bitmap, Role::Allocator)
        }
        // Some allocators answer a refusal by trying every other address.
        ("ipaddresses", None) => (Protection::NeverRefused, Role::Allocator),
        // One missed renewal takes an apiserver out of the `kubernetes` Service.
        ("masterleases" | "peerserverleases", None) => (Protection::NeverRefused, Role::Heartbeat),
        ("leases" | "leasecandidates", None) => (Protection::OptIn, Role::Heartbeat),
        // Admission writes these inside the request for another object. OpenShift 4 stores its own with the group.
        ("resourcequotas", None) | ("clusterresourcequotas", None | Some("quota.openshift.io")) => {
            (Protection::OptIn, Role::CountsPods)
        }
        // Node health, address allocation, and the operator's own tools against overload.
        ("nodes" | "servicecidrs" | "flowschemas" | "prioritylevelconfigurations" | "health", None) => {
            (Protection::OptIn, Role::None)
        }
        ("deployments" | "replicasets" | "replicationcontrollers" | "statefulsets" | "daemonsets", None)
        | ("jobs" | "poddisruptionbudgets", None) => (Protection::None, Role::CountsPods),
        ("endpoints" | "endpointslices", None) => (Protection::None, Role::ListsPods),
        _ => (Protection::None, Role::None),
    }
}

/// Whether the apiserver puts this resource's objects on a lease, so that etcd deletes them in time.
pub(crate) fn expires(resource: Resource<'_>) -> bool {
    let plurals = ["events", "masterleases", "peerserverleases", "oauthaccesstokens", "oauthauthorizetokens"];
    resource.group.is_none() && plurals.contains(&resource.plural)
}

/// A few keys are more protected than their resource.
pub(crate) fn protection_of_key(key: &[u8], parts: &KeyParts<'_>) -> Protection {
    match of(parts.resource) {
        _ if key == COMPACTION_KEY.as_bytes() => Protection::NeverRefused,
        // Pods find the apiserver through these.
        (_, Role::ListsPods) if (parts.namespace, parts.name) == (Some("default"), Some("kubernetes")) => {
            Protection::OptIn
        }
        (protection, _) => protection,
    }
}

/// Whether its objects may carry [`LEADER_ANNOTATION`].
pub(crate) fn may_be_a_lock(resource: Resource<'_>) -> bool {
    resource.is("configmaps") || resource.is("endpoints")
}

/// Whether the names of a resource's objects stay out of metric labels, which anyone may be able to read.
pub(crate) fn has_private_names(resource: &str) -> bool {
    let plural = Resource::named(resource).plural;
    // An Event is named after its object, and the last two after users. Words also catch the likes of SealedSecrets.
    matches!(plural, "events" | "certificatesigningrequests" | "oauthclientauthorizations" | "clientauthorizations")
        || ["secret", "user", "token", "identit", "password"].iter().any(|word| plural.contains(word))
}

/// The apiserver refuses a ConfigMap or Secret with more data than this, long before etcd would.
pub(crate) fn data_limit(resource: &str) -> Option<u64> {
    matches!(resource, "configmaps" | "secrets").then_some(1 << 20)
}
