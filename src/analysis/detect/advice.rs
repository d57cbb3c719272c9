//! Rules and commands to suggest. They hold other people's text, which must stay text when pasted.

use std::fmt::Write;
use std::hash::BuildHasher;

use super::words::Pace;
use super::{is_allocator, is_heartbeat, is_lease};
use crate::analysis::traffic::{Key, Names};
use crate::model::{Finding, UNKNOWN};

const MAX_NAME_CHARS: usize = 60;

/// A `[[limits.rule]]` table.
pub(super) struct Rule(String);

impl Rule {
    /// The name ends in a hash of the subject, since two rules may not share one.
    fn named(purpose: &str, subject: &str) -> Self {
        let words = subject.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let mut name = words.fold(purpose.to_owned(), |name, word| name + "-" + word);
        name.truncate(MAX_NAME_CHARS);
        let hash = foldhash::quality::FixedState::default().hash_one(subject) as u16;
        Self("[[limits.rule]]\n".to_owned()).text("name", &format!("{name}-{hash:04x}"))
    }

    fn text(self, setting: &str, text: &str) -> Self {
        self.literal(setting, toml_string(text))
    }

    fn literal(mut self, setting: &str, value: impl std::fmt::Display) -> Self {
        _ = writeln!(self.0, "{setting} = {value}");
        self
    }

    fn for_key(purpose: &str, key: &Key) -> Option<Self> {
        if is_heartbeat(key) || is_spared(&key.names) {
            return None;
        }
        let exact = str::from_utf8(key.exact.as_ref()?).ok()?;
        let rule = Self::named(purpose, key.names.name.as_ref().map_or(exact, |_| short(exact))).text("key", exact);
        Some(if is_protected(&key.names) { rule.literal("include_protected", true) } else { rule })
    }

    /// Holds a loop on one key to a fraction of its rate. Holding calms a loop, and refusing does not.
    pub(super) fn slow_key(key: &Key, pace: Pace) -> Option<Self> {
        let rule = Self::for_key("slow", key)?;
        Some(match pace {
            Pace::PerSecond(..2.0) => rule.literal("writes_per_second", 0.2).text("max_delay", "5s"),
            _ => rule.literal("writes_per_second", 1),
        })
    }

    /// One allowance for a whole resource, or for its part in one namespace.
    pub(super) fn slow_group(names: &Names, operation: &str, rate: u32) -> Option<Self> {
        if is_spared(names) || is_protected(names) {
            return None;
        }
        let subject = format!("{} {}", names.namespace.as_deref().unwrap_or_default(), names.resource);
        let rule = Self::named(&format!("slow-{operation}s"), &subject).text("resource", &names.resource);
        let rule = match &names.namespace {
            Some(namespace) => rule.text("namespace", namespace).text("per", "namespace"),
            None => rule.text("per", "resource"),
        };
        let rule = rule.literal("operations", format!("[{}]", toml_string(operation)));
        Some(rule.literal("writes_per_second", rate))
    }
}

/// A key without its prefix.
fn short(key: &str) -> &str {
    key.trim_start_matches('/').split_once('/').map_or(key, |(_, rest)| rest)
}

/// Rules pass these by unless told otherwise, which is advised for one key but never for all.
fn is_protected(names: &Names) -> bool {
    matches!(names.resource.as_str(), "nodes" | "other")
}

/// Slowing these does more harm than the storm.
fn is_spared(names: &Names) -> bool {
    let resource = names.resource.as_str();
    let own_endpoints = matches!(resource, "endpoints" | "endpointslices")
        && (names.namespace.as_deref(), names.name.as_deref()) == (Some("default"), Some("kubernetes"));
    let apiservers_own = ["servicecidrs", "resourcequotas", "flowschemas", "prioritylevelconfigurations"];
    is_lease(resource) || is_allocator(resource) || own_endpoints || apiservers_own.contains(&resource)
}

impl Finding {
    /// Ends the advice. `limited` is how often a rule already holds or refuses these writes.
    pub(super) fn with_rule(mut self, rule: Option<Rule>, limited: Pace) -> Self {
        if limited.amount() > 0.0 {
            self.advice += " A rule already applies to these writes: to slow them further, tighten it.";
            return self.with_pace("limited", limited);
        }
        let lead = "Meanwhile this rule slows it, once limits.mode is \"enforce\":";
        match rule {
            Some(Rule(rule)) => self.with_settings(lead, rule),
            None => self,
        }
    }

    pub(super) fn with_settings(mut self, lead: &str, settings: String) -> Self {
        _ = write!(self.advice, " {lead}\n\n{settings}");
        self.rule = Some(settings);
        self
    }

    /// Comes before any rule.
    pub(super) fn with_writers(mut self, writers: Vec<String>) -> Self {
        if writers.iter().any(|writer| writer == UNKNOWN) {
            self.advice += " The apiserver's audit log can name the client: see --apiserver-audit-log.";
        }
        self.writers = writers;
        self
    }
}

pub(super) fn explain_command(key: &Key) -> String {
    let dashes = if key.shown.starts_with('-') { "-- " } else { "" };
    format!("levee explain {dashes}{}", shell_word(&key.shown))
}

fn shell_word(text: &str) -> String {
    let plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:".contains(c));
    if plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Only printable ASCII comes out, so it is as safe in a terminal as in the file.
fn toml_string(text: &str) -> String {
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

    use super::*;

    #[test]
    fn a_shell_reads_a_quoted_key_as_one_literal_word() {
        for text in ["/registry/pods/a/b", "", "a b", "it's", "$(echo x)`echo y`", r"\x1b;*", "~"] {
            let script = format!("printf '[%s]' {}", shell_word(text));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("[{text}]"));
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_text_comes_back_from_toml_as_it_was(text in r#"(?s)(.|["\\\n\x1b\]])*"#) {
            let quoted = toml_string(&text);
            prop_assert!(quoted.chars().all(|c| matches!(c, ' '..='~')));
            let table: toml::Table = format!("key = {quoted}").parse().unwrap();
            prop_assert_eq!(table.get("key").and_then(|value| value.as_str()), Some(text.as_str()));
        }
    }
}
