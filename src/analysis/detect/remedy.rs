//! Settings that slow a trouble down until its cause is fixed.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use serde::Serialize;

use super::context::{DetectContext, Loop, Pattern};
use super::words::Pace;
use crate::analysis::traffic::{Key, Names};
use crate::kube::fields::Unreadable;
use crate::kube::key::{KeyParts, REDACTED, Resource};
use crate::kube::policy::{self, Protection, Role};
use crate::model::{Mode, Operation, Per, Rule, Span};

const MAX_NAME_CHARS: usize = 56;
/// For a rule that is slow, or that holds nobody but the culprit.
const LONG_HOLD: Span = Span(Duration::from_secs(5));

#[derive(Debug, Default)]
pub(crate) enum Remedy {
    #[default]
    None,
    Rule(Box<SuggestedRule>),
    /// A rule already holds or refuses these writes, this often.
    Tighten(Pace, Option<Box<SuggestedRule>>),
    Shield,
}

/// The settings of a rule that differ from their defaults.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct SuggestedRule {
    name: String,
    /// Its own, so that pasting it turns on no other rule.
    mode: Mode,
    /// Written by [`ascii_string`].
    #[serde(skip)]
    key: Option<String>,
    #[serde(skip)]
    prefix: Option<String>,
    resource: Option<String>,
    namespace: Option<String>,
    owner: Option<String>,
    fields: Option<Vec<String>>,
    per: Option<Per>,
    operations: Option<[Operation; 1]>,
    include_protected: Option<bool>,
    max_delay: Option<Span>,
    writes_per_second: toml::Value,
    /// The writes that it covers are proven waste.
    #[serde(skip)]
    is_waste: bool,
    #[serde(skip)]
    is_encrypted: bool,
}

impl Remedy {
    /// `enforced` is how often a rule already holds or refuses these writes.
    pub(super) fn slow(rule: Option<SuggestedRule>, enforced: Pace) -> Self {
        if enforced.amount() > 0.0 {
            Self::Tighten(enforced, rule.map(Box::new))
        } else {
            rule.map(Box::new).map_or(Self::None, Self::Rule)
        }
    }

    /// A budget for each key of the resource, if these keys are fast enough for holding to slow them.
    pub(super) fn for_each_key(context: &DetectContext<'_>, loops: &[&Loop<'_>], fields: &[String]) -> Self {
        let Some(Loop { key, pattern, .. }) = loops.iter().max_by_key(|it| context.count(&it.key.activity.writes, 30))
        else {
            return Self::None;
        };
        let namespace = key
            .names
            .namespace
            .clone()
            .filter(|_| loops.iter().all(|it| it.key.names.namespace == key.names.namespace));
        let names = Names { namespace, name: None, ..key.names.clone() };
        let rule = SuggestedRule::for_key(key, context.pace(&key.activity.writes))
            .filter(|rule| rule.include_protected.is_none());
        let rule = rule.map(|rule| SuggestedRule {
            resource: Some(names.resource.clone()),
            namespace: names.namespace.clone(),
            max_delay: rule.max_delay,
            ..SuggestedRule::new("slow-each", &names, rule.writes_per_second)
        });
        Self::slow(rule.map(|rule| rule.aimed_at(*pattern, fields)), context.pace(&key.activity.enforced))
    }

    fn suggested(&self) -> Option<&SuggestedRule> {
        match self {
            Self::Rule(rule) | Self::Tighten(_, Some(rule)) => Some(rule),
            _ => None,
        }
    }

    pub(super) fn is_for_waste(&self) -> bool {
        self.suggested().is_some_and(|rule| rule.is_waste)
    }

    pub(super) fn rule(&self, id: &str) -> Option<Rule> {
        let it = self.suggested()?.clone();
        let defaults = Rule::named(it.name_for(id));
        Some(Rule {
            resource: it.resource,
            namespace: it.namespace,
            prefix: it.prefix,
            key: it.key,
            owner: it.owner,
            fields: it.fields,
            operations: it.operations.map(Vec::from),
            per: it.per.unwrap_or_default(),
            writes_per_second: it.writes_per_second.try_into().ok(),
            max_delay: it.max_delay.unwrap_or(defaults.max_delay),
            mode: Some(it.mode),
            include_protected: it.include_protected.is_some(),
            ..defaults
        })
    }

    pub(super) fn sentence(&self) -> &'static str {
        match self {
            Self::None => "",
            Self::Rule(rule) if rule.is_encrypted => {
                " The value is encrypted, so a rule cannot tell its fields, and holds every write to the key. \
                 Meanwhile this one slows it:"
            }
            Self::Rule(_) => " Meanwhile this rule slows it:",
            Self::Tighten(..) => " A rule already applies to these writes: to slow them further, tighten it.",
            Self::Shield => " Meanwhile the shield keeps swaps that cannot win out of Raft, and changes no answer:",
        }
    }

    pub(super) fn toml(&self, id: &str) -> Option<String> {
        match self {
            Self::Rule(rule) => {
                let named = SuggestedRule { name: rule.name_for(id), ..(**rule).clone() };
                let text = toml::to_string(&BTreeMap::from([("limits", BTreeMap::from([("rule", [named])]))])).ok()?;
                let keys =
                    rule.key.iter().map(|key| ("key", key)).chain(rule.prefix.iter().map(|prefix| ("prefix", prefix)));
                Some(keys.fold(text, |text, (name, key)| format!("{text}{name} = {}\n", ascii_string(key))))
            }
            Self::Shield => Some("[shield]\nenabled = true\n".into()),
            Self::None | Self::Tighten(..) => None,
        }
    }
}

impl SuggestedRule {
    fn new(purpose: &str, names: &Names, writes_per_second: toml::Value) -> Self {
        // A rule's name is a metric label.
        let object = names.name.as_deref().filter(|_| !policy::has_private_names(&names.resource));
        let parts = [Some(names.resource.as_str()), names.namespace.as_deref(), object].into_iter().flatten();
        let words = parts.flat_map(|part| part.split(|c: char| !c.is_ascii_alphanumeric()));
        let mut name = words.filter(|word| !word.is_empty()).fold(purpose.to_owned(), |name, word| name + "-" + word);
        name.truncate(MAX_NAME_CHARS);
        let (key, prefix, resource, namespace, per, operations, include_protected, max_delay) = Default::default();
        Self {
            name,
            mode: Mode::Enforce,
            owner: None,
            fields: None,
            is_waste: false,
            is_encrypted: false,
            key,
            prefix,
            resource,
            namespace,
            per,
            operations,
            include_protected,
            max_delay,
            writes_per_second,
        }
    }

    /// It ends in a checksum of the finding's `id`, since two rules may not share a name.
    fn name_for(&self, id: &str) -> String {
        let mut sum = flate2::Crc::new();
        sum.update(id.as_bytes());
        format!("{}-{:08x}", self.name, sum.sum())
    }

    /// Narrows it to the writes that change the fields of a loop, so that other edits of the object pass.
    pub(super) fn aimed_at(mut self, pattern: Pattern, fields: &[String]) -> Self {
        let has_fields = matches!(pattern, Pattern::Fight | Pattern::OrderOnly | Pattern::TimestampOnly);
        if has_fields && !fields.is_empty() && !fields.iter().any(|field| field.ends_with("...")) {
            // In a fight over what is wanted, the status only follows, and its controller is a bystander.
            let mut aimed = fields.to_vec();
            aimed.retain(|field| pattern != Pattern::Fight || !field.starts_with("status."));
            self.fields = Some(if aimed.is_empty() { fields.to_vec() } else { aimed });
            self.max_delay = Some(LONG_HOLD);
        }
        self.is_waste = self.fields.is_some() || (pattern == Pattern::IdenticalWrites && self.key.is_some());
        self
    }

    /// As [`Self::aimed_at`]. Each round of a fight over a workload also brings several writes of its status.
    pub(super) fn for_loop(Loop { key, pattern, .. }: &Loop<'_>, fields: &[String], pace: Pace) -> Option<Self> {
        let mut rule = Self::for_key(key, pace)?.aimed_at(*pattern, fields);
        let is_fast = rule.writes_per_second.is_integer();
        if *pattern == Pattern::Fight && key.names.role == Role::CountsPods && rule.fields.is_some() && is_fast {
            rule.writes_per_second = 0.25.into();
        }
        Some(rule)
    }

    /// Narrows it to the objects of one owner, or else to those whose names have one start.
    pub(super) fn for_family(self, owner: Option<&String>, name_prefix: Option<&String>) -> Self {
        let is_exact = |text: &&String| !text.contains(['*', '\\']) && !text.contains(REDACTED);
        let owner = owner.filter(is_exact).cloned();
        // The apiserver cuts a longer `generateName`.
        let start = name_prefix.filter(is_exact).filter(|start| start.is_ascii() && start.len() <= 58);
        let key = match (&self.resource, &self.namespace, start, &owner) {
            (Some(resource), Some(namespace), Some(start), None) => Some(format!("{resource}/{namespace}/{start}*")),
            _ => None,
        };
        Self { owner, key, ..self }
    }

    /// Holds a loop on one key to a fraction of its rate. Holding calms a loop, and refusing does not.
    pub(super) fn for_key(key: &Key, pace: Pace) -> Option<Self> {
        // In a rule, `*` would stand for other keys too.
        let exact = str::from_utf8(key.exact.as_ref()?).ok().filter(|exact| !exact.contains('*'))?;
        let protected = protection(&key.names, exact) > Protection::None;
        // Slowing a protected key does more harm than its storm, but for one node.
        // A write is held for 5 s at most, which does nothing to a loop that is slower already.
        if key.is_heartbeat() || (protected && key.names.resource != "nodes") || matches!(pace, Pace::PerSecond(..0.3))
        {
            return None;
        }
        let slow = matches!(pace, Pace::PerSecond(..2.0));
        Some(Self {
            key: Some(exact.into()),
            include_protected: (protected || Resource::OTHER.is(&key.names.resource)).then_some(true),
            max_delay: slow.then_some(LONG_HOLD),
            is_encrypted: matches!(key.changes.unreadable, Some(Unreadable::Encrypted { .. })),
            ..Self::new("slow", &key.names, if slow { 0.2.into() } else { 1.into() })
        })
    }

    /// One budget for a whole resource, or for its part in one namespace: a tenth of `pace`.
    pub(super) fn for_group(names: &Names, operation: Operation, pace: Pace) -> Option<Self> {
        let rate = a_tenth(pace)?;
        (protection(names, "") == Protection::None && !Resource::OTHER.is(&names.resource)).then(|| Self {
            resource: Some(names.resource.clone()),
            namespace: names.namespace.clone(),
            per: Some(if names.namespace.is_some() { Per::Namespace } else { Per::Resource }),
            operations: Some([operation]),
            ..Self::new(&format!("slow-{operation}s"), names, rate.into())
        })
    }

    /// As [`Self::for_group`], for keys under no known prefix.
    pub(super) fn for_prefix(names: &Names, prefix: &str, pace: Pace) -> Option<Self> {
        let rule = Self::new("slow-prefix", names, a_tenth(pace)?.into());
        Some(Self { prefix: Some(prefix.into()), per: Some(Per::Resource), include_protected: Some(true), ..rule })
    }
}

/// From 1 to 20 a second; nothing if that would not slow it.
fn a_tenth(pace: Pace) -> Option<u32> {
    let Pace::PerSecond(rate) = pace else { return Some(10) };
    (rate >= 2.0).then_some((rate / 10.0).clamp(1.0, 20.0) as u32)
}

fn protection(Names { resource, namespace, name, .. }: &Names, key: &str) -> Protection {
    let (resource, namespace, name) = (Resource::named(resource), namespace.as_deref(), name.as_deref());
    policy::protection_of_key(key.as_bytes(), &KeyParts { prefix: "", resource, namespace, name })
}

/// A key is other people's text. The `toml` crate would write its line breaks and direction marks as they are.
fn ascii_string(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            ' '..='~' => quoted.push(c),
            _ => _ = write!(quoted, "\\U{:08X}", u32::from(c)),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_text_comes_back_from_toml_as_it_was(text in r#"(?s)(.|["\\\n\x1b\]])*"#) {
            let quoted = super::ascii_string(&text);
            prop_assert!(quoted.chars().all(|c| matches!(c, ' '..='~')));
            let table: toml::Table = format!("key = {quoted}").parse().unwrap();
            prop_assert_eq!(table.get("key").and_then(|value| value.as_str()), Some(text.as_str()));
        }
    }
}
