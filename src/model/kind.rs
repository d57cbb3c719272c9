//! The kinds of finding, which a silence can name.

use serde::{Deserialize, Serialize};

/// In the order in which open findings are listed: what can stop a cluster comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    QuotaForecast,
    RangeFilling,
    RangeChurn,
    Fight,
    OrderOnly,
    TimestampOnly,
    ConflictStorm,
    HotKey,
    ResourceStorm,
    CreateFlood,
    ListStorm,
    GrowingValue,
    LargeValue,
    MissStorm,
    RangeMismatch,
    RangeChanged,
    RangeLeak,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::QuotaForecast => "quota_forecast",
            Self::RangeFilling => "range_filling",
            Self::RangeChurn => "range_churn",
            Self::Fight => "fight",
            Self::OrderOnly => "order_only",
            Self::TimestampOnly => "timestamp_only",
            Self::ConflictStorm => "conflict_storm",
            Self::HotKey => "hot_key",
            Self::ResourceStorm => "resource_storm",
            Self::CreateFlood => "create_flood",
            Self::ListStorm => "list_storm",
            Self::GrowingValue => "growing_value",
            Self::LargeValue => "large_value",
            Self::MissStorm => "miss_storm",
            Self::RangeMismatch => "range_mismatch",
            Self::RangeChanged => "range_changed",
            Self::RangeLeak => "range_leak",
        }
    }

    /// These kinds explain why a key is written so often, and a key has only one of them at a time.
    pub(crate) fn is_a_pattern(self) -> bool {
        matches!(self, Self::OrderOnly | Self::TimestampOnly | Self::Fight | Self::HotKey)
    }
}
