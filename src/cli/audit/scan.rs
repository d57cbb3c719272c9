//! Walks the named logs from oldest to newest, with progress and complaints on stderr.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::audit::reader::{AuditEntry, Reader};
use crate::cli::error::Failure;
use crate::cli::render::{format, safe};

/// Past this many, bad lines are only counted.
const MAX_COMPLAINTS: u64 = 10;
const LINES_BETWEEN_CLOCK_READS: u64 = 4096;

pub(super) struct Scan {
    files: Vec<PathBuf>,
    progress: Progress,
    unread_files: u64,
    pub(super) records: u64,
    pub(super) bad_lines: u64,
}

impl Scan {
    pub(super) fn new(mut files: Vec<PathBuf>, show_progress: bool) -> Self {
        // A glob puts audit.log before audit.log.1, and audit.log.10 before audit.log.2.
        if files.len() > 1 {
            files.sort_by_cached_key(|path| first_time(path).unwrap_or(Timestamp::MAX));
        }
        let progress = Progress::new(files.iter().map(|path| size(path)).sum(), show_progress);
        Self { files, progress, unread_files: 0, records: 0, bad_lines: 0 }
    }

    /// `visit` gets each record, its JSON, and whether it came from a pipe, whose next one may be long in coming.
    pub(super) fn run(
        &mut self,
        mut visit: impl FnMut(&AuditEntry<'_>, &str, bool) -> io::Result<()>,
    ) -> io::Result<()> {
        let bytes_read = Cell::new(0);
        for path in self.files.clone() {
            let name = if is_stdin(&path) { "stdin".into() } else { safe(&path.to_string_lossy()) };
            let live = size(&path).is_none();
            let mut reader = match open(&path).and_then(|input| Reader::new(Counting(input, &bytes_read))) {
                Ok(reader) => reader,
                Err(error) => {
                    self.give_up(&format!("cannot read {name}: {error}"));
                    continue;
                }
            };
            for number in 1u64.. {
                let line = match reader.next_line() {
                    Ok(Some(line)) => line,
                    Ok(None) => break,
                    Err(error) => {
                        self.give_up(&format!("{name}:{number}: cannot read further: {error}"));
                        break;
                    }
                };
                if let Some(flaw) = line.flaw {
                    self.bad_lines += 1;
                    if self.bad_lines <= MAX_COMPLAINTS {
                        self.progress.say(&format!("{name}:{number}: skipped: {flaw}"));
                    }
                }
                if let Some((entry, json)) = line.record {
                    self.records += 1;
                    visit(&entry, json, live)?;
                }
                if number.is_multiple_of(LINES_BETWEEN_CLOCK_READS) {
                    self.progress.show(bytes_read.get(), self.records);
                }
            }
        }
        if self.bad_lines > MAX_COMPLAINTS {
            self.progress.say(&format!("skipped {} in all", format::counted(self.bad_lines, "bad line")));
        }
        self.point_out_rotated_files();
        self.progress.erase();
        Ok(())
    }

    pub(super) fn verdict(&self) -> Result<(), Failure> {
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
        if let [only] = self.files.as_slice()
            && ["1", "1.gz"].iter().any(|suffix| only.with_added_extension(suffix).exists())
        {
            let name = safe(&only.to_string_lossy());
            self.progress.say(&format!("{name} has rotated files; to read them too, name {name}*"));
        }
    }
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if is_stdin(path) { Box::new(io::stdin().lock()) } else { Box::new(File::open(path)?) })
}

/// Only of a regular file, which is also the only kind that can be read twice.
fn size(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().filter(|metadata| metadata.is_file() && !is_stdin(path)).map(|metadata| metadata.len())
}

fn first_time(path: &Path) -> Option<Timestamp> {
    size(path)?;
    let mut reader = Reader::new(File::open(path).ok()?).ok()?;
    (0..100).find_map(|_| reader.next_line().ok()??.record?.0.time)
}

struct Counting<'a>(Box<dyn Read>, &'a Cell<u64>);

impl Read for Counting<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.set(self.1.get() + count as u64))
    }
}

/// One line that rewrites itself on a terminal, and an occasional line elsewhere.
struct Progress {
    total_bytes: Option<u64>,
    terminal: bool,
    due: Option<Instant>,
    on_screen: bool,
}

impl Progress {
    fn new(total_bytes: Option<u64>, wanted: bool) -> Self {
        let mut progress = Self { total_bytes, terminal: io::stderr().is_terminal(), due: None, on_screen: false };
        progress.due = wanted.then(|| Instant::now() + progress.interval());
        progress
    }

    fn interval(&self) -> Duration {
        Duration::from_millis(if self.terminal { 250 } else { 5000 })
    }

    fn show(&mut self, bytes: u64, records: u64) {
        if self.due.is_none_or(|due| Instant::now() < due) {
            return;
        }
        self.due = Some(Instant::now() + self.interval());
        let share = self.total_bytes.map_or_else(String::new, |total| {
            format!(" of {} ({}%)", format::bytes(total), (bytes * 100 / total.max(1)).min(100))
        });
        let text = format!("read {}{share}, {}", format::bytes(bytes), format::counted(records, "record"));
        if self.terminal {
            _ = write!(io::stderr(), "\r\x1b[K{text}");
            self.on_screen = true;
        } else {
            self.say(&text);
        }
    }

    fn say(&mut self, message: &str) {
        self.erase();
        _ = writeln!(io::stderr(), "levee: {message}");
    }

    fn erase(&mut self) {
        if std::mem::take(&mut self.on_screen) {
            _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
