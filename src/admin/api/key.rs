//! Everything that levee knows about one key.

use super::about;
use super::query::Query;
use super::resolve::resolve;
use crate::config::Config;
use crate::kube::key::{from_printable, printable, shown};
use crate::model::{ApiError, Explanation, Finding, KeyActivity, KeyStats, Snapshot};

const MAX_SIMILAR: usize = 5;

pub(super) fn explain(snapshot: &Snapshot, config: &Config, query: &Query) -> Result<Explanation, ApiError> {
    let typed = query.get("key").ok_or_else(|| ApiError::new("key", "is required"))?;
    let map = config.key_map();
    let key = shown(&from_printable(&resolve(typed, snapshot, config)?));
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
        let (fields, writers) = (fields.to_vec(), writers.to_vec());
        Self { rates, value_bytes, writes, revision, encoding, followed, history, fields, writers, changes }
    }
}
