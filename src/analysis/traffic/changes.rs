//! What a key's writes change: diffs of consecutive revisions, and the patterns in them.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;

use super::budget::{DiffBudget, DiffShare, KEPT_BYTES};
use super::returns::WatchedField;
use crate::analysis::meter::{Meter, Moment, Streak};
use crate::kube::fields::{self, ChangeKind, Diff, Unreadable};
use crate::kube::value::{self, Envelope};
use crate::model::{Change, ChangedField, Operation, Write};

const RECENT_CHANGES: usize = 16;
/// Long paths make the list of recent changes shorter.
const RECENT_BYTES: usize = 4 << 10;
const FIELDS_SHOWN: usize = 8;
const PLACES: usize = 12;
const BULKY_BYTES: usize = 64 << 10;
/// A write stamps its manager's entry to the second, so an entry this old was not stamped by it.
const STALE_STAMP_SECONDS: f64 = 2.0;

/// What is known of the revision that a write replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Before {
    /// It is the last one seen.
    Seen,
    /// The write had no condition, so another may have come between.
    Likely,
    Unseen,
}

#[derive(Debug, Default)]
pub(crate) struct KeyChanges {
    /// The last value committed, if there was the time and room for it.
    kept: Option<Vec<u8>>,
    pub(super) share: DiffShare,
    /// The latest first, each with the second in which it was seen.
    pub(crate) recent: VecDeque<(u32, Arc<Change>)>,
    pub(crate) encoding: Option<&'static str>,
    /// Shows even under a prefix that levee does not know.
    pub(crate) holds_lease: bool,
    /// Why the last value has no fields to show.
    pub(crate) unreadable: Option<Unreadable>,
    pub(crate) diffs: Meter,
    /// Or only bookkeeping, such as the times in managedFields.
    pub(crate) only_timestamps: Meter,
    pub(crate) only_order: Meter,
    pub(crate) identical: Meter,
    /// The writes of those three kinds.
    pub(crate) idle: Streak,
    /// A bit for each of the last diffs, set where it was none of the three.
    real_changes: u8,
    /// Diffs in a row that were neither idle nor a return.
    pub(super) progress: u8,
    /// The size of a large value, and its largest fields with their sizes.
    pub(crate) bulk: (usize, Vec<(String, usize)>),
    /// The most recently changed first.
    pub(crate) places: VecDeque<WatchedField>,
}

impl KeyChanges {
    /// Takes a committed write. Gives its change, unless it fell outside the sample.
    pub(super) fn commit(
        &mut self,
        at: Moment,
        write: &Write,
        before: Before,
        budget: &mut DiffBudget,
    ) -> Option<Arc<Change>> {
        let kept = self.forget_value(budget);
        let value = write.value.as_deref().filter(|_| write.operation != Operation::Delete);
        let closed = value.and_then(|value| self.open(value));
        // Bytes in no known format have no fields, but can still be the same as before.
        let comparable = matches!(closed, None | Some(Unreadable::Unknown));
        let cost = if comparable { value.map_or(0, <[u8]>::len) } else { 0 };
        // A value is paid for when it is kept, so that none is copied for a diff that cannot be afforded.
        let afforded = budget.spend(at, &mut self.share, cost);
        let old = write.previous_value.as_deref().filter(|_| afforded || kept.is_some()).or(kept.as_deref());
        if !afforded && old.is_none() {
            return None;
        }

        let found = match (write.operation, &old, value) {
            (Operation::Delete, ..) => {
                // What is written to the next object of this name undoes nothing.
                self.places.clear();
                Some(Compared::default())
            }
            (_, Some(old), Some(new)) if before != Before::Unseen && **old == *new => {
                self.identical.add(at, 1);
                self.count(at, true, new.len());
                Some(Compared::note("nothing changed"))
            }
            (_, Some(_), Some(new)) if comparable && closed.is_some() => {
                self.count(at, false, new.len());
                closed.map(Compared::note)
            }
            _ if closed.is_some() => closed.map(Compared::note),
            (Operation::Create, ..) => Some(Compared { writer: value.and_then(creator), ..Compared::default() }),
            _ if before == Before::Unseen => Some(Compared::note("the revision before this one was not seen")),
            (_, Some(old), Some(new)) => Some(self.compare(at, old, new, before)),
            _ => None,
        };
        if let Some(value) = value.filter(|_| afforded && closed.is_none()) {
            self.weigh(value);
        }
        if let Some(value) = value.filter(|_| afforded && comparable)
            && budget.kept_bytes + value.len() <= KEPT_BYTES
        {
            budget.kept_bytes += value.len();
            self.kept = Some(value.to_vec());
        }
        found.map(|found| self.remember(at, write, found))
    }

    /// What the last value says of its owner and of how many objects it wants.
    pub(crate) fn meta(&self) -> Option<fields::Meta> {
        fields::meta(self.kept.as_ref().filter(|value| value.len() < BULKY_BYTES)?).ok()
    }

    pub(super) fn kept_bytes(&self) -> usize {
        self.kept.as_ref().map_or(0, Vec::len)
    }

    pub(super) fn forget_value(&mut self, budget: &mut DiffBudget) -> Option<Vec<u8>> {
        budget.kept_bytes = budget.kept_bytes.saturating_sub(self.kept_bytes());
        self.kept.take()
    }

    /// Notes the value's encoding, and gives the reason if that rules out a diff.
    fn open(&mut self, value: &[u8]) -> Option<Unreadable> {
        let envelope = value::open(value);
        self.holds_lease = matches!(envelope, Ok(Envelope::Protobuf { kind: "Lease", .. }));
        let (encoding, closed) = match envelope {
            Ok(Envelope::Protobuf { .. }) => ("protobuf", None),
            Ok(Envelope::Json(_)) => ("json", None),
            Ok(Envelope::Cbor) => ("cbor", Some(Unreadable::Cbor)),
            Ok(Envelope::Encrypted { provider }) => ("encrypted", Some(Unreadable::Encrypted { provider })),
            Ok(Envelope::Unknown) => ("unknown", Some(Unreadable::Unknown)),
            Err(error) => ("unknown", Some(error.into())),
        };
        (self.encoding, self.unreadable) = (Some(encoding), closed);
        closed
    }

    fn compare(&mut self, at: Moment, old: &[u8], new: &[u8], before: Before) -> Compared {
        let Diff { changes, omitted, only_timestamps, only_order, writer, writer_stamped } =
            match fields::diff(old, new) {
                Ok(diff) => diff,
                Err(unreadable) => return Compared::note(unreadable),
            };
        let is_stale = |stamp: Timestamp| {
            Timestamp::try_from(at.time).is_ok_and(|now| now.duration_since(stamp).as_secs_f64() >= STALE_STAMP_SECONDS)
        };
        let writer = writer.filter(|_| before == Before::Seen && (at.untimed || !writer_stamped.is_some_and(is_stale)));
        let idle = match () {
            () if only_order => Some(&mut self.only_order),
            () if changes.is_empty() => Some(&mut self.identical),
            () if only_timestamps || changes.iter().all(|change| change.bookkeeping) => Some(&mut self.only_timestamps),
            () => None,
        };
        let is_idle = idle.map(|meter| meter.add(at, 1)).is_some();
        self.count(at, is_idle, new.len());
        let watched = |change: &&fields::FieldChange| {
            !change.timestamp && !change.bookkeeping && change.kind != ChangeKind::Reordered
        };
        for change in changes.iter().filter(watched).take(PLACES) {
            if self.watch(at, change, &writer, new.len() as u64) {
                self.progress = 0;
            }
        }
        Compared {
            note: changes.is_empty().then(|| "no field changed".to_owned()),
            more_fields: omitted + changes.len().saturating_sub(FIELDS_SHOWN),
            fields: shown(changes),
            writer,
        }
    }

    fn watch(&mut self, at: Moment, change: &fields::FieldChange, writer: &Option<String>, bytes: u64) -> bool {
        let known = self.places.iter().position(|place| place.place == change.place);
        let mut place = known.and_then(|index| self.places.remove(index)).unwrap_or_else(|| WatchedField::new(change));
        place.change(at, change, writer, bytes);
        let returned = place.has_returned();
        self.places.truncate(PLACES - 1);
        self.places.push_front(place);
        returned
    }

    /// One real change among many idle ones does not end their streak.
    fn count(&mut self, at: Moment, is_idle: bool, bytes: usize) {
        self.diffs.add(at, 1);
        self.real_changes = self.real_changes << 1 | u8::from(!is_idle);
        if is_idle {
            self.idle.add(at, bytes as u64);
        } else if self.idle.count < 8 || self.real_changes.count_ones() > 1 {
            self.idle = Streak::default();
        }
        self.progress = if is_idle { 0 } else { self.progress.saturating_add(1) };
    }

    /// The fields that make a large value large.
    fn weigh(&mut self, value: &[u8]) {
        if value.len() < BULKY_BYTES {
            self.bulk = Default::default();
        } else if value.len().abs_diff(self.bulk.0) > value.len() / 200 {
            self.bulk = (value.len(), fields::outline(value).unwrap_or_default().into_iter().take(3).collect());
        }
    }

    fn remember(&mut self, at: Moment, write: &Write, found: Compared) -> Arc<Change> {
        let change = Arc::new(Change {
            time: Timestamp::try_from(at.time).ok().filter(|_| !at.untimed),
            revision: write.revision.unwrap_or_default(),
            operation: write.operation,
            value_bytes: write.value_bytes as u64,
            fields: found.fields,
            more_fields: found.more_fields,
            writer: found.writer,
            note: found.note,
        });
        self.recent.truncate(RECENT_CHANGES - 1);
        let mut bytes = 0;
        self.recent.retain(|(_, change)| {
            bytes += change.fields.iter().map(|field| size_of::<ChangedField>() + field.path.len()).sum::<usize>();
            bytes <= RECENT_BYTES
        });
        self.recent.push_front((at.second(), change.clone()));
        change
    }
}

#[derive(Default)]
struct Compared {
    fields: Vec<ChangedField>,
    more_fields: usize,
    writer: Option<String>,
    note: Option<String>,
}

impl Compared {
    fn note(note: impl ToString) -> Self {
        Self { note: Some(note.to_string()), ..Self::default() }
    }
}

/// Timestamps go last, as they tend to follow the real change.
fn shown(mut changes: Vec<fields::FieldChange>) -> Vec<ChangedField> {
    changes.sort_by_key(|change| change.timestamp);
    changes
        .iter()
        .take(FIELDS_SHOWN)
        .map(|change| ChangedField { path: change.path.clone(), change: change.kind })
        .collect()
}

fn creator(value: &[u8]) -> Option<String> {
    sole_manager(&fields::meta(value).ok()?)
}

/// Of a new object, that is its creator.
pub(super) fn sole_manager(meta: &fields::Meta) -> Option<String> {
    meta.managers.first().filter(|_| meta.managers.len() == 1).map(|manager| manager.name.clone())
}
