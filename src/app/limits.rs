//! Keeps the gate in step with the file's rules, the brakes in etcd and the findings, and audits each change.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use tokio::sync::watch;

use crate::analysis::Analysis;
use crate::config::{Config, Live};
use crate::etcd::brakes::BrakeKeys;
use crate::kube::key::{KeyMap, shown};
use crate::limit::brakes::{self, AutoBrakes};
use crate::limit::{Gate, explain};
use crate::model::{Brake, InForce, LimitEvent, LimitRecord, Record, RecordBody, Rule};
use crate::telemetry;

/// How late a brake may end, or an automatic one begin.
const INTERVAL: Duration = Duration::from_millis(500);

type RulesByName = BTreeMap<String, Rule>;

pub(super) async fn follow(
    mut live: Live,
    mut stored: watch::Receiver<BrakeKeys>,
    analysis: &Analysis,
    gate: &Gate,
) -> Infallible {
    let (mut automatic, mut last, mut applied) = (AutoBrakes::default(), InForce::default(), None::<Arc<Config>>);
    let keys = live.borrow().key_map();
    loop {
        let (config, now) = (live.borrow_and_update().clone(), Timestamp::now());
        let mut next = from_etcd(&stored.borrow_and_update(), &keys, now);
        let is_new = applied.as_ref().is_none_or(|applied| !Arc::ptr_eq(applied, &config));
        (next.since, next.demand) = (std::mem::take(&mut last.since), gate.demand());
        next.brakes.extend(automatic.update(&analysis.snapshot().findings, config.auto_brake.mode, now));
        next.checksum = last.checksum;
        if is_new || last.brakes != next.brakes {
            next.checksum = Some(checksum(&config, &next.brakes));
            gate.set_rules(&config.limits, &next.brakes, Some(&config.brakes.prefix));
        }
        let record = |body| analysis.record(Record::new(SystemTime::now(), body));
        if is_new {
            let (old, new) = (applied.as_deref().map(rules).unwrap_or_default(), rules(&config));
            for (event, rule) in changed_rules(&old, &new) {
                match event {
                    LimitEvent::Removed => next.since.remove(&rule.name),
                    _ => next.since.insert(rule.name.clone(), now),
                };
                // The record of the first load lists its rules.
                if applied.is_some() {
                    record(RecordBody::Rule(Box::new(describe(event, Some(rule), &keys))));
                }
            }
        }
        changed_brakes(&last, &next, &keys, now).into_iter().for_each(|it| record(RecordBody::Brake(Box::new(it))));
        telemetry::set_in_force(next.clone());
        (last, applied) = (next, Some(config));
        tokio::select! {
            Ok(()) = live.changed() => {}
            Ok(()) = stored.changed() => {}
            () = tokio::time::sleep(INTERVAL) => {}
        }
    }
}

fn from_etcd(stored: &BrakeKeys, keys: &KeyMap, now: Timestamp) -> InForce {
    let mut found = InForce { brakes_unavailable: stored.as_ref().err().cloned(), ..InForce::default() };
    for stored in stored.iter().flatten() {
        match brakes::parse(&stored.value, stored.lease != 0, keys, now) {
            Ok(brake) if brake.until <= Some(now) => {}
            Ok(brake) if found.brakes.iter().all(|other| other.rule.name != brake.rule.name) => {
                found.brakes.push(brake)
            }
            Ok(_) => found.ignored.push(format!("{} repeats the name of another brake", shown(&stored.key))),
            Err(why) => found.ignored.push(format!("{} {why}", shown(&stored.key))),
        }
    }
    found
}

/// The file's rules by name, each with the mode that it has in effect.
fn rules(config: &Config) -> RulesByName {
    let with_mode = |rule: &Rule| Rule { mode: rule.mode.or(Some(config.limits.mode)), ..rule.clone() };
    config.limits.rule.iter().map(|rule| (rule.name.clone(), with_mode(rule))).collect()
}

/// Automatic brakes are left out, since each sidecar decides on its own.
fn checksum(config: &Config, brakes: &[Brake]) -> u32 {
    let brakes: Vec<_> = brakes.iter().filter(|brake| !brake.is_automatic()).collect();
    let rules: Vec<_> = rules(config).into_values().collect();
    let mut sum = flate2::Crc::new();
    sum.update(&serde_json::to_vec(&(rules, brakes, config.auto_brake.mode)).unwrap_or_default());
    sum.sum()
}

fn changed_rules<'a>(old: &'a RulesByName, new: &'a RulesByName) -> impl Iterator<Item = (LimitEvent, &'a Rule)> {
    let removed = old.values().filter(|rule| !new.contains_key(&rule.name)).map(|rule| (LimitEvent::Removed, rule));
    removed.chain(new.values().filter_map(|rule| match old.get(&rule.name) {
        Some(before) => (before != rule).then_some((LimitEvent::Changed, rule)),
        None => Some((LimitEvent::Added, rule)),
    }))
}

/// Logs each change too.
fn changed_brakes(old: &InForce, new: &InForce, keys: &KeyMap, now: Timestamp) -> Vec<LimitRecord> {
    let of_brake = |event, Brake { rule, target, until, by, .. }: &Brake| LimitRecord {
        target: Some(target.clone()),
        until: *until,
        by: by.clone(),
        ..describe(event, Some(rule), keys)
    };
    let mut records = Vec::new();
    for brake in old.brakes.iter().filter(|old| new.brakes.iter().all(|new| new.rule.name != old.rule.name)) {
        tracing::info!("{} has ended", brake.rule.name);
        let has_run_out = brake.until.is_some_and(|until| until <= now);
        records.push(of_brake(if has_run_out { LimitEvent::Expired } else { LimitEvent::Released }, brake));
    }
    for brake in new.brakes.iter().filter(|brake| !old.brakes.contains(brake)) {
        tracing::info!("{} {}", brake.rule.name, explain::brake(brake, keys));
        records.push(of_brake(LimitEvent::Applied, brake));
    }
    for note in new.ignored.iter().filter(|note| !old.ignored.contains(note)) {
        tracing::warn!("{note}, so it is ignored");
        records.push(LimitRecord { note: Some(note.clone()), ..describe(LimitEvent::Ignored, None, keys) });
    }
    records
}

fn describe(event: LimitEvent, rule: Option<&Rule>, keys: &KeyMap) -> LimitRecord {
    let (name, settings) = rule.map(|rule| (rule.name.clone(), rule.redacted(keys))).unzip();
    LimitRecord { event, name, settings, target: None, until: None, by: None, note: None }
}
