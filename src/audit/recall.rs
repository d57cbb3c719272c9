//! Reads back what earlier runs left in the log: how the last one ended, and their findings.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Take};
use std::os::unix::fs::FileExt;
use std::path::Path;

use indexmap::IndexMap;
use jiff::{SignedDuration, Timestamp};
use memchr::memmem::Finder;

use super::reader::{self, MAX_LINE_BYTES};
use crate::model::{Finding, FindingState, Record, RecordBody};

const TAIL_BYTES: u64 = 256 << 10;
const MAX_FINDINGS: usize = 2000;
const RECENT: SignedDuration = SignedDuration::from_hours(24);

/// The log and its rotated files as they were before this run wrote to them, the oldest first.
pub(crate) struct EarlierLog(Vec<Take<File>>);

/// How the last run's records end.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LogEnd {
    pub(crate) time: Option<Timestamp>,
    pub(crate) revision: Option<i64>,
    /// There are records after the last `stop`.
    pub(crate) is_cut_short: bool,
}

impl EarlierLog {
    /// Empty unless the log is a file.
    pub(crate) fn open(path: &Path, backups: u32) -> Self {
        let open = |path: &Path| {
            let length = fs::metadata(path).ok().filter(fs::Metadata::is_file)?.len();
            Some(File::open(path).ok()?.take(length))
        };
        let Some(path) = fs::canonicalize(path).ok().filter(|_| Self::may_be_file(path)) else { return Self(vec![]) };
        let rotated = (1..=backups.min(16)).rev().map(|number| path.with_added_extension(number.to_string()));
        Self(rotated.chain([path.clone()]).filter_map(|path| open(&path)).collect())
    }

    pub(crate) fn may_be_file(path: &Path) -> bool {
        path != Path::new("-")
            && !["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|it| path.starts_with(it))
    }

    pub(crate) fn end(&self) -> LogEnd {
        let mut end = LogEnd::default();
        for file in self.0.iter().rev().take(2).rev() {
            let mut tail = vec![0; file.limit().min(TAIL_BYTES) as usize];
            _ = file.get_ref().read_exact_at(&mut tail, file.limit().saturating_sub(TAIL_BYTES));
            for (entry, _) in tail.split(|byte| *byte == b'\n').filter_map(|line| reader::parse(line).record) {
                end = LogEnd {
                    time: entry.time.or(end.time),
                    revision: entry.revision.or(end.revision).filter(|_| !entry.is_restore()),
                    // A levee from before there were `stop` records names no instance.
                    is_cut_short: entry.record_type != "stop" && entry.instance.is_some(),
                };
            }
        }
        end
    }

    /// The recent findings, the oldest first, each with whether the log leaves it open. Open ones last until `end`.
    pub(crate) fn findings(self, end: Option<Timestamp>, now: Timestamp) -> Vec<(Finding, bool)> {
        let (finding, minute) = (Finder::new(r#""type":"finding""#), Finder::new(r#""open":{"#));
        let (mut found, mut line) = (IndexMap::<_, (Finding, bool)>::new(), Vec::new());
        for file in self.0 {
            let mut lines = BufReader::with_capacity(128 << 10, file);
            while lines.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
                // Searching is far cheaper than parsing every line.
                let is_wanted = finding.find(&line).or_else(|| minute.find(&line)).is_some();
                let record = is_wanted.then(|| {
                    reader::redact(&mut line);
                    serde_json::from_slice::<Record>(&line).ok()
                });
                match record.flatten().map(|record| (record.time, record.body)) {
                    Some((time, RecordBody::Finding(record))) if record.since.is_some() => {
                        let is_open = record.state == FindingState::Open;
                        let until = if is_open { end } else { record.until.or(time) };
                        let it = Finding { until, ..Finding::from(*record) };
                        let name =
                            (it.kind.clone(), it.resource.clone(), it.namespace.clone(), it.key.clone(), it.since);
                        found.shift_remove(&name);
                        found.insert(name, (it, is_open));
                        if found.len() > MAX_FINDINGS {
                            found.shift_remove_index(found.values().position(|(_, is_open)| !is_open).unwrap_or(0));
                        }
                    }
                    Some((_, RecordBody::Minute(minute))) => {
                        for (it, _) in found.values_mut().filter(|(_, is_open)| *is_open) {
                            it.totals = minute.open.get(&it.id).copied().or(it.totals);
                        }
                    }
                    _ => {}
                }
                line.clear();
            }
        }
        let is_recent = |it: &Finding| it.until.is_some_and(|until| now.duration_since(until) < RECENT);
        let mut found: Vec<_> = found.into_values().filter(|(it, is_open)| *is_open || is_recent(it)).collect();
        found.sort_by_key(|(it, _)| it.until);
        found
    }
}
