//! Resources and objects as people type them: `cm/default/foo` for `/registry/configmaps/default/foo`.

use crate::kube::key::{Resource, storage_path};

const SHORT: [(&str, &str); 17] = [
    ("cj", "cronjobs"),
    ("cm", "configmaps"),
    ("crd", "customresourcedefinitions"),
    ("deploy", "deployments"),
    ("ds", "daemonsets"),
    ("ep", "endpoints"),
    ("ev", "events"),
    ("hpa", "horizontalpodautoscalers"),
    ("no", "nodes"),
    ("ns", "namespaces"),
    ("po", "pods"),
    ("pv", "persistentvolumes"),
    ("pvc", "persistentvolumeclaims"),
    ("rs", "replicasets"),
    ("sa", "serviceaccounts"),
    ("sts", "statefulsets"),
    ("svc", "services"),
];

/// Whether `typed` is the plural, singular or short name of `resource`, with or without its group.
pub(crate) fn names_resource(typed: &str, resource: &str) -> bool {
    let (name, typed_group) = typed.split_once('.').unwrap_or((typed, ""));
    let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
    // Keys of built-in resources do not hold the group.
    let built_in = group.is_empty() && (!typed_group.contains('.') || typed_group.ends_with(".k8s.io"));
    let name = name.to_ascii_lowercase();
    let named = plural.strip_prefix(&name).is_some_and(|ending| matches!(ending, "" | "s" | "es"))
        || name.strip_suffix('y').is_some_and(|stem| plural.strip_suffix("ies") == Some(stem))
        || SHORT.contains(&(&name, plural));
    named && (typed_group.is_empty() || typed_group == group || built_in)
}

/// The resource that `typed` most likely means: one of those `seen`, or else what it spells.
pub(crate) fn full_resource<'a>(typed: &str, seen: impl Iterator<Item = &'a str>) -> String {
    let usual = SHORT.iter().map(|(_, plural)| *plural).chain(["secrets", "leases", "jobs"]);
    let fitting = seen.chain(usual).filter(|resource| names_resource(typed, resource));
    fitting.min_by_key(|resource| *resource != typed).unwrap_or(typed).to_owned()
}

/// Whether `typed` is `key` itself, or `RESOURCE/[NAMESPACE/]NAME` of the object stored there.
pub(crate) fn names_key(typed: &str, key: &str, resource: &str) -> bool {
    let Some((typed_resource, path)) = typed.split_once('/').filter(|_| typed != key) else { return typed == key };
    let Some(directory) = key.strip_suffix(path).and_then(|head| head.strip_suffix('/')) else { return false };
    let stored = || storage_path(Resource::named(resource));
    names_resource(typed_resource, resource) && directory.strip_suffix(&stored()).is_some_and(|p| p.ends_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_answer_to_what_kubectl_calls_them() {
        for (typed, key, resource, expected) in [
            ("configmaps/default/foo", "/registry/configmaps/default/foo", "configmaps", true),
            ("ConfigMap/default/foo", "/custom/configmaps/default/foo", "configmaps", true),
            ("svc/default/foo", "/registry/services/specs/default/foo", "services", true),
            ("node/10.0.0.11", "/registry/minions/10.0.0.11", "nodes", true),
            ("deployments.apps/a/b", "/registry/deployments/a/b", "deployments", true),
            ("networkpolicy/a/b", "/registry/networkpolicies/a/b", "networkpolicies", true),
            ("clusters/a/b", "/registry/example.io/clusters/a/b", "clusters.example.io", true),
            ("compact_rev_key", "compact_rev_key", "other", true),
            ("clusters.other.io/a/b", "/registry/example.io/clusters/a/b", "clusters.example.io", false),
            ("services.serving.knative.dev/a/b", "/registry/services/specs/a/b", "services", false),
            ("configmaps/foo", "/registry/configmaps/default/foo", "configmaps", false),
            ("secrets/default/foo", "/registry/configmaps/default/foo", "configmaps", false),
            ("/default/foo", "/registry/configmaps/default/foo", "configmaps", false),
        ] {
            assert_eq!(names_key(typed, key, resource), expected, "{typed} for {key}");
        }
    }
}
