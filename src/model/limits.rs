//! The reply of `/api/v1/limits`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::brake::{Brake, Demand};
use super::observation::Mode;
use super::rule::Rule;
use super::snapshot::{RuleEffect, ShieldEffect, Status};

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct LimitsReply {
    pub(crate) rules: Vec<RuleStatus>,
    pub(crate) brakes: Vec<BrakeStatus>,
    /// A sentence for each key under the prefix of brakes that this instance does not apply.
    pub(crate) ignored_brakes: Vec<String>,
    /// Why this instance applies no brake from etcd, if so.
    pub(crate) brakes_unavailable: Option<String>,
    pub(crate) auto_brake: Mode,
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
    /// When it was loaded, or last changed.
    #[cfg_attr(test, ts(type = "string | null"))]
    pub(crate) since: Option<Timestamp>,
    /// Since then. Absent until a write has met it.
    pub(crate) demand: Option<Demand>,
    /// What it does, in a sentence.
    pub(crate) summary: String,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct BrakeStatus {
    pub(crate) name: String,
    /// `observe` for an automatic brake that is only reported.
    pub(crate) mode: Mode,
    pub(crate) automatic: bool,
    #[serde(flatten)]
    pub(crate) brake: Brake,
    pub(crate) effect: Option<RuleEffect>,
    /// What it does, in a sentence.
    pub(crate) summary: String,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct ShieldStatus {
    pub(crate) enabled: bool,
    #[serde(flatten)]
    pub(crate) effect: ShieldEffect,
}
