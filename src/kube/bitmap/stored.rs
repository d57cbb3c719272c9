//! Finds the range and the data in a stored RangeAllocation.

use std::borrow::Cow;

use bytes::Bytes;
use serde::Deserialize;

use super::bits::Bits;
use super::error::Error;
use super::range::Range;
use crate::kube::value::{self, Envelope};
use crate::wire::protobuf;

pub(crate) const KIND: &str = "RangeAllocation";
/// How far into JSON the data may start and still be found without reading the rest.
const HEAD_BYTES: usize = 1024;
const DATA_STARTS: &[u8] = br#""data":""#;

#[derive(Deserialize)]
struct BitmapJson<'a> {
    kind: Option<String>,
    range: Option<String>,
    #[serde(borrow)]
    data: Option<Base64Text<'a>>,
}

/// serde borrows a `Cow` only where it is the whole field.
#[derive(Deserialize)]
struct Base64Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Reads all of a JSON value, but not its base64.
pub(super) fn parse(value: &Bytes) -> Result<(Range, Bits), Error> {
    match value::open(value)? {
        Envelope::Protobuf { kind: KIND, object, .. } => {
            let range = protobuf::bytes_field(object, 2)?.unwrap_or_default();
            let data = protobuf::bytes_field(object, 3)?.unwrap_or_default();
            Ok((String::from_utf8_lossy(range).parse()?, Bits::Raw(value.slice_ref(data))))
        }
        Envelope::Json(text) => {
            // serde's messages can quote the value.
            let json: BitmapJson = serde_json::from_slice(text).map_err(|error| match error.classify() {
                serde_json::error::Category::Eof => Error::TruncatedJson,
                _ => Error::Json,
            })?;
            if json.kind.as_ref().map_or(json.range.is_none(), |kind| kind != KIND) {
                return Err(Error::OtherKind);
            }
            let data = match json.data {
                None => Bytes::new(),
                Some(Base64Text(Cow::Borrowed(data))) => value.slice_ref(data.as_bytes()),
                Some(Base64Text(Cow::Owned(data))) => data.into(),
            };
            Ok((json.range.unwrap_or_default().parse()?, Bits::Base64(data)))
        }
        Envelope::Encrypted { .. } => Err(Error::Encrypted),
        Envelope::Protobuf { .. } | Envelope::Cbor | Envelope::Unknown => Err(Error::OtherKind),
    }
}

/// Reads only the two ends of large JSON laid out as the apiserver does it, with the data last.
/// That all between them is base64 is a guess, which decoding it confirms or refutes.
pub(super) fn skim(value: &Bytes) -> Option<(Range, Bits)> {
    let head = value.get(..HEAD_BYTES).filter(|head| head.starts_with(b"{"))?;
    let (head, rest) = value.split_at_checked(memchr::memmem::find(head, DATA_STARTS)? + DATA_STARTS.len())?;
    let data = rest.trim_ascii_end().strip_suffix(br#""}"#)?;
    if memchr::memchr(b'"', data.rchunks(HEAD_BYTES).next()?).is_some() {
        return None;
    }
    let without_data = [head, br#""}"#].concat();
    let json: BitmapJson = serde_json::from_slice(&without_data).ok()?;
    (json.kind? == KIND && json.data?.0.is_empty()).then_some(())?;
    Some((json.range?.parse().ok()?, Bits::Base64(value.slice_ref(data))))
}
