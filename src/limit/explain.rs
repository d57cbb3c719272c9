//! Rules in words: for `levee check`, and for the client that a rule refuses.

use strum::VariantArray;

use super::rules::{self, BITMAP_HOLD, BudgetClaim};
use crate::kube::key::{self, KeyMap, Resource};
use crate::kube::policy::{self, Protection};
use crate::model::{Mode, Operation, Rule, Span};
use crate::wire::call::Call;

pub(super) fn refusal(claim: &BudgetClaim, call: &Call) -> String {
    let write = claim.writes.first().and_then(|position| call.writes.get(*position));
    let key = key::printable_cut(write.map_or(&[], |write| &write.key), 512);
    let rule = &claim.bucket.rule.settings;
    format!(
        "levee: too many writes to {key}: rule \"{}\" allows {}; this write was not stored",
        rule.name,
        budget(rule)
    )
}

/// What the rule does, in one sentence.
pub(crate) fn sentence(rule: &Rule, mode: Mode, keys: &KeyMap) -> String {
    let operations = rule.operations.as_ref().map_or("writes".into(), |operations| {
        operations.iter().map(|operation| format!("{operation}s")).collect::<Vec<_>>().join(" and ")
    });
    let matchers = [
        rule.resource.clone(),
        rule.key.as_ref().map(|key| format!("the key {key}")),
        rule.prefix.as_ref().map(|prefix| format!("keys under {prefix}")),
    ];
    let mut target = matchers.into_iter().flatten().collect::<Vec<_>>().join(", ");
    if target.is_empty() {
        target = "every unprotected key".into();
    }
    let namespace = rule.namespace.as_ref().map_or(String::new(), |namespace| format!(" in namespace {namespace}"));
    let opted = match (rule.include_protected, rule.covers(Operation::Delete)) {
        (false, _) => "",
        (true, false) => ", protected keys included,",
        (true, true) => ", protected keys and deletes included,",
    };
    let when =
        rule.above_quota.map_or(String::new(), |share| format!(" while etcd is over {:.0}% full", share * 100.0));
    let past_it = match (protection(rule, keys), rule.max_delay) {
        (Protection::Bitmap, delay) => format!("held up to {}, then forwarded", delay.min(Span(BITMAP_HOLD))),
        (Protection::NeverRefused, delay) => format!("held up to {delay}, then forwarded"),
        (_, delay) if delay.0.is_zero() => "refused at once".into(),
        (_, delay) => format!("held up to {delay}, then refused"),
    };
    let (limits, is) = if mode == Mode::Enforce { ("limits", "is") } else { ("would limit", "would be") };
    let text = format!(
        "{limits} {operations} to {target}{namespace}{opted} to {}{when}; a write past that {is} {past_it}.",
        budget(rule)
    );
    key::printable(text.as_bytes()).into_owned()
}

/// Why no write can ever meet this rule, if that is so.
pub(crate) fn why_never(rule: &Rule, keys: &KeyMap) -> Option<String> {
    if let Some(name) = &rule.resource {
        if let Some(plural) = misspelled_built_in(name) {
            return Some(format!("etcd's keys call that resource {plural}"));
        }
        let stored = format!("/registry/{}/", key::storage_path(Resource::named(name)));
        let found = keys.parse(stored.as_bytes()).resource;
        if !found.is(name) || name.contains(|c: char| c.is_ascii_uppercase()) {
            let known = Some(found).filter(|found| *found != Resource::OTHER && !found.is(name));
            let example = known.map_or("pods or widgets.example.io".into(), |found| found.to_string());
            return Some(format!("a resource is spelled in lower-case plural as kubectl lists it, such as {example}"));
        }
    }
    if let Some(key) = &rule.key
        && !rules::matches(rule, key.as_bytes(), &keys.parse(key.as_bytes()))
    {
        return Some("its key does not fit its resource, namespace or prefix".into());
    }
    if let Some(prefix) = &rule.prefix {
        let parts = keys.parse(whole_segments(prefix).as_bytes());
        let other_resource = rule.resource.as_ref().is_some_and(|resource| !parts.resource.is(resource));
        let other_namespace = parts.namespace.zip(rule.namespace.as_deref()).is_some_and(|(a, b)| a != b);
        if is_certain(parts.resource) && other_resource || other_namespace {
            return Some("its prefix does not fit its resource or namespace".into());
        }
    }
    if rule.namespace.is_some() && rule.resource.as_deref().is_some_and(|name| CLUSTER_SCOPED.contains(&name)) {
        return Some("that resource has no namespaces".into());
    }
    let only_deletes =
        Operation::VARIANTS.iter().all(|operation| *operation == Operation::Delete || !rule.covers(*operation));
    if !rule.include_protected && (only_deletes || protection(rule, keys) > Protection::None) {
        return Some("all that it names is protected, and it lacks include_protected = true".into());
    }
    None
}

const CLUSTER_SCOPED: [&str; 8] = [
    "nodes",
    "namespaces",
    "persistentvolumes",
    "clusterroles",
    "clusterrolebindings",
    "ipaddresses",
    "ranges",
    "other",
];

/// Built-in resources have no group in their keys, and no singular.
fn misspelled_built_in(name: &str) -> Option<String> {
    const GROUPS: [&str; 10] = [
        "apps",
        "batch",
        "autoscaling",
        "policy",
        "coordination.k8s.io",
        "discovery.k8s.io",
        "events.k8s.io",
        "networking.k8s.io",
        "rbac.authorization.k8s.io",
        "storage.k8s.io",
    ];
    const COMMON: [&str; 9] = ["pod", "node", "service", "configmap", "secret", "event", "lease", "deployment", "job"];
    let Resource { plural, group } = Resource::named(name);
    match group {
        Some(group) => GROUPS.contains(&group).then(|| plural.into()),
        None => COMMON.contains(&plural).then(|| format!("{plural}s")),
    }
}

/// The protection that every key of the rule has.
fn protection(rule: &Rule, keys: &KeyMap) -> Protection {
    let by_resource = rule.resource.as_deref().map(|name| policy::of(Resource::named(name)).0);
    let by_key = rule.key.as_deref().map(|key| policy::protection_of_key(key.as_bytes(), &keys.parse(key.as_bytes())));
    let by_prefix = rule.prefix.as_deref().map(|prefix| keys.parse(whole_segments(prefix).as_bytes()).resource);
    by_resource.max(by_key).max(by_prefix.map(|resource| policy::of(resource).0)).unwrap_or(Protection::None)
}

fn whole_segments(prefix: &str) -> &str {
    prefix.rfind('/').and_then(|slash| prefix.get(..=slash)).unwrap_or_default()
}

/// A prefix can stop short of saying its resource: `/registry/`, or one that goes on in a second segment.
fn is_certain(resource: Resource<'_>) -> bool {
    !["other", "services", "oauth"].iter().any(|name| resource.is(name))
}

fn budget(rule: &Rule) -> String {
    let writes = rule.writes_per_second.map(|rate| format!("{rate} writes/s"));
    let writes = writes.map(|rate| rule.burst.map_or(rate.clone(), |burst| format!("{rate} (burst {burst})")));
    let bytes = rule.bytes_per_second.map(|rate| format!("{rate}/s"));
    let bytes = bytes.map(|rate| rule.burst_bytes.map_or(rate.clone(), |burst| format!("{rate} (burst {burst})")));
    format!("{} per {}", writes.into_iter().chain(bytes).collect::<Vec<_>>().join(" and "), rule.per)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn never(matchers: &str) -> Option<String> {
        why_never(
            &toml::from_str(&format!("name = 'r'\nwrites_per_second = 1\n{matchers}")).unwrap(),
            &KeyMap::default(),
        )
    }

    #[test]
    fn a_rule_that_can_never_match_says_why() {
        for (matchers, why) in [
            ("resource = 'minions'", "such as nodes"),
            ("resource = 'ConfigMaps'", "lower-case"),
            ("resource = 'deployments.apps'", "call that resource deployments"),
            ("resource = 'configmap'", "call that resource configmaps"),
            ("resource = 'leases'", "protected"),
            ("prefix = '/registry/minions/'", "protected"),
            ("key = 'compact_rev_key'", "protected"),
            ("operations = ['delete']", "protected"),
            ("resource = 'pods'\nkey = '/registry/secrets/a/b'", "does not fit"),
            ("resource = 'pods'\nprefix = '/registry/secrets/'", "does not fit"),
            ("namespace = 'a'\nprefix = '/registry/secrets/b/'", "does not fit"),
            ("namespace = 'a'\nresource = 'namespaces'", "no namespaces"),
        ] {
            assert!(never(matchers).is_some_and(|reason| reason.contains(why)), "{matchers}: {:?}", never(matchers));
        }
    }

    #[test]
    fn a_rule_that_can_match_gets_no_warning() {
        for matchers in [
            "",
            "resource = 'nodes'\ninclude_protected = true",
            "resource = 'widgets.example.io'\nnamespace = 'a'",
            "resource = 'pods'\nprefix = '/registry/'",
            "resource = 'endpoints'\nprefix = '/registry/services/'",
            "prefix = '/registry/leases'",
            "prefix = '/app/'",
            "resource = 'other'",
        ] {
            assert_eq!(never(matchers), None, "{matchers}");
        }
    }
}
