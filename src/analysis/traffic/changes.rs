//! What a key's writes change: diffs of consecutive revisions, and the patterns in them.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;

use super::budget::{DiffBudget, DiffShare, KEPT_BYTES};
use crate::analysis::meter::{Meter, Moment};
use crate::kube::fields::{self, ChangeKind, Diff, Fingerprint, Unreadable};
use crate::kube::value::{self, Envelope};
use crate::model::{Change, ChangedField, Operation, Write};

const RECENT_CHANGES: usize = 16;
/// Long paths make the list of recent changes shorter.
const RECENT_BYTES: usize = 4 << 10;
const FIELDS_SHOWN: usize = 8;
const PLACES: usize = 12;
const VALUES_A_PLACE: usize = 8;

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
    /// The most recently changed first.
    pub(crate) places: VecDeque<WatchedField>,
}

/// A field, watched for values that it has had before.
#[derive(Debug)]
pub(crate) struct WatchedField {
    place: Fingerprint,
    pub(crate) path: String,
    values: VecDeque<Fingerprint>,
    pub(crate) returns: Meter,
    /// A bit for each of its last changes, set where that was a return.
    last_changes: u8,
}

impl WatchedField {
    pub(crate) fn keeps_returning(&self) -> bool {
        self.last_changes.count_ones() >= 4
    }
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
        let old = self.forget_value(budget);
        let value = write.value.as_deref().filter(|_| write.operation != Operation::Delete);
        let closed = value.and_then(|value| self.open(value));
        let cost = if closed.is_some() { 0 } else { value.map_or(0, <[u8]>::len) };
        // A value is paid for when it is kept, so that none is copied for a diff that cannot be afforded.
        let afforded = budget.spend(at, &mut self.share, cost);
        if !afforded && old.is_none() {
            return None;
        }

        let found = match (write.operation, &old, value) {
            (Operation::Delete, ..) => Some(Compared::default()),
            _ if closed.is_some() => closed.map(Compared::note),
            (Operation::Create, ..) => Some(Compared { writer: value.and_then(creator), ..Compared::default() }),
            _ if before == Before::Unseen => Some(Compared::note("the revision before this one was not seen")),
            (_, Some(old), Some(new)) => Some(self.compare(at, old, new, before)),
            _ => None,
        };
        if let Some(value) = value.filter(|_| afforded && closed.is_none())
            && budget.kept_bytes + value.len() <= KEPT_BYTES
        {
            budget.kept_bytes += value.len();
            self.kept = Some(value.to_vec());
        }
        found.map(|found| self.remember(at, write, found))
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
        let Diff { changes, omitted, only_timestamps, only_order, writer } = match fields::diff(old, new) {
            Ok(diff) => diff,
            Err(unreadable) => return Compared::note(unreadable),
        };
        self.diffs.add(at, 1);
        if only_order {
            self.only_order.add(at, 1);
        } else if only_timestamps || (!changes.is_empty() && changes.iter().all(|change| change.bookkeeping)) {
            self.only_timestamps.add(at, 1);
        }
        let watched = |change: &&fields::FieldChange| {
            !change.timestamp && !change.bookkeeping && change.kind != ChangeKind::Reordered
        };
        changes.iter().filter(watched).take(PLACES).for_each(|change| self.watch(at, change));
        Compared {
            note: changes.is_empty().then(|| "no field changed".to_owned()),
            more_fields: omitted + changes.len().saturating_sub(FIELDS_SHOWN),
            fields: shown(changes),
            writer: writer.filter(|_| before == Before::Seen),
        }
    }

    fn watch(&mut self, at: Moment, change: &fields::FieldChange) {
        let known = self.places.iter().position(|place| place.place == change.place);
        let mut place = known.and_then(|index| self.places.remove(index)).unwrap_or_else(|| WatchedField {
            place: change.place,
            path: change.path.clone(),
            values: VecDeque::with_capacity(VALUES_A_PLACE),
            returns: Meter::default(),
            last_changes: 0,
        });
        let returned = place.values.contains(&change.new);
        if returned {
            place.returns.add(at, 1);
        }
        place.last_changes = place.last_changes << 1 | u8::from(returned);
        // The old value counts too, since a sample does not see it arrive.
        for value in [change.old, change.new] {
            place.values.retain(|known| *known != value);
            place.values.truncate(VALUES_A_PLACE - 1);
            place.values.push_front(value);
        }
        self.places.truncate(PLACES - 1);
        self.places.push_front(place);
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
