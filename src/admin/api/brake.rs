//! Works out the brake for a target, and says where etcd is. It changes nothing: `levee brake` writes the key.

use std::path::PathBuf;

use super::query::Query;
use super::resolve::{prefix, resolve};
use crate::config::Config;
use crate::kube::key::{KeyMap, REDACTED, from_printable, shown};
use crate::kube::narrow::names_owner;
use crate::limit::{brakes, explain};
use crate::model::{ApiError, Brake, BrakePlan, Finding, Mode, Rule, Snapshot};

pub(super) fn plan(snapshot: &Snapshot, config: &Config, query: &Query) -> Result<BrakePlan, ApiError> {
    let keys = config.key_map();
    let open = || snapshot.findings.iter().chain(&snapshot.silenced);
    let (mut target, mut planned) = (None, None);
    if let Some(typed) = query.get("target") {
        let by_id = open().find(|finding| finding.id == typed);
        let name = match by_id {
            Some(finding) => finding.key.clone().unwrap_or_else(|| typed.into()),
            None => shown(&from_printable(&resolve(typed, snapshot, config)?)),
        };
        let with_remedy = || open().filter(|finding| finding.remedy.is_some());
        let finding = by_id
            .or_else(|| with_remedy().find(|finding| finding.key.as_ref() == Some(&name)))
            .or_else(|| with_remedy().find(|finding| is_about_what_it_owns(finding, &name, &keys)));
        planned = Some(brake(&name, finding, snapshot, config));
        target = Some(name);
    }
    // The command may run in another folder.
    let absolute = |path: &Option<PathBuf>| std::path::absolute(path.as_ref()?).ok();
    Ok(BrakePlan {
        refusal: planned.clone().and_then(Result::err).map(String::from),
        brake: planned.and_then(Result::ok),
        target,
        prefix: config.brakes.prefix.clone(),
        key_prefixes: config.prefixes.clone(),
        etcd: config.etcd.iter().map(ToString::to_string).collect(),
        etcd_cafile: absolute(&config.etcd_cafile),
        etcd_certfile: absolute(&config.etcd_certfile),
        etcd_keyfile: absolute(&config.etcd_keyfile),
        etcd_credentials_file: absolute(&config.etcd_credentials_file),
    })
}

fn is_about_what_it_owns(finding: &Finding, key: &str, keys: &KeyMap) -> bool {
    let parts = keys.parse(key.as_bytes());
    let owner = finding.remedy.as_ref().and_then(|rule| rule.owner.as_ref());
    let typed = format!("{}/{}", parts.resource, parts.name.unwrap_or_default());
    parts.namespace == finding.namespace.as_deref() && owner.is_some_and(|owner| names_owner(&typed, owner))
}

/// The finding's remedy, or else one write a second to the key. The command sets the times.
fn brake(target: &str, finding: Option<&Finding>, snapshot: &Snapshot, config: &Config) -> Result<Brake, &'static str> {
    let keys = &config.key_map();
    let key = String::from_utf8(from_printable(target)).ok();
    let key = key.filter(|key| !key.contains('*') && !key.ends_with(REDACTED) && !key.ends_with('/'));
    let mut rule = match finding {
        Some(Finding { remedy: Some(remedy), .. }) => remedy.clone(),
        Some(Finding { key: None, .. } | Finding { cost: None, .. }) => {
            return Err("holding writes does not help there");
        }
        None if !target.contains('/') => {
            return Err("no open finding has that id, and an object is RESOURCE/[NAMESPACE/]NAME");
        }
        _ => Rule {
            key: Some(key.ok_or("it is not one object; for several, give a finding's id or write a rule")?),
            writes_per_second: Some(1.0),
            ..Rule::named(String::new())
        },
    };
    if let (Some(resource), None) = (&rule.resource, &rule.prefix) {
        // The prefix keeps it from other clusters on the same etcd.
        rule.prefix = Some(prefix(resource, rule.namespace.as_deref(), snapshot, config) + "/");
    }
    if explain::is_protected(&rule, keys) {
        return Err("its writes are protected, and only a rule with include_protected can limit them");
    } else if !brakes::is_ours(&rule, keys) {
        return Err("it is outside the prefixes that levee knows, so only a rule can limit it");
    }
    // The name is a metric label, so it leaves out the object's. One trouble has one name, however it was asked for.
    let mut sum = flate2::Crc::new();
    sum.update(
        &serde_json::to_vec(&[&rule.key, &rule.prefix, &rule.resource, &rule.namespace, &rule.owner])
            .unwrap_or_default(),
    );
    let resource = finding.map_or_else(|| keys.parse(target.as_bytes()).resource.to_string(), |it| it.resource.clone());
    let resource: String = resource.chars().take_while(char::is_ascii_alphanumeric).take(63).collect();
    let name = format!("{}{resource}-{:08x}", Brake::NAME_PREFIX, sum.sum());
    Ok(Brake {
        target: target.into(),
        finding: finding.map(|finding| finding.id.clone()),
        rule: Rule { name, mode: Some(Mode::Enforce), include_protected: false, ..rule },
        since: snapshot.status.time,
        until: None,
        by: None,
    })
}
