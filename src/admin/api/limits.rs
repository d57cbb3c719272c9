//! Each rule and brake in force with what it has done, and what the shield saves.

use crate::config::Config;
use crate::limit::explain;
use crate::model::{Brake, BrakeStatus, LimitsReply, Rule, RuleStatus, ShieldStatus, Snapshot};

pub(super) fn limits(snapshot: &Snapshot, config: &Config) -> LimitsReply {
    let (keys, in_force) = (config.key_map(), &snapshot.in_force);
    let row = |rule: &Rule| {
        let mode = rule.mode.unwrap_or(config.limits.mode);
        let effects = || snapshot.rules.iter().filter(|effect| effect.rule == rule.name);
        RuleStatus {
            name: rule.name.clone(),
            mode,
            settings: rule.redacted(&keys),
            effect: effects().find(|effect| effect.mode == mode).cloned(),
            other_mode_effect: effects().find(|effect| effect.mode != mode).cloned(),
            warnings: explain::warnings(rule, &keys),
            since: in_force.since.get(&rule.name).copied(),
            demand: in_force.demand.get(&rule.name).copied(),
            summary: explain::sentence(rule, mode, &keys),
        }
    };
    let brake = |brake: &Brake| BrakeStatus {
        name: brake.rule.name.clone(),
        mode: brake.rule.mode.unwrap_or_default(),
        automatic: brake.is_automatic(),
        brake: Brake { rule: brake.rule.redacted(&keys), ..brake.clone() },
        effect: snapshot.rules.iter().find(|effect| effect.rule == brake.rule.name).cloned(),
        summary: explain::brake(brake, &keys),
    };
    LimitsReply {
        brakes: in_force.brakes.iter().map(brake).collect(),
        ignored_brakes: in_force.ignored.clone(),
        brakes_unavailable: in_force.brakes_unavailable.clone(),
        auto_brake: config.auto_brake.mode,
        rules: config.limits.rule.iter().map(row).collect(),
        shield: ShieldStatus { enabled: config.shield.enabled, effect: snapshot.shield },
        status: snapshot.status.clone(),
    }
}
