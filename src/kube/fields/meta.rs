//! What metadata says about an object's origin and its writers.

use jiff::Timestamp;

use super::error::Unreadable;
use super::node::{FieldNode, NodeMap, Root};
use super::path::{PathStep, name_is_credential};
use super::schema::Type;
use crate::kube::key::{REDACTED, printable, printable_cut};
use crate::wire::protobuf::{self, Value};

/// With more entries than this, no writer is named.
const MAX_MANAGERS: usize = 64;
const MAX_TEXT: usize = 253;
/// Ownership is looked up for this many changed paths, as each lookup parses every manager's fields.
const MAX_LOOKUPS: usize = 4;

/// What an object's metadata says of its origin. All text is safe to show.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Meta {
    pub(crate) generate_name: Option<String>,
    /// The controlling owner, or else the first, as `Kind/name`.
    pub(crate) owner: Option<String>,
    pub(crate) created: Option<Timestamp>,
    /// Of a value that was just created, a sole manager is the creator.
    pub(crate) managers: Vec<Manager>,
    /// How many objects a workload asks for.
    pub(crate) wanted: Option<u64>,
    /// Velero's label says that it comes from a backup.
    pub(crate) is_restored: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Manager {
    pub(crate) name: String,
}

pub(crate) fn meta(value: &[u8]) -> Result<Meta, Unreadable> {
    let root = Root::read(value)?.members;
    let metadata = metadata(&root);
    let number = |(part, name): (&str, &str)| root.get(part)?.members().get(name)?.scalar()?.parse().ok();
    let owners = entries(&metadata, "ownerReferences");
    let owner = owners.iter().find(|owner| owner.get("controller").is_some_and(FieldNode::is_true)).or(owners.first());
    let manager = |entry: &NodeMap| Some(Manager { name: text(entry, "manager")? });
    Ok(Meta {
        generate_name: text(&metadata, "generateName"),
        owner: owner.and_then(|owner| {
            Some({
                let kind = text(owner, "kind")?;
                format!("{kind}/{}", shown_name(&kind, text(owner, "name")?))
            })
        }),
        wanted: [("spec", "replicas"), ("spec", "completions"), ("status", "desiredNumberScheduled")]
            .into_iter()
            .find_map(number),
        is_restored: metadata
            .get("labels")
            .is_some_and(|labels| labels.members().get("velero.io/restore-name").is_some()),
        created: metadata.get("creationTimestamp").and_then(FieldNode::time),
        managers: entries(&metadata, "managedFields").iter().filter_map(manager).collect(),
    })
}

/// Which object a value is. JSON without a `kind` is no Kubernetes object, and has none of this. Safe to show.
#[derive(Default, PartialEq, serde::Serialize)]
pub(crate) struct ObjectId {
    pub(crate) kind: Option<String>,
    pub(crate) api_version: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) name: Option<String>,
}

impl ObjectId {
    pub(crate) fn of(value: &[u8]) -> Result<Self, Unreadable> {
        let Root { protobuf_type, members } = Root::read(value)?;
        let shown = |text: &str| (!text.is_empty()).then(|| printable_cut(text.as_bytes(), MAX_TEXT).into_owned());
        let member = |of: &NodeMap, name| shown(&of.get(name)?.text()?);
        let (api_version, kind) = match protobuf_type {
            Some((api_version, kind)) => (shown(api_version), shown(kind)),
            None => (member(&members, "apiVersion"), member(&members, "kind")),
        };
        let (Some(kind), metadata) = (kind, metadata(&members)) else { return Ok(Self::default()) };
        let name = member(&metadata, "name").map(|name| shown_name(&kind, name));
        Ok(Self { kind: Some(kind), api_version, namespace: member(&metadata, "namespace"), name })
    }
}

fn shown_name(kind: &str, name: String) -> String {
    if name_is_credential(kind) { REDACTED.to_owned() } else { name }
}

/// The entries of managedFields.
pub(super) struct Managers<'a>(Vec<NodeMap<'a>>);

impl<'a> Managers<'a> {
    pub(super) fn of(object: &NodeMap<'a>) -> Self {
        Self(entries(&metadata(object), "managedFields"))
    }

    /// A write stamps its manager's entry, but only to the second. It also makes that manager the owner of what it
    /// set, which settles writes within one second. A client that only removes a field leaves neither trace.
    pub(super) fn writer(&self, old: &Self, written: &[Vec<PathStep<'_>>]) -> Option<(String, Option<Timestamp>)> {
        if self.0.len().max(old.0.len()) >= MAX_MANAGERS {
            return None;
        }
        let same =
            |a: &NodeMap, b: &NodeMap| ["manager", "operation", "subresource"].iter().all(|id| a.get(id) == b.get(id));
        let is_stamped =
            |entry: &&NodeMap| old.0.iter().filter(|old| same(old, entry)).all(|old| time(old) < time(entry));
        let mut stamped = self.0.iter().filter(is_stamped).filter_map(real_name).peekable();
        if stamped.peek().is_some() {
            return Some((sole(stamped)?, None));
        }
        let owners = |path| self.0.iter().filter(move |entry| owns(entry, path).is_some()).filter_map(real_name);
        let owner = sole(written.iter().take(MAX_LOOKUPS).map(Vec::as_slice).flat_map(owners))?;
        let stamp = self.0.iter().filter(|entry| real_name(entry).as_ref() == Some(&owner)).filter_map(time).max();
        Some((owner, stamp))
    }
}

fn sole(mut names: impl Iterator<Item = String>) -> Option<String> {
    let first = names.next()?;
    names.all(|name| name == first).then_some(first)
}

/// The apiserver invents some managers.
fn real_name(entry: &NodeMap<'_>) -> Option<String> {
    text(entry, "manager").filter(|name| !matches!(name.as_str(), "before-first-apply" | "ancient-changes" | "unknown"))
}

/// Follows `path` through an entry's `fieldsV1`, where an empty object stands for a field that is owned whole.
fn owns(entry: &NodeMap<'_>, path: &[PathStep<'_>]) -> Option<()> {
    let json = match *entry.get("fieldsV1")? {
        FieldNode::Json(json) => json,
        FieldNode::Field(Value::Bytes(bytes), Type::Scalar) => {
            str::from_utf8(protobuf::bytes_field(bytes, 1).ok()??).ok()?
        }
        _ => return None,
    };
    let mut owned = FieldNode::Json(json).members();
    for step in path {
        let child = match step {
            PathStep::Member(name) | PathStep::SecretKey(name) => owned.get(format!("f:{name}").as_str())?,
            PathStep::Item { field, value, .. } => {
                let value = value.text()?;
                let names_it = |key: &str| {
                    FieldNode::Json(key).members().get(field).and_then(FieldNode::text).as_ref() == Some(&value)
                };
                &owned.all().iter().find(|(name, _)| name.strip_prefix("k:").is_some_and(names_it))?.1
            }
            PathStep::Index(_) => return None,
        };
        owned = child.members();
        if owned.all().is_empty() {
            return Some(());
        }
    }
    // Owning some members of a list or map does not make this manager the one who changed it.
    matches!(path.last(), Some(PathStep::Item { .. })).then_some(())
}

fn metadata<'a>(object: &NodeMap<'a>) -> NodeMap<'a> {
    object.get("metadata").map(FieldNode::members).unwrap_or_default()
}

fn entries<'a>(metadata: &NodeMap<'a>, list: &str) -> Vec<NodeMap<'a>> {
    metadata
        .get(list)
        .map(FieldNode::items)
        .unwrap_or_default()
        .iter()
        .take(MAX_MANAGERS)
        .map(FieldNode::members)
        .collect()
}

fn time(entry: &NodeMap<'_>) -> Option<Timestamp> {
    entry.get("time")?.time()
}

fn text(members: &NodeMap<'_>, name: &str) -> Option<String> {
    let text = members.get(name)?.text().filter(|text| (1..=MAX_TEXT).contains(&text.len()))?;
    Some(printable(text.as_bytes()).into_owned())
}
