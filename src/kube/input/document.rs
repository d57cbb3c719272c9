//! JSON and YAML, brought to one spelling so that equal values are equal text.

use std::borrow::Cow;
use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::encoded::is_base64;
use super::error::{Error, MAX_VALUE_BYTES};
use super::paste::expect_end;
use crate::kube::{bitmap, fields};

/// As deep as Kubernetes' own decoder goes.
const MAX_JSON_DEPTH: usize = 10_000;
const MAX_YAML_DEPTH: usize = 1_000;
/// Each level that is sorted copies all that it holds.
const MAX_SORTED_DEPTH: usize = 128;
/// What web pages put in the place of spaces.
const NO_BREAK_SPACE: char = '\u{a0}';

/// Works on the text, because a tree of values can take seventy times its memory.
pub(super) fn json(text: &str) -> Result<String, Error> {
    // JSON needs no line breaks, so those that it trips on were put there by wrapping, with or without indentation.
    first_value(text).or_else(|error| {
        let joined = || first_value(&text.replace('\n', ""));
        let unindented = || first_value(&text.lines().map(str::trim).collect::<String>().replace(NO_BREAK_SPACE, " "));
        if matches!(error, Error::Syntax(..)) { joined().or_else(|_| unindented()).or(Err(error)) } else { Err(error) }
    })
}

fn first_value(text: &str) -> Result<String, Error> {
    let (json, rest) = split_value(text).map_err(|error| match error.is_eof() {
        true => Error::Truncated("JSON"),
        false => Error::Syntax("JSON", error.line(), error.column()),
    })?;
    let column = json.lines().last().map_or(0, str::len) + 1;
    expect_end(rest.as_bytes(), Error::Syntax("JSON", json.lines().count(), column))?;
    normalize(json)
}

fn split_value(text: &str) -> serde_json::Result<(&str, &str)> {
    let mut values = Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next().transpose().map(|_| text.split_at(values.byte_offset()))
}

/// Valid JSON without white space, with members in order, and with strings and numbers as serde spells them.
fn normalize(mut rest: &str) -> Result<String, Error> {
    // For each open object or list, where its children start in `out`.
    let (mut out, mut open) = (String::new(), Vec::<Vec<usize>>::new());
    while let Some(first) = rest.bytes().next() {
        let token;
        (token, rest) = match first {
            b'"' | b'-' | b'0'..=b'9' => split_value(rest).or(Err(Error::Unknown))?,
            _ => rest.split_at(1),
        };
        match first {
            b'{' | b'[' if open.len() == MAX_JSON_DEPTH => return Err(Error::TooDeep),
            b'{' | b'[' => open.push(vec![out.len() + 1]),
            b',' => open.last_mut().into_iter().for_each(|starts| starts.push(out.len() + 1)),
            b']' => _ = open.pop(),
            b'}' => open.pop().filter(|_| open.len() < MAX_SORTED_DEPTH).into_iter().for_each(|at| sort(&mut out, &at)),
            b' ' | b'\t' | b'\n' | b'\r' => continue,
            _ => {}
        }
        let varies =
            if first == b'"' { token.contains('\\') } else { token.len() > 1 && token.contains(['.', 'e', 'E']) };
        match varies.then(|| token.parse::<Value>()) {
            Some(Ok(value)) => out += &value.to_string(),
            _ => out += token,
        }
    }
    Ok(out)
}

/// Sorts by name the members that `out` ends with.
fn sort(out: &mut String, starts: &[usize]) {
    let ends = starts.iter().skip(1).map(|next| next - 1).chain([out.len()]);
    let mut members: Vec<_> = starts.iter().zip(ends).map(|(start, end)| &out[*start..end]).collect();
    members.sort_by_cached_key(|member| member.split("\":").next());
    let sorted = members.join(",");
    out.replace_range(starts[0].., &sorted);
}

/// YAML has no end mark, so it is taken only as a Kubernetes object, where a missing part can be noticed.
pub(super) fn yaml(text: &str) -> Result<String, Error> {
    let text = &text.replace(NO_BREAK_SPACE, " ");
    // Joins each line of nothing but base64 to the one before.
    let unwrapped = || -> String {
        text.lines()
            .map(str::trim_end)
            .flat_map(|line| [if is_base64(line.as_bytes()) { "" } else { "\n" }, line])
            .collect()
    };
    // kubectl leaves a commit hash such as 5e84729 unquoted, and the parser refuses it as too large a number.
    let quoted = || -> String {
        let quote = |line: &str| match line.trim_end().rsplit_once(": ").or(line.trim_end().rsplit_once("- ")) {
            Some((_, word)) if word.contains('e') && word.parse().is_ok_and(f64::is_infinite) => {
                line.replace(word, &format!("'{word}'"))
            }
            _ => line.to_owned(),
        };
        text.split_inclusive('\n').map(quote).collect()
    };
    let whole = match parse_yaml(text) {
        Err(error @ Error::Syntax(..)) => parse_yaml(&quoted()).or_else(|_| parse_yaml(&unwrapped())).or(Err(error))?,
        parsed => parsed?,
    };
    let json = normalize(&whole.to_string())?;
    let lacks = |names: [&'static str; 2]| names.into_iter().find(|name| whole.get(name).is_none()).map(Error::Lacks);
    let last = whole.as_object().and_then(|fields| fields.keys().next_back());
    let range = whole["range"].as_str().and_then(|range| range.parse::<IpNet>().ok());
    let refusal = match is_bitmap(&json) {
        // A bitmap that is cut means other addresses.
        true if last.is_some_and(|name| name == "data") && !text.ends_with(['\n', '=', '"', '\'']) => {
            Some(Error::OpenEnded)
        }
        true if range.is_some_and(|cidr| cidr != cidr.trunc()) => Some(Error::OddRange),
        true => lacks(["range", "data"]),
        false if whole.get("apiVersion").or(whole.get("kind")).is_none() => Some(Error::Unknown),
        false => ["kind", "metadata"].into_iter().find(|name| whole[name].is_null()).map(Error::Lacks),
    };
    refusal.map_or(Ok(json), Err)
}

fn parse_yaml(text: &str) -> Result<Value, Error> {
    let parse = || {
        let budget = serde_saphyr::budget! {
            max_depth: MAX_YAML_DEPTH, flow_nesting_limit: MAX_YAML_DEPTH, max_total_scalar_bytes: MAX_VALUE_BYTES,
            max_nodes: 1_000_000, max_events: 2_000_000, enforce_alias_anchor_ratio: false,
        };
        let options = serde_saphyr::options! {
            budget: budget, with_snippet: false, strict_booleans: true, leading_zero_numbers_as_strings: true,
        };
        let documents = serde_saphyr::from_str_multiple_with_options::<Value, Vec<_>>(text, options).map_err(
            |error| match error.location() {
                _ if error.budget_breach().is_some() || error.to_string().contains(" limit exceeded") => {
                    Error::YamlTooLarge
                }
                Some(at) => Error::Syntax("YAML", at.line() as usize, at.column() as usize),
                None => Error::Unknown,
            },
        )?;
        <[_; 1]>::try_from(documents).map(|[only]| only).or(Err(Error::Several))
    };
    // The parser recurses, with frames too large for the main thread's stack.
    let thread = std::thread::Builder::new().stack_size(64 << 20);
    std::thread::scope(|scope| thread.spawn_scoped(scope, parse).ok()?.join().ok()).ok_or(Error::YamlTooLarge)?
}

pub(super) type JsonMembers<'a> = BTreeMap<Cow<'a, str>, &'a str>;

pub(super) fn members(json: &str) -> JsonMembers<'_> {
    fields::json_children(json).into_iter().flatten().collect()
}

pub(super) fn items(json: &str) -> Option<Vec<&RawValue>> {
    serde_json::from_str(json).ok()
}

pub(super) fn text_of(json: Option<&&str>) -> Option<String> {
    serde_json::from_str(json?).ok()
}

/// People quote a bitmap as its range and data alone.
pub(crate) fn is_bitmap(json: &str) -> bool {
    let members = members(json);
    let is_bare = || {
        members.keys().all(|name| ["apiVersion", "data", "kind", "metadata", "range"].contains(&&**name))
            && ["range", "data"].iter().all(|name| text_of(members.get(*name)).is_some())
    };
    text_of(members.get("kind"))
        .filter(|kind| !kind.is_empty())
        .map_or_else(is_bare, |kind| kind.trim().eq_ignore_ascii_case(bitmap::KIND))
}

/// Takes an object out of a list of one, and the white space out of a bitmap.
pub(super) fn object(mut json: String) -> Result<String, Error> {
    let top = members(&json);
    // What kubectl prints when it is not given a name.
    if text_of(top.get("kind")).is_some_and(|kind| kind.ends_with("List"))
        && let Some(items) = top.get("items").and_then(|all| items(all))
    {
        let [only] = items[..] else { return Err(if items.is_empty() { Error::Empty } else { Error::Several }) };
        json = only.get().to_owned();
    }
    if !is_bitmap(&json) {
        return Ok(json);
    }
    let tidy = |(name, value): (Cow<str>, &str)| match &*name {
        "kind" => format!(r#""kind":"{}""#, bitmap::KIND),
        "range" | "data" if let Some(text) = text_of(Some(&value)) => {
            format!(r#""{name}":{}"#, Value::from(text.split_whitespace().collect::<String>()))
        }
        _ => format!("{}:{value}", Value::from(name)),
    };
    Ok(format!("{{{}}}", members(&json).into_iter().map(tidy).collect::<Vec<_>>().join(",")))
}
