//! Makes the audit records of one cluster's allocations.

use std::collections::VecDeque;

use std::time::{Duration, Instant};

use super::capped::push_capped;
use crate::analysis::meter::Moment;
use crate::kube::bitmap::{Changes, Item, Named, Range};
use crate::model::{RangeSource, Record, WriteRecord};

const MAX_HELD: usize = 1024;
/// How far apart the two halves of a dual write may be seen.
const TWIN_WINDOW: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Journal {
    /// Not yet taken for the audit log.
    pub(crate) records: Vec<Record>,
    /// Kubernetes 1.33 writes each address to both a bitmap and an IPAddress. These are the recent changes to the
    /// one and to the other that have had no counterpart yet.
    halves: [VecDeque<(Item, bool, Instant)>; 2],
}

impl Journal {
    pub(crate) fn changed(
        &mut self,
        mut record: WriteRecord,
        moment: Moment,
        range: Option<Range>,
        mut changes: Changes,
        source: RangeSource,
    ) {
        if self.is_second_half(&changes, source, moment.instant) {
            changes = Changes::default();
            record.note = Some("the second half of a dual write: the first one names the address".to_owned());
        }
        self.records.push(Record::write(moment.time, with_changes(record, range, changes)));
    }

    pub(crate) fn uncompared(&mut self, record: WriteRecord, moment: Moment, cause: &str) {
        self.records.push(Record::write(moment.time, WriteRecord { note: Some(cause.to_owned()), ..record }));
    }

    pub(crate) fn gap(&mut self, key: String, moment: Moment, reason: String) {
        self.records.push(Record::gap_in(key, moment.time, 0, reason));
    }

    fn is_second_half(&mut self, changes: &Changes, source: RangeSource, at: Instant) -> bool {
        let (item, allocated) = match (&changes.allocated.items[..], &changes.released.items[..]) {
            ([item @ Item::Ip(_)], []) => (*item, true),
            ([], [item @ Item::Ip(_)]) => (*item, false),
            _ => return false,
        };
        let [bitmap, objects] = &mut self.halves;
        let (own, other) = if source == RangeSource::Bitmap { (bitmap, objects) } else { (objects, bitmap) };
        while other.pop_front_if(|(.., seen)| at.saturating_duration_since(*seen) > TWIN_WINDOW).is_some() {}
        let first = other.iter().position(|half| (half.0, half.1) == (item, allocated));
        match first {
            Some(index) => _ = other.remove(index),
            None => _ = push_capped(own, (item, allocated, at), MAX_HELD),
        }
        first.is_some()
    }
}

pub(crate) fn with_changes(record: WriteRecord, range: Option<Range>, changes: Changes) -> WriteRecord {
    let texts = |named: Named| named.items.into_iter().map(|item| item.to_string());
    let (taken, given_back) = (changes.allocated.total, changes.released.total);
    let record = WriteRecord { range: range.map(|range| range.to_string()), ..record };
    record.allocated(texts(changes.allocated), taken).released(texts(changes.released), given_back)
}
