//! The reply of `/api/v1/limits`.

use serde::{Deserialize, Serialize};

use super::observation::Mode;
use super::rule::Rule;
use super::snapshot::{RuleEffect, ShieldEffect, Status};

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct LimitsReply {
    pub(crate) rules: Vec<RuleStatus>,
    pub(crate) shield: ShieldStatus,
    pub(crate) status: Status,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct RuleStatus {
    pub(crate) name: String,
    /// Its own, or else that of `[limits]`.
    pub(crate) mode: Mode,
    pub(crate) settings: Rule,
    /// What it has done in `mode`. Absent until a write has gone over its limit.
    pub(crate) effect: Option<RuleEffect>,
    /// What a rule of this name did in the other mode, such as during a trial.
    pub(crate) other_mode_effect: Option<RuleEffect>,
    /// Why it can never match, or may not match what was meant.
    pub(crate) warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct ShieldStatus {
    pub(crate) enabled: bool,
    #[serde(flatten)]
    pub(crate) effect: ShieldEffect,
}
