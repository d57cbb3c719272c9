//! One range's figures, whether a bitmap or IPAddress objects hold its allocations.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::capped::push_capped;
use super::churn::Churn;
use super::fill_rate::FillRate;
use super::services::Services;
use crate::analysis::meter::Moment;
use crate::kube::bitmap::{Changes, Item, Range};
use crate::model::{RangeAction, RangeChange, RangeMap, RangeSource, RangeView};

const CELLS: u64 = 256;
const MAX_RECENT: usize = 64;
pub(crate) const MAX_SUSPECTS: usize = 1024;

struct PoolChange {
    moment: Moment,
    revision: i64,
    action: RangeAction,
    item: Item,
    /// The revisions between which this allocation lasted, as far as they are known.
    lasted: (i64, i64),
    owner: Option<Arc<str>>,
}

pub(crate) struct Pool {
    pub(crate) name: String,
    pub(crate) key: String,
    pub(crate) range: Range,
    pub(crate) source: RangeSource,
    pub(crate) capacity: u64,
    pub(crate) used: u64,
    pub(crate) churn: Churn,
    cells: Vec<u32>,
    allocations: u64,
    releases: u64,
    recent: VecDeque<PoolChange>,
    growth: FillRate,
    /// Allocations without a Service, and since when.
    suspects: BTreeMap<Item, Instant>,
    /// The version of the Services that `suspects` is right for; absent after a change.
    searched: Option<u64>,
}

impl Pool {
    pub(crate) fn new(name: &str, key: &str, range: Range, source: RangeSource) -> Self {
        let capacity = if source == RangeSource::Bitmap { range.bitmap_capacity() } else { range.size() };
        Self {
            name: name.to_owned(),
            key: key.to_owned(),
            range,
            source,
            capacity,
            used: 0,
            churn: Churn::default(),
            cells: vec![0; capacity.div_ceil(cell_size(capacity)).max(1) as usize],
            allocations: 0,
            releases: 0,
            recent: VecDeque::new(),
            growth: FillRate::default(),
            suspects: BTreeMap::new(),
            searched: None,
        }
    }

    pub(crate) fn is_for_services(&self) -> bool {
        !matches!(self.range, Range::Uids { .. })
    }

    pub(crate) fn recount(&mut self, offsets: impl Iterator<Item = u64>) {
        self.cells.fill(0);
        (self.used, self.searched) = (0, None);
        offsets.for_each(|offset| self.count(self.cell(Some(offset)), 1));
    }

    /// Where `changes` does not name all its items, [`Self::recount`] must follow.
    pub(crate) fn note(&mut self, changes: &Changes, revision: i64, moment: Moment) {
        self.growth.add(changes.allocated.total as i64 - changes.released.total as i64, moment.instant);
        self.allocations += changes.allocated.total;
        self.releases += changes.released.total;
        self.searched = None;
        // The apiserver takes and gives back one item a write; more is a repair.
        let single = changes.allocated.total + changes.released.total == 1 && self.is_for_services();
        let change = |action, item, lasted| PoolChange { moment, revision, action, item, lasted, owner: None };
        for &item in &changes.released.items {
            self.count(self.cell(self.range.offset(item)), -1);
            self.suspects.remove(&item);
            let taken = self.recent.iter_mut().rfind(|change| change.item == item);
            let since = taken.filter(|taken| taken.action == RangeAction::Allocated).map_or(0, |taken| {
                taken.lasted.1 = revision;
                taken.revision
            });
            push_capped(&mut self.recent, change(RangeAction::Released, item, (since, revision)), MAX_RECENT);
            if single {
                self.churn.given_back(item, revision, moment.instant);
            }
        }
        for &item in &changes.allocated.items {
            self.count(self.cell(self.range.offset(item)), 1);
            push_capped(&mut self.recent, change(RangeAction::Allocated, item, (revision, i64::MAX)), MAX_RECENT);
            if single {
                self.churn.taken(item, revision, moment.instant);
            }
        }
    }

    pub(crate) fn tick(&mut self, services: &Services, now: Instant) {
        self.churn.tick(services, now);
        if !services.known() {
            // Time in which a Service could have come unseen is no part of the grace.
            (self.suspects, self.searched) = Default::default();
        }
        for change in self.recent.iter_mut().filter(|change| change.owner.is_none()) {
            change.owner = services.owner(change.item, change.lasted);
        }
        self.growth.tick(now);
    }

    pub(crate) fn needs_search(&self, services: &Services) -> bool {
        self.is_for_services() && services.known() && self.searched != Some(services.version())
    }

    /// Looks for leaks among the items that are allocated to Services.
    pub(crate) fn search(&mut self, allocated: impl Iterator<Item = Item>, services: &Services, now: Instant) {
        let unowned = allocated.filter(|item| !services.holds(*item)).take(MAX_SUSPECTS);
        self.suspects = unowned.map(|item| (item, self.suspects.get(&item).copied().unwrap_or(now))).collect();
        self.searched = Some(services.version());
    }

    /// Ascending; absent where it is unknown.
    pub(crate) fn leaks(&self, services: &Services, grace: Duration, now: Instant) -> Option<Vec<Item>> {
        let leaked = self.suspects.iter().filter(|(_, since)| now.saturating_duration_since(**since) >= grace);
        (self.is_for_services() && services.known()).then(|| leaked.map(|(item, _)| *item).collect())
    }

    /// How many more are in use each second, if that is so.
    pub(crate) fn growth(&self, now: Instant) -> Option<f64> {
        self.growth.per_second(self.capacity.saturating_sub(self.used), now)
    }

    pub(crate) fn view(&self, services: &Services, grace: Duration, now: Instant) -> RangeView {
        let recent = self.recent.iter().rev().map(|change| RangeChange {
            time: Timestamp::try_from(change.moment.time).unwrap_or_default(),
            revision: change.revision,
            action: change.action,
            item: change.item.to_string(),
            owner: change.owner.as_deref().map(str::to_owned),
            cell: self.cell(self.range.offset(change.item)),
        });
        RangeView {
            name: self.name.clone(),
            range: self.range.to_string(),
            source: self.source,
            used: self.used,
            capacity: self.capacity,
            key: self.key.clone(),
            unit: self.range.unit().to_owned(),
            allocations: self.allocations,
            releases: self.releases,
            full_in_seconds: self
                .growth(now)
                .filter(|_| (self.capacity / 2..self.capacity).contains(&self.used))
                .map(|rate| ((self.capacity - self.used) as f64 / rate).ceil() as u64),
            leaked: self.leaks(services, grace, now).map(|leaks| leaks.len() as u64),
            owners_known: self.is_for_services() && services.known(),
            map: RangeMap {
                first: self.range.item(0).to_string(),
                last: self.range.item(self.capacity.saturating_sub(1)).to_string(),
                cell_size: cell_size(self.capacity),
                cells: self.cells.clone(),
            },
            recent: recent.collect(),
            ..RangeView::default()
        }
    }

    /// A stray bit just past the range goes in the last cell.
    fn cell(&self, offset: Option<u64>) -> usize {
        (offset.unwrap_or(u64::MAX) / cell_size(self.capacity)).min(self.cells.len() as u64 - 1) as usize
    }

    fn count(&mut self, cell: usize, change: i32) {
        self.used = self.used.saturating_add_signed(change.into());
        if let Some(cell) = self.cells.get_mut(cell) {
            *cell = cell.saturating_add_signed(change);
        }
    }
}

fn cell_size(capacity: u64) -> u64 {
    capacity.div_ceil(CELLS).max(1)
}
