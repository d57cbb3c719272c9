//! From what an operator types to the etcd key that it means.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::Config;
use crate::kube::key::{KeyMap, Resource, from_printable, printable, storage_path};
use crate::kube::names::{ResourceName, full_resource, names_key};
use crate::model::{ApiError, Snapshot};

/// Where OpenShift's second apiserver keeps its resources, and nothing else.
const OPENSHIFT: &str = "/openshift.io";

/// The etcd key, in printable form, for one that is typed in full or as `RESOURCE/[NAMESPACE/]NAME`.
pub(super) fn resolve(typed: &str, snapshot: &Snapshot, config: &Config) -> Result<String, ApiError> {
    let (typed, map) = (printable(&from_printable(typed)).into_owned(), config.key_map());
    let known: BTreeSet<_> = known_keys(snapshot).map(|(key, _)| key).collect();
    let short = typed.split_once('/').filter(|(resource, _)| !resource.is_empty() && !known.contains(&*typed));
    let Some((resource, path)) = short else { return Ok(typed) };

    let named = |key: &&str| names_key(&typed, key, &map.parse(&from_printable(key)).resource.to_string());
    match known.iter().copied().filter(named).collect::<Vec<_>>().as_slice() {
        [] => {}
        [only] => return Ok((*only).to_owned()),
        several => return Err(ApiError::new("key", format!("fits several keys; name one of {}", several.join(", ")))),
    }
    if !map.parse(format!("/{typed}").as_bytes()).prefix.is_empty() {
        return Ok(format!("/{typed}"));
    }
    let surveyed = snapshot.space.survey.iter().flat_map(|survey| &survey.resources).map(|row| row.name.as_str());
    let seen: Vec<_> = snapshot.resources.iter().map(|group| group.name.as_str()).chain(surveyed).collect();
    let whole = format!("/registry/{typed}");
    let stored = KeyMap::default().parse(whole.as_bytes());
    // The key itself without its prefix, such as `services/specs/a/b` or `example.io/widgets/a/b`.
    let is_stored = seen.iter().any(|name| stored.resource.group.is_some() && stored.resource.is(name))
        || stored.resource.group.is_none()
            && stored.namespace.is_some()
            && storage_path(stored.resource).contains('/')
            && path.matches('/').count() == 2;
    if is_stored {
        return Ok(format!("{}/{typed}", prefix(&stored.resource.to_string(), stored.namespace, snapshot, config)));
    }

    let resource = full_resource(resource, seen.iter().copied());
    let name = ResourceName::parse(&resource);
    if !seen.contains(&&*resource) && name.as_ref().is_none_or(|name| name.built_in.is_none() && name.group.is_none()) {
        let cure = "give it with its group, as in widgets.example.io/NAMESPACE/NAME, or give the whole etcd key";
        return Err(ApiError::new("key", format!("names a resource that levee has not seen; {cure}")));
    }
    // As kubectl does, fill in a missing namespace and ignore a needless one.
    let path = match (name.and_then(|name| name.is_namespaced()), path.split_once('/')) {
        (Some(true), None) if !path.is_empty() => format!("default/{path}"),
        (Some(false), Some((_, name))) if !name.is_empty() => name.into(),
        _ => path.into(),
    };
    let prefix = prefix(&resource, path.split_once('/').map(|(namespace, _)| namespace), snapshot, config);
    Ok(format!("{prefix}/{}/{path}", storage_path(Resource::named(&resource))))
}

/// The apiserver's `--etcd-prefix` for objects of `resource`. Where etcd has several, it is the one that holds others
/// from the same namespace, or else a configured one, or else the busiest.
pub(super) fn prefix(resource: &str, namespace: Option<&str>, snapshot: &Snapshot, config: &Config) -> String {
    let map = config.key_map();
    let configured: Vec<_> = config.prefixes.iter().map(|prefix| format!("/{}", prefix.trim_matches('/'))).collect();
    let mut ranks: BTreeMap<&str, (bool, bool, u64)> = BTreeMap::new();
    for (key, writes) in known_keys(snapshot) {
        let parts = map.parse(key.as_bytes());
        // An apiserver's heartbeat gives away a prefix that levee was not told of.
        let prefix = key.split_once("/masterleases/").map_or(parts.prefix, |(prefix, _)| prefix);
        let is_alike = parts.resource.is(resource) && (parts.namespace == namespace || namespace.is_none());
        if !prefix.is_empty() && (is_alike || prefix != OPENSHIFT) {
            let (has_alike, _, all_writes) = ranks.get(prefix).copied().unwrap_or_default();
            ranks
                .insert(prefix, (has_alike || is_alike, configured.iter().any(|it| it == prefix), all_writes + writes));
        }
    }
    let built_in = ResourceName::parse(resource).and_then(|name| name.built_in).filter(|_| !resource.contains('.'));
    match ranks.into_iter().max_by_key(|(_, rank)| *rank) {
        Some((prefix, (true, ..))) => prefix,
        _ if built_in.is_some_and(|known| known.group.ends_with(".openshift.io")) => OPENSHIFT,
        Some((prefix, _)) => prefix,
        None => configured.first().map_or("/registry", |prefix| prefix.trim_end_matches('/')),
    }
    .into()
}

/// Each with its count of writes, where there is one.
fn known_keys(snapshot: &Snapshot) -> impl Iterator<Item = (&str, u64)> {
    let findings = snapshot.findings.iter().chain(snapshot.recent.iter().map(|finding| &**finding));
    let others = snapshot.ranges.iter().map(|range| &range.key).chain(findings.filter_map(|it| it.key.as_ref()));
    snapshot.keys.iter().map(|key| (key.key.as_str(), key.writes)).chain(others.map(|key| (key.as_str(), 0)))
}

#[cfg(test)]
mod tests {
    use super::super::fixture;
    use super::*;
    use crate::model::{KeyStats, Source};

    #[test]
    fn a_typed_name_becomes_the_key_whether_or_not_it_is_tracked() {
        for (typed, key) in [
            ("cluster/default/prod", "/registry/cluster.example.io/clusters/default/prod"),
            ("cluster/default/other", "/registry/cluster.example.io/clusters/default/other"),
            ("no/10.0.0.11", "/registry/minions/10.0.0.11"),
            ("svc/a/b", "/registry/services/specs/a/b"),
            ("deployments.apps/a/b", "/registry/deployments/a/b"),
            ("ranges/serviceips", "/registry/ranges/serviceips"),
            ("minions/a", "/registry/minions/a"),
            ("nodes/default/a", "/registry/minions/a"),
            ("cm/a", "/registry/configmaps/default/a"),
            ("services/specs/a/b", "/registry/services/specs/a/b"),
            ("services/specs/b", "/registry/services/specs/specs/b"),
            ("registry/pods/a/b", "/registry/pods/a/b"),
            ("crd/a.b.io", "/registry/apiextensions.k8s.io/customresourcedefinitions/a.b.io"),
            ("widgets.example.io/a", "/registry/example.io/widgets/a"),
            ("cluster.example.io/clusters/a/b", "/registry/cluster.example.io/clusters/a/b"),
            ("compact_rev_key", "compact_rev_key"),
            ("/a\x1b", r"/a\x1b"),
        ] {
            assert_eq!(resolve(typed, &fixture::snapshot(), &Config::default()).unwrap(), key);
        }
    }

    #[test]
    fn a_quiet_key_gets_the_prefix_of_its_own_cluster() {
        // The keys that levee knows, the busiest last.
        for (configured, known, typed, key) in [
            ("", "/kubernetes.io/ranges/a /registry/pods/a/b", "svc/a/b", "/registry/services/specs/a/b"),
            ("", "/kubernetes.io/pods/a/b /registry/pods/c/d", "po/a/x", "/kubernetes.io/pods/a/x"),
            ("", "/kubernetes.io/pods/a/b /openshift.io/images/a", "no/a", "/kubernetes.io/minions/a"),
            ("", "/kubernetes.io/pods/a/b", "route/a/b", "/openshift.io/routes/a/b"),
            ("", "/own/masterleases/10.0.0.1", "cm/a/b", "/own/configmaps/a/b"),
            ("own/", "compact_rev_key", "cats.example.io/a/b", "/own/example.io/cats/a/b"),
            ("/own", "/own/pods/a/b /registry/pods/a/b", "no/a", "/own/minions/a"),
        ] {
            let keys = known.split(' ').zip(1..).map(|(key, writes)| KeyStats {
                key: key.into(),
                writes,
                ..KeyStats::default()
            });
            let snapshot = Snapshot { keys: keys.collect(), ..fixture::empty(Source::Proxy) };
            let prefixes = configured.split_whitespace().map(Into::into).collect();
            assert_eq!(resolve(typed, &snapshot, &Config { prefixes, ..Config::default() }).unwrap(), key);
        }
        let error = resolve("cats/a/b", &fixture::snapshot(), &Config::default()).unwrap_err().error;
        assert!(error.contains("with its group"), "{error}");
    }

    #[test]
    fn a_name_that_fits_two_keys_is_refused_with_both() {
        let mut snapshot = fixture::snapshot();
        snapshot.keys.push(KeyStats { key: "/registry/other.io/clusters/default/prod".into(), ..KeyStats::default() });
        let error = resolve("clusters/default/prod", &snapshot, &Config::default()).unwrap_err().error;
        assert!(error.contains("/registry/other.io/") && error.contains("/registry/cluster.example.io/"), "{error}");
    }
}
