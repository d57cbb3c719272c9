//! One view of JSON and protobuf objects, opened a level at a time so that equal subtrees are never parsed.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};

use super::error::{MAX_CHILDREN, Unreadable};
use super::json;
use super::members::ByName;
use super::schema::{MessageSchema, Shape, Type};
use crate::kube::value::{self, Envelope};
use crate::wire::protobuf::{self, Value};

/// Equal nodes hold equal values. The apiserver encodes deterministically, so the reverse holds too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum FieldNode<'a> {
    Json(&'a str),
    Field(Value<'a>, Type),
    Repeated(Vec<Value<'a>>, Type),
    Map(Vec<Value<'a>>, Type),
}

pub(super) type NodeMap<'a> = ByName<'a, FieldNode<'a>>;

pub(super) enum Opened<'a> {
    Leaf,
    Object(NodeMap<'a>),
    List(Vec<FieldNode<'a>>),
}

/// The top level of a stored value.
pub(super) struct Root<'a> {
    /// API version and kind, where field numbers depend on them.
    pub(super) protobuf_type: Option<(&'a str, &'a str)>,
    pub(super) members: NodeMap<'a>,
}

impl<'a> Root<'a> {
    pub(super) fn read(value: &'a [u8]) -> Result<Self, Unreadable> {
        match value::open(value)? {
            Envelope::Protobuf { api_version, kind, object } => Ok(Self {
                protobuf_type: Some((api_version, kind)),
                members: message_members(object, MessageSchema::of_kind(api_version, kind))?,
            }),
            Envelope::Json(json) => {
                let json = str::from_utf8(json).map_err(|_| Unreadable::Json)?;
                Ok(Self { protobuf_type: None, members: json_members(json)? })
            }
            Envelope::Encrypted { provider } => Err(Unreadable::Encrypted { provider }),
            Envelope::Cbor => Err(Unreadable::Cbor),
            // Only other programs store a list. It gets the name that Kubernetes would give it.
            Envelope::Unknown
                if let Ok(json) = str::from_utf8(value)
                    && json.starts_with('[') =>
            {
                Ok(Self {
                    protobuf_type: None,
                    members: ByName::distinct(vec![("items".into(), FieldNode::Json(json))]),
                })
            }
            Envelope::Unknown => Err(Unreadable::Unknown),
        }
    }
}

impl<'a> FieldNode<'a> {
    pub(super) fn open(&self) -> Result<Opened<'a>, Unreadable> {
        Ok(match *self {
            Self::Json(json) if json.starts_with('{') => Opened::Object(json_members(json)?),
            Self::Json(json) if json.starts_with('[') => {
                Opened::List(json::children(json)?.into_iter().map(|(_, item)| Self::Json(item)).collect())
            }
            Self::Field(Value::Bytes(bytes), Type::Message { package, name }) => {
                match MessageSchema::find(package, name) {
                    Some(message) => Opened::Object(message_members(bytes, message)?),
                    None => Opened::Leaf,
                }
            }
            Self::Repeated(ref all, _) | Self::Map(ref all, _) if all.len() > MAX_CHILDREN => {
                return Err(Unreadable::TooWide);
            }
            Self::Repeated(ref items, holds) => {
                Opened::List(items.iter().map(|item| Self::Field(*item, holds)).collect())
            }
            Self::Map(ref entries, holds) => {
                Opened::Object(entries.iter().map(|entry| map_entry(*entry, holds)).collect::<Result<_, _>>()?)
            }
            Self::Json(_) | Self::Field(..) => Opened::Leaf,
        })
    }

    /// Empty for anything but a readable object.
    pub(super) fn members(&self) -> NodeMap<'a> {
        if let Ok(Opened::Object(members)) = self.open() { members } else { NodeMap::default() }
    }

    /// Empty for anything but a readable list.
    pub(super) fn items(&self) -> Vec<Self> {
        if let Ok(Opened::List(items)) = self.open() { items } else { Vec::new() }
    }

    pub(super) fn text(&self) -> Option<Cow<'a, str>> {
        match *self {
            Self::Json(json) => json::text(json),
            Self::Field(Value::Bytes(bytes), Type::Scalar) => str::from_utf8(bytes).ok().map(Cow::Borrowed),
            _ => None,
        }
    }

    /// A short text, or a number as text.
    pub(super) fn scalar(&self) -> Option<Cow<'a, str>> {
        match *self {
            Self::Field(Value::Varint(number), _) => Some(number.to_string().into()),
            _ if self.size() > 256 => None,
            Self::Json(json) if json.starts_with(|c: char| c.is_ascii_digit()) => Some(json.into()),
            _ => self.text(),
        }
    }

    pub(super) fn time(&self) -> Option<jiff::Timestamp> {
        let Self::Field(Value::Bytes(bytes), Type::Time) = *self else { return self.text()?.parse().ok() };
        protobuf::fields(bytes).find_map(|field| match field {
            Ok((1, Value::Varint(seconds))) => jiff::Timestamp::from_second(seconds.cast_signed()).ok(),
            _ => None,
        })
    }

    pub(super) fn is_true(&self) -> bool {
        matches!(self, Self::Json("true") | Self::Field(Value::Varint(1), _))
    }

    /// Kubernetes writes protobuf fields that are not set as zeros, where its JSON leaves them out.
    pub(super) fn is_unset(&self) -> bool {
        matches!(self, Self::Field(Value::Varint(0) | Value::Bytes([]), _))
    }

    pub(super) fn size(&self) -> usize {
        let size = |value: &Value| if let Value::Bytes(bytes) = value { bytes.len() + 2 } else { 2 };
        match self {
            Self::Json(json) => json.len(),
            Self::Field(value, _) => size(value),
            Self::Repeated(values, _) | Self::Map(values, _) => values.iter().map(size).sum(),
        }
    }
}

impl Hash for FieldNode<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let mut hash = |value: &Value| match value {
            Value::Varint(number) => number.hash(state),
            Value::Fixed(bytes) | Value::Bytes(bytes) => bytes.hash(state),
        };
        match self {
            Self::Json(json) => hash(&Value::Bytes(json.as_bytes())),
            Self::Field(value, _) => hash(value),
            Self::Repeated(values, _) | Self::Map(values, _) => values.iter().for_each(hash),
        }
    }
}

fn json_members(json: &str) -> Result<NodeMap<'_>, Unreadable> {
    Ok(json::children(json)?.into_iter().map(|(name, value)| (name, FieldNode::Json(value))).collect())
}

fn message_members(bytes: &[u8], message: MessageSchema) -> Result<NodeMap<'_>, Unreadable> {
    // Each entry of a ConfigMap's data is a field here, but costs only 32 bytes until the map is opened.
    let most = MAX_CHILDREN.max(bytes.len() / 8);
    let mut found = Vec::with_capacity(24);
    protobuf::fields(bytes).take(most + 1).try_for_each(|field| field.map(|field| found.push(field)))?;
    found.sort_by_key(|(number, _)| *number);
    let count = found.chunk_by(|a, b| a.0 == b.0).count();
    if found.len() > most || count > MAX_CHILDREN {
        return Err(Unreadable::TooWide);
    }
    let mut known = message.fields().peekable();
    let (mut members, mut has_inlined) = (Vec::with_capacity(count), false);
    for run in found.chunk_by(|a, b| a.0 == b.0) {
        let Some(&(number, last)) = run.last() else { continue };
        let all = || run.iter().map(|(_, value)| *value).collect();
        while known.next_if(|(known, _)| *known < number).is_some() {}
        let Some((_, field)) = known.next_if(|(known, _)| *known == number) else {
            // The table is older than this field. One value is held as a list too, as that may be what it is.
            members.push((format!("#{number}").into(), FieldNode::Repeated(all(), Type::Scalar)));
            continue;
        };
        let node = match field.shape {
            Shape::One => FieldNode::Field(last, field.holds),
            Shape::List => FieldNode::Repeated(all(), field.holds),
            Shape::Map => FieldNode::Map(all(), field.holds),
        };
        if !field.name.is_empty() {
            members.push((field.name.into(), node));
        } else if let Opened::Object(inlined) = node.open()? {
            members.extend(inlined.into_sorted());
            has_inlined = true;
        }
    }
    // The numbers of unknown fields may repeat in an inlined message.
    Ok(if has_inlined { members.into_iter().collect() } else { ByName::distinct(members) })
}

fn map_entry(entry: Value<'_>, holds: Type) -> Result<(Cow<'_, str>, FieldNode<'_>), Unreadable> {
    let Value::Bytes(entry) = entry else { return Err(protobuf::Error::Malformed.into()) };
    let (mut key, mut value) = (Cow::Borrowed(""), Value::Bytes(&[]));
    for field in protobuf::fields(entry) {
        match field? {
            (1, Value::Bytes(bytes)) => key = String::from_utf8_lossy(bytes),
            (2, found) => value = found,
            _ => {}
        }
    }
    Ok((key, FieldNode::Field(value, holds)))
}
