//! Writes the table of protobuf field names, from the descriptors and Go struct tags inside kube-apiserver.
//!
//! `cargo run --example field_table -- KUBE_APISERVER... > src/kube/fields/table.txt`
//!
//! Give the oldest release first: later ones win, and earlier ones supply the kinds that were since removed.
//! `src/kube/fields/schema.rs` describes the format.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::io::{self, Read, Write};

use memchr::memmem;
use prost::Message as _;

/// The parts of `google/protobuf/descriptor.proto` that the table needs.
#[derive(prost::Message)]
struct File {
    #[prost(string, tag = "2")]
    package: String,
    #[prost(message, repeated, tag = "4")]
    messages: Vec<Message>,
}

#[derive(prost::Message)]
struct Message {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "2")]
    fields: Vec<Field>,
    /// Kubernetes nests nothing but the entries of maps.
    #[prost(message, repeated, tag = "3")]
    entries: Vec<Message>,
}

#[derive(prost::Message)]
struct Field {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint32, tag = "3")]
    number: u32,
    #[prost(uint32, tag = "4")]
    label: u32,
    #[prost(string, tag = "6")]
    type_name: String,
}

const REPEATED: u32 = 3;

/// Messages that JSON shows as one value, or as something opaque.
const SCALARS: [&str; 6] = ["Quantity", "IntOrString", "Duration", "RawExtension", "FieldsV1", "ExtraValue"];

/// A Go struct tag such as `json:"podIP,omitempty" protobuf:"bytes,6,opt,name=podIP"`.
struct Tag {
    /// Empty for a struct that JSON inlines.
    json: String,
    number: u32,
    /// Lower case, and preceded by whatever the binary holds before it.
    go_name: String,
}

/// By field number, the name and type in the table's notation; and the messages that they refer to.
#[derive(Default)]
struct Row {
    fields: BTreeMap<u32, String>,
    refers_to: Vec<String>,
    is_kind: bool,
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut rows = BTreeMap::new();
    for path in std::env::args().skip(1) {
        let binary = std::fs::read(&path).map_err(|error| format!("cannot read {path}: {error}"))?;
        let (files, tags) = (descriptors(&binary), tags(&binary));
        if files.is_empty() {
            return Err(format!("{path} holds no Kubernetes protobuf descriptors").into());
        }
        for file in &files {
            for message in &file.messages {
                let name = short_name(&format!("{}.{}", file.package, message.name));
                add_fields(rows.entry(name).or_default(), message, &tags);
            }
        }
    }
    if rows.is_empty() {
        return Err("usage: field_table KUBE_APISERVER...".into());
    }
    let mut out = io::stdout().lock();
    for (name, row) in reachable(&rows).into_iter().filter_map(|name| rows.get_key_value(name)) {
        let package = name.rsplit_once('.').map_or("", |(package, _)| package);
        let fields: String = row.fields.iter().map(|(number, field)| format!(" {number}={field}")).collect();
        writeln!(out, "{name}{}", fields.replace(&format!(":{package}."), ":"))?;
    }
    Ok(())
}

fn descriptors(binary: &[u8]) -> Vec<File> {
    let unzip = |start: usize| {
        let mut bytes = Vec::new();
        flate2::bufread::GzDecoder::new(&binary[start..]).read_to_end(&mut bytes).ok()?;
        File::decode(bytes.as_slice()).ok()
    };
    let wanted = |file: &File| file.package.starts_with("k8s.io.api.") || file.package.ends_with(".apis.meta.v1");
    memmem::find_iter(binary, b"\x1f\x8b\x08\0\0\0\0\0").filter_map(unzip).filter(wanted).collect()
}

fn tags(binary: &[u8]) -> Vec<Tag> {
    let parse = |start: usize| {
        // Go stores a field's name, then the tag's length (two bytes in older releases, and for long tags), then the tag.
        let (last, first) = (usize::from(binary[start - 1]), usize::from(binary[start - 2]));
        let (length, width) = match first {
            0 | 1 => (first << 8 | last, 2),
            0x80.. => (first & 0x7f | last << 7, 2),
            _ => (last, 1),
        };
        let text = str::from_utf8(binary.get(start..start + length)?).ok()?;
        let json = text.strip_prefix("json:\"")?.split(['"', ',']).next()?;
        let number = text.split_once("protobuf:\"")?.1.split([',', '"']).nth(1)?.parse().ok()?;
        let go_name = String::from_utf8_lossy(&binary[start - 64..start - width]).to_lowercase();
        Some(Tag { json: json.to_owned(), number, go_name })
    };
    memmem::find_iter(binary, b"json:\"").filter(|start| *start >= 64).filter_map(parse).collect()
}

fn add_fields(row: &mut Row, message: &Message, tags: &[Tag]) {
    for field in &message.fields {
        let entry = message.entries.iter().find(|entry| field.type_name.ends_with(&format!(".{}", entry.name)));
        let (shape, item) = match entry.and_then(|entry| entry.fields.last()) {
            Some(value) => ("{}", value),
            None if field.label == REPEATED => ("[]", field),
            None => ("", field),
        };
        let item = match item.type_name.rsplit('.').next().unwrap_or_default() {
            "Time" | "MicroTime" => ":time".to_owned(),
            name if name.is_empty() || SCALARS.contains(&name) => String::new(),
            _ => {
                row.refers_to.push(short_name(&item.type_name));
                format!(":{}", short_name(&item.type_name))
            }
        };
        row.is_kind |= item == ":meta.v1.ObjectMeta";
        let name = json_name(field, shape.is_empty() && !item.is_empty(), tags);
        row.fields.insert(field.number, format!("{name}{shape}{item}"));
    }
}

fn json_name<'a>(field: &'a Field, may_be_inline: bool, tags: &'a [Tag]) -> &'a str {
    let tags = || tags.iter().filter(|tag| tag.number == field.number);
    if tags().any(|tag| tag.json == field.name) {
        return &field.name;
    }
    // An embedded struct's field is named after its type.
    let names = [&field.name, field.type_name.rsplit('.').next().unwrap_or_default()];
    let names = names.map(|name| format!("{}{}", char::from(name.len() as u8), name.to_lowercase()));
    let own =
        |tag: &&Tag| tag.go_name.ends_with(&names[0]) || (tag.json.is_empty() && tag.go_name.ends_with(&names[1]));
    tags().filter(own).find(|tag| may_be_inline || !tag.json.is_empty()).map_or(&field.name, |tag| &tag.json)
}

/// `apps.v1.Deployment` for `.k8s.io.api.apps.v1.Deployment`.
fn short_name(full: &str) -> String {
    let parts: Vec<_> = full.split('.').collect();
    parts[parts.len().saturating_sub(3)..].join(".")
}

/// The kinds that can be stored and all that they hold, which leaves out lists and options.
fn reachable(rows: &BTreeMap<String, Row>) -> BTreeSet<&String> {
    let mut pending: Vec<_> = rows.iter().filter(|(_, row)| row.is_kind).map(|(name, _)| name).collect();
    let mut found = BTreeSet::new();
    while let Some(name) = pending.pop() {
        if found.insert(name) {
            pending.extend(rows.get(name).into_iter().flat_map(|row| &row.refers_to));
        }
    }
    found
}
