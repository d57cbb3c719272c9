//! Reads audit logs of any size a line at a time, whatever state they are in.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read};
use std::sync::LazyLock;

use flate2::bufread::MultiGzDecoder;
use jiff::Timestamp;
use memchr::memmem;
use serde::Deserialize;

use crate::kube::key::{CREDENTIALS, REDACTED};
use crate::model::{AUDIT_FORMAT, MinuteRow, Totals, WriteCounts};

/// Far more than any record; a longer line is skipped without being held.
pub(super) const MAX_LINE_BYTES: u64 = 1 << 20;
const BUFFER_BYTES: usize = 128 << 10;

#[derive(Debug, Default, Deserialize)]
pub(crate) struct EvidenceEntry {
    /// Where most of the keys of a finding about many are.
    pub(crate) main_namespace: Option<String>,
}

/// A record of any type. Unlike [`crate::model::Record`] it borrows from its line, and takes types and
/// outcomes that a later levee may add. What is absent is empty.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct AuditEntry<'a> {
    v: u32,
    #[serde(borrow, rename = "type")]
    pub(crate) record_type: Cow<'a, str>,
    pub(crate) time: Option<Timestamp>,
    pub(crate) key: Option<String>,
    #[serde(borrow)]
    pub(crate) resource: Cow<'a, str>,
    #[serde(borrow)]
    pub(crate) operation: Cow<'a, str>,
    #[serde(borrow)]
    pub(crate) outcome: Cow<'a, str>,
    #[serde(borrow)]
    pub(crate) source: Cow<'a, str>,
    pub(crate) value_bytes: u64,
    pub(crate) rule: Option<String>,
    pub(crate) mode: Option<String>,
    pub(crate) delayed_ms: Option<f64>,
    /// Absent in logs from before every rule was recorded.
    pub(crate) limits: Option<Vec<RuleEntry>>,
    pub(crate) fields: Vec<String>,
    pub(crate) writer: Option<String>,
    pub(crate) allocated: Vec<String>,
    pub(crate) allocated_total: Option<u64>,
    pub(crate) released: Vec<String>,
    pub(crate) released_total: Option<u64>,
    pub(crate) note: Option<String>,
    pub(crate) count: u64,
    pub(crate) bytes: u64,
    pub(crate) limited: u64,
    pub(crate) reason: Option<String>,
    pub(crate) kind: Option<String>,
    pub(crate) state: Option<String>,
    pub(crate) silenced: bool,
    pub(crate) summary: Option<String>,
    pub(crate) evidence: EvidenceEntry,
    pub(crate) event: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) error: Option<String>,
    pub(crate) instance: Option<String>,
    pub(crate) revision: Option<i64>,
    pub(crate) range_end: Option<String>,
    pub(crate) deleted: Option<u64>,
    pub(crate) lease: Option<String>,
    pub(crate) last_key: Option<String>,
    pub(crate) keys: Vec<String>,
    pub(crate) leased: bool,
    pub(crate) late: bool,
    pub(crate) user: Option<String>,
    pub(crate) user_agent: Option<String>,
    pub(crate) pod: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) writers: Vec<String>,
    pub(crate) since: Option<Timestamp>,
    pub(crate) until: Option<Timestamp>,
    pub(crate) target: Option<String>,
    pub(crate) by: Option<String>,
    pub(crate) interrupted: bool,
    pub(crate) rows: Vec<MinuteRow>,
    pub(crate) open: BTreeMap<String, Totals>,
    pub(crate) resumes: bool,
    /// Never in a log. Merging logs sets it on a commit that none of their proxies carried.
    pub(crate) direct: bool,
}

impl AuditEntry<'_> {
    /// Revisions before and after this record belong to different histories.
    pub(crate) fn is_restore(&self) -> bool {
        self.record_type == "gap" && self.reason.as_ref().is_some_and(|reason| reason.starts_with("etcd was restored"))
    }

    /// The writes that a `write` or `summary` record stands for.
    pub(crate) fn write_counts(&self) -> Option<WriteCounts> {
        let (writes, bytes, limited) = match &*self.record_type {
            "write" => (1, self.value_bytes, self.rule.is_some().into()),
            "summary" => (self.count, self.bytes, self.limited),
            _ => return None,
        };
        let only_if = |outcome, amount| if self.outcome == outcome { amount } else { 0 };
        let (committed, conflicts) = (only_if("committed", writes), only_if("conflict", writes));
        Some(WriteCounts { writes, committed, bytes: only_if("committed", bytes), conflicts, limited })
    }
}

/// One rule's part in a record: a `decision` in a write, or counts in a summary.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct RuleEntry {
    pub(crate) rule: String,
    pub(crate) mode: String,
    pub(crate) decision: String,
    pub(crate) delayed_ms: Option<f64>,
    pub(crate) delayed: u64,
    pub(crate) refused: u64,
}

/// What is wrong with a line. Never quotes it: the file may not be an audit log at all.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("a torn line")]
    Torn,
    #[error("not a levee audit record")]
    Foreign,
    #[error("a record of format {0}, which this levee does not know")]
    Format(u32),
    #[error("a line of over 1 MiB")]
    TooLong,
}

/// A torn line that ran into the next record has both a flaw and a record; a blank one has neither, nor
/// has a line of levee's own log.
#[derive(Debug, Default)]
pub(crate) struct AuditLine<'a> {
    /// With its JSON text.
    pub(crate) record: Option<(AuditEntry<'a>, &'a str)>,
    pub(crate) flaw: Option<Flaw>,
}

pub(crate) struct Reader<'a> {
    input: Box<dyn BufRead + 'a>,
    line: Vec<u8>,
}

impl<'a> Reader<'a> {
    /// Recognises gzip by its first bytes, not by the name of the file.
    pub(crate) fn new(mut input: impl Read + 'a) -> io::Result<Self> {
        let mut magic = Vec::new();
        input.by_ref().take(2).read_to_end(&mut magic)?;
        let gzipped = magic == [0x1f, 0x8b];
        let input = BufReader::with_capacity(BUFFER_BYTES, io::Cursor::new(magic).chain(input));
        let input: Box<dyn BufRead> = match gzipped {
            true => Box::new(BufReader::with_capacity(BUFFER_BYTES, MultiGzDecoder::new(input))),
            false => Box::new(input),
        };
        Ok(Self { input, line: Vec::new() })
    }

    pub(crate) fn next_line(&mut self) -> io::Result<Option<AuditLine<'_>>> {
        self.line.clear();
        let length = self.input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut self.line)?;
        if length as u64 == MAX_LINE_BYTES && !self.line.ends_with(b"\n") {
            self.input.skip_until(b'\n')?;
            return Ok(Some(AuditLine { record: None, flaw: Some(Flaw::TooLong) }));
        }
        redact(&mut self.line);
        Ok((length > 0).then(|| parse(&self.line)))
    }
}

/// Older logs hold names that are credentials: in keys, in a finding's text, and in the name of a suggested rule,
/// which has dashes for slashes.
pub(super) fn redact(line: &mut Vec<u8>) {
    static PATHS: LazyLock<Vec<memmem::Finder<'_>>> = LazyLock::new(|| {
        let paths = CREDENTIALS.iter().flat_map(|path| [path.to_string(), path.replace(['/', '.'], "-")]);
        paths.map(|path| memmem::Finder::new(&path).into_owned()).collect()
    });
    for path in PATHS.iter() {
        if path.find(line).is_none() {
            continue;
        }
        let (text, path) = (String::from_utf8_lossy(line), String::from_utf8_lossy(path.needle()));
        let (mut pieces, mut names) = (text.split(&*path), BTreeSet::new());
        let mut redacted = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = piece.split_at(piece.find(['"', '\'', '\\', ' ', ',', '\n']).unwrap_or(piece.len()));
            // Four characters after a dash are the hash that ends the name of a rule for the whole resource.
            let is_name = name.len() > if path.starts_with('-') { 4 } else { 0 };
            redacted.extend([&*path, if is_name { REDACTED } else { name }, rest]);
            // A finding's text may have the name alone. A short one could also be a word of the JSON.
            names.extend(name.rsplit('/').next().filter(|name| name.len() >= 12));
        }
        *line = names.iter().take(64).fold(redacted, |text, name| text.replace(name, REDACTED)).into();
    }
}

pub(crate) fn parse(line: &[u8]) -> AuditLine<'_> {
    // A container runtime or the journal may have put a prefix before the record.
    let (prefix, json) = line.split_at(memchr::memchr(b'{', line).unwrap_or(line.len()));
    if line.trim_ascii().is_empty() || (!prefix.is_empty() && memmem::find(prefix, b" stderr F ").is_some()) {
        return AuditLine::default();
    }
    match record(json) {
        Ok(record) => AuditLine { record: Some(record), flaw: None },
        Err(flaw) => {
            let next = memmem::rfind(json, br#"{"v":"#).filter(|&start| start > 0);
            let flaw = (flaw != Flaw::Foreign || !is_log_line(prefix)).then_some(flaw);
            AuditLine { record: next.and_then(|start| record(json.get(start..)?).ok()), flaw }
        }
    }
}

/// `kubectl logs` mixes these in with the records: a time, a level and a message.
fn is_log_line(start: &[u8]) -> bool {
    let words = start.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    words.clone().zip(words.skip(1)).any(|(time, level)| {
        matches!(level, b"ERROR" | b"WARN" | b"INFO" | b"DEBUG" | b"TRACE")
            && str::from_utf8(time).is_ok_and(|time| time.parse::<Timestamp>().is_ok())
    })
}

fn record(json: &[u8]) -> Result<(AuditEntry<'_>, &str), Flaw> {
    let json = json.trim_ascii_end();
    let ours = !json.is_empty() && json.iter().zip(br#"{"v":"#).all(|(a, b)| a == b);
    let broken = || if ours { Flaw::Torn } else { Flaw::Foreign };
    let text = str::from_utf8(json).map_err(|_| broken())?;
    match serde_json::from_str::<AuditEntry>(text) {
        Ok(entry) if entry.v == AUDIT_FORMAT && !entry.record_type.is_empty() => Ok((entry, text)),
        _ => Err(match serde_json::from_str::<Versioned>(text) {
            Ok(Versioned { v: AUDIT_FORMAT }) => Flaw::Foreign,
            Ok(Versioned { v }) => Flaw::Format(v),
            Err(_) => broken(),
        }),
    }
}

#[derive(Deserialize)]
struct Versioned {
    v: u32,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SAMPLE: &str = include_str!("format-1.jsonl");

    fn read(input: &[u8]) -> (Vec<String>, Vec<Flaw>) {
        let (mut records, mut flaws) = (Vec::new(), Vec::new());
        let mut reader = Reader::new(input).unwrap();
        while let Ok(Some(line)) = reader.next_line() {
            records.extend(line.record.map(|(_, text)| text.to_owned()));
            flaws.extend(line.flaw);
        }
        (records, flaws)
    }

    #[test]
    fn each_flaw_is_named_and_reading_goes_on() {
        let good = SAMPLE.lines().next().unwrap();
        let long = "x".repeat(3 << 20);
        let input = format!(
            "\u{feff}{good}\r\n\n{long}\n{{\"v\":2}}\n{{\"v\":1}}\n{{\"kind\":\"Event\"}}\n{{\"v\":1,\"ti\n\
             2026-03-01T03:00:00Z stderr F listening\n2026-03-01T03:00:00Z stdout F {good}"
        );
        let (records, flaws) = read(input.as_bytes());
        assert_eq!(records, [good, good]);
        assert_eq!(flaws, [Flaw::TooLong, Flaw::Format(2), Flaw::Foreign, Flaw::Foreign, Flaw::Torn]);
    }

    #[test]
    fn levees_own_log_lines_are_passed_over() {
        let (good, time) = (SAMPLE.lines().next().unwrap(), "2026-12-25T11:48:01.030820Z");
        let input = format!(
            "{time}  INFO listening on 127.0.0.1:23790\n{time}  WARN a {{brace}}\n{good}\n{time} ERROR no etcd\n\
             [pod/a/levee] {time} {time} DEBUG polled\n{time} INFO {good}\nyesterday INFO x\n{time} NOTICE x\n"
        );
        let (records, flaws) = read(input.as_bytes());
        assert_eq!(records, [good, good]);
        assert_eq!(flaws, [Flaw::Foreign, Flaw::Foreign]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_tear_anywhere_costs_only_the_torn_record(cut in 0..SAMPLE.len()) {
            let head = &SAMPLE[..cut];
            let (records, flaws) = read(format!("{head}{SAMPLE}").as_bytes());
            let expected: Vec<_> = SAMPLE.lines().take(head.matches('\n').count()).chain(SAMPLE.lines()).collect();
            prop_assert_eq!(records, expected);
            prop_assert_eq!(flaws.len(), usize::from(!head.is_empty() && !head.ends_with('\n')));
        }

        #[test]
        fn noise_is_never_a_record(noise: Vec<u8>) {
            prop_assert!(read(&noise).0.is_empty());
        }
    }
}
