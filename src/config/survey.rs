//! The `[survey]` section.

use serde::{Deserialize, Deserializer, Serialize};

use super::ranges::at_least;
use crate::model::Span;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SurveySettings {
    pub(crate) enabled: bool,
    /// If absent, levee surveys only an etcd that is nearly full.
    #[serde(deserialize_with = "interval")]
    pub(crate) interval: Option<Span>,
}

impl Default for SurveySettings {
    fn default() -> Self {
        Self { enabled: true, interval: None }
    }
}

fn interval<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Span>, D::Error> {
    at_least::<60_000, D>(deserializer).map(Some)
}
