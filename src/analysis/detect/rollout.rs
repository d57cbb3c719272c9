//! What controllers write while pods come and go.

use super::context::DetectContext;
use crate::analysis::meter::Meter;
use crate::analysis::traffic::Key;
use crate::kube::fields::names_bookkeeping;
use crate::kube::policy::Role;

/// Whether the pods of its namespace were busy enough in the last `seconds` to account for this key's writes.
pub(crate) fn follows_pods(context: &DetectContext<'_>, key: &Key, seconds: u32) -> bool {
    let pods = || context.traffic.scope("pods", key.names.namespace.as_ref()?);
    let count = |meter: &Meter| context.count(meter, seconds);
    matches!(key.names.role, Role::CountsPods | Role::ListsPods)
        && pods().is_some_and(|pods| count(&pods.activity.writes) * 4 >= count(&key.activity.writes))
}

/// Whether any pod of its namespace was written in the last `seconds`.
pub(crate) fn had_pods(context: &DetectContext<'_>, key: &Key, seconds: u32) -> bool {
    let pods = || context.traffic.scope("pods", key.names.namespace.as_ref()?);
    matches!(key.names.role, Role::CountsPods | Role::ListsPods)
        && pods().is_some_and(|pods| pods.activity.writes.latest() + seconds / 2 >= context.at.second())
}

/// A field that Kubernetes itself writes on a timer. Only a rate far above the timer's makes that a loop.
pub(crate) fn is_scheduled(resource: &str, field: &str) -> bool {
    match resource {
        "nodes" => field.ends_with("lastHeartbeatTime"),
        "cronjobs" | "horizontalpodautoscalers" => field.starts_with("status"),
        _ => false,
    }
}

/// A field that rises and falls with the pods.
pub(crate) fn is_progress(role: Role, field: &str) -> bool {
    if role == Role::ListsPods {
        !field.starts_with("metadata") || is_annotation(field, "endpoints.kubernetes.io/") || names_bookkeeping(field)
    } else {
        field.starts_with("status") || names_bookkeeping(field)
    }
}

/// A Deployment scales its ReplicaSets in many steps, but never to and fro.
pub(crate) fn is_scaling(resource: &str, field: &str) -> bool {
    (resource == "replicasets" && field == "spec.replicas") || is_annotation(field, "deployment.kubernetes.io/")
}

fn is_annotation(field: &str, prefix: &str) -> bool {
    field.strip_prefix("metadata.annotations[\"").is_some_and(|name| name.starts_with(prefix))
}
