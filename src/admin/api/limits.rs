//! Each rule in force with what it has done, and what the shield saves.

use serde::Serialize;

use crate::config::Config;
use crate::model::{Mode, Rule, RuleEffect, ShieldEffect, Snapshot, Status};

#[derive(Serialize)]
pub(super) struct Limits<'a> {
    rules: Vec<RuleRow<'a>>,
    shield: Shield,
    status: &'a Status,
}

#[derive(Serialize)]
struct RuleRow<'a> {
    name: &'a str,
    /// Its own, or else that of `[limits]`.
    mode: Mode,
    settings: &'a Rule,
    /// Absent until a write has gone over its limit.
    effect: Option<&'a RuleEffect>,
}

#[derive(Serialize)]
struct Shield {
    enabled: bool,
    #[serde(flatten)]
    effect: ShieldEffect,
}

pub(super) fn limits<'a>(snapshot: &'a Snapshot, config: &'a Config) -> Limits<'a> {
    let row = |rule: &'a Rule| RuleRow {
        name: &rule.name,
        mode: rule.mode.unwrap_or(config.limits.mode),
        settings: rule,
        effect: snapshot.rules.iter().find(|effect| effect.rule == rule.name),
    };
    Limits {
        rules: config.limits.rule.iter().map(row).collect(),
        shield: Shield { enabled: config.shield.enabled, effect: snapshot.shield },
        status: &snapshot.status,
    }
}
