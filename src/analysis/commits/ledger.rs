//! Which commits have come. Every revision of etcd has at least one, so a revision without any is a hole.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use hashbrown::HashSet;

use crate::model::Write;

/// Between this many and twice as many commits are remembered.
const REMEMBERED: usize = 14_000;
/// One revision may delete any number of keys. Past this many, they are no longer remembered together.
const MAX_IN_A_REVISION: usize = 220_000;

/// A commit's revision, and a hash of that and its key.
pub(super) type Place = (i64, u64);

#[derive(Default)]
pub(super) struct Ledger {
    hasher: foldhash::quality::RandomState,
    /// The newer first, each with its highest revision.
    seen: [(HashSet<Place>, i64); 2],
    /// Up to this revision, a commit cannot be told from a repeat.
    floor: i64,
    /// There is no hole up to this revision. Absent until the stream has a start.
    pub(super) frontier: Option<i64>,
    /// The revisions past the frontier that have come.
    ahead: BTreeSet<i64>,
    /// The highest revision that etcd is known to have reached.
    pub(super) highest: i64,
    /// Holes that were given up on, and are not yet reported. Zero stands for an unknown number.
    pub(super) lost: Option<u64>,
}

impl Ledger {
    pub(super) fn place(&self, commit: &Write) -> Place {
        let revision = commit.revision.unwrap_or_default();
        (revision, self.hasher.hash_one((revision, &commit.key)))
    }

    pub(super) fn has(&self, place: Place) -> bool {
        self.seen.iter().any(|(ids, _)| ids.contains(&place))
    }

    pub(super) fn is_forgotten(&self, (revision, _): Place) -> bool {
        revision <= self.floor
    }

    /// Whether no hole comes before `revision`.
    pub(super) fn is_next(&self, revision: i64) -> bool {
        self.frontier.is_none_or(|frontier| revision <= frontier + 1)
    }

    pub(super) fn heard_of(&mut self, revision: i64) {
        self.highest = self.highest.max(revision);
    }

    pub(super) fn start(&mut self, after: i64) {
        if self.frontier.is_none() {
            (self.frontier, self.floor) = (Some(after), self.floor.max(after));
            self.skip_to(after);
        }
    }

    pub(super) fn add(&mut self, (revision, id): Place) {
        let (ids, highest) = &self.seen[0];
        if ids.len() >= if revision == *highest { MAX_IN_A_REVISION } else { REMEMBERED } {
            self.forget_older(revision);
        }
        let (ids, highest) = &mut self.seen[0];
        ids.insert((revision, id));
        *highest = revision.max(*highest);
        self.heard_of(revision);
        if self.frontier == Some(revision - 1) {
            self.skip_to(revision);
        } else if self.frontier < Some(revision) {
            self.ahead.insert(revision);
        }
    }

    /// Drops the older generation, when the stream has reached `revision`.
    fn forget_older(&mut self, revision: i64) {
        let (mut later, highest) = std::mem::take(&mut self.seen[1]);
        // This proxy's own commits run ahead of a watch that is catching up, which will bring them again.
        later.retain(|(other, _)| *other > revision);
        later.shrink_to_fit();
        let (floor, kept) = match later.len() {
            0 => (highest.min(revision - 1), Default::default()),
            count if count <= REMEMBERED / 2 => (revision - 1, (later, highest)),
            _ => (highest, Default::default()),
        };
        self.floor = self.floor.max(floor);
        self.seen = [kept, std::mem::take(&mut self.seen[0])];
        let holes = self.skip_to(self.floor);
        if holes > 0 {
            *self.lost.get_or_insert(0) += holes;
        }
    }

    /// Moves the frontier to `revision` or beyond, and counts the holes that it passes.
    pub(super) fn skip_to(&mut self, revision: i64) -> u64 {
        let mut holes = self.frontier.map_or(0, |frontier| (revision - frontier).max(0) as u64);
        let mut frontier = self.frontier.unwrap_or(0).max(revision);
        while let Some(&next) = self.ahead.first().filter(|next| **next <= frontier + 1) {
            self.ahead.pop_first();
            holes = holes.saturating_sub(u64::from(next <= revision));
            frontier = frontier.max(next);
        }
        self.frontier = self.frontier.and(Some(frontier));
        holes
    }

    /// The earliest revision worth asking etcd for.
    pub(super) fn earliest(&self) -> i64 {
        self.floor + 1
    }
}
