//! Gets a stored value out of whatever a person has: etcdctl's output in its several forms, a dump, or a paste.

mod document;
mod encoded;
mod error;
mod etcdctl;
mod paste;
#[cfg(test)]
mod tests;

use bytes::Bytes;

pub(crate) use self::document::is_bitmap;
use self::error::{Error, MAX_VALUE_BYTES};
use self::paste::Paste;
use crate::kube::key;
use crate::kube::value::{self, Envelope, PROTOBUF_MAGIC};
use crate::wire::protobuf::{self, Value};

/// Enough for base64 of a hexdump of etcdctl's JSON.
const MAX_LAYERS: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    /// Where the input names it. Safe to show.
    pub(crate) key: Option<String>,
    /// A whole protobuf value, or JSON made compact.
    pub(crate) value: Bytes,
}

/// What is under one layer of wrapping.
enum Peeled {
    Value(Vec<u8>),
    Reply(etcdctl::KeyValue),
    Decoded(Vec<u8>),
}

pub(crate) fn read(input: &[u8]) -> Result<Stored, Error> {
    // PowerShell's `>` writes UTF-16. Without its byte-order mark the input stays bytes, since it may be protobuf.
    let mut rest = match encoding_rs::Encoding::for_bom(input) {
        Some((encoding, _)) if encoding != encoding_rs::UTF_8 => encoding.decode(input).0.into_owned().into_bytes(),
        bom => input[bom.map_or(0, |(_, length)| length)..].to_vec(),
    };
    let (mut key, mut was_encoded) = (None, false);
    for _ in 0..MAX_LAYERS {
        match peel(&rest, &mut key) {
            Ok(Peeled::Value(value)) if value.len() > MAX_VALUE_BYTES => return Err(Error::TooLarge),
            Ok(Peeled::Value(value)) => return Ok(Stored { key, value: value.into() }),
            Ok(Peeled::Reply((name, value))) => (key, rest) = (Some(key::shown(&name)), value),
            Ok(Peeled::Decoded(bytes)) => (was_encoded, rest) = (true, bytes),
            Err(Error::Empty) if key.is_some() && rest.trim_ascii().is_empty() => return Err(Error::NoValue),
            Err(Error::Unknown) if was_encoded && key.is_none() => return Err(Error::UnknownBase64),
            Err(error) => return Err(error),
        }
    }
    Err(Error::Unknown)
}

fn peel(input: &[u8], key: &mut Option<String>) -> Result<Peeled, Error> {
    // A RangeResponse starts with its header, and that with the cluster's ID.
    if let [b'\n', _, 0x08, ..] = input {
        return etcdctl::protobuf(input).map(Peeled::Reply);
    }
    let mut paste = Paste::find(input, paste::starts_value)?;
    let is_encoded = paste.body.is_empty();
    if is_encoded {
        paste = Paste::find(input, encoded::starts_encoded)?;
    }
    *key = key.take().or(paste.key.map(key::shown));
    match (paste.body, value::open(paste.body)) {
        ([], _) if input.trim_ascii().is_empty() => return Err(Error::Empty),
        ([], _) if paste.key.is_some_and(|key| input.trim_ascii_end().ends_with(key)) => return Err(Error::NoValue),
        ([], _) => return Err(Error::Unknown),
        (_, Ok(Envelope::Encrypted { provider })) => return Err(Error::Encrypted(provider)),
        (_, Ok(Envelope::Cbor)) => return Err(Error::Cbor),
        (body, _) if body.starts_with(b"k8s") => return whole_message(body).map(|value| Peeled::Value(value.to_vec())),
        _ => {}
    }
    let text = paste.text();
    let trimmed = paste::without_last_prompt(&text);
    let json = match paste.body {
        body if body.starts_with(b"00000000 ") => return encoded::hexdump(trimmed).map(Peeled::Decoded),
        [b'"', ..] if text.contains("Revision\"") => return etcdctl::fields(&text).map(Peeled::Reply),
        [b'"', ..] => return encoded::decode(trimmed).map(Peeled::Decoded),
        _ if is_encoded => return encoded::decode(trimmed).map(Peeled::Decoded),
        _ if text.bytes().filter(|byte| *byte > b' ').nth(MAX_VALUE_BYTES).is_some() => return Err(Error::TooLarge),
        [b'{' | b'[', ..] => document::json(&text),
        _ => document::yaml(trimmed),
    };
    if json != Err(Error::Several) && str::from_utf8(paste.body).is_err() {
        return Err(Error::NotUtf8);
    }
    let json = json?;
    match etcdctl::json(&json) {
        Some(reply) => reply.map(Peeled::Reply),
        None => document::object(json).map(|json| Peeled::Value(json.into_bytes())),
    }
}

/// A protobuf value without what was printed after it.
fn whole_message(body: &[u8]) -> Result<&[u8], Error> {
    let (truncated, damaged) = (Error::Truncated("protobuf value"), Error::Damaged("protobuf value"));
    let Some(mut rest) = body.strip_prefix(PROTOBUF_MAGIC).filter(|rest| !rest.starts_with(b"\r\n")) else {
        return Err(if body.len() <= 8 { truncated } else { damaged });
    };
    // The envelope's fields are the type, the object, and two that Kubernetes always writes empty.
    for number in 1..=4 {
        match protobuf::fields(rest).next() {
            Some(Ok((found, Value::Bytes(bytes)))) if found == number => {
                rest = &rest[rest.len().min(1 + prost::length_delimiter_len(bytes.len()) + bytes.len())..];
            }
            // Without the empty ones, a last line end may be etcdctl's, filling in for a byte that was lost.
            None if number == 3 && body.ends_with(b"\n") => return Err(truncated),
            _ if number > 2 && rest.trim_ascii().is_empty() => break,
            None | Some(Err(protobuf::Error::Truncated)) if number <= 2 => return Err(truncated),
            _ => {
                return paste::expect_end(rest, if rest.len() <= 2 { truncated } else { damaged.clone() })
                    .and(Err(damaged));
            }
        }
    }
    paste::expect_end(rest, damaged).map(|()| &body[..body.len() - rest.len()])
}
