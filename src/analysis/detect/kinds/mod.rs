//! The kinds of finding: a file for each, and one table.

mod conflict_storm;
mod create_flood;
mod growing_value;
mod key_loop;
mod large_value;
mod list_storm;
mod miss_storm;
mod quota_forecast;
mod range_changed;
mod range_churn;
mod range_filling;
mod range_leak;
mod range_mismatch;
mod resource_storm;

pub(super) use self::range_churn::is_churning;
use super::context::DetectContext;
use super::detection::Candidate;
use super::detector::{self, Detector};
use crate::model::{BlindSpot, EtcdStatus, Source};

/// In the order in which open findings are listed: what can stop a cluster comes first.
pub(crate) const KINDS: &[Kind] = &[
    kind::<quota_forecast::QuotaForecast>("quota_forecast", Needs::Quota, "LeveeEtcdFilling"),
    kind::<range_filling::RangeFilling>("range_filling", Needs::Ranges, "LeveeRangeNearlyFull"),
    kind::<range_churn::RangeChurn>("range_churn", Needs::Services, "LeveeRangeChurn"),
    kind::<key_loop::KeyLoop>("fight", Needs::Commits, "LeveeControllerFight"),
    kind::<key_loop::KeyLoop>("order_only", Needs::Commits, "LeveeHotKey"),
    kind::<key_loop::KeyLoop>("timestamp_only", Needs::Commits, "LeveeHotKey"),
    kind::<conflict_storm::ConflictStorm>("conflict_storm", Needs::Conflicts, "LeveeHotKey"),
    kind::<key_loop::KeyLoop>("hot_key", Needs::Commits, "LeveeHotKey"),
    kind::<resource_storm::ResourceStorm>("resource_storm", Needs::Commits, "LeveeResourceStorm"),
    kind::<create_flood::CreateFlood>("create_flood", Needs::Commits, "LeveeResourceStorm"),
    kind::<list_storm::ListStorm>("list_storm", Needs::Reads, "LeveeReadStorm"),
    kind::<growing_value::GrowingValue>("growing_value", Needs::Commits, "LeveeLargeValue"),
    kind::<large_value::LargeValue>("large_value", Needs::Commits, "LeveeLargeValue"),
    kind::<miss_storm::MissStorm>("miss_storm", Needs::Reads, "LeveeReadStorm"),
    kind::<range_mismatch::RangeMismatch>("range_mismatch", Needs::Ranges, "LeveeRangeMismatch"),
    kind::<range_changed::RangeChanged>("range_changed", Needs::Ranges, "LeveeRangeMismatch"),
    kind::<range_leak::RangeLeak>("range_leak", Needs::Services, "LeveeRangeMismatch"),
];

pub(crate) fn kind_names() -> Vec<&'static str> {
    KINDS.iter().map(|kind| kind.name).collect()
}

pub(crate) struct Kind {
    pub(crate) name: &'static str,
    pub(crate) needs: Needs,
    /// The alert in `config/alerts.yaml` that it raises.
    pub(super) alert: &'static str,
    pub(super) run: fn(&DetectContext<'_>, usize, &str) -> Vec<Candidate>,
}

const fn kind<D: Detector>(name: &'static str, needs: Needs, alert: &'static str) -> Kind {
    Kind { name, needs, alert, run: detector::run::<D> }
}

/// What levee must be able to see to find a kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Needs {
    Commits,
    Conflicts,
    Reads,
    Quota,
    Ranges,
    /// The ranges, and which Services hold their addresses.
    Services,
}

impl Needs {
    /// Why levee cannot see this, if so.
    pub(crate) fn missing(self, source: Source, etcd: &EtcdStatus, blind: &[BlindSpot]) -> Option<&'static str> {
        let no_own_reads = blind.iter().any(|spot| spot.part == "etcd_reads");
        match self {
            Self::Conflicts if source == Source::Watch => Some("a watch does not show the writes that lose"),
            Self::Reads if source == Source::Watch => Some("a watch does not show reads"),
            Self::Quota if etcd.quota_bytes.is_none() => Some("etcd has not given its quota; set etcd_quota_bytes"),
            Self::Services if no_own_reads => Some("levee may not read the Services"),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_kind_raises_its_alert() {
        let alerts = include_str!("../../../../config/alerts.yaml");
        for kind in super::KINDS {
            let mut rules = alerts.split("- alert: ").filter(|rule| rule.starts_with(&format!("{}\n", kind.alert)));
            assert!(rules.any(|rule| rule.contains(kind.name)), "{}", kind.name);
        }
    }
}
