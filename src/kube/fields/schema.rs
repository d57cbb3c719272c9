//! The names of protobuf fields, from a generated table whose lines are parsed when first needed.
//!
//! `examples/field_table.rs` writes `table.txt`: one message a line, sorted, as `NAME NUMBER=FIELD...`. A field is its
//! JSON name (none if JSON inlines it), then `[]` for a list or `{}` for a map, then `:time` or `:MESSAGE` unless it
//! holds scalars. A message of the same package goes by its last name.

use std::sync::{LazyLock, OnceLock};

use hashbrown::HashMap;

pub(super) const TABLE: &str = include_str!("table.txt");

type Fields = Box<[(u32, FieldSchema)]>;
/// The text of a message's fields, and those fields once parsed.
type TableLine = (&'static str, OnceLock<Fields>);

/// By package and name.
static LINES: LazyLock<HashMap<(&str, &str), TableLine>> = LazyLock::new(|| {
    let line = |line: &'static str| {
        let (name, fields) = line.split_once(' ').unwrap_or((line, ""));
        Some((name.rsplit_once('.')?, (fields, OnceLock::new())))
    };
    TABLE.lines().filter_map(line).collect()
});

static ONLY_METADATA: LazyLock<Fields> = LazyLock::new(|| parse("", "1=metadata:meta.v1.ObjectMeta"));

#[derive(Clone, Copy, Debug)]
pub(super) struct MessageSchema(&'static [(u32, FieldSchema)]);

#[derive(Clone, Copy, Debug)]
pub(super) struct FieldSchema {
    /// Empty for an inline wrapper.
    pub(super) name: &'static str,
    pub(super) shape: Shape,
    pub(super) holds: Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    One,
    List,
    Map,
}

/// Messages stay names until they are opened, because most never are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    Scalar,
    Time,
    Message { package: &'static str, name: &'static str },
}

impl MessageSchema {
    /// A kind that the table lacks still has its metadata named.
    pub(super) fn of_kind(api_version: &str, kind: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("core", api_version));
        let group = match group {
            "internal.apiserver.k8s.io" => "apiserverinternal",
            _ if group.ends_with(".k8s.io") => group.split('.').next().unwrap_or(group),
            _ => group,
        };
        Self::find(&format!("{group}.{version}"), kind).unwrap_or_else(|| Self(&ONLY_METADATA))
    }

    pub(super) fn find(package: &str, name: &str) -> Option<Self> {
        let ((package, _), (text, fields)) = LINES.get_key_value(&Name(package, name))?;
        Some(Self(fields.get_or_init(|| parse(package, text))))
    }

    /// In ascending order of number.
    pub(super) fn fields(self) -> impl Iterator<Item = (u32, FieldSchema)> {
        self.0.iter().copied()
    }
}

/// Looks up text that does not live as long as the table's.
#[derive(Hash)]
struct Name<'a>(&'a str, &'a str);

impl hashbrown::Equivalent<(&str, &str)> for Name<'_> {
    fn equivalent(&self, key: &(&str, &str)) -> bool {
        (self.0, self.1) == *key
    }
}

fn parse(own_package: &'static str, fields: &'static str) -> Fields {
    let field = |text: &'static str| {
        let (number, text) = text.split_once('=')?;
        let (name, holds) = text.split_once(':').unwrap_or((text, ""));
        let (name, shape) = (name.strip_suffix("[]").map(|name| (name, Shape::List)))
            .or_else(|| name.strip_suffix("{}").map(|name| (name, Shape::Map)))
            .unwrap_or((name, Shape::One));
        let holds = match holds {
            "" => Type::Scalar,
            "time" => Type::Time,
            _ => {
                let (package, name) = holds.rsplit_once('.').unwrap_or((own_package, holds));
                Type::Message { package, name }
            }
        };
        Some((number.parse().ok()?, FieldSchema { name, shape, holds }))
    };
    fields.split(' ').filter_map(field).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_message_and_reference_in_the_table_is_found() {
        assert!(TABLE.is_ascii());
        for line in TABLE.lines() {
            let (package, name) = line.split(' ').next().unwrap().rsplit_once('.').unwrap();
            let message = MessageSchema::find(package, name).unwrap_or_else(|| panic!("{line}"));
            assert_eq!(message.fields().count(), line.matches('=').count(), "{line}");
            for (_, field) in message.fields() {
                if let Type::Message { package, name } = field.holds {
                    assert!(MessageSchema::find(package, name).is_some(), "{package}.{name}");
                }
            }
        }
    }

    #[test]
    fn kinds_are_found_by_api_version() {
        let second =
            |api_version, kind| MessageSchema::of_kind(api_version, kind).fields().nth(1).map(|(_, field)| field.name);
        assert_eq!(second("v1", "ConfigMap"), Some("data"));
        assert_eq!(second("apps/v1", "Deployment"), Some("spec"));
        assert_eq!(second("rbac.authorization.k8s.io/v1", "Role"), Some("rules"));
        assert_eq!(second("internal.apiserver.k8s.io/v1alpha1", "StorageVersion"), Some("spec"));
        assert_eq!(second("policy/v1beta1", "PodSecurityPolicy"), Some("spec"));
        assert_eq!(second("apps.openshift.io/v1", "Deployment"), None);
    }
}
