//! Which stored keys are brakes, and which findings get an automatic one.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::config::limits::LimitSettings;
use crate::kube::key::{KeyMap, printable_cut};
use crate::model::{Brake, Finding, Mode, Operation, Rule, Severity, Span};

const MAX_VALUE_BYTES: usize = 64 << 10;
/// How far the clock of whoever set a brake may be ahead.
const CLOCK_SKEW_SECONDS: i64 = 300;
const MAX_AUTOMATIC: usize = 32;
const AUTOMATIC_HOLD: Span = Span(Duration::from_secs(4));
/// An automatic brake outlasts its finding by this much, in case the loop comes back under another kind.
const LINGER: SignedDuration = SignedDuration::from_secs(15);

/// The brake that a value holds, or why it is none. It may have ended.
pub(crate) fn parse(value: &[u8], has_lease: bool, keys: &KeyMap, now: Timestamp) -> Result<Brake, &'static str> {
    let parsed = Some(value).filter(|value| value.len() <= MAX_VALUE_BYTES).map(serde_json::from_slice::<Brake>);
    let mut brake = parsed.and_then(Result::ok).ok_or("is malformed")?;
    (brake.rule.mode, brake.rule.include_protected) = (Some(Mode::Enforce), false);
    let shown = |text: &str| printable_cut(text.as_bytes(), 256).into_owned();
    (brake.by, brake.finding) = (brake.by.as_deref().map(shown), brake.finding.as_deref().map(shown));
    brake.target.retain(|c| !c.is_control());
    let limits = LimitSettings { rule: vec![brake.rule.clone()], ..LimitSettings::default() };
    let lasts = |until: Timestamp| until.duration_since(brake.since.min(now)).as_secs();
    match brake.until {
        _ if limits.validate().is_err() || !brake.rule.name.starts_with(Brake::NAME_PREFIX) => Err("has no valid rule"),
        _ if !is_ours(&brake.rule, keys) => Err("names another cluster's keys"),
        _ if !has_lease => Err("has no lease"),
        Some(until) if lasts(until) <= Brake::MAX_SECONDS + CLOCK_SKEW_SECONDS => Ok(brake),
        _ => Err("does not end within a day"),
    }
}

/// Whether the rule is confined to a prefix that this levee knows. Several clusters may share one etcd.
pub(crate) fn is_ours(rule: &Rule, keys: &KeyMap) -> bool {
    let is_known = |named: &String| keys.prefixes().iter().any(|root| named.starts_with(&format!("{root}/")));
    rule.key.iter().chain(&rule.prefix).any(is_known)
}

/// By the finding's `id`, each with the time at which that was last open.
#[derive(Default)]
pub(crate) struct AutoBrakes(BTreeMap<String, (Brake, Timestamp)>);

impl AutoBrakes {
    /// A brake lasts as long as its finding, which stays open while writes are held. So it never lets go of a live loop.
    pub(crate) fn update(&mut self, open: &[Finding], mode: Mode, now: Timestamp) -> Vec<Brake> {
        for finding in open {
            if let Some((_, last_open)) = self.0.get_mut(&finding.id) {
                *last_open = now;
            } else if let Some(brake) = automatic(finding, now).filter(|_| self.0.len() < MAX_AUTOMATIC) {
                self.0.insert(finding.id.clone(), (brake, now));
            }
        }
        self.0.retain(|_, (_, last_open)| now.duration_since(*last_open) < LINGER);
        self.0.values_mut().for_each(|(brake, _)| brake.rule.mode = Some(mode));
        self.0.values().map(|(brake, _)| brake.clone()).collect()
    }
}

/// A finding that follows from another is cured by braking that one.
fn automatic(finding: &Finding, now: Timestamp) -> Option<Brake> {
    let is_due = finding.wasted && finding.severity >= Severity::Warning && finding.caused_by.is_none();
    let remedy = finding.remedy.clone().filter(|rule| is_due && !rule.include_protected)?;
    let (name, operations) = (format!("auto-{}", finding.id), Some(vec![Operation::Update, Operation::Put]));
    Some(Brake {
        target: finding.key.clone().unwrap_or_else(|| finding.id.clone()),
        finding: Some(finding.id.clone()),
        rule: Rule { name, operations, max_delay: AUTOMATIC_HOLD, ..remedy },
        since: now,
        until: None,
        by: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_grave_waste_is_braked_and_only_while_its_finding_is_open() {
        let remedy = Rule::named("r".into());
        let waste = Finding { id: "fight-1".into(), wasted: true, remedy: Some(remedy.clone()), ..Finding::default() };
        let mut brakes = AutoBrakes::default();
        let mut count = |open: &[Finding], second| {
            brakes.update(open, Mode::Enforce, Timestamp::from_second(second).unwrap()).len()
        };
        let spared = [
            Finding { wasted: false, ..waste.clone() },
            Finding { severity: Severity::Info, ..waste.clone() },
            Finding { caused_by: Some("fight-0".into()), ..waste.clone() },
            Finding { remedy: Some(Rule { include_protected: true, ..remedy }), ..waste.clone() },
        ];
        let [_, calmed, ..] = spared.clone();
        assert_eq!([count(&spared, 0), count(&[waste], 1), count(&[calmed], 600)], [0, 1, 1]);
        assert_eq!([count(&[], 610), count(&[], 620)], [1, 0]);
    }
}
