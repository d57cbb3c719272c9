//! Reads the named logs side by side, as one, with progress and complaints on stderr.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::progress::Progress;
use crate::audit::merge::Merge;
use crate::audit::reader::{self, AuditEntry, Reader};
use crate::cli::decode::{is_stdin, open};
use crate::cli::error::Failure;
use crate::cli::render::{format, safe};

/// Past this many, bad lines are only counted.
const MAX_COMPLAINTS: u64 = 10;
const LINES_BETWEEN_CLOCK_READS: u64 = 4096;

pub(crate) struct Scan {
    /// With the time of each one's first record, the earliest first.
    files: Vec<(Timestamp, PathBuf)>,
    progress: Progress,
    pub(crate) merge: Merge,
    pub(crate) first: Option<Timestamp>,
    pub(crate) unread_files: u64,
    pub(crate) records: u64,
    pub(crate) bad_lines: u64,
}

/// A log that is being read.
struct OpenLog<'a> {
    index: usize,
    name: String,
    reader: Reader<'a>,
    line: u64,
    /// The time of its last record that has a time.
    time: Timestamp,
}

impl Scan {
    pub(crate) fn new(paths: Vec<PathBuf>, show_progress: bool) -> Self {
        let (mut merge, mut files, mut seen) = (Merge::default(), Vec::new(), HashSet::new());
        // Two globs may name one file.
        for path in paths.into_iter().filter(|path| seen.insert(fs::canonicalize(path).unwrap_or(path.clone()))) {
            files.push((first_record(&path), path));
        }
        // A pipe can be looked at only once, so it is opened at the start.
        let start = |first: &Option<(Timestamp, _)>, path: &Path| match first {
            Some((time, _)) => *time,
            None if size(path).is_none() => Timestamp::MIN,
            None => Timestamp::MAX,
        };
        files.sort_by_key(|(first, path)| start(first, path));
        for (instance, is_start) in files.iter().filter_map(|(first, _)| first.as_ref()?.1.as_ref()) {
            merge.expect(instance, *is_start);
        }
        let progress = Progress::new(files.iter().map(|(_, path)| size(path)).sum(), show_progress);
        let files = files.into_iter().map(|(first, path)| (start(&first, &path), path)).collect();
        Self { files, progress, merge, first: None, unread_files: 0, records: 0, bad_lines: 0 }
    }

    /// The only input is a pipe, whose next record may be long in coming.
    pub(crate) fn is_live(&self) -> bool {
        matches!(&*self.files, [(_, only)] if size(only).is_none())
    }

    /// `visit` gets each record, its JSON, and its place in time. With `at_once`, none waits to be put in order.
    pub(crate) fn run(
        &mut self,
        at_once: bool,
        mut visit: impl FnMut(&AuditEntry<'_>, &str, Timestamp) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut pass_on = |merge: &mut Merge, now| {
            while let Some((time, json)) = merge.take(now) {
                reader::parse(json.as_bytes()).record.map_or(Ok(()), |(entry, json)| visit(&entry, json, time))?;
            }
            io::Result::Ok(())
        };
        let bytes_read = Cell::new(0);
        let mut unopened = self.files.clone().into_iter().enumerate().peekable();
        let mut logs: Vec<OpenLog<'_>> = Vec::new();
        loop {
            // Always reading from the log that is furthest behind keeps the records roughly in order.
            let behind = logs.iter().enumerate().map(|(at, log)| (log.time, at)).min();
            if let Some((index, (time, path))) =
                unopened.next_if(|(_, (first, _))| behind.is_none_or(|it| *first < it.0 || *first == Timestamp::MIN))
            {
                let name = if is_stdin(&path) { "stdin".into() } else { safe(&path.to_string_lossy()) };
                match open(&path).and_then(|input| Reader::new(CountingReader(input, &bytes_read))) {
                    Ok(reader) => logs.push(OpenLog { index, name, reader, line: 0, time }),
                    Err(error) => self.give_up(&format!("cannot read {name}: {error}")),
                }
                continue;
            }
            let Some((now, at)) = behind else { break };
            pass_on(&mut self.merge, (!at_once).then_some(now))?;
            let OpenLog { index, name, reader, line: number, time } = &mut logs[at];
            *number += 1;
            let line = reader.next_line().unwrap_or_else(|error| {
                self.give_up(&format!("{name}:{number}: cannot read further: {error}"));
                None
            });
            let Some(line) = line else {
                logs.remove(at);
                continue;
            };
            if let Some(flaw) = line.flaw {
                self.bad_lines += 1;
                if self.bad_lines <= MAX_COMPLAINTS {
                    self.progress.say(&format!("{name}:{number}: skipped: {flaw}"));
                }
            }
            if let Some((entry, json)) = line.record {
                self.records += 1;
                self.first = self.first.into_iter().chain(entry.time).min();
                *time = entry.time.unwrap_or(*time);
                if entry.is_restore() {
                    pass_on(&mut self.merge, None)?;
                }
                self.merge.add(*index, *time, &entry, json);
            }
            if number.is_multiple_of(LINES_BETWEEN_CLOCK_READS) {
                self.progress.show(bytes_read.get(), self.records);
            }
        }
        pass_on(&mut self.merge, None)?;
        if self.bad_lines > MAX_COMPLAINTS {
            self.progress.say(&format!("skipped {} in all", format::counted(self.bad_lines, "bad line")));
        }
        self.point_out_rotated_files();
        self.progress.erase();
        Ok(())
    }

    pub(crate) fn result(&self) -> Result<(), Failure> {
        if self.unread_files > 0 {
            Err(Failure::Failed(format!("{} could not be read in full", format::counted(self.unread_files, "file"))))
        } else if self.records == 0 && self.bad_lines > 0 {
            Err(Failure::Failed("found no records; expected what --audit-log writes: UTF-8, one object a line".into()))
        } else {
            Ok(())
        }
    }

    fn give_up(&mut self, message: &str) {
        self.unread_files += 1;
        self.progress.say(message);
    }

    fn point_out_rotated_files(&mut self) {
        if let [(_, only)] = self.files.as_slice()
            && ["1", "1.gz"].iter().any(|suffix| only.with_added_extension(suffix).exists())
        {
            let name = safe(&only.to_string_lossy());
            self.progress.say(&format!("{name} has rotated files; to read them too, name {name}*"));
        }
    }
}

/// Only of a regular file, which is also the only kind that can be read twice.
fn size(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().filter(|metadata| metadata.is_file() && !is_stdin(path)).map(|metadata| metadata.len())
}

/// Its time, its instance, and whether it is a start.
fn first_record(path: &Path) -> Option<(Timestamp, Option<(String, bool)>)> {
    size(path)?;
    let mut reader = Reader::new(File::open(path).ok()?).ok()?;
    (0..100).find_map(|_| {
        let (entry, _) = reader.next_line().ok()??.record?;
        Some((entry.time?, entry.instance.map(|instance| (instance, entry.record_type == "start"))))
    })
}

struct CountingReader<'a>(Box<dyn Read>, &'a Cell<u64>);

impl Read for CountingReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.set(self.1.get() + count as u64))
    }
}
