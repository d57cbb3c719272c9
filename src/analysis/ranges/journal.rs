//! Makes the audit records of one cluster's allocations, each once.

use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::capped::push_capped;
use crate::analysis::meter::Moment;
use crate::kube::bitmap::{Changes, Item, Named, Range};
use crate::model::{RangeSource, Record, WriteRecord};

const MAX_REMEMBERED: usize = 8192;
const MAX_HELD: usize = 1024;
/// How long a write that a watch brought waits for the proxy's fuller account of it.
const HOLD: Duration = Duration::from_millis(700);
/// How far apart the two halves of a dual write may be seen.
const TWIN_WINDOW: Duration = Duration::from_secs(30);

/// A create or delete of an IPAddress.
pub(crate) struct AddressWrite {
    pub(crate) ip: IpAddr,
    pub(crate) revision: i64,
    pub(crate) allocated: bool,
    pub(crate) range: Option<Range>,
    pub(crate) record: WriteRecord,
    pub(crate) moment: Moment,
}

#[derive(Default)]
pub(crate) struct Journal {
    /// Not yet taken for the audit log.
    pub(crate) records: Vec<Record>,
    /// Kubernetes 1.33 writes each address to both a bitmap and an IPAddress. These are the recent changes to the
    /// one and to the other that have had no counterpart yet.
    halves: [VecDeque<(Item, bool, Instant)>; 2],
    audited: BTreeSet<(i64, IpAddr)>,
    held: VecDeque<AddressWrite>,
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

    pub(crate) fn address(&mut self, write: AddressWrite) {
        // An address is not released in the log before it is allocated.
        while let Some(index) = self.held.iter().position(|held| held.ip == write.ip && held.revision < write.revision)
        {
            self.held.remove(index).into_iter().for_each(|held| self.once(held));
        }
        self.once(write);
    }

    pub(crate) fn address_unless_proxied(&mut self, write: AddressWrite) {
        push_capped(&mut self.held, write, MAX_HELD).into_iter().for_each(|oldest| self.once(oldest));
    }

    /// Writes what has been held long enough by `now`; without a time, all of it.
    pub(crate) fn release(&mut self, now: Option<Instant>) {
        while let Some(write) = self.held.pop_front_if(|held| now.is_none_or(|now| held.moment.instant + HOLD <= now)) {
            self.once(write);
        }
    }

    fn once(&mut self, write: AddressWrite) {
        if !self.audited.insert((write.revision, write.ip)) {
            return;
        }
        if self.audited.len() > MAX_REMEMBERED {
            self.audited.pop_first();
        }
        let changes = Changes::one(Item::Ip(write.ip), write.allocated);
        self.changed(write.record, write.moment, write.range, changes, RangeSource::IpAddresses);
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
