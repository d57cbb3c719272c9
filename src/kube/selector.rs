//! The keys that a rule or a silence names by `resource`, `namespace`, `prefix` and `key`.

use super::key::{KeyMap, KeyParts, Resource, shown};
use super::key_pattern::{KeyPattern, glob, redacted};
use super::names::{ResourceName, is_form_of, names_resource};

#[derive(Debug)]
pub(crate) struct Selector {
    pub(crate) resource: Option<ResourceName>,
    /// A pattern, in lower case.
    pub(crate) namespace: Option<String>,
    pub(crate) prefix: Option<KeyPattern>,
    pub(crate) key: Option<KeyPattern>,
}

impl Selector {
    /// Fails with the name of a setting that no key could match, and what was expected. That does not depend on `keys`.
    pub(crate) fn new(
        [resource, namespace, prefix, key]: [&Option<String>; 4],
        keys: &KeyMap,
    ) -> Result<Self, (&'static str, String)> {
        let given = |typed: &Option<String>| typed.clone().filter(|typed| typed.trim() != "*");
        Ok(Self {
            resource: given(resource).map(parse_resource).transpose().map_err(|expected| ("resource", expected))?,
            namespace: given(namespace).map(parse_namespace).transpose().map_err(|expected| ("namespace", expected))?,
            prefix: prefix.as_ref().map(|typed| KeyPattern::new(typed, true, keys)),
            key: key.as_ref().map(|typed| KeyPattern::new(typed, false, keys)),
        })
    }

    pub(crate) fn matches(&self, key: &[u8], parts: &KeyParts<'_>) -> bool {
        self.resource.as_ref().is_none_or(|resource| resource.matches(parts.resource))
            && (self.namespace.is_none() || parts.namespace.is_some_and(|namespace| self.has_namespace(namespace)))
            && self.prefix.iter().chain(&self.key).all(|pattern| pattern.matches(key, parts))
    }

    /// Whether it is narrower than a whole namespace or cluster.
    pub(crate) fn names_its_keys(&self) -> bool {
        self.resource.is_some() || self.prefix.is_some() || self.key.is_some()
    }

    /// What the whole segments of its prefix say.
    pub(crate) fn parts_of_prefix(&self, keys: &KeyMap) -> Option<KeyParts<'_>> {
        let prefix = &self.prefix.as_ref()?.spelled;
        Some(keys.parse(prefix.get(..=prefix.rfind('/')?)?.as_bytes()))
    }

    /// Why its settings rule each other out, if they do.
    pub(crate) fn contradiction(&self, keys: &KeyMap) -> Option<&'static str> {
        let fits = |parts: &KeyParts<'_>| {
            self.resource.as_ref().is_none_or(|own| {
                let same_name = is_form_of(parts.resource.plural, own.stored().plural);
                own.matches(parts.resource) || own.built_in.is_none() && parts.resource.group.is_none() && same_name
            }) && parts.namespace.is_none_or(|namespace| namespace.contains('*') || self.has_namespace(namespace))
        };
        let key = self.key.as_ref().map(|key| key.spelled.as_bytes()).filter(|key| !key.contains(&b'*'));
        let key_fits = key.is_none_or(|key| {
            let parts = keys.parse(key);
            fits(&parts)
                && (parts.namespace.is_some() || self.namespace.is_none())
                && self.prefix.as_ref().is_none_or(|prefix| prefix.matches(key, &parts))
        });
        // A prefix can stop short of its resource: `/registry/`, or one that goes on in a second segment.
        let is_certain = |parts: &KeyParts<'_>| !["other", "services", "oauth"].iter().any(|it| parts.resource.is(it));
        let prefix = self.parts_of_prefix(keys).filter(|parts| is_certain(parts) || parts.namespace.is_some());
        let has_no_namespaces = self.resource.as_ref().is_some_and(|resource| resource.is_namespaced() == Some(false));
        [
            (!key_fits, "its key does not fit its resource, namespace or prefix"),
            (prefix.is_some_and(|parts| !fits(&parts)), "its prefix does not fit its resource or namespace"),
            (self.namespace.is_some() && has_no_namespaces, "that resource has no namespaces"),
        ]
        .into_iter()
        .find_map(|(wrong, why)| wrong.then_some(why))
    }

    /// Names that may match a key, but look like mistakes.
    pub(crate) fn warnings(&self, keys: &KeyMap) -> Vec<String> {
        let patterns = || self.prefix.iter().chain(&self.key);
        let resources = patterns().filter_map(|pattern| Some(&pattern.objects.as_ref()?.resource));
        let unknown = resources.chain(&self.resource).filter(|name| name.built_in.is_none() && name.group.is_none());
        let unknown = unknown.map(ResourceName::stored).map(|name| {
            format!("{name} is not built in, so it is taken as a resource of any group; {name}.GROUP names one")
        });
        let is_name = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || "-*".contains(c));
        let namespace = self.namespace.as_ref().filter(|namespace| !is_name(namespace));
        let namespace = namespace.map(|_| "a Kubernetes namespace has only letters, digits and dashes".into());
        let keys = patterns().filter_map(|pattern| {
            Some(format!("\"{}\" {}", shown(redacted(&pattern.typed, keys).as_bytes()), likely_mistake(pattern, keys)?))
        });
        unknown.chain(namespace).chain(keys).collect()
    }

    fn has_namespace(&self, namespace: &str) -> bool {
        let fits = |own: &String| own.eq_ignore_ascii_case(namespace) || glob(own, namespace.as_bytes());
        self.namespace.as_ref().is_none_or(fits)
    }
}

fn parse_resource(typed: String) -> Result<ResourceName, String> {
    ResourceName::parse(&typed).ok_or_else(|| {
        let mut words = typed.split(|c: char| !c.is_ascii_alphanumeric()).filter_map(ResourceName::parse);
        let meant = words.find(|word| word.built_in.is_some()).map(|word| word.stored().to_string());
        let example = meant.as_deref().unwrap_or("pods or widgets.example.io");
        format!("expected one resource as kubectl lists it, such as {example}")
    })
}

fn parse_namespace(typed: String) -> Result<String, String> {
    let typed = typed.trim().trim_matches('/').to_ascii_lowercase();
    let named = typed.split_once('/').filter(|(resource, _)| names_resource(resource, "namespaces"));
    let name = named.map_or(&*typed, |(_, name)| name);
    let is_one = !name.is_empty() && !name.contains(['/', ',']);
    is_one.then(|| name.into()).ok_or_else(|| "expected one namespace, such as default or team-*".into())
}

/// What makes a key or prefix unlike any that Kubernetes writes, though it seems meant for one.
fn likely_mistake(pattern: &KeyPattern, keys: &KeyMap) -> Option<String> {
    let KeyPattern { typed, spelled, objects, .. } = pattern;
    let Some(objects) = objects else {
        let is_core = |segment: &str| {
            let known = ResourceName::parse(segment).and_then(|name| name.built_in);
            known.is_some_and(|known| known.plural == segment && matches!(known.group, "core" | "apps"))
        };
        let is_known = keys.prefixes().iter().any(|root| format!("{spelled}/").starts_with(&format!("{root}/")));
        let advice = if is_known {
            let is_nowhere = keys.parse(spelled.as_bytes()).resource == Resource::OTHER;
            (is_nowhere && !pattern.is_wide()).then_some("it names no object")
        } else if typed.split('/').any(is_core) || typed.starts_with("/apis/") {
            Some("Kubernetes' keys start with a known prefix, such as /registry/")
        } else if typed.contains('*') && !pattern.is_wide() {
            Some("prefix names several keys")
        } else {
            (typed.trim() != typed).then_some("so are its spaces")
        };
        return Some(format!("is taken literally, and {}", advice?));
    };
    let (path, resource) = (&objects.path, objects.resource.stored());
    let (depths, shape) = match objects.resource.is_namespaced() {
        Some(true) => (1..=1, "NAMESPACE/NAME"),
        Some(false) => (0..=0, "NAME"),
        None => (0..=1, "[NAMESPACE/]NAME"),
    };
    let depth = path.matches('/').count();
    let fits = depths.contains(&depth) || path.contains('*') && depth < *depths.end();
    let has_other_wildcards = path.contains(['?', '[', '{', '$', '\\', ' ']) || path.ends_with(".*");
    match (fits, has_other_wildcards) {
        (false, _) => Some(format!("names no object: those are {resource}/{shape}")),
        (true, true) => Some("has unusual characters; the only wildcard is *".into()),
        (true, false) => None,
    }
}
