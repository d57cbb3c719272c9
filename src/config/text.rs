//! Reads a small text file that a person wrote.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// As much as a ConfigMap or a Secret can hold.
const MAX_BYTES: u64 = 1 << 20;

/// Takes UTF-8, and UTF-16 with a byte-order mark. Bytes that are neither become U+FFFD.
pub(crate) fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(io::Error::other("it is over the limit of 1 MiB"));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
