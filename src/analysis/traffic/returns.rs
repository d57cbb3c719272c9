//! Whether a field alternates, as one that is fought over does, or only wanders, as a count does.

use std::collections::VecDeque;

use crate::analysis::meter::{Meter, Moment, Streak};
use crate::kube::fields::{Digits, FieldChange, Fingerprint};

const VALUES: usize = 8;

/// A field, watched for values that it has had before.
#[derive(Debug)]
pub(crate) struct WatchedField {
    pub(super) place: Fingerprint,
    pub(crate) path: String,
    /// Distinct, the latest first.
    values: VecDeque<Fingerprint>,
    pub(crate) returns: Meter,
    /// Its changes since it last had two new values in a row.
    pub(crate) streak: Streak,
    /// These have a bit for each of the last changes: back to any earlier value, back to the one before, by one, of
    /// digits alone, and by another manager than the change before.
    returned: u16,
    undone: u16,
    stepped: u16,
    numeric: u16,
    contested: u16,
    writer: Option<String>,
    /// How many values back the last change went, and how many changes in a row have gone back exactly so far.
    cycle: (usize, u32),
}

impl WatchedField {
    pub(super) fn new(change: &FieldChange) -> Self {
        let (values, returns, streak, writer, cycle) = Default::default();
        let [returned, undone, stepped, numeric, contested] = [0; 5];
        let (place, path) = (change.place, change.path.clone());
        Self { place, path, values, returns, streak, returned, undone, stepped, numeric, contested, writer, cycle }
    }

    pub(super) fn change(&mut self, at: Moment, change: &FieldChange, writer: &Option<String>, bytes: u64) {
        // The old value counts too, since a sample does not see it arrive.
        self.remember(change.old);
        let back = self.remember(change.new).unwrap_or(0);
        for (bits, set) in [
            (&mut self.returned, back > 0),
            (&mut self.undone, back == 1),
            (&mut self.stepped, change.digits == Digits::Step),
            (&mut self.numeric, change.digits != Digits::NotOnly),
            (&mut self.contested, self.writer.is_some() && writer.is_some() && self.writer != *writer),
        ] {
            *bits = *bits << 1 | u16::from(set);
        }
        self.writer = writer.clone().or(self.writer.take());
        self.cycle = (back, if back == self.cycle.0 { self.cycle.1.saturating_add(1) } else { 1 });
        if self.returned & 0b11 == 0 {
            self.streak = Streak::default();
        }
        self.streak.add(at, bytes);
        if back > 0 {
            self.returns.add(at, 1);
        }
    }

    /// Gives how many values back it was last held.
    fn remember(&mut self, value: Fingerprint) -> Option<usize> {
        let back = self.values.iter().position(|known| *known == value);
        self.values.retain(|known| *known != value);
        self.values.truncate(VALUES - 1);
        self.values.push_front(value);
        back
    }

    /// It may turn out to alternate.
    pub(crate) fn has_returned(&self) -> bool {
        self.returned & 0b11 != 0 && (self.numeric & 1 == 0 || self.values.len() <= 3 || self.alternates(false))
    }

    /// A `fast` loop needs less proof, since its rate is evidence too.
    pub(crate) fn alternates(&self, fast: bool) -> bool {
        let of_last = |bits: u16, changes: u32| (bits << (16 - changes)).count_ones();
        let contested = of_last(self.contested, 6) >= 3;
        // One writer keeps putting its value back, whatever the other makes of it.
        let restored = [0x555, 0xaaa].iter().any(|every_other| self.undone & every_other == *every_other);
        if of_last(self.numeric, 6) < 3 {
            return of_last(self.returned, 6) >= 5
                || (restored && contested)
                || (fast && of_last(self.returned, 8) >= 4);
        }
        // A count goes back half of the time by chance. It takes a long, exact cycle to rule that out.
        let (back, run) = self.cycle;
        let (counts, has_wandered) =
            (of_last(self.stepped, 6) == 6 || of_last(self.stepped, 12) > 8, self.values.len() > back + 1);
        let needed = match (counts && !contested, has_wandered) {
            (true, _) if self.writer.is_some() && self.path.starts_with("status") && !self.is_hot() => return false,
            (true, true) => 32,
            (true, false) => 16,
            (false, true) => 10,
            (false, false) => 5 + u32::from(!contested),
        };
        ((1..=2).contains(&back) && run >= needed) || (restored && contested && self.stepped & 0xfff == 0)
    }

    /// No work is started and finished several times a second, in strict turns.
    fn is_hot(&self) -> bool {
        self.streak.rates().0 >= 3.0
    }
}
