//! Each rule in force with what it has done, and what the shield saves.

use crate::config::Config;
use crate::limit::explain;
use crate::model::{LimitsReply, Rule, RuleStatus, ShieldStatus, Snapshot};

pub(super) fn limits(snapshot: &Snapshot, config: &Config) -> LimitsReply {
    let keys = config.key_map();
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
        }
    };
    LimitsReply {
        rules: config.limits.rule.iter().map(row).collect(),
        shield: ShieldStatus { enabled: config.shield.enabled, effect: snapshot.shield },
        status: snapshot.status.clone(),
    }
}
