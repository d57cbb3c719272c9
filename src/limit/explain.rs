//! Rules in words: for `levee check`, and for the client that a rule refuses.

use strum::VariantArray;

use super::rules::{BITMAP_HOLD, BudgetClaim};
use crate::kube::key::{KeyMap, printable, shown};
use crate::kube::policy::{self, Protection};
use crate::kube::selector::Selector;
use crate::model::{Brake, Mode, Operation, Rule, Span};
use crate::wire::call::Call;

pub(super) fn refusal(claim: &BudgetClaim, call: &Call) -> String {
    let write = call.writes.get(claim.first_write());
    let key = shown(write.map_or(&[], |write| &write.key));
    let rule = &claim.bucket.rule.settings;
    let (name, budget) = (&rule.name, budget(rule));
    format!("levee: too many writes to {key}: rule \"{name}\" allows {budget}; this write was not stored")
}

/// What the rule does, in one sentence, with each name as it was taken.
pub(crate) fn sentence(rule: &Rule, mode: Mode, keys: &KeyMap) -> String {
    let Ok(selector) = rule.selector(keys) else { return String::new() };
    let operations = rule.operations.as_ref().map_or("writes".into(), |operations| {
        operations.iter().map(|operation| format!("{operation}s")).collect::<Vec<_>>().join(" and ")
    });
    let matchers = [
        selector.resource.as_ref().map(|resource| resource.stored().to_string()),
        selector.key.as_ref().map(|key| format!("the key {}", shown(key.spelled.as_bytes()))),
        selector.prefix.as_ref().map(|prefix| format!("keys under {}", shown(prefix.spelled.as_bytes()))),
    ];
    let mut target = matchers.into_iter().flatten().collect::<Vec<_>>().join(", ");
    if target.is_empty() {
        target = "every unprotected key".into();
    }
    target.extend(selector.namespace.iter().map(|name| format!(" in namespace {}", printable(name.as_bytes()))));
    target.extend(rule.owner.iter().map(|owner| format!(" owned by {}", printable(owner.as_bytes()))));
    if let Some(fields) = &rule.fields {
        let fields = fields.join(" or ").replace(char::is_control, " ");
        target += &format!(" that change {fields} (all of them, if the value is encrypted)");
    }
    let opted = match (rule.include_protected, rule.covers(Operation::Delete)) {
        (false, _) => "",
        (true, false) => ", protected keys included,",
        (true, true) => ", protected keys and deletes included,",
    };
    let when =
        rule.above_quota.map_or(String::new(), |share| format!(" while etcd is over {:.0}% full", share * 100.0));
    let past_it = match (protection(&selector, keys), rule.max_delay) {
        (Protection::Bitmap, delay) => format!("held up to {}, then forwarded", delay.min(Span(BITMAP_HOLD))),
        (Protection::NeverRefused, delay) => format!("held up to {delay}, then forwarded"),
        (_, delay) if delay.0.is_zero() => "refused at once".into(),
        (_, delay) => format!("held up to {delay}, then refused"),
    };
    let (limits, is) = if mode == Mode::Enforce { ("limits", "is") } else { ("would limit", "would be") };
    format!("{limits} {operations} to {target}{opted} to {}{when}; a write past that {is} {past_it}.", budget(rule))
}

/// As [`sentence`]. An automatic brake never refuses.
pub(crate) fn brake(brake: &Brake, keys: &KeyMap) -> String {
    let sentence = sentence(&brake.rule, brake.rule.mode.unwrap_or_default(), keys);
    match sentence.strip_suffix("refused.").filter(|_| brake.is_automatic()) {
        Some(start) => format!("{start}forwarded."),
        None => sentence,
    }
}

/// Whether every key that the rule names is protected.
pub(crate) fn is_protected(rule: &Rule, keys: &KeyMap) -> bool {
    rule.selector(keys).is_ok_and(|selector| protection(&selector, keys) > Protection::None)
}

/// Why no write can ever meet this rule, and the names in it that look like mistakes.
pub(crate) fn warnings(rule: &Rule, keys: &KeyMap) -> Vec<String> {
    let Ok(selector) = rule.selector(keys) else { return Vec::new() };
    let only_deletes =
        Operation::VARIANTS.iter().all(|operation| *operation == Operation::Delete || !rule.covers(*operation));
    let protected = !rule.include_protected && (only_deletes || protection(&selector, keys) > Protection::None);
    let protected = protected.then_some("all that it names is protected, and it lacks include_protected = true");
    let never = selector.contradiction(keys).or(protected).map(|why| format!("can never match: {why}"));
    let odd = selector.warnings(keys).into_iter().map(|why| format!("may not match what was meant: {why}"));
    let pods_of_a_deployment = rule.owner.as_ref().is_some_and(|owner| owner.to_lowercase().starts_with("deploy"))
        && selector.resource.as_ref().is_some_and(|resource| resource.stored().is("pods"));
    let never = never.or(pods_of_a_deployment
        .then(|| "can never match: a Deployment's pods are owned by its ReplicaSets, as in ReplicaSet/NAME-*".into()));
    let name = printable(rule.name.as_bytes());
    never.into_iter().chain(odd).map(|warning| format!("rule \"{name}\" {warning}")).collect()
}

/// The protection that every key of the rule has.
fn protection(selector: &Selector, keys: &KeyMap) -> Protection {
    let by_resource = selector.resource.as_ref().map(|name| policy::of(name.stored()).0);
    let key = selector.key.as_ref().map(|key| key.spelled.as_bytes());
    let by_key = key.map(|key| policy::protection_of_key(key, &keys.parse(key)));
    let by_prefix = selector.parts_of_prefix(keys).map(|parts| policy::of(parts.resource).0);
    by_resource.max(by_key).max(by_prefix).unwrap_or(Protection::None)
}

fn budget(rule: &Rule) -> String {
    let writes = rule.writes_per_second.map(|rate| format!("{rate} write{}/s", if rate == 1.0 { "" } else { "s" }));
    let writes = writes.map(|rate| rule.burst.map_or(rate.clone(), |burst| format!("{rate} (burst {burst})")));
    let bytes = rule.bytes_per_second.map(|rate| format!("{rate}/s"));
    let bytes = bytes.map(|rate| rule.burst_bytes.map_or(rate.clone(), |burst| format!("{rate} (burst {burst})")));
    format!("{} per {}", writes.into_iter().chain(bytes).collect::<Vec<_>>().join(" and "), rule.per)
}
