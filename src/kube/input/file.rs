//! Reads a value from a file or from standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::Stored;

/// etcd's largest values, in `--hex` and UTF-16, are well under this.
const MAX_BYTES: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("the input is over 64 MiB, which no single value is")]
    TooLarge,
    #[error(transparent)]
    Content(#[from] super::Error),
}

pub(crate) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// What to call `path` in a message.
pub(crate) fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".to_owned() } else { path.display().to_string() }
}

pub(crate) fn read(path: &Path) -> Result<Stored, Error> {
    let source: Box<dyn Read> = if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    if source.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    Ok(super::read(&bytes)?)
}
