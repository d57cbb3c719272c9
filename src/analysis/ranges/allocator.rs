//! One bitmap's key: its latest value, and what each write to it changed.

use std::time::Instant;

use bytes::Bytes;

use super::chain::{Chain, ChainedWrite, Content};
use super::journal::Journal;
use super::pool::Pool;
use crate::analysis::meter::Moment;
use crate::kube::bitmap::{self, Bitmap, Changes, MAX_NAMED, Range};
use crate::kube::key::printable_cut;
use crate::model::RangeSource;

const NO_EARLIER_REVISION: &str = "the revision before this one is not known, so neither is what this write changed";
const VALUE_SHED: &str = "levee was too busy to keep this value, so what the write changed is not known";

#[derive(Default)]
enum Held {
    #[default]
    Absent,
    Unreadable,
    Bitmap(Bitmap),
}

pub(crate) struct Allocator {
    pub(crate) chain: Chain,
    key: String,
    held: Held,
    /// Outlives a deleted bitmap, since a new one may have another range.
    pool: Option<Pool>,
    /// The range before this one, and when it was replaced.
    pub(crate) former: Option<(Range, Instant)>,
    pub(crate) stale: bool,
    pub(crate) value_bytes: u64,
    /// Bytes written and bits changed, over the writes that were compared.
    cost: (u64, u64),
}

impl Allocator {
    pub(crate) fn new(key: &[u8]) -> Self {
        let key = printable_cut(key, 512).into_owned();
        let (chain, held) = Default::default();
        Self { chain, key, held, pool: None, former: None, stale: false, value_bytes: 0, cost: (0, 0) }
    }

    pub(crate) fn current(&self) -> Option<(&Bitmap, &Pool)> {
        let Held::Bitmap(bitmap) = &self.held else { return None };
        Some((bitmap, self.pool.as_ref()?))
    }

    pub(crate) fn current_mut(&mut self) -> Option<(&Bitmap, &mut Pool)> {
        let Held::Bitmap(bitmap) = &self.held else { return None };
        Some((bitmap, self.pool.as_mut()?))
    }

    pub(crate) fn bytes_per_changed_bit(&self) -> Option<u64> {
        self.cost.0.checked_div(self.cost.1)
    }

    pub(crate) fn offer(&mut self, step: ChainedWrite, journal: &mut Journal) {
        if let Some(step) = self.chain.offer(step) {
            journal.uncompared(step.record, step.moment, NO_EARLIER_REVISION);
        }
        self.advance(None, journal);
    }

    /// Takes the writes that are next, and those made by `give_up_on` whatever is missing before them.
    pub(crate) fn advance(&mut self, give_up_on: Option<Instant>, journal: &mut Journal) {
        while let Some((step, consecutive)) = self.chain.next(give_up_on) {
            let compared = match &step.content {
                Content::Shed => Err(VALUE_SHED.to_owned()),
                Content::Value(value) if consecutive => self.compare(Some(value), &step),
                Content::Deleted if consecutive => self.compare(None, &step),
                Content::Value(value) => self.adopt(Some(value), step.moment).and(Err(NO_EARLIER_REVISION.to_owned())),
                Content::Deleted => self.adopt(None, step.moment).and(Err(NO_EARLIER_REVISION.to_owned())),
            };
            match compared {
                Ok((range, changes)) => {
                    journal.changed(step.record, step.moment, Some(range), changes, RangeSource::Bitmap);
                }
                Err(cause) => journal.uncompared(step.record, step.moment, &cause),
            }
        }
    }

    /// Takes what a read at revision `through` found.
    pub(crate) fn seed(&mut self, found: Option<(i64, Bytes)>, through: i64, moment: Moment, journal: &mut Journal) {
        let (revision, value) = found.unzip();
        for step in self.chain.restart(revision.unwrap_or(0), through) {
            journal.uncompared(step.record, step.moment, NO_EARLIER_REVISION);
        }
        if let Err(cause) = self.adopt(value.as_ref(), moment) {
            tracing::warn!("cannot show the range at {}: {cause}", self.key);
        }
        self.advance(None, journal);
    }

    /// Takes a value with no word on what changed.
    fn adopt(&mut self, value: Option<&Bytes>, moment: Moment) -> Result<(), String> {
        self.value_bytes = value.map_or(0, |value| value.len() as u64);
        self.held = if value.is_some() { Held::Unreadable } else { Held::Absent };
        let Some(value) = value else { return Ok(()) };
        let bitmap = Bitmap::read(value).map_err(unreadable)?;
        let pool = self.pool_for(bitmap.range, moment);
        bitmap.with_offsets(|offsets| pool.recount(offsets));
        self.held = Held::Bitmap(bitmap);
        Ok(())
    }

    fn compare(&mut self, value: Option<&Bytes>, step: &ChainedWrite) -> Result<(Range, Changes), String> {
        let (old, created) = match (std::mem::replace(&mut self.held, Held::Unreadable), value) {
            (Held::Bitmap(old), _) => (old, false),
            (Held::Absent, Some(value)) => (Bitmap::empty(Bitmap::read(value).map_err(unreadable)?.range), true),
            _ => return self.adopt(value, step.moment).and(Err(NO_EARLIER_REVISION.to_owned())),
        };
        let (new, changes) = match value {
            Some(value) => old.followed_by(value, Changes::add).map_err(unreadable)?,
            None => (Bitmap::empty(old.range), old.release_all()),
        };
        let bits = changes.allocated.total + changes.released.total;
        self.value_bytes = value.map_or(0, |value| value.len() as u64);
        self.cost = (self.cost.0 + self.value_bytes, self.cost.1 + bits);

        let pool = self.pool_for(new.range, step.moment);
        pool.note(&changes, step.revision, step.moment);
        if created || old.range != new.range || bits > MAX_NAMED as u64 {
            new.with_offsets(|offsets| pool.recount(offsets));
        }
        let range = new.range;
        self.held = if value.is_some() { Held::Bitmap(new) } else { Held::Absent };
        Ok((range, changes))
    }

    fn pool_for(&mut self, range: Range, moment: Moment) -> &mut Pool {
        if let Some(old) = self.pool.take_if(|pool| pool.range != range) {
            self.former = Some((old.range, moment.instant));
        }
        let name = self.key.rsplit('/').next().unwrap_or_default();
        self.pool.get_or_insert_with(|| Pool::new(name, &self.key, range, RangeSource::Bitmap))
    }
}

fn unreadable(error: bitmap::Error) -> String {
    if error != bitmap::Error::Encrypted {
        crate::telemetry::unparsed("bitmap");
    }
    error.to_string()
}
