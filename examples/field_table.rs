//! Brings the table of protobuf field names up to date. `scripts/update-field-table` runs it.
//!
//! `cargo run --example field_table -- TABLE SOURCES`
//!
//! `SOURCES` is a folder with the Go modules `k8s.io/api` and `k8s.io/apimachinery`. Numbers and types come from their
//! `generated.proto` files, and JSON names from the struct tags beside those. Kinds and fields that a release has
//! dropped stay in the table, since older clusters store them. `src/kube/fields/schema.rs` describes the format.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::error::Error;
use std::fs;
use std::path::Path;

/// Messages that JSON shows as one value, or as something opaque.
const SCALARS: [&str; 6] = ["Quantity", "IntOrString", "Duration", "RawExtension", "FieldsV1", "ExtraValue"];

/// By message and field number, the name and type in the table's notation, with the package always spelt out.
type Table = BTreeMap<String, BTreeMap<u32, String>>;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [file, sources] = &arguments[..] else { return Err("usage: field_table TABLE SOURCES".into()) };
    let mut table = parse_table(&fs::read_to_string(file).map_err(|error| format!("cannot read {file}: {error}"))?);
    if read_folder(sources.as_ref(), &mut table)? == 0 {
        return Err(format!("{sources} holds no generated.proto").into());
    }
    let line = |name: &str| {
        let fields: String = table[name].iter().map(|(number, field)| format!(" {number}={field}")).collect();
        format!("{name}{}\n", fields.replace(&format!(":{}.", package(name)), ":"))
    };
    Ok(fs::write(file, reachable(&table).into_iter().map(line).collect::<String>())?)
}

fn package(message: &str) -> &str {
    message.rsplit_once('.').map_or("", |(package, _)| package)
}

fn parse_table(text: &str) -> Table {
    let row = |line: &str| {
        let (name, fields) = line.split_once(' ').unwrap_or((line, ""));
        let field = |text: &str| {
            let (number, field) = text.split_once('=')?;
            let is_local = field.split_once(':').is_some_and(|(_, holds)| holds != "time" && !holds.contains('.'));
            let field = if is_local { field.replace(':', &format!(":{}.", package(name))) } else { field.into() };
            Some((number.parse().ok()?, field))
        };
        (name.to_owned(), fields.split(' ').filter_map(field).collect())
    };
    text.lines().map(row).collect()
}

/// Gives the number of `generated.proto` files in it and below it.
fn read_folder(folder: &Path, table: &mut Table) -> Result<usize, Box<dyn Error>> {
    let (mut found, mut go) = (0, String::new());
    for entry in fs::read_dir(folder).map_err(|error| format!("cannot read {}: {error}", folder.display()))? {
        let path = entry?.path();
        if path.is_dir() && !path.ends_with("testapigroup") && !path.ends_with("meta/v1beta1") {
            found += read_folder(&path, table)?;
        } else if path.extension().is_some_and(|extension| extension == "go") {
            go += &fs::read_to_string(path)?;
        }
    }
    if folder.join("generated.proto").exists() {
        add_messages(&fs::read_to_string(folder.join("generated.proto"))?, &json_names(&go), table);
        found += 1;
    }
    Ok(found)
}

/// By struct and field number, from tags such as `json:"podIP,omitempty" protobuf:"bytes,6,opt,name=podIP"`.
/// The name is empty for a struct that JSON inlines.
fn json_names(go: &str) -> HashMap<(&str, u32), &str> {
    let (mut names, mut within) = (HashMap::new(), "");
    for line in go.lines().map(str::trim).filter(|line| !line.starts_with("//")) {
        within = line.strip_prefix("type ").and_then(|rest| rest.split(' ').next()).unwrap_or(within);
        let tag = |name: &str, part| line.split_once(name)?.1.split([',', '"']).nth(part);
        if let (Some(name), Some(Ok(number))) = (tag("json:\"", 0), tag("protobuf:\"", 1).map(str::parse)) {
            names.insert((within, number), name);
        }
    }
    names
}

/// A program writes these files, with one declaration a line and no nesting.
fn add_messages(proto: &str, json: &HashMap<(&str, u32), &str>, table: &mut Table) {
    let (mut package, mut message) = ("", "");
    for line in proto.lines() {
        let words: Vec<_> = line.split([' ', ';', '<', '>', ',']).filter(|word| !word.is_empty()).collect();
        let (shape, holds, name, number) = match words[..] {
            ["package", name] => {
                package = name;
                continue;
            }
            ["message", name, "{"] => {
                message = name;
                table.entry(short_name(&format!("{package}.{message}"))).or_default();
                continue;
            }
            ["optional", holds, name, "=", number] => ("", holds, name, number),
            ["repeated", holds, name, "=", number] => ("[]", holds, name, number),
            ["map", _, holds, name, "=", number] => ("{}", holds, name, number),
            _ => continue,
        };
        let number = number.parse().unwrap_or_else(|_| panic!("no field number in: {line}"));
        let holds = match holds.rsplit('.').next().unwrap_or_default() {
            "Time" | "MicroTime" => ":time".to_owned(),
            last if SCALARS.contains(&last) || last.starts_with(char::is_lowercase) => String::new(),
            _ => format!(":{}", short_name(&format!("{package}.{holds}"))),
        };
        let may_be_inline = shape.is_empty() && !holds.is_empty();
        let in_json = json.get(&(message, number)).filter(|name| may_be_inline || !name.is_empty());
        let field = format!("{}{shape}{holds}", in_json.unwrap_or(&name));
        table.entry(short_name(&format!("{package}.{message}"))).or_default().insert(number, field);
    }
}

/// `apps.v1.Deployment` for `.k8s.io.api.apps.v1.Deployment`.
fn short_name(full: &str) -> String {
    let parts: Vec<_> = full.split('.').collect();
    parts[parts.len().saturating_sub(3)..].join(".")
}

/// The kinds that can be stored and all that they hold, which leaves out lists and options.
fn reachable(table: &Table) -> BTreeSet<&str> {
    let held =
        |name: &str| table[name].values().filter_map(|field| Some(field.split_once(':')?.1)).filter(|it| *it != "time");
    let kinds = table.keys().filter(|name| held(name).any(|holds| holds == "meta.v1.ObjectMeta"));
    let (mut pending, mut found): (Vec<_>, _) = (kinds.map(String::as_str).collect(), BTreeSet::new());
    while let Some(name) = pending.pop() {
        if found.insert(name) {
            pending.extend(held(name));
        }
    }
    found
}
