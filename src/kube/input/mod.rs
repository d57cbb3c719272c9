//! Gets a stored value out of whatever a person has: etcdctl's output in its several forms, base64, or a paste.

mod document;
pub(crate) mod file;
mod text;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use bytes::Bytes;

use crate::kube::key::printable_cut;
use crate::kube::value::{self, Envelope, PROTOBUF_MAGIC};
use crate::wire::protobuf::{self, Value};

/// Enough for base64 of etcdctl's JSON, which holds base64.
const MAX_LAYERS: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    #[error("the input is empty; etcdctl prints nothing for a key that does not exist")]
    Empty,
    #[error("etcdctl's output holds no key; the one asked for does not exist")]
    NoKey,
    #[error("there is a key but no value; leave out --keys-only")]
    NoValue,
    #[error("the input holds more than one value; give one at a time")]
    Several,
    #[error("the value is encrypted at rest ({0}), and only the apiserver can read it; ask that with kubectl")]
    Encrypted(&'static str),
    #[error("the value is CBOR, which levee does not decode")]
    Cbor,
    #[error("the text is not UTF-8; save it as that")]
    NotUtf8,
    #[error("the {0} is truncated")]
    Truncated(&'static str),
    #[error(
        "the protobuf value is damaged, as by a terminal, a shell variable or an editor; save it with `etcdctl get -w json`"
    )]
    Damaged,
    #[error("the {0} is not valid, or is truncated, at line {1}, column {2}")]
    Syntax(&'static str, usize, usize),
    #[error("the YAML stops without a line end, so its last field may be truncated; if it is whole, add one")]
    OpenEnded,
    #[error("the {0} has no `{1}`, so it is truncated or not a whole Kubernetes object")]
    Lacks(&'static str, &'static str),
    #[error("the range has bits set after its prefix, so it is truncated or mistyped")]
    OddRange,
    #[error(
        "this base64 holds no Kubernetes value; if it is a bitmap's `data`, give the whole value, which has the range"
    )]
    UnknownBase64,
    #[error(
        "unknown format: not a Kubernetes value as raw bytes, base64, JSON or YAML, nor the output of `etcdctl get` \
         (plain, --print-value-only, --hex or -w json)"
    )]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    /// Where the input names it. Safe to show.
    pub(crate) key: Option<String>,
    /// A whole protobuf value, or a JSON object made compact.
    pub(crate) value: Bytes,
}

/// What is under one layer of wrapping.
enum Peeled {
    Value(Vec<u8>),
    Layer { key: Option<Vec<u8>>, rest: Vec<u8> },
    Base64(Vec<u8>),
}

pub(crate) fn read(input: &[u8]) -> Result<Stored, Error> {
    let (mut key, mut rest, mut was_base64) = (None, input.to_vec(), false);
    for _ in 0..MAX_LAYERS {
        rest = match peel(&rest) {
            Ok(Peeled::Value(value)) => return Ok(Stored { key, value: value.into() }),
            Ok(Peeled::Layer { key: named, rest }) => {
                key = named.map(|key| printable_cut(&key, 1024).into_owned()).or(key);
                rest
            }
            Ok(Peeled::Base64(rest)) => {
                was_base64 = true;
                rest
            }
            Err(Error::Empty) if key.is_some() => return Err(Error::NoValue),
            Err(Error::Unknown | Error::Empty) if was_base64 => return Err(Error::UnknownBase64),
            Err(error) => return Err(error),
        };
    }
    Err(Error::Unknown)
}

fn peel(input: &[u8]) -> Result<Peeled, Error> {
    let input = input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(input);
    let bytes = input.trim_ascii_start();
    if let Some(message) = bytes.strip_prefix(PROTOBUF_MAGIC) {
        return Ok(Peeled::Value([PROTOBUF_MAGIC, whole_message(message)?].concat()));
    }
    match value::open(bytes) {
        Ok(Envelope::Encrypted { provider }) => return Err(Error::Encrypted(provider)),
        Ok(Envelope::Cbor) => return Err(Error::Cbor),
        _ if bytes.is_empty() => return Err(Error::Empty),
        _ if b"k8s:enc:".starts_with(bytes) || PROTOBUF_MAGIC.starts_with(bytes) => {
            return Err(Error::Truncated("value"));
        }
        _ if bytes.starts_with(b"k8s") => return Err(Error::Damaged),
        _ => {}
    }
    if let Some((key, rest)) = key_line(bytes) {
        return Ok(Peeled::Layer { key: Some(key.to_vec()), rest: rest.to_vec() });
    }

    let Some(text) = text::decode(input) else {
        // It may be cut in the middle of a character, or be followed by a binary value.
        return Err(match bytes.starts_with(b"{") {
            true => document::json(&String::from_utf8_lossy(bytes)).err().unwrap_or(Error::NotUtf8),
            false if memchr::memmem::find(bytes, b"apiVersion: ").is_some() => Error::NotUtf8,
            false => Error::Unknown,
        });
    };
    let text = text::undress(&text);
    if text.trim_start().starts_with('{') {
        document::json(text.trim())
    } else if key_line(text.as_bytes()).is_some() || text.starts_with("k8s") {
        Ok(Peeled::Layer { key: None, rest: text.into_bytes() })
    } else if let Some(bytes) = text::hex(&text) {
        bytes.map(split_joined_key)
    } else if let Some(bytes) = base64(text.trim().trim_matches(['"', '\''])) {
        bytes.map(Peeled::Base64)
    } else {
        document::yaml(&text)
    }
}

/// The envelope without the line end that etcdctl puts after it.
fn whole_message(message: &[u8]) -> Result<&[u8], Error> {
    let mut rest = message;
    // The fields are: type, object, and two that Kubernetes always writes empty.
    for number in 1..=4 {
        if number > 2 && rest.first() != Some(&(number << 3 | 2)) {
            // Without the empty ones, a last byte that is a line end may be etcdctl's, filling in for a lost one.
            if number == 3 && rest.is_empty() && message.ends_with(b"\n") {
                return Err(Error::Truncated("protobuf value"));
            }
            break;
        }
        match protobuf::fields(rest).next() {
            Some(Ok((found, Value::Bytes(bytes)))) if found == u32::from(number) => {
                rest.split_off_first();
                protobuf::varint(&mut rest).map_err(|_| Error::Damaged)?;
                rest = rest.get(bytes.len()..).unwrap_or_default();
            }
            None | Some(Err(protobuf::Error::Truncated)) if !rest.starts_with(b"\r\n") => {
                return Err(Error::Truncated("protobuf value"));
            }
            _ => return Err(Error::Damaged),
        }
    }
    match rest.trim_ascii() {
        [] => Ok(message.get(..message.len() - rest.len()).unwrap_or_default()),
        more if more.starts_with(b"/") || more.starts_with(PROTOBUF_MAGIC) => Err(Error::Several),
        _ => Err(Error::Damaged),
    }
}

/// Splits off the line on which etcdctl prints the key.
fn key_line(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (line, rest) = bytes.split_at(memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len()));
    let key = line.trim_ascii_end();
    let is_key = key.starts_with(b"/") && !key.contains(&b' ') && key.iter().skip(1).any(|byte| *byte == b'/');
    // A bitmap's base64 can start with slashes too.
    (is_key && !key.starts_with(b"//")).then_some((key, rest))
}

/// With `--hex` the key's line cannot be told from a wrapped one, but no key holds what a value starts with.
fn split_joined_key(mut bytes: Vec<u8>) -> Peeled {
    if !bytes.starts_with(b"/") {
        return Peeled::Layer { key: None, rest: bytes };
    }
    let starts: [&[u8]; 4] = [PROTOBUF_MAGIC, b"k8s:enc:", b"{", b"\xd9\xd9\xf7"];
    let start = starts.into_iter().filter_map(|start| memchr::memmem::find(&bytes, start)).min();
    match start {
        Some(start) => Peeled::Layer { rest: bytes.split_off(start), key: Some(bytes) },
        None => Peeled::Layer { key: None, rest: vec![0] },
    }
}

/// Absent if `text` does not look like base64.
fn base64(text: &str) -> Option<Result<Vec<u8>, Error>> {
    let joined: String = text.split_whitespace().collect();
    let is_words = text.lines().any(|line| line.split_whitespace().nth(1).is_some() && line.len() < 60);
    if is_words || joined.len() < 8 || !text::is_base64(&joined) {
        return None;
    }
    Some(STANDARD_PAD_INDIFFERENT.decode(&joined).map_err(|_| match joined.as_bytes() {
        // How `k8s` and `{` start.
        [b'a', b'z', b'h', b'z', ..] | [b'e', b'y' | b'w', ..] => Error::Truncated("base64"),
        _ => Error::Unknown,
    }))
}

#[cfg(test)]
mod tests;
