//! Chooses what goes into the audit log.

use std::collections::BTreeMap;
use std::sync::Arc;

use std::collections::VecDeque;

use hashbrown::HashMap;

use strum::VariantArray;

use strum::EnumCount;

use super::meter::Moment;
use super::table::Id;
use super::traffic::{JOIN_DELAY, Key, MAX_WAITING};
use crate::audit::apiserver::Author;
use crate::config::findings::FindingSettings;
use crate::config::{AuditLevel, Config};
use crate::kube::key::Resource;
use crate::model::{
    Change, Decision, Mode, Outcome, RATE_SECONDS, Record, RuleTotals, SummaryRecord, Write, WriteRecord,
};

const RECORDS_A_SECOND: u32 = 50;
/// Replayed writes have no rate, so a key's are notable from this many.
const REPLAYED_WRITES: u64 = 20;

#[derive(Default)]
pub(super) struct Auditor {
    /// Of the keys with a notable write in the last second or two.
    allowances: HashMap<Id, Allowance>,
    /// Not yet taken for the audit log.
    pub(super) records: Vec<Record>,
    /// Commits whose user may still turn up in the apiserver's log.
    waiting: VecDeque<(Moment, WriteRecord)>,
}

/// One key's allowance of records, and the writes that went over it.
#[derive(Debug, Default)]
struct Allowance {
    key: String,
    resource: String,
    second: u32,
    records: u32,
    /// By [`Outcome`].
    over: [Over; Outcome::COUNT],
}

#[derive(Debug, Default)]
struct Over {
    count: u64,
    bytes: u64,
    limited: u64,
    /// Delayed and refused.
    rules: BTreeMap<(Arc<str>, Mode), (u64, u64)>,
}

impl Allowance {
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
            for limited in write.decisions() {
                let (delayed, refused) = over.rules.entry((limited.rule.clone(), limited.mode)).or_default();
                *if limited.decision == Decision::Delayed { delayed } else { refused } += 1;
            }
        }
        self.records <= RECORDS_A_SECOND
    }
}

/// A write as the analysis leaves it.
pub(super) struct Analysed<'a> {
    pub(super) at: Moment,
    /// It comes from `--history`, so nobody knows when it happened.
    pub(super) replayed: bool,
    /// A finding about how often its key is written holds.
    pub(super) looping: bool,
    /// A delete of a key that was on a lease.
    pub(super) leased: bool,
    pub(super) write: &'a Write,
    pub(super) resource: Resource<'a>,
    pub(super) change: Option<&'a Change>,
}

impl Auditor {
    pub(super) fn write(&mut self, analysed: Analysed<'_>, key: Option<&Key>, config: &Config) {
        let Analysed { at, replayed, looping, leased, write, resource, change } = analysed;
        let wanted = match config.audit_level {
            AuditLevel::None => false,
            AuditLevel::All => true,
            AuditLevel::Notable if !write.range_end.is_empty() => true,
            AuditLevel::Notable => {
                (looping && !at.untimed || is_notable(at, write, key, &config.findings))
                    && (at.untimed || key.is_none_or(|key| self.allowance(key).allows(at, write)))
            }
        };
        if wanted {
            let mut record = WriteRecord { leased, late: at.untimed && !replayed, ..WriteRecord::new(write, resource) };
            if let Some(change) = change {
                record.fields = change.fields.iter().map(|field| field.path.clone()).collect();
                record.writer.clone_from(&change.writer);
                record.note.clone_from(&change.note);
            }
            if config.apiserver_audit_log.is_empty() || at.untimed || write.outcome != Outcome::Committed {
                return self.records.push(Record::write((!replayed).then_some(at.time), record));
            }
            self.waiting.push_back((at, record));
            let oldest = (self.waiting.len() > MAX_WAITING).then(|| self.waiting.pop_front()).flatten();
            self.records.extend(oldest.map(|(at, record)| Record::write(at.time, record)));
        }
    }

    /// Lets go of the commits that have been joined by `now`, with their `authors`; with no time, of all.
    pub(super) fn release(&mut self, now: Option<Moment>, authors: &HashMap<i64, Author>) {
        let is_joined = |(at, _): &mut (Moment, _)| now.is_none_or(|now| at.elapsed + JOIN_DELAY <= now.elapsed);
        while let Some((at, mut record)) = self.waiting.pop_front_if(is_joined) {
            if let Some(Author { caller, audit_id }) = record.revision.and_then(|revision| authors.get(&revision)) {
                let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
                (record.user, record.user_agent) = (text(&caller.user), text(&caller.user_agent));
                (record.pod, record.audit_id) = (caller.pod.clone(), audit_id.as_deref().and_then(text));
            }
            self.records.push(Record::write(at.time, record));
        }
    }

    fn allowance(&mut self, key: &Key) -> &mut Allowance {
        let new = || Allowance { key: key.shown.clone(), resource: key.names.resource.clone(), ..Allowance::default() };
        self.allowances.entry(key.id).or_insert_with(new)
    }

    /// Accounts for the writes that got no record of their own.
    pub(super) fn summarise(&mut self, at: Moment) {
        self.allowances.retain(|_, allowance| {
            for (&outcome, over) in Outcome::VARIANTS.iter().zip(&mut allowance.over).filter(|(_, over)| over.count > 0)
            {
                let Over { count, bytes, limited, rules } = std::mem::take(over);
                let rules = rules.into_iter().map(|((rule, mode), (delayed, refused))| RuleTotals {
                    rule: rule.to_string(),
                    mode,
                    delayed,
                    refused,
                });
                let limits = (limited > 0).then(|| rules.collect());
                let (key, resource) = (allowance.key.clone(), allowance.resource.clone());
                self.records.push(Record::summary(
                    at.time,
                    SummaryRecord { key, resource, outcome, count, bytes, limited, limits },
                ));
            }
            allowance.second >= at.second()
        });
    }
}

fn is_notable(at: Moment, write: &Write, key: Option<&Key>, settings: &FindingSettings) -> bool {
    let hot = |key: &Key| {
        if at.untimed {
            return key.activity.writes.untimed >= REPLAYED_WRITES && !key.is_heartbeat();
        }
        let writes = |seconds| key.activity.attempts.so_far(at.second(), seconds) as f64;
        let rate = settings.hot_writes_per_second;
        writes(1) >= rate * 4.0 || writes(RATE_SECONDS) >= rate * f64::from(RATE_SECONDS)
    };
    !write.limited.is_empty()
        || write.outcome == Outcome::Unknown
        || write.error.is_some()
        || write.value_bytes as u64 >= settings.large_value_bytes.0
        || key.is_some_and(hot)
}
