//! Chooses what goes into the audit log.

use std::time::SystemTime;

use strum::VariantArray;

use strum::EnumCount;

use super::detect::is_heartbeat;
use super::meter::Moment;
use super::traffic::Key;
use crate::audit::Audit;
use crate::config::findings::FindingSettings;
use crate::config::{AuditLevel, Config};
use crate::kube::key::Resource;
use crate::model::{
    Change, Finding, FindingRecord, FindingState, Outcome, RATE_SECONDS, Record, SummaryRecord, Write, WriteRecord,
};

const RECORDS_A_SECOND: u32 = 50;
/// Replayed writes have no rate, so a key's are notable from this many.
const REPLAYED_WRITES: u64 = 20;

pub(super) struct Auditor {
    audit: Audit,
    pub(super) level: AuditLevel,
}

/// One key's allowance of records, and the writes that went over it.
#[derive(Debug, Default)]
pub(super) struct Quota {
    second: u32,
    records: u32,
    /// By [`Outcome`].
    over: [Over; Outcome::COUNT],
}

#[derive(Clone, Copy, Debug, Default)]
struct Over {
    count: u64,
    bytes: u64,
    limited: u64,
}

impl Quota {
    fn allows(&mut self, at: Moment, write: &Write) -> bool {
        if at.second() > self.second {
            (self.second, self.records) = (at.second(), 0);
        }
        self.records += 1;
        if self.records > RECORDS_A_SECOND
            && let Some(over) = self.over.get_mut(write.outcome as usize)
        {
            over.count += 1;
            over.bytes += write.value_bytes as u64;
            over.limited += u64::from(!write.limited.is_empty());
        }
        self.records <= RECORDS_A_SECOND
    }
}

/// A write as the analysis leaves it.
pub(super) struct Analysed<'a> {
    pub(super) at: Moment,
    /// It comes from `--history`, so nobody knows when it happened.
    pub(super) replayed: bool,
    pub(super) write: &'a Write,
    pub(super) resource: Resource<'a>,
    pub(super) change: Option<&'a Change>,
}

impl Auditor {
    pub(super) fn new(audit: Audit, config: &Config) -> Self {
        Self { audit, level: config.audit_level }
    }

    pub(super) fn write(&self, analysed: Analysed<'_>, key: Option<&mut Key>, settings: &FindingSettings) {
        let Analysed { at, replayed, write, resource, change } = analysed;
        let wanted = match self.level {
            AuditLevel::None => false,
            AuditLevel::All => true,
            AuditLevel::Notable => {
                is_notable(at, write, key.as_deref(), settings)
                    && (at.untimed || key.is_none_or(|key| key.audit.allows(at, write)))
            }
        };
        if wanted {
            let mut record = WriteRecord::new(write, resource);
            if let Some(change) = change {
                record.fields = change.fields.iter().map(|field| field.path.clone()).collect();
                record.writer.clone_from(&change.writer);
                record.note.clone_from(&change.note);
            }
            self.audit.record(Record::write((!replayed).then_some(at.time), record));
        }
    }

    /// Accounts for the key's writes that got no record of their own.
    pub(super) fn summarise(&self, time: SystemTime, key: &mut Key) {
        for &outcome in Outcome::VARIANTS {
            if let Some(over) = key.audit.over.get_mut(outcome as usize).filter(|over| over.count > 0) {
                let Over { count, bytes, limited } = std::mem::take(over);
                let (key, resource) = (key.shown.clone(), key.names.resource.clone());
                self.record(Record::summary(time, SummaryRecord { key, resource, outcome, count, bytes, limited }));
            }
        }
    }

    pub(super) fn finding(&self, time: SystemTime, finding: &Finding, open: bool) {
        let Finding {
            kind, resource, namespace, key, fields, writers, ranges, summary, evidence, advice, since, ..
        } = finding.clone();
        let state = if open { FindingState::Open } else { FindingState::Closed };
        let kind = kind.name().to_owned();
        let finding = FindingRecord {
            state,
            kind,
            resource,
            namespace,
            key,
            fields,
            writers,
            ranges,
            summary,
            evidence,
            advice,
            since,
        };
        self.record(Record::finding(since.and(Some(time)), finding));
    }

    pub(super) fn gap(&self, time: SystemTime, count: u64, reason: &str) {
        self.record(Record::gap(time, count, reason));
    }

    fn record(&self, record: Record) {
        if self.level != AuditLevel::None {
            self.audit.record(record);
        }
    }
}

fn is_notable(at: Moment, write: &Write, key: Option<&Key>, settings: &FindingSettings) -> bool {
    let hot = |key: &Key| {
        if at.untimed {
            return key.activity.writes.untimed >= REPLAYED_WRITES && !is_heartbeat(key);
        }
        let writes = |seconds| key.activity.attempts.so_far(at.second(), seconds) as f64;
        let rate = settings.hot_writes_per_second;
        key.reported || writes(1) >= rate * 4.0 || writes(RATE_SECONDS) >= rate * f64::from(RATE_SECONDS)
    };
    !write.limited.is_empty()
        || write.outcome == Outcome::Unknown
        || write.value_bytes as u64 >= settings.large_value_bytes.0
        || key.is_some_and(hot)
}
