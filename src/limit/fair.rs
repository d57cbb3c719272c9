//! Who has used how much of a budget that is short, so that the one who has used least can go first.

use std::hash::{BuildHasher, Hash};
use std::time::Instant;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use crate::kube::fields::{self, Meta};
use crate::wire::call::WriteOp;

/// Use is halved after this long.
const HALF_LIFE_SECONDS: f64 = 10.0;
const MAX_PARTIES: usize = 8192;

/// A write's key, its owner, its field manager and the fields that it changes, each hashed with the budget.
/// The fields tell apart clients that share a manager's name.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Parties([u64; 4]);

impl Parties {
    pub(super) fn of(budget: &impl Hash, write: &WriteOp, previous: Option<&[u8]>) -> Self {
        let value = write.value.as_deref().unwrap_or_default();
        let Meta { owner, managers, .. } = fields::meta(value).unwrap_or_default();
        let diff = previous.and_then(|previous| fields::diff(previous, value).ok()).unwrap_or_default();
        let creator = managers.first().filter(|_| managers.len() == 1).map(|manager| &manager.name);
        let paths: Vec<_> = diff.changes.iter().map(|change| &change.path).collect();
        let hasher = FixedState::default();
        Self([
            hasher.hash_one((budget, 0, &write.key)),
            hasher.hash_one((budget, 1, owner.as_ref().map_or(&*write.key, String::as_bytes))),
            hasher.hash_one((budget, 2, diff.writer.as_ref().or(creator))),
            hasher.hash_one((budget, 3, paths)),
        ])
    }
}

#[derive(Default)]
pub(super) struct RecentUse(HashMap<u64, (f64, Instant)>);

impl RecentUse {
    /// Gives the sum of what a write's parties have used, and of their writes among the `waiting`.
    pub(super) fn ranking(&self, waiting: Vec<Parties>, now: Instant) -> impl Fn(&Parties) -> f64 + use<> {
        let mut totals = HashMap::<u64, f64>::default();
        for party in waiting.iter().flat_map(|parties| parties.0) {
            *totals.entry(party).or_insert_with(|| self.0.get(&party).map_or(0.0, |used| faded(*used, now))) += 1.0;
        }
        move |parties: &Parties| parties.0.iter().filter_map(|party| totals.get(party)).sum::<f64>()
    }

    pub(super) fn add(&mut self, parties: &Parties, now: Instant) {
        let mut least = 2.0;
        while self.0.len() >= MAX_PARTIES {
            self.0.retain(|_, used| faded(*used, now) >= least);
            least *= 2.0;
        }
        for party in parties.0 {
            let used = self.0.entry(party).or_insert((0.0, now));
            *used = (faded(*used, now) + 1.0, now);
        }
    }
}

fn faded((writes, at): (f64, Instant), now: Instant) -> f64 {
    writes * 0.5f64.powf(now.saturating_duration_since(at).as_secs_f64() / HALF_LIFE_SECONDS)
}
