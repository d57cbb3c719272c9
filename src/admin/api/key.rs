//! Everything that levee knows about one key.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::query::Query;
use super::{Error, about};
use crate::config::Config;
use crate::kube::key::{KeyMap, Resource, from_printable, printable, storage_path};
use crate::kube::names::{full_resource, names_key};
use crate::model::{Change, FieldCount, Finding, KeyStats, RangeView, Rates, Snapshot, Status};

const MAX_SIMILAR: usize = 5;

#[derive(Serialize, Deserialize)]
pub(crate) struct Explanation {
    pub(crate) key: String,
    pub(crate) resource: String,
    pub(crate) namespace: Option<String>,
    pub(crate) name: Option<String>,
    /// What the key is, in a sentence or two.
    pub(crate) about: String,
    /// False for a key too quiet to be followed. It then has no rates: they are unknown, not zero.
    pub(crate) tracked: bool,
    #[serde(flatten)]
    pub(crate) activity: Option<Activity>,
    /// About this key, or about its resource as a whole.
    pub(crate) findings: Vec<Finding>,
    pub(crate) recent: Vec<Arc<Finding>>,
    pub(crate) ranges: Vec<RangeView>,
    /// For a shell, quoted.
    pub(crate) commands: Vec<String>,
    /// Tracked keys that may have been meant, if this one is not.
    pub(crate) similar: Vec<String>,
    pub(crate) status: Status,
}

/// As in [`KeyStats`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Activity {
    #[serde(flatten)]
    pub(crate) rates: Rates,
    pub(crate) value_bytes: u64,
    pub(crate) writes: u64,
    pub(crate) revision: Option<i64>,
    pub(crate) encoding: Option<String>,
    pub(crate) followed: bool,
    pub(crate) history: Vec<f32>,
    pub(crate) fields: Vec<FieldCount>,
    pub(crate) writers: Vec<String>,
    pub(crate) changes: Vec<Arc<Change>>,
}

pub(super) fn explain(snapshot: &Snapshot, config: &Config, query: &Query) -> Result<Explanation, Error> {
    let typed = query.get("key").ok_or_else(|| Error::new("key", "is required"))?;
    let map = config.key_map();
    let key = resolve(typed, snapshot, &map)?;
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
        activity: tracked.cloned().map(Activity::from),
        findings: snapshot.findings.iter().filter(|finding| concerns(finding)).cloned().collect(),
        recent: snapshot.recent.iter().filter(|finding| concerns(finding)).cloned().collect(),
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
fn resolve(typed: &str, snapshot: &Snapshot, map: &KeyMap) -> Result<String, Error> {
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
        several => Err(Error::new("key", format!("fits several keys; name one of {}", several.join(", ")))),
    }
}

fn similar(typed: &str, snapshot: &Snapshot) -> Vec<String> {
    let name = typed.trim_end_matches('/').rsplit('/').next().unwrap_or(typed);
    let keys = snapshot.keys_by(Default::default()).into_iter().filter(|key| key.key.contains(name));
    keys.take(MAX_SIMILAR).map(|key| key.key.clone()).collect()
}

impl From<KeyStats> for Activity {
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
