//! What controllers write while pods come and go.

use super::Scene;
use crate::analysis::meter::Meter;
use crate::analysis::traffic::Key;
use crate::kube::fields::names_bookkeeping;

/// Their controllers write them each time that a pod comes, goes or gets ready.
const FOLLOW_PODS: [&str; 10] = [
    "deployments",
    "replicasets",
    "replicationcontrollers",
    "statefulsets",
    "daemonsets",
    "jobs",
    "poddisruptionbudgets",
    "resourcequotas",
    "endpoints",
    "endpointslices",
];

/// Whether the pods of its namespace were busy enough in the last `seconds` to account for this key's writes.
pub(super) fn follows_pods(scene: &Scene<'_>, key: &Key, seconds: u32) -> bool {
    let pods = || scene.traffic.scope("pods", key.names.namespace.as_ref()?);
    let count = |meter: &Meter| scene.count(meter, seconds);
    FOLLOW_PODS.contains(&key.names.resource.as_str())
        && pods().is_some_and(|pods| count(&pods.activity.writes) * 4 >= count(&key.activity.writes))
}

/// A field that rises and falls with the pods.
pub(super) fn is_progress(resource: &str, field: &str) -> bool {
    if resource.starts_with("endpoint") {
        !field.starts_with("metadata") || is_annotation(field, "endpoints.kubernetes.io/") || names_bookkeeping(field)
    } else {
        field.starts_with("status") || names_bookkeeping(field)
    }
}

/// A Deployment scales its ReplicaSets in many steps, but never to and fro.
pub(super) fn is_scaling(resource: &str, field: &str) -> bool {
    (resource == "replicasets" && field == "spec.replicas") || is_annotation(field, "deployment.kubernetes.io/")
}

fn is_annotation(field: &str, prefix: &str) -> bool {
    field.strip_prefix("metadata.annotations[\"").is_some_and(|name| name.starts_with(prefix))
}
