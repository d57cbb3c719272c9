//! Counts allocations that were given back without a Service ever having held them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::capped::push_capped;
use super::services::Services;
use crate::kube::bitmap::Item;

pub(crate) const WINDOW: Duration = Duration::from_secs(20);
/// A create that fails gives back what it took within the apiserver's request timeout.
const LONGEST_HELD: Duration = Duration::from_secs(60);
/// News of a Service may come later than news of its allocation.
const SETTLE: Duration = Duration::from_secs(2);
const MAX_TRACKED: usize = 4096;

#[derive(Default)]
pub(crate) struct Churn {
    taken: HashMap<Item, (i64, Instant)>,
    /// With the revisions between which each was allocated.
    given_back: VecDeque<(Item, (i64, i64), Instant)>,
    /// How many were found to be wasted at each tick, and when the first of them was given back.
    wasted: VecDeque<(Instant, u64)>,
}

impl Churn {
    pub(crate) fn taken(&mut self, item: Item, revision: i64, at: Instant) {
        if self.taken.len() >= MAX_TRACKED {
            self.taken.clear();
        }
        self.taken.insert(item, (revision, at));
    }

    pub(crate) fn given_back(&mut self, item: Item, revision: i64, at: Instant) {
        if let Some((since, _)) = self.taken.remove(&item)
            && self.given_back.len() < MAX_TRACKED
        {
            self.given_back.push_back((item, (since, revision), at));
        }
    }

    pub(crate) fn tick(&mut self, services: &Services, now: Instant) {
        let age = |at: &Instant| now.saturating_duration_since(*at);
        self.taken.retain(|_, (_, at)| age(at) < LONGEST_HELD);
        let mut wasted = None;
        while let Some((item, lasted, at)) = self.given_back.pop_front_if(|(_, _, at)| age(at) >= SETTLE) {
            if !services.may_have_held(item, lasted) {
                wasted.get_or_insert((at, 0)).1 += 1;
            }
        }
        if let Some(wasted) = wasted {
            push_capped(&mut self.wasted, wasted, MAX_TRACKED);
        }
        self.wasted.retain(|(at, _)| age(at) < SETTLE + WINDOW);
    }

    /// In the last [`WINDOW`].
    pub(crate) fn count(&self) -> u64 {
        self.wasted.iter().map(|(_, count)| count).sum()
    }

    pub(crate) fn per_second(&self, now: Instant) -> f64 {
        let span = self.wasted.front().map_or(WINDOW, |(at, _)| now.saturating_duration_since(*at + SETTLE));
        self.count() as f64 / span.as_secs_f64().max(1.0)
    }
}
