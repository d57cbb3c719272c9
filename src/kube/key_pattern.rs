//! A key or prefix as a setting gives it. It matches as written, and also as the Kubernetes objects that it names:
//! `cm/default/foo`, or `/registry/nodes/` for `/registry/minions/`.

use super::key::{KeyMap, KeyParts, REDACTED, Resource, shown, storage_path};
use super::names::ResourceName;

#[derive(Debug)]
pub(crate) struct KeyPattern {
    pub(super) typed: String,
    /// Patterns for the whole key.
    globs: Vec<String>,
    pub(super) objects: Option<Objects>,
    /// The etcd key or prefix that it is taken as. One that was typed without a prefix gets `/registry`.
    pub(crate) spelled: String,
}

#[derive(Debug)]
pub(super) struct Objects {
    /// `None` stands for any known prefix.
    root: Option<String>,
    pub(super) resource: ResourceName,
    /// A pattern for `NAMESPACE/NAME`, or for `NAME` alone.
    pub(super) path: String,
}

impl KeyPattern {
    pub(super) fn new(typed: &str, is_prefix: bool, keys: &KeyMap) -> Self {
        let rest = if is_prefix { "*" } else { "" };
        // A whole key outside the known prefixes is literal, whatever characters it has.
        let globs = is_prefix.then(|| format!("{typed}*")).into_iter().collect();
        let mut pattern = Self { typed: typed.into(), globs, objects: None, spelled: typed.into() };

        let text = typed.trim();
        let full = format!("/{text}");
        let full = full.split('/').filter(|part| !part.is_empty()).fold(String::new(), |all, part| all + "/" + part);
        let is_under = |root: &&String| format!("{full}/").to_ascii_lowercase().starts_with(&format!("{root}/"));
        let root = keys.prefixes().iter().find(|root| is_under(root) || full.starts_with(&format!("{root}/")));
        let slash = if text.ends_with('/') { "/" } else { "" };
        let path = format!("{}{slash}", full.get(root.map_or(0, String::len)..).unwrap_or_default());
        if let Some(root) = root {
            pattern.spelled = format!("{root}{path}");
            pattern.globs.push(format!("{root}{path}{rest}"));
        } else if text.starts_with('/') || !(is_prefix || text.contains('/')) {
            return pattern;
        }

        let path = path.trim_start_matches('/');
        let Some((resource, below)) = split_resource(path, root.is_some()) else { return pattern };
        // `/registry/conf` may be the start of any name.
        if resource.built_in.is_none() && !path.contains('/') {
            return pattern;
        }
        let (below, is_open) = object_path(below, &resource);
        let stored = storage_path(resource.stored());
        // `/registry/services/` also holds Endpoints, and `/registry/apps.example.io/` may be a whole group.
        let is_wider = is_prefix
            && below.is_empty()
            && (stored.starts_with(path) || path.contains('.') && resource.built_in.is_none());
        if root.is_none() || !is_wider {
            let any_name = if is_open && !is_prefix { "*" } else { "" };
            pattern.spelled = format!("{}/{stored}/{below}{any_name}", root.map_or("/registry", String::as_str));
        }
        let path = below + if is_open || is_prefix && slash.is_empty() { "*" } else { "" };
        Self { objects: Some(Objects { root: root.cloned(), resource, path }), ..pattern }
    }

    /// Whether it can match several keys without naming a resource.
    pub(super) fn is_wide(&self) -> bool {
        self.globs.iter().any(|pattern| pattern.contains('*'))
    }

    pub(super) fn matches(&self, key: &[u8], parts: &KeyParts<'_>) -> bool {
        let is_one_of = |objects: &Objects| {
            let length = parts.namespace.map_or(0, |namespace| namespace.len() + 1) + parts.name.map_or(0, str::len);
            objects.root.as_ref().is_none_or(|root| root == parts.prefix)
                && parts.resource != Resource::OTHER
                && objects.resource.matches(parts.resource)
                && glob(&objects.path, key.get(key.len().saturating_sub(length)..).unwrap_or_default())
        };
        key == self.typed.as_bytes()
            || self.globs.iter().any(|pattern| glob(pattern, key))
            || self.objects.as_ref().is_some_and(is_one_of)
    }
}

/// A `key` or `prefix` setting as it was typed, unless it holds a name that is a credential.
pub(crate) fn redacted(typed: &str, keys: &KeyMap) -> String {
    let spelled = KeyPattern::new(typed, false, keys).spelled;
    let forms = [typed, &spelled].map(|form| shown(form.as_bytes()));
    forms.into_iter().find(|form| form.ends_with(REDACTED)).unwrap_or_else(|| typed.into())
}

/// Whether `text` fits `pattern`, in which `*` stands for any characters.
pub(super) fn glob(pattern: &str, text: &[u8]) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return text == pattern.as_bytes() };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(first.as_bytes()).and_then(|text| text.strip_suffix(last.as_bytes()));
    middle
        .split_terminator('*')
        .fold(between, |text, part| text?.get(memchr::memmem::find(text?, part.as_bytes())? + part.len()..))
        .is_some()
}

/// The resource that the first one or two segments name, and what follows.
fn split_resource(path: &str, is_etcd_key: bool) -> Option<(ResourceName, &str)> {
    let (first, after_first) = path.split_once('/').unwrap_or((path.trim_end_matches('*'), ""));
    let (second, after_second) = after_first.split_once('/').unwrap_or((after_first, ""));
    let one = ResourceName::parse(first).map(|resource| (resource, after_first));
    let two = ResourceName::parse(&format!("{first}/{second}")).filter(|_| !second.is_empty());
    // Nobody stores `apps/deployments`, but people expect it.
    let in_group = ResourceName::parse(&format!("{second}.{first}"));
    let two = two.or(in_group.filter(|resource| resource.built_in.is_some_and(|known| known.group == first)));
    let two = two.map(|resource| (resource, after_second));
    // kubectl has `widgets.example.io` where etcd has `example.io/widgets`. A plural ends in `s`.
    match first.split_once('.') {
        Some((name, _)) if !is_etcd_key || name.ends_with('s') && !second.ends_with('s') => one.or(two),
        Some(_) => two,
        None => two.or(one),
    }
}

/// Puts `NAMESPACE/NAME` in lower case where Kubernetes demands that, and says whether it stops short of a name.
fn object_path(path: &str, resource: &ResourceName) -> (String, bool) {
    let any_case = ["rbac.", "certificates.", "oauth.", "user."];
    let any_case = resource.built_in.is_some_and(|known| any_case.iter().any(|group| known.group.starts_with(group)));
    let path = match path.split_once('/') {
        _ if !any_case => path.to_ascii_lowercase(),
        Some((namespace, name)) if !name.is_empty() => format!("{}/{name}", namespace.to_ascii_lowercase()),
        _ => path.into(),
    };
    let depth = if resource.is_namespaced() == Some(false) { 1 } else { 2 };
    match path.strip_suffix('/') {
        Some(whole) if path.matches('/').count() >= depth => (whole.into(), false),
        directory => (path.clone(), directory.is_some() || path.is_empty()),
    }
}
