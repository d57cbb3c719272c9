//! Whole lines from a file that grows, is rotated or truncated, or does not exist yet.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// An event with both bodies of a large object is longer, and is skipped.
const MAX_LINE: u64 = 4 << 20;
/// Only recent events matter: of a longer backlog, at the start or later, only this much is read.
const MAX_BACKLOG: u64 = 16 << 20;

pub(super) struct Tail {
    path: PathBuf,
    file: Option<BufReader<File>>,
    /// The start of a line whose end has not been written yet.
    line: Vec<u8>,
    /// The start of this line was thrown away.
    skipping: bool,
}

impl Tail {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, file: None, line: Vec::new(), skipping: false }
    }

    /// Hands over the lines that were completed since the last call.
    pub(super) fn read(&mut self, each: &mut impl FnMut(&[u8])) -> io::Result<()> {
        // Asked first, so that a rotated file has had its last line by the time that it is read to its end.
        let named = fs::metadata(&self.path);
        self.read_open_file(each)?;
        let named = named?;
        if !named.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let open = self.file.as_ref().map(|file| file.get_ref().metadata()).transpose()?;
        if open.is_none_or(|open| (open.dev(), open.ino()) != (named.dev(), named.ino())) {
            self.file = Some(BufReader::with_capacity(64 << 10, File::open(&self.path)?));
            (self.line, self.skipping) = (Vec::new(), false);
            self.read_open_file(each)?;
        }
        Ok(())
    }

    fn read_open_file(&mut self, each: &mut impl FnMut(&[u8])) -> io::Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        let (end, position) = (file.get_ref().metadata()?.len(), file.stream_position()?);
        let start = if end < position { 0 } else { position }.max(end.saturating_sub(MAX_BACKLOG));
        if start != position {
            file.seek(SeekFrom::Start(start))?;
            (self.line, self.skipping) = (Vec::new(), start > 0);
        }
        let mut unread = file.take(end - start);
        while unread.by_ref().take(MAX_LINE - self.line.len() as u64).read_until(b'\n', &mut self.line)? > 0 {
            let whole = self.line.ends_with(b"\n");
            if whole && !self.skipping {
                each(&self.line);
            }
            if whole || self.line.len() as u64 == MAX_LINE {
                self.skipping = !whole;
                self.line.clear();
                self.line.shrink_to(64 << 10);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::path::Path;

    use proptest::prelude::*;

    use super::*;

    fn append(path: &Path, text: &str) {
        File::options().create(true).append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn lines(tail: &mut Tail) -> String {
        let mut all = Vec::new();
        tail.read(&mut |line| all.extend(line)).unwrap();
        String::from_utf8(all).unwrap()
    }

    #[test]
    fn follows_a_late_start_rotation_and_truncation() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("audit.log");
        let mut tail = Tail::new(path.clone());
        assert_eq!(tail.read(&mut |_| {}).unwrap_err().kind(), io::ErrorKind::NotFound);
        append(&path, "one\ntw");
        assert_eq!(lines(&mut tail), "one\n");
        append(&path, "o\ncut");
        fs::rename(&path, directory.path().join("old.log")).unwrap();
        append(&path, "three\n");
        assert_eq!(lines(&mut tail), "two\nthree\n");
        fs::write(&path, "4\n").unwrap();
        assert_eq!(lines(&mut tail), "4\n");
    }

    #[test]
    fn skips_a_long_backlog_and_a_long_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        append(file.path(), &format!("old\n{}\nnew\n", "x".repeat(MAX_BACKLOG as usize)));
        let mut tail = Tail::new(file.path().into());
        assert_eq!(lines(&mut tail), "new\n");
        append(file.path(), &format!("{}\nnext\n", "x".repeat(MAX_LINE as usize)));
        assert_eq!(lines(&mut tail), "next\n");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn lines_are_whole_however_they_are_written(pieces in prop::collection::vec("[ab\n]{0,6}", 0..8)) {
            let file = tempfile::NamedTempFile::new().unwrap();
            let (mut tail, mut read) = (Tail::new(file.path().into()), String::new());
            for piece in &pieces {
                append(file.path(), piece);
                read += &lines(&mut tail);
            }
            let written = pieces.concat();
            prop_assert_eq!(read, written.trim_end_matches(['a', 'b']));
        }
    }
}
