//! Counts over many keys: a resource, its part in one namespace, and the prefix of a list.

use std::collections::VecDeque;

use super::activity::{Activity, Rejections};
use super::authors::Deeds;
use super::budget::{DiffBudget, DiffShare};
use super::changes::sole_manager;
use super::names::{Names, Subject};
use crate::analysis::meter::{History, Meter, Moment, Peak};
use crate::kube::fields;
use crate::kube::key::{printable_cut, shown};
use crate::model::{Operation, Outcome, Read, Write};

const ORIGINS: usize = 24;
const MAX_STEM_BYTES: usize = 128;

#[derive(Debug, Default)]
pub(crate) struct Group {
    pub(crate) names: Names,
    pub(crate) activity: Activity,
    pub(crate) largest: Peak,
    pub(crate) deeds: Deeds,
}

impl Group {
    pub(super) fn write(&mut self, at: Moment, write: &Write) {
        self.activity.write(at, write);
        if write.outcome == Outcome::Committed {
            self.largest.add(at, write.value_bytes as u64);
        }
    }
}

/// A whole resource, or all traffic.
#[derive(Debug, Default)]
pub(crate) struct ResourceTraffic {
    pub(crate) group: Group,
    pub(crate) history: History,
    /// A sample of its latest creates.
    pub(crate) origins: VecDeque<Origin>,
    sampled_create: Option<u128>,
    share: DiffShare,
    /// From this second, a key of a busy resource gets a row though it has not earned one.
    pub(super) next_sample: u32,
    /// How many of its keys keep a row because they may be wasteful.
    pub(super) suspects: usize,
    /// Writes to keys that had been updated or deleted not long before.
    pub(crate) repeats: Meter,
    /// Deletes of objects whose family is not known.
    pub(crate) strays: u64,
    pub(crate) rejections: Rejections,
    /// The last key that was rejected, as it is shown.
    pub(crate) rejected_key: String,
    /// What etcd sent on watches.
    pub(crate) watch_events: Meter,
    pub(crate) watch_bytes: Meter,
}

/// Where a new object came from.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origin {
    pub(crate) namespace: Option<String>,
    /// Its name, up to the part that makes it unique.
    pub(crate) stem: Option<String>,
    pub(crate) owner: Option<String>,
    pub(crate) creator: Option<String>,
    /// It has an owner or a generated name, so a program made it up and did not copy it from somewhere.
    pub(crate) is_generated: bool,
    pub(crate) is_restored: bool,
}

impl ResourceTraffic {
    pub(super) fn named(names: Names) -> Self {
        Self { group: Group { names, ..Group::default() }, ..Self::default() }
    }

    pub(super) fn write(&mut self, at: Moment, write: &Write) {
        self.group.write(at, write);
        self.rejections.add(at, write);
        if write.outcome == Outcome::Failed && write.error.is_some() {
            self.rejected_key = shown(&write.key);
        }
        if write.outcome == Outcome::Committed {
            self.history.add(at);
        }
    }

    /// Looks into a create if the budget allows, and keeps four a second as a sample.
    pub(super) fn create(
        &mut self,
        at: Moment,
        subject: &Subject<'_>,
        write: &Write,
        budget: &mut DiffBudget,
    ) -> Option<Origin> {
        let creates = &self.group.activity.creates;
        let turn = if at.untimed { (creates.untimed / 16).into() } else { at.elapsed.as_millis() / 250 };
        let is_due = self.sampled_create != Some(turn);
        let value = write
            .value
            .as_ref()
            .filter(|value| (is_due || !at.untimed) && budget.spend(at, &mut self.share, value.len()))?;
        let meta = fields::meta(value).unwrap_or_default();
        let name = subject.parts.name.map_or(subject.key, str::as_bytes);
        // As in a UID, a hash or a time.
        let is_random = name.split(|byte| !byte.is_ascii_hexdigit()).any(|run| run.len() >= 8);
        let origin = Origin {
            namespace: Names::new(subject).namespace,
            creator: sole_manager(&meta),
            is_generated: meta.owner.is_some() || meta.generate_name.is_some() || is_random,
            is_restored: meta.is_restored,
            stem: meta.generate_name.or_else(|| stem(name)).filter(|_| !subject.is_redacted()),
            owner: meta.owner,
        };
        if is_due {
            self.sampled_create = Some(turn);
            self.origins.truncate(ORIGINS - 1);
            self.origins.push_front(origin.clone());
        }
        Some(origin)
    }
}

fn stem(name: &[u8]) -> Option<String> {
    let end = name.iter().rposition(|byte| b"-./".contains(byte));
    let end = end.or_else(|| name.iter().rposition(|byte| !byte.is_ascii_digit()))?;
    Some(printable_cut(name.get(..=end)?, MAX_STEM_BYTES).into_owned())
}

/// How writes have changed the amount of live data. All other bytes written turn into history.
#[derive(Debug, Default)]
pub(crate) struct LiveData {
    pub(crate) added: Meter,
    pub(crate) removed: Meter,
    /// Put with no condition on a key not seen before, so perhaps new and perhaps not.
    pub(crate) unsorted: Meter,
}

impl LiveData {
    /// `before` is the size of the value that was replaced, and `typical` a guess at it.
    pub(super) fn commit(&mut self, at: Moment, write: &Write, before: Option<u64>, typical: impl FnOnce() -> u64) {
        let after = write.value_bytes as u64;
        let before = match (write.operation, before) {
            (Operation::Create, _) => 0,
            (_, Some(before)) => before,
            (Operation::Update, None) => after,
            (Operation::Delete, None) => typical(),
            (Operation::Put, None) => return self.unsorted.add(at, after),
        };
        if after > before {
            self.added.add(at, after - before);
        } else if after < before {
            self.removed.add(at, before - after);
        }
    }
}

/// The lists of one prefix.
#[derive(Debug, Default)]
pub(crate) struct ListTraffic {
    pub(crate) prefix: String,
    pub(crate) names: Names,
    /// Later pages of a list add only to the bytes.
    pub(crate) lists: Meter,
    pub(crate) bytes: Meter,
    pub(crate) deeds: Deeds,
}

impl ListTraffic {
    pub(super) fn read(&mut self, at: Moment, read: &Read) {
        if !read.key.ends_with(b"\0") || read.key.len() == 1 {
            self.lists.add(at, 1);
        }
        self.bytes.add(at, read.reply_bytes);
    }
}

/// The prefix that a range covers, on whichever page of it; or else the key that it starts at.
pub(super) fn list_prefix(read: &Read) -> &[u8] {
    let prefix = read.key.get(..read.range_end.len()).filter(|prefix| {
        let (ours, theirs) = (prefix.split_last(), read.range_end.split_last());
        ours.zip(theirs).is_some_and(|(ours, theirs)| ours.1 == theirs.1 && ours.0.checked_add(1) == Some(*theirs.0))
    });
    prefix.unwrap_or(&read.key)
}
