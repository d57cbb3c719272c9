//! Replies that wait for their place in the stream, found by revision or by key.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::ledger::Place;
use crate::analysis::meter::Moment;
use crate::model::Write;

#[derive(Default)]
pub(super) struct WaitingReplies {
    by_place: BTreeMap<Place, (Moment, Write)>,
    by_key: BTreeSet<(Bytes, Place)>,
    pub(super) bytes: usize,
}

impl WaitingReplies {
    pub(super) fn insert(&mut self, place: Place, at: Moment, reply: Write) {
        self.take(place);
        self.bytes += reply.memory();
        self.by_key.insert((reply.key.clone(), place));
        self.by_place.insert(place, (at, reply));
    }

    pub(super) fn len(&self) -> usize {
        self.by_place.len()
    }

    pub(super) fn first(&self) -> Option<(Place, &(Moment, Write))> {
        self.by_place.first_key_value().map(|(place, waiting)| (*place, waiting))
    }

    pub(super) fn take(&mut self, place: Place) -> Option<(Moment, Write)> {
        let (at, reply) = self.by_place.remove(&place)?;
        self.by_key.remove(&(reply.key.clone(), place));
        self.bytes -= reply.memory();
        Some((at, reply))
    }

    /// The oldest reply for the key of `commit` that comes before it.
    pub(super) fn take_earlier(&mut self, commit: &Write) -> Option<(Moment, Write)> {
        self.first().filter(|((oldest, _), _)| Some(*oldest) < commit.revision)?;
        let at = |revision| (commit.key.clone(), (revision, 0));
        let (_, place) = self.by_key.range(at(i64::MIN)..at(commit.revision?)).next()?;
        self.take(*place)
    }
}
