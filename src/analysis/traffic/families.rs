//! Objects with one owner or one name prefix: whether they pile up, or keep being replaced.

use std::collections::VecDeque;

use hashbrown::HashMap;

use super::authors::Deeds;
use super::groups::Origin;
use super::names::Names;
use crate::analysis::meter::{Meter, Moment, Streak};
use crate::analysis::table::{BusiestTable, Id};

const FAMILIES: usize = 256;
const MAX_MEMBERS: usize = 7000;
const MAX_VACANCIES: u32 = 64;
const CREATORS: usize = 8;

pub(crate) struct Families {
    pub(crate) table: BusiestTable<Family>,
    /// The family of each of the latest objects, since a delete does not say whose object it was.
    members: HashMap<Id, Id>,
    by_age: VecDeque<Id>,
}

#[derive(Debug, Default)]
pub(crate) struct Family {
    /// Of the resource and namespace.
    pub(crate) names: Names,
    pub(crate) latest: Origin,
    pub(crate) creators: VecDeque<Option<String>>,
    pub(crate) deeds: Deeds,
    pub(crate) creates: Meter,
    pub(crate) bytes: Meter,
    /// The creates since deletes last kept up with them, and the deletes of that time.
    pub(crate) pile: Streak,
    pub(crate) removed: u64,
    /// The resource's deletes of unknown objects when the pile began. Later ones may be this family's.
    pub(crate) strays_before: u64,
    /// The creates that took the place of a deleted object.
    pub(crate) replaced: Streak,
    vacancies: u32,
    /// Creates in a row that replaced nothing.
    additions: u32,
}

impl Families {
    pub(super) fn new() -> Self {
        Self { table: BusiestTable::new(FAMILIES), members: HashMap::new(), by_age: VecDeque::new() }
    }

    /// `ids` are of the family and the new key.
    pub(super) fn create(&mut self, at: Moment, ids: (Id, Id), names: Names, origin: Origin, bytes: u64, strays: u64) {
        let (id, key) = ids;
        let Some(family) = self.table.hit(id, at.second(), true, || Family { names, ..Family::default() }) else {
            return;
        };
        family.creators.truncate(CREATORS - 1);
        family.creators.push_front(origin.creator.clone());
        family.latest = origin;
        family.creates.add(at, 1);
        family.bytes.add(at, bytes);
        family.pile.add(at, bytes);
        if family.pile.count == 1 {
            (family.removed, family.strays_before) = (0, strays);
        }
        family.additions = if family.vacancies > 0 { 0 } else { family.additions + 1 };
        family.vacancies = family.vacancies.saturating_sub(1);
        match family.additions {
            0 => family.replaced.add(at, bytes),
            1 | 2 => {}
            _ => family.replaced = Streak::default(),
        }
        if family.pile.count.max(family.replaced.count) >= 3 {
            let gap = family.pile.longest_gap().max(family.replaced.longest_gap());
            self.table.pin(id, at.second() + (gap * 2.5) as u32 + 3);
        }
        self.members.insert(key, id);
        self.by_age.push_back(key);
        if self.by_age.len() > MAX_MEMBERS {
            self.by_age.pop_front().and_then(|oldest| self.members.remove(&oldest));
        }
    }

    /// Gives the family that the key belonged to.
    pub(super) fn delete(&mut self, key: Id) -> Option<Id> {
        let id = self.members.remove(&key)?;
        if let Some(family) = self.table.get_mut(id) {
            family.vacancies = (family.vacancies + 1).min(MAX_VACANCIES);
            family.removed += 1;
            if family.removed * 4 > family.pile.count {
                family.pile = Streak::default();
            }
        }
        Some(id)
    }
}
