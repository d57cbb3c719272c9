//! The file, pipe or stdout that takes the lines, and its rotation.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::config::audit::AuditSettings;

/// A pipe takes this much whole or not at all, so a worker that is killed leaves no half line in it.
const PIPE_BUF: usize = 4096;

pub(super) struct Sink {
    path: PathBuf,
    limits: AuditSettings,
    file: Option<File>,
    /// The last line was cut short, so the next must not be joined to it.
    torn: bool,
}

impl Sink {
    pub(super) fn new(path: &Path, limits: &AuditSettings) -> Self {
        Self { path: path.into(), limits: limits.clone(), file: None, torn: false }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Opening a named pipe waits for its reader.
    pub(super) fn may_block_on_open(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|metadata| metadata.file_type().is_fifo())
    }

    /// Writes whole lines. After an error, `lines` holds those that were not written in full.
    pub(super) fn write(&mut self, lines: &mut &[u8]) -> io::Result<()> {
        loop {
            let (room, may_rotate) = self.open()?;
            if lines.is_empty() {
                return Ok(());
            }
            // As many whole lines as fit. One that is too long even for an empty file or a pipe goes alone.
            let end = memchr::memrchr(b'\n', &lines[..room.min(lines.len())])
                .or_else(|| memchr::memchr(b'\n', lines).filter(|_| !may_rotate));
            match end {
                Some(end) => self.write_head(lines, end + 1)?,
                None => self.rotate()?,
            }
        }
    }

    fn write_head(&mut self, lines: &mut &[u8], length: usize) -> io::Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        if self.torn {
            file.write_all(b"\n")?;
            self.torn = false;
        }
        let mut written = 0;
        let mut result = Ok(());
        while written < length && result.is_ok() {
            match file.write(&lines[written..length]) {
                Ok(0) => result = Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => written += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => result = Err(error),
            }
        }
        let whole = memchr::memrchr(b'\n', &lines[..written]).map_or(0, |end| end + 1);
        self.torn = whole < written;
        *lines = &lines[whole..];
        result
    }

    /// Opens the path, and does so again if something else has moved or deleted the file.
    /// Gives the most bytes that one write may have, and whether rotating would make room for more.
    fn open(&mut self) -> io::Result<(usize, bool)> {
        if self.path == Path::new("-") {
            // A descriptor of our own: std's lock on stdout would let a stalled pipe block the exit.
            if self.file.is_none() {
                self.file = Some(io::stdout().as_fd().try_clone_to_owned()?.into());
            }
            return Ok((PIPE_BUF, false));
        }
        let held = self.file.as_ref().and_then(|file| file.metadata().ok());
        let metadata = match held.filter(|held| leads_to(&self.path, held)) {
            Some(metadata) => metadata,
            None => {
                self.file = None;
                let file = File::options().append(true).create(true).mode(0o600).open(&self.path)?;
                let metadata = self.file.insert(file).metadata()?;
                self.torn = metadata.is_file() && ends_mid_line(&self.path, metadata.len());
                metadata
            }
        };
        if !metadata.is_file() || is_standard_stream(&metadata) {
            return Ok((PIPE_BUF, false));
        }
        let left = self.limits.max_size.0.saturating_sub(metadata.len() + u64::from(self.torn));
        Ok((usize::try_from(left).unwrap_or(usize::MAX), metadata.len() > 0))
    }

    fn rotate(&mut self) -> io::Result<()> {
        // Through a symbolic link, it is the target that rotates.
        let path = fs::canonicalize(&self.path)?;
        let numbered = |number: u32| path.with_added_extension(number.to_string());
        // Shifting only up to the first free number means that a retry after a failure discards nothing more.
        let free = (1..self.limits.max_backups).find(|&number| !numbered(number).exists());
        for number in (1..free.unwrap_or(self.limits.max_backups)).rev() {
            fs::rename(numbered(number), numbered(number + 1))?;
        }
        fs::rename(&path, numbered(1))
    }
}

fn leads_to(path: impl AsRef<Path>, file: &fs::Metadata) -> bool {
    fs::metadata(path).is_ok_and(|named| (named.dev(), named.ino()) == (file.dev(), file.ino()))
}

/// A link to /dev/stdout follows the file when that is renamed, so rotating it would never end.
fn is_standard_stream(file: &fs::Metadata) -> bool {
    leads_to("/dev/stdout", file) || leads_to("/dev/stderr", file)
}

fn ends_mid_line(path: &Path, length: u64) -> bool {
    let mut last = [0];
    length > 0 && File::open(path).and_then(|file| file.read_exact_at(&mut last, length - 1)).is_ok() && last != *b"\n"
}
