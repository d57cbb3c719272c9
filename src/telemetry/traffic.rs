//! Write and read counters. They are counted inline, so they stay exact when the analysis queue overflows.

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use metrics::{Counter, Histogram, counter, histogram};
use parking_lot::RwLock;

use strum::VariantArray;

use strum::EnumCount;

use crate::kube::key::{KeyMap, Resource};
use crate::kube::value::{self, Envelope};
use crate::model::{Operation, Outcome, Read, Write};
use crate::telemetry::metric;

/// Values of the `resource` label; later resources count as `other`. Built-in and custom resources
/// each have this many, so that neither kind crowds out the other.
const MAX_RESOURCES: usize = 512;

#[derive(Clone)]
pub(crate) struct TrafficCounters(Arc<SeriesTables>);

struct SeriesTables {
    keys: KeyMap,
    hasher: RandomState,
    built_in: RwLock<HashTable<Series>>,
    custom: RwLock<HashTable<Series>>,
    other: Series,
}

/// One resource's handles, registered when first used.
#[derive(Default)]
struct Series {
    resource: Arc<str>,
    writes: [[OnceLock<Counter>; Outcome::COUNT]; Operation::COUNT],
    values: OnceLock<(Counter, Histogram)>,
    /// Gets, then lists.
    reads: [OnceLock<(Counter, Counter)>; 2],
    watch_bytes: OnceLock<Counter>,
    /// By mode.
    shield: [OnceLock<(Counter, Counter)>; 2],
}

impl TrafficCounters {
    pub(crate) fn new(keys: KeyMap) -> Self {
        let (hasher, built_in, custom) = Default::default();
        let other = Series::new(Resource::OTHER);
        Outcome::VARIANTS.iter().for_each(|&outcome| other.writes(Operation::Put, outcome).increment(0));
        Self(Arc::new(SeriesTables { keys, hasher, built_in, custom, other }))
    }

    pub(crate) fn write(&self, write: &Write) {
        let resource = self.0.keys.parse(&write.key).resource;
        self.with(resource, |series| series.count_write(write));
        if resource != Resource::OTHER
            && write.value.as_deref().is_some_and(|value| matches!(value::open(value), Ok(Envelope::Unknown) | Err(_)))
        {
            super::skipped::unparsed("value");
        }
    }

    pub(crate) fn read(&self, read: &Read) {
        self.with(self.0.keys.parse(&read.key).resource, |series| series.count_read(read));
    }

    /// For a watch whose range starts at `key`.
    pub(crate) fn watch_bytes(&self, key: &[u8]) -> Counter {
        self.with(self.0.keys.parse(key).resource, |series| {
            let new = || counter!(metric::WATCH_BYTES_TOTAL, "resource" => series.resource.clone());
            series.watch_bytes.get_or_init(new).clone()
        })
    }

    fn with<T>(&self, resource: Resource<'_>, count: impl FnOnce(&Series) -> T) -> T {
        let SeriesTables { hasher, built_in, custom, other, .. } = &*self.0;
        if resource == Resource::OTHER {
            return count(other);
        }
        let table = if resource.group.is_some() { custom } else { built_in };
        let (hash, is_it) = (hasher.hash_one(resource), |series: &Series| resource.is(&series.resource));
        let known = table.read();
        match known.find(hash, is_it) {
            Some(series) => count(series),
            None if known.len() >= MAX_RESOURCES => count(other),
            None => {
                drop(known);
                let rehash = |series: &Series| hasher.hash_one(Resource::named(&series.resource));
                count(table.write().entry(hash, is_it, rehash).or_insert_with(|| Series::new(resource)).get())
            }
        }
    }
}

impl Series {
    fn new(resource: Resource<'_>) -> Self {
        Self { resource: resource.to_string().into(), ..Self::default() }
    }

    fn writes(&self, operation: Operation, outcome: Outcome) -> &Counter {
        self.writes[operation as usize][outcome as usize].get_or_init(|| {
            let (operation, outcome) : (&str, &str) = (operation.into(), outcome.into());
            counter!(metric::WRITES_TOTAL, "resource" => self.resource.clone(), "operation" => operation, "outcome" => outcome)
        })
    }

    fn count_write(&self, write: &Write) {
        self.writes(write.operation, write.outcome).increment(1);
        if write.outcome == Outcome::Committed && write.operation != Operation::Delete {
            let (bytes, sizes) = self.values.get_or_init(|| {
                let labels = [("resource", self.resource.clone())];
                (counter!(metric::WRITE_BYTES_TOTAL, &labels), histogram!(metric::VALUE_SIZE_BYTES, &labels))
            });
            bytes.increment(write.value_bytes as u64);
            sizes.record(write.value_bytes as f64);
        }
        if let Some(mode) = write.shielded {
            let (writes, bytes) = self.shield[mode as usize].get_or_init(|| {
                let labels = [("resource", self.resource.clone()), ("mode", <&str>::from(mode).into())];
                (counter!(metric::SHIELD_WRITES_TOTAL, &labels), counter!(metric::SHIELD_BYTES_TOTAL, &labels))
            });
            writes.increment(1);
            bytes.increment(write.value_bytes as u64);
        }
    }

    fn count_read(&self, read: &Read) {
        let list = !read.range_end.is_empty();
        let (reads, bytes) = self.reads[usize::from(list)].get_or_init(|| {
            let labels = [("resource", self.resource.clone()), ("operation", if list { "list" } else { "get" }.into())];
            (counter!(metric::READS_TOTAL, &labels), counter!(metric::READ_BYTES_TOTAL, &labels))
        });
        reads.increment(1);
        bytes.increment(read.reply_bytes);
    }
}
