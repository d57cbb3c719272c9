//! What a snapshot, or a member's `db`, holds. Its bucket `key` has a row for each revision that etcd still keeps.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::hash::BuildHasher;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::path::Path;

use aws_lc_rs::digest;
use hashbrown::HashMap;

use super::bolt::{BoltReader, Error, MetaPage, ReadAt};
use super::ledger::{GroupBy, TOP, UsageLedger};
use crate::kube::fields;
use crate::kube::key::shown;
use crate::model::{Alarm, Database, FieldCount, PageSplit, RewrittenKey, Usage, UsageRow};
use crate::wire::protobuf::{self, Value};

const HASH_BYTES: u64 = 32;
/// How many of a key's latest changes are compared.
const COMPARED: u32 = 20;

/// Kept by a hash of the key, so that memory does not depend on the length of names.
#[derive(Clone, Copy, Default)]
struct KeyTotals {
    /// Absent if the key has been deleted.
    live_bytes: Option<u32>,
    revisions: u32,
    history_bytes: u64,
    is_covered: bool,
}

struct Revision<'a> {
    number: i64,
    key: &'a [u8],
    /// Absent in a tombstone.
    value: Option<&'a [u8]>,
}

pub(crate) fn read_file(path: &Path, ledger: UsageLedger) -> Result<Usage, Error> {
    // Opening a pipe would wait for its writer.
    if !path.metadata()?.is_file() {
        return Err(Error::Foreign("expected a regular file, such as member/snap/db in etcd's data directory"));
    }
    let file = File::open(path)?;
    read(&|buffer, offset| file.read_exact_at(buffer, offset), file.metadata()?.len(), ledger)
}

pub(crate) fn read(file: ReadAt<'_>, length: u64, ledger: UsageLedger) -> Result<Usage, Error> {
    let meta = MetaPage::read(file, length)?;
    if length < meta.bytes() {
        return Err(Error::Cut { has: length, needs: meta.bytes() });
    }
    let has_hash = match length % 512 {
        0 => false,
        HASH_BYTES => true,
        rest @ ..HASH_BYTES => return Err(Error::Cut { has: length, needs: length - rest + HASH_BYTES }),
        _ => return Err(Error::Torn("it ends with neither a whole page nor a checksum")),
    };
    let (usage, hash) = std::thread::scope(|scope| {
        let hash = scope.spawn(|| if has_hash { check_hash(file, length - HASH_BYTES) } else { Ok(()) });
        (add_up(file, meta, ledger), hash.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    if MetaPage::read(file, length)? != meta {
        return Err(Error::Changed);
    }
    hash.and(usage)
}

fn check_hash(file: ReadAt<'_>, length: u64) -> Result<(), Error> {
    let (mut hash, mut buffer) = (digest::Context::new(&digest::SHA256), vec![0; 256 << 10]);
    for offset in (0..length).step_by(buffer.len()) {
        buffer.truncate((length - offset) as usize);
        file(&mut buffer, offset)?;
        hash.update(&buffer);
    }
    let mut stored = [0; HASH_BYTES as usize];
    file(&mut stored, length)?;
    if hash.finish().as_ref() == stored { Ok(()) } else { Err(Error::Torn("its SHA-256 checksum is wrong")) }
}

fn add_up(file: ReadAt<'_>, meta: MetaPage, mut ledger: UsageLedger) -> Result<Usage, Error> {
    let mut reader = BoltReader::new(file, meta);
    let buckets = reader.buckets()?;
    let [_, revisions] =
        buckets.iter().find(|[name, _]| name == b"key").ok_or(Error::Foreign("it is another program's bbolt file"))?;
    let (mut keys, hasher) = (HashMap::<u64, KeyTotals>::new(), foldhash::quality::RandomState::default());
    let (mut revision, mut compacted, mut history_pages, mut alarms) = (1, 0, 0, Vec::new());
    for [name, bucket] in &buckets {
        reader.rows(bucket, &mut |row_key, row, page_bytes| {
            match (name.as_slice(), row_key) {
                (b"key", _) => {
                    let Revision { number, key, value } = Revision::parse(row_key, row)?;
                    let totals = keys.entry(hasher.hash_one(key)).or_default();
                    totals.is_covered = ledger.covers(key);
                    // The latest row comes first.
                    if let Some(value) = value.filter(|_| totals.revisions == 0) {
                        totals.live_bytes = Some(value.len() as u32);
                        ledger.add_live(key, value);
                    } else {
                        let bytes = value.map_or(0, <[u8]>::len) as u64;
                        totals.history_bytes += bytes;
                        history_pages += page_bytes;
                        ledger.add_history(key, bytes);
                    }
                    totals.revisions = totals.revisions.saturating_add(1);
                    revision = number.max(revision);
                }
                (b"meta", b"scheduledCompactRev" | b"finishedCompactRev") => {
                    compacted = revision_number(row)?.max(compacted);
                }
                (b"alarm", _) => alarms.extend(protobuf::fields(row_key).find_map(|field| match field {
                    Ok((2, Value::Varint(1))) => Some(Alarm::NoSpace),
                    Ok((2, Value::Varint(2))) => Some(Alarm::Corrupt),
                    _ => None,
                })),
                _ => {}
            }
            Ok(ControlFlow::Continue(()))
        })?;
    }
    keys.retain(|_, totals| totals.is_covered);
    alarms.sort();
    alarms.dedup();
    let (revision, bytes, bytes_in_use) = (revision.max(compacted), meta.bytes(), reader.bytes_in_use);
    let live = bytes_in_use.saturating_sub(history_pages);
    let (by_key, limit) = (ledger.group == GroupBy::Key, ledger.limit);
    let mut usage = Usage {
        revision,
        compacted_revision: Some(compacted),
        alarms,
        database: Some(Database { revision, bytes, bytes_in_use, quota_bytes: None }),
        pages: Some(PageSplit::new(bytes, bytes_in_use, live)),
        ..ledger.finish(true)
    };

    let heaviest = top(&keys, if by_key { limit } else { 0 }, |key| Some(key.history_bytes + key.live()));
    let rewritten = top(&keys, TOP, |key| (key.revisions > 2).then_some(key.revisions.into()));
    let mut wanted: HashMap<_, _> = heaviest.iter().map(|hash| (*hash, KeyDetails::default())).collect();
    wanted.extend(rewritten.iter().map(|hash| (*hash, KeyDetails::comparing(keys[hash].revisions))));
    // A second pass names those keys. It ends when it has met them all.
    let mut unread: u32 = wanted.values().map(|details| details.to_compare + 1).sum();
    BoltReader::new(file, meta).rows(revisions, &mut |row_key, row, _| {
        let Revision { key, value, .. } = Revision::parse(row_key, row)?;
        unread -= u32::from(wanted.get_mut(&hasher.hash_one(key)).is_some_and(|details| details.read(key, value)));
        Ok(if unread == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    let row = |hash: &u64| UsageRow {
        name: wanted[hash].name.clone(),
        objects: keys[hash].live_bytes.is_some().into(),
        live_bytes: keys[hash].live(),
        history_bytes: Some(keys[hash].history_bytes),
    };
    if by_key {
        usage.rows = heaviest.iter().map(row).collect();
        usage.more_rows = (keys.len() - heaviest.len()) as u64;
    }
    usage.most_revisions = Some(rewritten.iter().map(|hash| wanted[hash].rewritten(keys[hash])).collect());
    Ok(usage)
}

/// The hashes of the `limit` keys that rank highest.
fn top(keys: &HashMap<u64, KeyTotals>, limit: usize, rank: impl Fn(&KeyTotals) -> Option<u64>) -> Vec<u64> {
    let mut best = std::collections::BinaryHeap::new();
    for entry in keys.iter().filter_map(|(hash, key)| Some(Reverse((rank(key)?, *hash)))) {
        best.push(entry);
        if best.len() > limit {
            best.pop();
        }
    }
    best.into_sorted_vec().into_iter().map(|Reverse((_, hash))| hash).collect()
}

impl KeyTotals {
    fn live(&self) -> u64 {
        self.live_bytes.unwrap_or(0).into()
    }
}

impl<'a> Revision<'a> {
    fn parse(row_key: &[u8], row: &'a [u8]) -> Result<Self, Error> {
        let (number, is_tombstone) = (revision_number(row_key)?, row_key.get(17) == Some(&b't'));
        let (mut key, mut value, mut modified) = (None, &[][..], 0);
        for field in protobuf::fields(row) {
            match field.map_err(|_| Error::Torn("a row is not a key and value"))? {
                (1, Value::Bytes(bytes)) => key = Some(bytes),
                (3, Value::Varint(revision)) => modified = revision as i64,
                (5, Value::Bytes(bytes)) => value = bytes,
                _ => {}
            }
        }
        let key =
            key.filter(|_| is_tombstone || modified == number).ok_or(Error::Torn("a row has the wrong revision"))?;
        Ok(Self { number, key, value: (!is_tombstone).then_some(value) })
    }
}

fn revision_number(bytes: &[u8]) -> Result<i64, Error> {
    match bytes.split_first_chunk() {
        Some((main, [b'_', ..])) if bytes.len() >= 17 => Ok(i64::from_be_bytes(*main)),
        _ => Err(Error::Torn("a row has no revision")),
    }
}

/// A key's name, and what its latest changes were.
#[derive(Default)]
struct KeyDetails {
    name: String,
    to_compare: u32,
    rows_read: u32,
    newer: Option<Vec<u8>>,
    compared: u32,
    fields: BTreeMap<String, u32>,
    writers: BTreeMap<String, u32>,
    note: Option<String>,
}

impl KeyDetails {
    fn comparing(revisions: u32) -> Self {
        Self { to_compare: COMPARED.min(revisions - 1), ..Self::default() }
    }

    /// Takes the key's next older row, and says whether it needed it.
    fn read(&mut self, key: &[u8], value: Option<&[u8]>) -> bool {
        if self.rows_read > self.to_compare {
            return false;
        }
        (self.name, self.rows_read) = (shown(key), self.rows_read + 1);
        match value.zip(self.newer.take()).map(|(old, new)| fields::diff(old, &new)) {
            Some(Ok(diff)) => {
                self.compared += 1;
                let paths: std::collections::BTreeSet<_> = diff.changes.into_iter().map(|change| change.path).collect();
                paths.into_iter().for_each(|path| *self.fields.entry(path).or_default() += 1);
                diff.writer.into_iter().for_each(|writer| *self.writers.entry(writer).or_default() += 1);
            }
            Some(Err(unreadable)) => self.note = Some(unreadable.to_string()),
            None if value.is_none() && self.rows_read > 1 => self.note = Some("it is deleted and created again".into()),
            None => {}
        }
        self.newer = value.filter(|_| self.rows_read <= self.to_compare).map(<[u8]>::to_vec);
        true
    }

    fn rewritten(&self, totals: KeyTotals) -> RewrittenKey {
        let commonest = |counts: &BTreeMap<String, u32>| {
            let mut all: Vec<_> =
                counts.iter().map(|(name, count)| FieldCount { name: name.clone(), count: *count }).collect();
            all.sort_by_key(|field| Reverse(field.count));
            all.into_iter().take(TOP)
        };
        RewrittenKey {
            key: self.name.clone(),
            revisions: totals.revisions.into(),
            history_bytes: totals.history_bytes,
            compared: self.compared,
            fields: commonest(&self.fields).collect(),
            writers: commonest(&self.writers).map(|writer| writer.name).collect(),
            note: self.note.clone(),
        }
    }
}
