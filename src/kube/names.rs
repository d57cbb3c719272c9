//! Resources and objects as people type them: `cm/default/foo` for `/registry/configmaps/default/foo`.

use std::sync::LazyLock;

use crate::kube::key::{KeyMap, Resource, storage_path};

/// Each API group with its namespaced resources and, after `|`, its others. A short name follows a colon.
const TABLE: &str = "\
    core configmaps:cm endpoints:ep events:ev limitranges:limits persistentvolumeclaims:pvc pods:po podtemplates \
        replicationcontrollers:rc resourcequotas:quota secrets serviceaccounts:sa services:svc \
        | namespaces:ns nodes:no persistentvolumes:pv
    internal | health masterleases other peerserverleases ranges
    apps controllerrevisions daemonsets:ds deployments:deploy replicasets:rs statefulsets:sts
    autoscaling horizontalpodautoscalers:hpa
    batch cronjobs:cj jobs
    policy poddisruptionbudgets:pdb | podsecuritypolicies:psp
    admissionregistration.k8s.io | mutatingadmissionpolicies mutatingadmissionpolicybindings \
        mutatingwebhookconfigurations validatingadmissionpolicies validatingadmissionpolicybindings \
        validatingwebhookconfigurations
    apiextensions.k8s.io | customresourcedefinitions:crd
    apiregistration.k8s.io | apiservices
    certificates.k8s.io podcertificaterequests | certificatesigningrequests:csr clustertrustbundles
    coordination.k8s.io leasecandidates leases
    discovery.k8s.io endpointslices
    flowcontrol.apiserver.k8s.io | flowschemas prioritylevelconfigurations
    networking.k8s.io ingresses:ing networkpolicies:netpol | ingressclasses ipaddresses:ip servicecidrs
    node.k8s.io | runtimeclasses
    rbac.authorization.k8s.io rolebindings roles | clusterrolebindings clusterroles
    resource.k8s.io resourceclaims resourceclaimtemplates | deviceclasses resourceslices
    scheduling.k8s.io | priorityclasses:pc
    storage.k8s.io csistoragecapacities \
        | csidrivers csinodes storageclasses:sc volumeattachments volumeattributesclasses:vac
    apps.openshift.io deploymentconfigs:dc
    build.openshift.io buildconfigs:bc builds
    image.openshift.io imagestreams:is | images
    oauth.openshift.io | oauthaccesstokens oauthauthorizetokens oauthclientauthorizations oauthclients
    quota.openshift.io | clusterresourcequotas:clusterquota
    route.openshift.io routes
    security.openshift.io | rangeallocations securitycontextconstraints:scc
    template.openshift.io templateinstances templates | brokertemplateinstances
    user.openshift.io | groups identities users";

#[derive(Debug)]
pub(crate) struct BuiltIn {
    pub(crate) group: &'static str,
    pub(crate) plural: &'static str,
    short: Option<&'static str>,
    pub(crate) namespaced: bool,
}

static BUILT_IN: LazyLock<Vec<BuiltIn>> = LazyLock::new(|| {
    let rows = TABLE.lines().filter_map(|row| row.trim().split_once(' '));
    let lists = rows.flat_map(|(group, lists)| lists.split('|').zip([(group, true), (group, false)]));
    let resources = lists.flat_map(|(list, (group, namespaced))| {
        list.split_whitespace().map(move |names| {
            let (plural, short) = names.split_once(':').map_or((names, None), |(plural, short)| (plural, Some(short)));
            BuiltIn { group, plural, short, namespaced }
        })
    });
    resources.collect()
});

/// A resource that a setting names, before any key of it has been seen.
#[derive(Debug)]
pub(crate) struct ResourceName {
    /// In lower case. It may be a singular if the resource is not built in.
    name: String,
    /// `None` stands for any group.
    pub(crate) group: Option<String>,
    pub(crate) built_in: Option<&'static BuiltIn>,
}

impl ResourceName {
    /// Takes a plural, singular, kind or short name, with or without a version and group, or a storage path.
    pub(crate) fn parse(typed: &str) -> Option<Self> {
        let mut typed = typed.trim().trim_matches(['/', '.']).to_ascii_lowercase();
        let key = format!("/registry/{}", typed.strip_prefix("registry/").unwrap_or(&typed));
        let stored = KeyMap::default().parse(key.as_bytes());
        if stored.resource != Resource::OTHER && stored.name.or(stored.namespace).is_none() {
            typed = stored.resource.to_string();
        }
        let is_label = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let (name, group) = typed.split_once('.').map_or((&*typed, None), |(name, group)| (name, Some(group)));
        let built_in = BUILT_IN.iter().find(|known| {
            let fits = |group| is_same_group(group, known.group) || is_built_in_group(group);
            (is_form_of(name, known.plural) || known.short == Some(name)) && group.is_none_or(fits)
        });
        // OpenShift's names, such as `routes` and `users`, are custom resources in other clusters.
        let own_group = built_in.map(|known| known.group).filter(|group| !group.ends_with(".openshift.io"));
        // A custom resource's group has a dot.
        let valid = typed.split('.').all(is_label) && (built_in.is_some() || group.is_none_or(|it| it.contains('.')));
        let name = built_in.map_or(name, |known| known.plural).to_owned();
        valid.then(|| Self { name, group: group.or(own_group).map(String::from), built_in })
    }

    pub(crate) fn matches(&self, resource: Resource<'_>) -> bool {
        is_form_of(&self.name, resource.plural)
            && match (&self.group, resource.group) {
                (None, _) => true,
                (Some(_), None) => self.built_in.is_some(),
                (Some(typed), Some(group)) => {
                    is_same_group(typed, group) || self.built_in.is_some_and(|known| known.group == group)
                }
            }
    }

    /// As its keys hold it: only two built-in resources have their group there.
    pub(crate) fn stored(&self) -> Resource<'_> {
        let group = match self.built_in {
            Some(known) => Some(known.group).filter(|group| group.starts_with("api")),
            None => self.group.as_deref(),
        };
        Resource { plural: &self.name, group }
    }

    /// `None` if that is not known.
    pub(crate) fn is_namespaced(&self) -> Option<bool> {
        self.built_in.filter(|_| self.group.is_some()).map(|known| known.namespaced)
    }
}

/// Whether `name` is `plural` or its singular.
pub(crate) fn is_form_of(name: &str, plural: &str) -> bool {
    name.eq_ignore_ascii_case(plural)
        || plural.strip_prefix(name).is_some_and(|ending| matches!(ending, "s" | "es"))
        || name.strip_suffix('y').is_some_and(|stem| plural.strip_suffix("ies") == Some(stem))
}

/// kubectl lets a version stand before the group.
fn is_same_group(typed: &str, group: &str) -> bool {
    let is_version = |text: &str| matches!(text.as_bytes(), [b'v', b'0'..=b'9', ..]);
    typed == group || typed.split_once('.').is_some_and(|(version, rest)| is_version(version) && rest == group)
}

fn is_built_in_group(group: &str) -> bool {
    !group.contains('.') || group.ends_with(".k8s.io")
}

/// Whether `typed` is the plural, singular or short name of `resource`, with or without its group.
pub(crate) fn names_resource(typed: &str, resource: &str) -> bool {
    let (name, typed_group) = typed.split_once('.').unwrap_or((typed, ""));
    let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
    // Keys of built-in resources do not hold the group.
    let built_in = group.is_empty() && is_built_in_group(typed_group);
    let name = name.to_ascii_lowercase();
    let named =
        is_form_of(&name, plural) || BUILT_IN.iter().any(|known| known.plural == plural && known.short == Some(&name));
    named && (typed_group.is_empty() || typed_group == group || built_in)
}

/// The resource that `typed` most likely means: one of those `seen`, or else what it spells.
pub(crate) fn full_resource<'a>(typed: &str, seen: impl Iterator<Item = &'a str>) -> String {
    let seen = seen.filter(|resource| names_resource(typed, resource)).min_by_key(|resource| *resource != typed);
    let spelled = || ResourceName::parse(typed).map(|name| name.stored().to_string());
    seen.map(String::from).or_else(spelled).unwrap_or_else(|| typed.into())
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
