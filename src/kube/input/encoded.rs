//! Bytes written as text: base64, hexadecimal, and `hexdump -C`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;

use super::error::{Error, MAX_VALUE_BYTES};

pub(super) fn is_base64(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte))
}

/// Whether a line is base64 or hexadecimal, and not words.
pub(super) fn starts_encoded(line: &[u8]) -> bool {
    let word = line.split(|byte| *byte == b' ').next().unwrap_or_default();
    let is_long = word.len() >= if word == line { 8 } else { 32 };
    let is_hex = line.len() >= 4 && line.iter().all(|byte| byte.is_ascii_hexdigit() || b" \\x".contains(byte));
    is_hex || (is_long && word.split(|byte| b"\"'".contains(byte)).all(|part| part.is_empty() || is_base64(part)))
}

pub(super) fn decode(text: &str) -> Result<Vec<u8>, Error> {
    let joined: String = text.trim().trim_matches(['"', '\'']).split_whitespace().collect();
    let digits = joined.replace("\\x", "");
    let Some(mut bytes) = hex(digits.trim_end_matches('\\')) else {
        return STANDARD_PAD_INDIFFERENT.decode(&joined).map_err(|_| match joined.get(..2) {
            // How `k8s`, `{` and `/r` start.
            Some("az" | "ey" | "ew" | "L3") => Error::Truncated("base64"),
            _ => Error::Unknown,
        });
    };
    if digits.len() != bytes.len() * 2 {
        return Err(Error::Truncated("hexadecimal text"));
    }
    // With `--hex` the key's line cannot be told from a wrapped one, but no key holds what a value starts with.
    let starts: [&[u8]; 5] = [b"k8s\0", b"k8s:enc:", b"{", b"[", b"\xd9\xd9\xf7"];
    if let Some(start) = starts.into_iter().filter_map(|start| memchr::memmem::find(&bytes, start)).min()
        && joined.starts_with('\\')
    {
        bytes.insert(start, b'\n');
    }
    Ok(bytes)
}

/// Leaves out a last digit that has no partner.
pub(super) fn hex(digits: &str) -> Option<Vec<u8>> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    digits.as_bytes().as_chunks().0.iter().map(|[high, low]| Some((digit(high)? * 16 + digit(low)?) as u8)).collect()
}

pub(super) fn hexdump(text: &str) -> Result<Vec<u8>, Error> {
    let (mut bytes, mut repeats, damaged) = (Vec::new(), false, || Error::Damaged("hexdump"));
    for line in text.lines() {
        let mut words = line.split('|').next().unwrap_or_default().split_whitespace();
        let offset = match words.next() {
            None => continue,
            Some("*") => {
                repeats = bytes.len() >= 16;
                continue;
            }
            Some(offset) => usize::from_str_radix(offset, 16).map_err(|_| damaged())?,
        };
        // `*` stands for the line before it, again and again up to the next offset.
        while repeats && bytes.len() < offset.min(MAX_VALUE_BYTES) {
            bytes.extend_from_within(bytes.len() - 16..);
        }
        if offset != bytes.len() {
            return Err(if repeats && offset > MAX_VALUE_BYTES { Error::TooLarge } else { damaged() });
        }
        repeats = false;
        bytes.extend(hex(&words.collect::<String>()).ok_or_else(damaged)?);
    }
    Ok(bytes)
}
