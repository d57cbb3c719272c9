//! The envelope around a stored value: protobuf, JSON, CBOR or encrypted.

use crate::wire::protobuf::{self, bytes_field};

pub(crate) const PROTOBUF_MAGIC: &[u8] = b"k8s\0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Envelope<'a> {
    /// `object` is the message of that kind; its field 1 is the metadata.
    Protobuf {
        api_version: &'a str,
        kind: &'a str,
        object: &'a [u8],
    },
    /// Starts as a JSON object does; not validated.
    Json(&'a [u8]),
    Cbor,
    /// `provider` is `aescbc`, `kms` and so on, or `unknown`.
    Encrypted {
        provider: &'static str,
    },
    Unknown,
}

/// Costs the same for any size of value.
pub(crate) fn open(value: &[u8]) -> Result<Envelope<'_>, protobuf::Error> {
    if let Some(message) = value.strip_prefix(PROTOBUF_MAGIC) {
        return open_protobuf(message);
    }
    if let Some(rest) = value.strip_prefix(b"k8s:enc:") {
        let known = ["aescbc", "aesgcm", "secretbox", "kms"].into_iter().find(|name| rest.starts_with(name.as_bytes()));
        return Ok(Envelope::Encrypted { provider: known.unwrap_or("unknown") });
    }
    Ok(match value {
        [b'{', ..] => Envelope::Json(value),
        [0xd9, 0xd9, 0xf7, ..] => Envelope::Cbor,
        _ => Envelope::Unknown,
    })
}

fn open_protobuf(message: &[u8]) -> Result<Envelope<'_>, protobuf::Error> {
    let (type_meta, object) =
        bytes_field(message, 1)?.zip(bytes_field(message, 2)?).ok_or(protobuf::Error::Truncated)?;
    let text = |number| {
        let bytes = bytes_field(type_meta, number)?.unwrap_or_default();
        str::from_utf8(bytes).map_err(|_| protobuf::Error::Malformed)
    };
    Ok(Envelope::Protobuf { api_version: text(1)?, kind: text(2)?, object })
}
