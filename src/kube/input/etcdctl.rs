//! The forms of `etcdctl get` that wrap the key and the value: `-w json`, `-w fields` and `-w protobuf`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::document::{JsonMembers, items, members, text_of};
use super::encoded::hex;
use super::error::Error;
use crate::wire::protobuf::{self, Value};

pub(super) type KeyValue = (Vec<u8>, Vec<u8>);

/// Absent if `json` is neither a reply nor one entry of its `kvs`.
pub(super) fn json(json: &str) -> Option<Result<KeyValue, Error>> {
    let top = members(json);
    let entry = match top.get("header") {
        Some(header) if members(header).contains_key("revision") && !top.contains_key("kind") => {
            sole(top.get("kvs").and_then(|all| items(all)).unwrap_or_default()).map(|one| members(one.get()))
        }
        _ if top.contains_key("mod_revision") && top.contains_key("key") => Ok(top),
        _ => return None,
    };
    let decode = |entry: &JsonMembers, name| {
        let text: String = text_of(entry.get(name)).unwrap_or_default().split_whitespace().collect();
        STANDARD.decode(text).or(Err(Error::Truncated("base64 in the JSON")))
    };
    Some(entry.and_then(|entry| Ok((decode(&entry, "key")?, decode(&entry, "value")?))))
}

pub(super) fn fields(text: &str) -> Result<KeyValue, Error> {
    // A line break inside a quoted string was put there by wrapping.
    let text = text.replace('\n', "").replace('\u{a0}', " ");
    let field = |label| unquote(sole(text.split(label).skip(1))?).ok_or(Error::Truncated("output of -w fields"));
    Ok((field(r#""Key" : ""#)?, field(r#""Value" : ""#)?))
}

/// Reads a string as Go's `%q` writes it, up to its closing quote.
fn unquote(mut rest: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        let (plain, special) = rest.split_at(rest.find(['"', '\\'])?);
        bytes.extend(plain.bytes());
        let Some(escape) = special.strip_prefix('\\') else { return Some(bytes) };
        let (letter, after) = escape.split_at_checked(1)?;
        // 2, 4 or 8 digits follow these letters.
        let digits;
        (digits, rest) = after.split_at_checked("xuU".find(letter).map_or(0, |at| 2 << at))?;
        match letter {
            "x" => bytes.extend(hex(digits)?),
            "u" | "U" => bytes.extend(char::from_u32(u32::from_str_radix(digits, 16).ok()?)?.to_string().bytes()),
            _ => bytes.push(b"\x07\x08\x0c\n\r\t\x0b\\\""["abfnrtv\\\"".find(letter)?]),
        }
    }
}

/// Reads a `RangeResponse`.
pub(super) fn protobuf(reply: &[u8]) -> Result<KeyValue, Error> {
    let cause = |error| match error {
        protobuf::Error::Truncated => Error::Truncated("output of -w protobuf"),
        protobuf::Error::Malformed => Error::Damaged("output of -w protobuf"),
    };
    protobuf::fields(reply).try_for_each(|field| field.map(drop)).map_err(cause)?;
    let entry = sole(protobuf::fields(reply).filter_map(|field| match field {
        Ok((2, Value::Bytes(entry))) => Some(entry),
        _ => None,
    }))?;
    let field = |number| protobuf::bytes_field(entry, number).map(|bytes| bytes.unwrap_or_default().to_vec());
    Ok((field(1).map_err(cause)?, field(5).map_err(cause)?))
}

fn sole<T>(entries: impl IntoIterator<Item = T>) -> Result<T, Error> {
    let mut entries = entries.into_iter();
    let first = entries.next().ok_or(Error::NoKey)?;
    entries.next().map_or(Ok(first), |_| Err(Error::Several))
}
