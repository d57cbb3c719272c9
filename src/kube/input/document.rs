//! JSON and YAML: a Kubernetes object, or etcdctl's `-w json` around one.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ipnet::IpNet;
use serde_json::error::Category;
use serde_json::{Map, Value};

use super::text::is_base64;
use super::{Error, Peeled};
use crate::kube::bitmap;

/// What web pages put in the place of spaces.
const NO_BREAK_SPACE: char = '\u{a0}';

pub(super) fn json(text: &str) -> Result<Peeled, Error> {
    // JSON needs no line breaks, so those that it trips on were put there by wrapping, with or without indentation.
    let whole = parse_json(text).or_else(|error| {
        let joined = || parse_json(&text.replace('\n', ""));
        let unindented = || parse_json(&text.lines().map(str::trim).collect::<String>().replace(NO_BREAK_SPACE, " "));
        match joined().or_else(|_| unindented()) {
            Err(Error::Syntax(..)) => Err(error),
            result => result,
        }
    })?;
    match whole {
        Value::Object(reply) if reply.contains_key("header") && !reply.contains_key("kind") => etcdctl_reply(&reply),
        Value::Object(pair) if pair.contains_key("mod_revision") => etcdctl_pair(&Value::Object(pair)),
        other => object(other, "JSON"),
    }
}

/// serde's own messages can quote the value.
fn parse_json(text: &str) -> Result<Value, Error> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next().ok_or(Error::Empty)?.map_err(|error| match error.classify() {
        Category::Eof => Error::Truncated("JSON"),
        _ => Error::Syntax("JSON", error.line(), error.column()),
    })?;
    let (read, rest) = text.split_at_checked(values.byte_offset()).unwrap_or_default();
    match rest.trim_start().bytes().next() {
        None => Ok(value),
        Some(b'{' | b'/') => Err(Error::Several),
        Some(_) if rest.trim_start().starts_with("k8s") => Err(Error::Several),
        Some(_) => Err(Error::Syntax("JSON", read.lines().count(), read.lines().last().map_or(0, str::len) + 1)),
    }
}

fn etcdctl_reply(reply: &Map<String, Value>) -> Result<Peeled, Error> {
    match reply.get("kvs").and_then(Value::as_array).map_or(&[][..], Vec::as_slice) {
        [] => Err(Error::NoKey),
        [pair] => etcdctl_pair(pair),
        _ => Err(Error::Several),
    }
}

fn etcdctl_pair(pair: &Value) -> Result<Peeled, Error> {
    let decoded = |name| {
        let text: String = pair.get(name).and_then(Value::as_str).ok_or(Error::NoValue)?.split_whitespace().collect();
        STANDARD.decode(text).map_err(|_| Error::Truncated("base64 in etcdctl's JSON"))
    };
    Ok(Peeled::Layer { key: decoded("key").ok(), rest: decoded("value")? })
}

pub(super) fn yaml(text: &str) -> Result<Peeled, Error> {
    if !text.lines().any(|line| ["apiVersion", "kind", "range"].iter().any(|name| line.starts_with(name))) {
        return Err(Error::Unknown);
    }
    let text = &text.replace(NO_BREAK_SPACE, " ");
    // A document marker with nothing after it is not a second value.
    let whole = parse_yaml(text.trim_end().strip_suffix("\n---").unwrap_or(text));
    let whole = whole.or_else(|error| parse_yaml(&unwrap_base64(text)).map_err(|_| error))?;

    // YAML that is cut anywhere is still YAML, and a bitmap that is cut means other addresses.
    if is_bitmap(&whole) && !text.ends_with('\n') {
        let last = whole.as_object().and_then(|fields| fields.iter().next_back());
        let sealed = text.trim_end().ends_with(['=', '"', '\'']);
        if last.is_some_and(|(name, _)| name == "data") && !sealed {
            return Err(Error::OpenEnded);
        }
    }
    object(whole, "YAML")
}

fn parse_yaml(text: &str) -> Result<Value, Error> {
    serde_norway::from_str(text).map_err(|error| match error.location() {
        Some(at) => Error::Syntax("YAML", at.line(), at.column()),
        None if error.to_string().contains("more than one document") => Error::Several,
        None => Error::Unknown,
    })
}

/// Joins each line of nothing but base64 to the one before.
fn unwrap_base64(text: &str) -> String {
    text.lines()
        .flat_map(|line| if is_base64(line.trim_end()) { ["", line.trim_end()] } else { ["\n", line] })
        .collect()
}

fn is_bitmap(object: &Value) -> bool {
    let is_named = |kind: &str| kind.trim().eq_ignore_ascii_case(bitmap::KIND);
    object.get("kind").map_or(object.get("range").is_some(), |kind| kind.as_str().is_some_and(is_named))
}

fn object(mut object: Value, format: &'static str) -> Result<Peeled, Error> {
    // What kubectl prints when it is not given a name.
    if object.get("kind").and_then(Value::as_str).is_some_and(|kind| kind.ends_with("List"))
        && let Some(Value::Array(items)) = object.get_mut("items").map(Value::take)
    {
        let [only] =
            <[Value; 1]>::try_from(items).map_err(|all| if all.is_empty() { Error::Empty } else { Error::Several })?;
        object = only;
    }
    if is_bitmap(&object) {
        tidy_bitmap(&mut object, format)?;
    } else if let Some(missing) =
        ["kind", "metadata"].into_iter().find(|name| object.get(name).is_none_or(Value::is_null))
    {
        return Err(if object.get("apiVersion").is_some() { Error::Lacks(format, missing) } else { Error::Unknown });
    }
    object.sort_all_objects();
    Ok(Peeled::Value(object.to_string().into_bytes()))
}

fn tidy_bitmap(bitmap: &mut Value, format: &'static str) -> Result<(), Error> {
    for name in ["range", "data"] {
        match bitmap.get_mut(name) {
            Some(Value::String(text)) => text.retain(|c| !c.is_whitespace()),
            // Whole JSON that leaves out the data has none.
            None if name == "data" && format == "JSON" => {}
            Some(Value::Null) if name == "data" => {}
            _ => return Err(Error::Lacks(format, name)),
        }
    }
    bitmap.get_mut("kind").into_iter().for_each(|kind| *kind = bitmap::KIND.into());
    let cidr = bitmap.get("range").and_then(Value::as_str).and_then(|range| range.parse::<IpNet>().ok());
    match cidr {
        Some(cidr) if format == "YAML" && cidr != cidr.trunc() => Err(Error::OddRange),
        _ => Ok(()),
    }
}
