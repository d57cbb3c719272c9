//! A table of fixed capacity that keeps the busiest of any number of things.
//!
//! What has no row is counted in a sketch, and takes the row of the idlest once it is twice as busy.

use hashbrown::HashMap;

/// A hash of the thing's name, keyed anew in each process.
pub(super) type Id = u64;

/// Scores halve this often, in rows and in the sketch alike.
const HALF_LIFE_SECONDS: u32 = 10;
/// A row is dropped after this long without a hit, when its history is empty.
const IDLE_SECONDS: u32 = 900;

pub(super) struct BusiestTable<T> {
    rows: HashMap<Id, BusiestRow<T>>,
    capacity: usize,
    sketch: Sketch,
    /// The rows that may be taken before the next tick, with their scores; the idlest last.
    spare: Vec<(Id, u32)>,
    halved: u32,
}

struct BusiestRow<T> {
    value: Box<T>,
    score: u32,
    hits: u64,
    last_hit: u32,
    pinned_until: u32,
}

impl<T> BusiestTable<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Self { rows: HashMap::new(), capacity, sketch: Sketch::new(capacity * 16), spare: Vec::new(), halved: 0 }
    }

    /// Counts a hit, and gives the thing's row if it has or now earns one. An `urgent` thing need not be busy.
    pub(super) fn hit(&mut self, id: Id, now: u32, urgent: bool, new: impl FnOnce() -> T) -> Option<&mut T> {
        if !self.rows.contains_key(&id) {
            let score = if self.rows.len() < self.capacity { 1 } else { self.make_room(id, urgent)? };
            let row = BusiestRow { value: Box::new(new()), score: score - 1, hits: 0, last_hit: now, pinned_until: 0 };
            self.rows.insert(id, row);
        }
        let row = self.rows.get_mut(&id)?;
        row.score = row.score.saturating_add(1);
        row.hits += 1;
        row.last_hit = now;
        Some(&mut row.value)
    }

    /// As [`Self::hit`], but once half of the rows are taken, only a busy thing gets one.
    pub(super) fn hit_if_busy(&mut self, id: Id, now: u32, new: impl FnOnce() -> T) -> Option<&mut T> {
        let is_wanted = self.rows.len() < self.capacity / 2 || self.rows.contains_key(&id) || self.sketch.add(id) > 4;
        is_wanted.then(|| self.hit(id, now, false, new)).flatten()
    }

    fn make_room(&mut self, id: Id, urgent: bool) -> Option<u32> {
        let score = self.sketch.add(id);
        let &(idlest, its_score) = self.spare.last()?;
        let busier = score > its_score.saturating_mul(2);
        // A flood of things seen once must not use up the rows that a busy newcomer needs.
        let reserve = match (busier && score > 2, urgent) {
            (true, _) => 0,
            (false, true) => self.spares() / 4,
            (false, false) if busier => self.spares() / 2,
            (false, false) => return None,
        };
        if self.spare.len() <= reserve {
            return None;
        }
        self.spare.pop();
        self.rows.remove(&idlest).map(|_| score)
    }

    fn spares(&self) -> usize {
        self.capacity / 8
    }

    /// To be called about once a second.
    pub(super) fn tick(&mut self, now: u32) {
        if now >= self.halved + HALF_LIFE_SECONDS {
            self.halved = now;
            self.sketch.halve();
            self.rows.retain(|_, row| {
                row.score /= 2;
                now.saturating_sub(row.last_hit) < IDLE_SECONDS || row.pinned_until > now
            });
        }
        self.choose_spares(now);
    }

    pub(super) fn choose_spares(&mut self, now: u32) {
        self.spare.clear();
        if self.rows.len() + self.spares() >= self.capacity {
            let rank =
                |(id, row): (&Id, &BusiestRow<T>)| (row.pinned_until > now, row.score, row.hits, row.last_hit, *id);
            let mut ranked: Vec<_> = self.rows.iter().map(rank).collect();
            ranked.sort_unstable();
            self.spare.extend(ranked.iter().take(self.spares()).rev().map(|rank| (rank.4, rank.1)));
        }
    }

    /// Until then, the row is among the last to be taken.
    pub(super) fn pin(&mut self, id: Id, until: u32) {
        if let Some(row) = self.rows.get_mut(&id) {
            row.pinned_until = row.pinned_until.max(until);
            self.spare.retain(|(spare, _)| *spare != id);
        }
    }

    pub(super) fn remove(&mut self, id: Id) {
        self.rows.remove(&id);
    }

    pub(super) fn get(&self, id: Id) -> Option<&T> {
        self.rows.get(&id).map(|row| &*row.value)
    }

    pub(super) fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        self.rows.get_mut(&id).map(|row| &mut *row.value)
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.rows.values().map(|row| &*row.value)
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.rows.values_mut().map(|row| &mut *row.value)
    }
}

/// Sets of four counters, each marked with part of an id. An unknown id lowers the smallest counter of its set by
/// one, and takes it over at zero. So a million things seen once do not make any of them look busy.
struct Sketch {
    sets: Vec<[(u16, u16); 4]>,
    size: usize,
}

impl Sketch {
    fn new(size: usize) -> Self {
        Self { sets: Vec::new(), size }
    }

    fn add(&mut self, id: Id) -> u32 {
        // Only a full table needs its sketch.
        self.sets.resize(self.size, Default::default());
        let (mark, set) = ((id >> 48) as u16, &mut self.sets[id as usize % self.size]);
        if let Some((_, count)) = set.iter_mut().find(|(known, _)| *known == mark) {
            *count = count.saturating_add(1);
            return (*count).into();
        }
        if let Some(smallest) = set.iter_mut().min_by_key(|(_, count)| *count) {
            *smallest = if smallest.1 <= 1 { (mark, 1) } else { (smallest.0, smallest.1 - 1) };
        }
        1
    }

    fn halve(&mut self) {
        self.sets.iter_mut().flatten().for_each(|(_, count)| *count /= 2);
    }
}

#[cfg(test)]
mod tests {
    use std::hash::BuildHasher;

    use super::*;

    fn id(number: u32) -> Id {
        foldhash::quality::FixedState::default().hash_one(number)
    }

    #[test]
    fn a_slow_loop_is_found_among_a_million_things_seen_once() {
        let mut table = BusiestTable::new(512);
        let mut found = None;
        for number in 1..=1_000_000 {
            let now = number / 20_000;
            table.hit(id(number), now, false, || ());
            if number % 20_000 == 0 {
                table.tick(now);
            } else if number % 20_000 == 15_000 && now >= 10 && table.hit(id(0), now, false, || ()).is_some() {
                found.get_or_insert(now);
            }
        }
        assert!(found.is_some_and(|second| second < 20), "{found:?}");
        assert!(table.get(id(0)).is_some());
        assert_eq!(table.values().count(), 512);
    }

    #[test]
    fn equally_busy_things_do_not_take_turns_and_a_busier_one_gets_in() {
        let mut table = BusiestTable::new(512);
        let mut admitted = 0;
        for now in 0..40 {
            for number in (0..10_000).chain([20_000; 5].into_iter().filter(|_| now >= 30)) {
                table.hit(id(number), now, false, || admitted += 1);
            }
            table.tick(now + 1);
        }
        assert!(admitted < 600, "{admitted}");
        assert!(table.get(id(20_000)).is_some());
    }
}
