//! Totals by resource, namespace or key, with the largest objects and the owners that have the most.

use std::cmp::Reverse;
use std::fmt::Write;
use std::hash::BuildHasher;
use std::sync::LazyLock;

use hashbrown::HashMap;
use memchr::memmem::Finder;

use crate::kube::fields;
use crate::kube::key::{KeyMap, MAX_KEY_BYTES, printable_cut, shown};
use crate::kube::value::{self, Envelope};
use crate::model::{Usage, UsageRow};
use crate::wire::protobuf::bytes_field;

/// The length of the lists of objects, owners and rewritten keys.
pub(super) const TOP: usize = 10;
/// The row of what has no namespace. No namespace can have this name.
pub(crate) const NO_NAMESPACE: &str = "(none)";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum GroupBy {
    #[default]
    Resource,
    Namespace,
    Key,
}

#[derive(Default)]
struct GroupTotals {
    objects: u64,
    live_bytes: u64,
    history_bytes: u64,
}

#[derive(Default)]
struct OwnerTotals {
    objects: u64,
    live_bytes: u64,
    name: Option<Box<str>>,
}

#[derive(Default)]
pub(crate) struct UsageLedger {
    key_map: KeyMap,
    /// Keys outside it count only towards `live_pages` and `keys_read`.
    pub(crate) namespace: Option<String>,
    pub(crate) keys_read: u64,
    pub(super) group: GroupBy,
    pub(super) limit: usize,
    total: GroupTotals,
    groups: HashMap<String, GroupTotals>,
    /// Sorted and cut whenever it is twice as long as needed. Objects smaller than `least_large` are skipped.
    largest: Vec<(Reverse<usize>, String)>,
    least_large: usize,
    /// By a hash of the namespace and the undecoded owner references.
    owners: HashMap<u64, OwnerTotals>,
    scratch: String,
    /// What the live objects take in etcd's file, by [`disk_bytes`].
    pub(crate) live_pages: u64,
}

/// About what a row takes in etcd's file. bbolt fills a 4 KiB page to 90%, but puts at least two rows in each leaf.
pub(crate) fn disk_bytes(key_bytes: u64, value_bytes: u64) -> u64 {
    let row = key_bytes + value_bytes + 50;
    let rows = (3686 / row).max(2);
    (16 + rows * row).next_multiple_of(4096) / rows
}

impl UsageLedger {
    pub(crate) fn new(key_map: KeyMap, group: GroupBy, limit: usize) -> Self {
        Self { key_map, group, limit, ..Self::default() }
    }

    pub(crate) fn add_live(&mut self, key: &[u8], value: &[u8]) {
        let bytes = value.len() as u64;
        self.live_pages += disk_bytes(key.len() as u64, bytes);
        self.keys_read += 1;
        if !self.covers(key) {
            return;
        }
        self.add(key, |totals| (totals.objects, totals.live_bytes) = (totals.objects + 1, totals.live_bytes + bytes));
        if value.len() >= self.least_large {
            self.largest.push((Reverse(value.len()), shown(key)));
            let keep = if self.group == GroupBy::Key { self.limit.max(TOP) } else { TOP };
            if self.largest.len() / 2 >= keep {
                self.largest.sort_unstable();
                self.largest.truncate(keep);
                self.least_large = self.largest.last().map_or(0, |(bytes, _)| bytes.0 + 1);
            }
        }
        let Some(references) = owner_references(value) else { return };
        let namespace = self.key_map.parse(key).namespace;
        let hash = self.owners.hasher().hash_one((namespace, references));
        let owner = self.owners.entry(hash).or_default();
        (owner.objects, owner.live_bytes) = (owner.objects + 1, owner.live_bytes + bytes);
        // Decoding is slow, so it is done once, and only for an owner of several objects.
        if owner.objects == 2 {
            let place = namespace.map(|name| format!(" in {}", printable_cut(name.as_bytes(), MAX_KEY_BYTES)));
            let name = fields::meta(value).ok().and_then(|meta| meta.owner);
            owner.name = name.map(|name| (name + &place.unwrap_or_default()).into());
        }
    }

    pub(super) fn add_history(&mut self, key: &[u8], bytes: u64) {
        if self.covers(key) {
            self.add(key, |totals| totals.history_bytes += bytes);
        }
    }

    pub(super) fn covers(&self, key: &[u8]) -> bool {
        self.namespace.is_none() || self.key_map.parse(key).namespace == self.namespace.as_deref()
    }

    fn add(&mut self, key: &[u8], add: impl Fn(&mut GroupTotals)) {
        add(&mut self.total);
        let parts = self.key_map.parse(key);
        self.scratch.clear();
        match self.group {
            GroupBy::Resource => _ = write!(self.scratch, "{}", parts.resource),
            GroupBy::Namespace => {
                self.scratch += &printable_cut(parts.namespace.unwrap_or(NO_NAMESPACE).as_bytes(), MAX_KEY_BYTES);
            }
            GroupBy::Key => return,
        }
        add(self.groups.entry_ref(self.scratch.as_str()).or_default());
    }

    pub(crate) fn finish(mut self, knows_history: bool) -> Usage {
        self.largest.sort_unstable();
        let row = |name, objects, live_bytes| UsageRow { name, objects, live_bytes, history_bytes: None };
        let objects = self.largest.into_iter().map(|(bytes, key)| row(key, 1, bytes.0 as u64));
        let group = |(name, totals): (String, GroupTotals)| UsageRow {
            history_bytes: knows_history.then_some(totals.history_bytes),
            ..row(name, totals.objects, totals.live_bytes)
        };
        let (rows, all_rows) = match self.group {
            GroupBy::Key => (objects.clone().take(self.limit).collect(), self.total.objects),
            _ => {
                let all = self.groups.len() as u64;
                (UsageRow::heaviest(self.groups.into_iter().map(group), self.limit), all)
            }
        };
        let mut owners = HashMap::<_, (u64, u64)>::new();
        for OwnerTotals { objects, live_bytes, name } in self.owners.into_values() {
            if let Some(sum) = name.map(|name| owners.entry(name).or_default()) {
                *sum = (sum.0 + objects, sum.1 + live_bytes);
            }
        }
        let owners = owners.into_iter().map(|(name, (objects, bytes))| row(name.into(), objects, bytes));
        Usage {
            more_rows: all_rows - rows.len() as u64,
            rows,
            objects: self.total.objects,
            live_bytes: self.total.live_bytes,
            history_bytes: knows_history.then_some(self.total.history_bytes),
            largest: objects.take(TOP).collect(),
            owners: UsageRow::heaviest(owners, TOP),
            ..Usage::default()
        }
    }
}

/// Undecoded, because decoding is slow.
fn owner_references(value: &[u8]) -> Option<&[u8]> {
    static FIELD: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(br#""ownerReferences""#));
    match value::open(value).ok()? {
        Envelope::Protobuf { object, .. } => bytes_field(bytes_field(object, 1).ok()??, 13).ok()?,
        Envelope::Json(json) => {
            let rest = json.get(FIELD.find(json)?..)?;
            rest.get(..memchr::memchr(b']', rest)?)
        }
        _ => None,
    }
}
