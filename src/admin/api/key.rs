//! Everything that levee knows about one key.

use std::collections::BTreeSet;

use super::about;
use super::query::Query;
use crate::config::Config;
use crate::kube::key::{KeyMap, Resource, from_printable, printable, shown, storage_path};
use crate::kube::names::{full_resource, names_key};
use crate::model::{ApiError, Explanation, Finding, KeyActivity, KeyStats, Snapshot};

const MAX_SIMILAR: usize = 5;

pub(super) fn explain(snapshot: &Snapshot, config: &Config, query: &Query) -> Result<Explanation, ApiError> {
    let typed = query.get("key").ok_or_else(|| ApiError::new("key", "is required"))?;
    let map = config.key_map();
    let key = shown(&from_printable(&resolve(typed, snapshot, &map)?));
    let raw = from_printable(&key);
    let parts = map.parse(&raw);
    let text = |part: Option<&str>| part.map(|part| printable(part.as_bytes()).into_owned());
    let (resource, namespace) = (parts.resource.to_string(), text(parts.namespace));
    let concerns = |finding: &Finding| match &finding.key {
        Some(subject) => *subject == key,
        None => finding.resource == resource && (finding.namespace.is_none() || finding.namespace == namespace),
    };
    let tracked = snapshot.key(&key);
    let ranges: Vec<_> = snapshot.ranges.iter().filter(|range| range.key == key).cloned().collect();
    Ok(Explanation {
        about: about::describe(&raw, &parts),
        commands: about::commands(&key, &parts),
        tracked: tracked.is_some(),
        activity: tracked.cloned().map(KeyActivity::from),
        findings: snapshot.findings.iter().filter(|finding| concerns(finding)).cloned().collect(),
        recent: snapshot.recent.iter().filter(|finding| concerns(finding)).cloned().collect(),
        silenced: snapshot.silenced.iter().filter(|finding| concerns(finding)).cloned().collect(),
        similar: if tracked.is_none() && ranges.is_empty() { similar(typed, snapshot) } else { Vec::new() },
        ranges,
        status: snapshot.status.clone(),
        name: text(parts.name),
        key,
        resource,
        namespace,
    })
}

/// The etcd key, in printable form, for one that is typed in full or as `RESOURCE/[NAMESPACE/]NAME`.
pub(super) fn resolve(typed: &str, snapshot: &Snapshot, map: &KeyMap) -> Result<String, ApiError> {
    let typed = printable(&from_printable(typed)).into_owned();
    let findings = snapshot.findings.iter().chain(snapshot.recent.iter().map(|finding| &**finding));
    let known: BTreeSet<_> = (snapshot.keys.iter().map(|key| &key.key))
        .chain(snapshot.ranges.iter().map(|range| &range.key))
        .chain(findings.filter_map(|finding| finding.key.as_ref()))
        .collect();
    let short = typed.split_once('/').filter(|(resource, _)| !resource.is_empty() && !known.contains(&typed));
    let Some((resource, path)) = short else { return Ok(typed) };

    let named = |key: &&&String| names_key(&typed, key, &map.parse(&from_printable(key)).resource.to_string());
    match known.iter().filter(named).map(|key| key.as_str()).collect::<Vec<_>>().as_slice() {
        [only] => Ok((*only).to_owned()),
        [] => {
            let resource = full_resource(resource, snapshot.resources.iter().map(|group| group.name.as_str()));
            let mut prefixes = known.iter().map(|key| map.parse(key.as_bytes()).prefix);
            let prefix = prefixes.find(|prefix| !prefix.is_empty()).unwrap_or("/registry");
            Ok(format!("{prefix}/{}/{path}", storage_path(Resource::named(&resource))))
        }
        several => Err(ApiError::new("key", format!("fits several keys; name one of {}", several.join(", ")))),
    }
}

fn similar(typed: &str, snapshot: &Snapshot) -> Vec<String> {
    let name = typed.trim_end_matches('/').rsplit('/').next().unwrap_or(typed);
    let keys = snapshot.keys_by(Default::default()).into_iter().filter(|key| key.key.contains(name));
    keys.take(MAX_SIMILAR).map(|key| key.key.clone()).collect()
}

impl From<KeyStats> for KeyActivity {
    fn from(key: KeyStats) -> Self {
        let KeyStats {
            rates,
            value_bytes,
            writes,
            revision,
            encoding,
            followed,
            history,
            fields,
            writers,
            changes,
            ..
        } = key;
        Self { rates, value_bytes, writes, revision, encoding, followed, history, fields, writers, changes }
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixture;
    use super::*;

    #[test]
    fn a_typed_name_becomes_the_key_whether_or_not_it_is_tracked() {
        for (typed, key) in [
            ("cluster/default/prod", "/registry/cluster.example.io/clusters/default/prod"),
            ("cluster/default/other", "/registry/cluster.example.io/clusters/default/other"),
            ("no/10.0.0.11", "/registry/minions/10.0.0.11"),
            ("svc/a/b", "/registry/services/specs/a/b"),
            ("deployments.apps/a/b", "/registry/deployments/a/b"),
            ("ranges/serviceips", "/registry/ranges/serviceips"),
            ("compact_rev_key", "compact_rev_key"),
            ("/a\x1b", r"/a\x1b"),
        ] {
            assert_eq!(resolve(typed, &fixture::snapshot(), &KeyMap::default()).unwrap(), key);
        }
    }

    #[test]
    fn a_name_that_fits_two_keys_is_refused_with_both() {
        let mut snapshot = fixture::snapshot();
        snapshot.keys.push(KeyStats { key: "/registry/other.io/clusters/default/prod".into(), ..KeyStats::default() });
        let error = resolve("clusters/default/prod", &snapshot, &KeyMap::default()).unwrap_err().error;
        assert!(error.contains("/registry/other.io/") && error.contains("/registry/cluster.example.io/"), "{error}");
    }
}
