//! From an etcd key to the Kubernetes resource, namespace and name that it stores.

use std::borrow::Cow;
use std::fmt::{self, Write};

pub(crate) const DEFAULT_PREFIXES: [&str; 3] = ["/registry", "/kubernetes.io", "/openshift.io"];

/// Storage paths that differ from the resource's name. Two-segment paths come before the ones they start with.
const RENAMED: [(&str, &str); 11] = [
    ("minions", "nodes"),
    ("services/specs", "services"),
    ("services/endpoints", "endpoints"),
    ("controllers", "replicationcontrollers"),
    ("ingress", "ingresses"),
    ("podsecuritypolicy", "podsecuritypolicies"),
    ("oauth/accesstokens", "oauthaccesstokens"),
    ("oauth/authorizetokens", "oauthauthorizetokens"),
    ("oauth/clientauthorizations", "oauthclientauthorizations"),
    ("oauth/clients", "oauthclients"),
    ("useridentities", "identities"),
];

/// Storage paths under which an object's name is itself a credential: OpenShift's OAuth tokens, and Dex's codes.
pub(crate) const CREDENTIALS: [&str; 6] = [
    "/oauth/accesstokens/",
    "/oauth/authorizetokens/",
    "/oauthaccesstokens/",
    "/oauthauthorizetokens/",
    "/dex.coreos.com/authcodes/",
    "/dex.coreos.com/devicetokens/",
];
/// Stands for a name that may not be shown.
pub(crate) const REDACTED: &str = "<redacted>";
/// Kubernetes' own keys are under 900 bytes; etcd takes a megabyte.
pub(crate) const MAX_KEY_BYTES: usize = 1024;

/// A resource, displayed as kubectl spells it: `nodes`, `clusters.cluster.example.io`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Resource<'a> {
    pub(crate) plural: &'a str,
    /// Only where the key holds it, which it does not for built-in resources.
    pub(crate) group: Option<&'a str>,
}

impl<'a> Resource<'a> {
    /// Every key outside the known prefixes.
    pub(crate) const OTHER: Resource<'static> = Resource { plural: "other", group: None };

    pub(crate) fn named(name: &'a str) -> Self {
        match name.split_once('.') {
            Some((plural, group)) => Self { plural, group: Some(group) },
            None => Self { plural: name, group: None },
        }
    }

    /// Whether this is displayed as `name`.
    pub(crate) fn is(&self, name: &str) -> bool {
        name.strip_prefix(self.plural).is_some_and(|rest| match self.group {
            Some(group) => rest.strip_prefix('.') == Some(group),
            None => rest.is_empty(),
        })
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.plural)?;
        self.group.map_or(Ok(()), |group| write!(f, ".{group}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KeyParts<'a> {
    /// The known prefix that the key is under; empty if there is none.
    pub(crate) prefix: &'a str,
    pub(crate) resource: Resource<'a>,
    /// Like `name`, other people's text: pass it through [`printable`] before showing it.
    pub(crate) namespace: Option<&'a str>,
    /// Absent in the prefix of a list.
    pub(crate) name: Option<&'a str>,
}

#[derive(Clone, Debug)]
pub(crate) struct KeyMap {
    /// Longest first, each with a leading slash and no trailing one.
    prefixes: Vec<String>,
}

impl Default for KeyMap {
    fn default() -> Self {
        Self::new(&[])
    }
}

impl KeyMap {
    /// Knows the `configured` prefixes as well as the default ones.
    pub(crate) fn new(configured: &[String]) -> Self {
        let all = configured.iter().map(String::as_str).chain(DEFAULT_PREFIXES);
        let mut prefixes: Vec<_> =
            all.map(|prefix| format!("/{}", prefix.trim_matches('/')).trim_end_matches('/').to_owned()).collect();
        prefixes.sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        prefixes.dedup();
        Self { prefixes }
    }

    pub(crate) fn prefixes(&self) -> &[String] {
        &self.prefixes
    }

    pub(crate) fn parse<'a>(&self, key: &'a [u8]) -> KeyParts<'a> {
        self.parse_known(key).unwrap_or(KeyParts { prefix: "", resource: Resource::OTHER, namespace: None, name: None })
    }

    fn parse_known<'a>(&self, key: &'a [u8]) -> Option<KeyParts<'a>> {
        // Later pages of a list start at the previous key plus a NUL.
        let key = str::from_utf8(key.strip_suffix(b"\0").unwrap_or(key)).ok()?;
        let (prefix, path) = self.prefixes.iter().find_map(|known| {
            let path = key.strip_prefix(known.as_str())?.strip_prefix('/')?;
            Some((key.get(..known.len())?, path))
        })?;
        let (resource, rest) = split_resource(path)?;
        let (namespace, name) = rest.split_once('/').unwrap_or(("", rest));
        let present = |part: &'a str| Some(part).filter(|part| !part.is_empty());
        Some(KeyParts { prefix, resource, namespace: present(namespace), name: present(name) })
    }
}

/// Where a resource is stored below a prefix: `minions` for `nodes`, `example.io/widgets` for `widgets.example.io`.
pub(crate) fn storage_path(resource: Resource<'_>) -> String {
    match resource.group {
        Some(group) => format!("{group}/{}", resource.plural),
        None => RENAMED.iter().find(|(_, name)| *name == resource.plural).map_or(resource.plural, |r| r.0).to_owned(),
    }
}

fn split_resource(path: &str) -> Option<(Resource<'_>, &str)> {
    for (stored, plural) in RENAMED {
        if let Some(rest) = path.strip_prefix(stored)
            && (rest.is_empty() || rest.starts_with('/'))
        {
            return Some((Resource { plural, group: None }, rest.get(1..).unwrap_or("")));
        }
    }
    let (first, rest) = segment(path)?;
    if !first.contains('.') {
        return Some((Resource { plural: first, group: None }, rest));
    }
    let (plural, rest) = segment(rest)?;
    Some((Resource { plural, group: Some(first) }, rest))
}

/// Splits off a DNS name, which keeps a resource safe to show and to use as a label.
fn segment(path: &str) -> Option<(&str, &str)> {
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    let plain = first.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.'));
    (plain && (1..=253).contains(&first.len())).then_some((first, rest))
}

/// One word to a POSIX shell, whatever is in it. Only a NUL cannot be quoted, and printable text has none.
pub(crate) fn shell_word(printable: &str) -> Cow<'_, str> {
    shlex::try_quote(printable).unwrap_or_default()
}

/// A key as every output gives it: [`printable`], cut if it is long, and without a name that is a credential.
pub(crate) fn shown(key: &[u8]) -> String {
    let text = printable_cut(key, MAX_KEY_BYTES);
    // By path and not by resource, so that it also holds under a prefix that levee does not know.
    let mut paths = CREDENTIALS.iter().filter(|path| text.contains(**path));
    match paths.find_map(|path| Some((path, text.split_once(path)?))) {
        Some((path, (prefix, name))) if !name.is_empty() => format!("{prefix}{path}{REDACTED}"),
        _ => text.into_owned(),
    }
}

/// Text that is safe in a terminal, a label or JSON. Backslashes are doubled; control and
/// text-direction characters and bytes that are not UTF-8 become `\xNN`.
pub(crate) fn printable(bytes: &[u8]) -> Cow<'_, str> {
    let unsafe_char = |c: char| {
        c == '\\'
            || c.is_control()
            || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if let Ok(text) = str::from_utf8(bytes)
        && !text.contains(unsafe_char)
    {
        return Cow::Borrowed(text);
    }
    let mut out = String::new();
    let escape = |out: &mut String, bytes: &[u8]| bytes.iter().for_each(|byte| _ = write!(out, "\\x{byte:02x}"));
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\\' => out.push_str("\\\\"),
                c if unsafe_char(c) => escape(&mut out, c.encode_utf8(&mut [0; 4]).as_bytes()),
                c => out.push(c),
            }
        }
        escape(&mut out, chunk.invalid());
    }
    Cow::Owned(out)
}

/// The bytes that [`printable`] shows as `text`. A backslash that starts no escape stands for itself.
pub(crate) fn from_printable(text: &str) -> Vec<u8> {
    let mut out = Vec::new();
    let mut rest = text.as_bytes();
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    while let [first, tail @ ..] = rest {
        let (byte, tail) = match rest {
            [b'\\', b'\\', tail @ ..] => (b'\\', tail),
            [b'\\', b'x', high, low, after @ ..] => match (digit(high), digit(low)) {
                (Some(high), Some(low)) => ((high * 16 + low) as u8, after),
                _ => (*first, tail),
            },
            _ => (*first, tail),
        };
        out.push(byte);
        rest = tail;
    }
    out
}

/// [`printable`] of at most `most` bytes, with `…` where it was cut.
pub(crate) fn printable_cut(bytes: &[u8], most: usize) -> Cow<'_, str> {
    match bytes.get(..most) {
        Some(head) if bytes.len() > most => Cow::Owned(format!("{}…", printable(head))),
        _ => printable(bytes),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn keys_map_to_resources_as_kubectl_spells_them() {
        let map = KeyMap::new(&["tenants/a/".into()]);
        for (key, expected) in [
            ("/registry/pods/default/web", "pods default web"),
            ("/registry/minions/10.0.0.11", "nodes - 10.0.0.11"),
            ("/registry/minions", "nodes - -"),
            ("/registry/services/specs/default/web", "services default web"),
            ("/registry/services/endpoints/default/", "endpoints default -"),
            ("/registry/controllerrevisions/a/b", "controllerrevisions a b"),
            ("/registry/ingressclasses/nginx", "ingressclasses - nginx"),
            ("/registry/cluster.example.io/clusters/a/b", "clusters.cluster.example.io a b"),
            ("/registry/pods/default/web\0", "pods default web"),
            ("/registry/ipaddresses/fd00::1", "ipaddresses - fd00::1"),
            ("/kubernetes.io/ranges/serviceips", "ranges - serviceips"),
            ("/openshift.io/oauth/clients/console", "oauthclients - console"),
            ("/tenants/a/secrets/x/y", "secrets x y"),
            ("/registryx/pods/a/b", "other - -"),
            ("/registry/we\"ird/a", "other - -"),
            ("compact_rev_key", "other - -"),
        ] {
            let KeyParts { resource, namespace, name, .. } = map.parse(key.as_bytes());
            assert_eq!(format!("{resource} {} {}", namespace.unwrap_or("-"), name.unwrap_or("-")), expected, "{key}");
        }
    }

    #[test]
    fn escape_sequences_stay_text() {
        assert_eq!(printable(b"a\x1b[2J\xff\\"), r"a\x1b[2J\xff\\");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn printable_is_reversible_and_has_no_controls(bytes: Vec<u8>, text in r"[\\x0-9a\PC]*") {
            for bytes in [bytes.as_slice(), text.as_bytes()] {
                prop_assert!(!printable(bytes).contains(char::is_control));
                prop_assert_eq!(from_printable(&printable(bytes)), bytes);
            }
        }

        #[test]
        fn a_resource_is_found_again_at_its_storage_path(key in r"/registry/[a-c./\x00é]{0,12}") {
            let map = KeyMap::default();
            let resource = map.parse(key.as_bytes()).resource;
            prop_assert!(resource.is(&resource.to_string()));
            let again = format!("/registry/{}/x", storage_path(resource));
            prop_assert_eq!(map.parse(again.as_bytes()).resource, resource);
        }
    }
}
