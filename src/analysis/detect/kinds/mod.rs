//! The kinds of finding: a file for each, and one table.

mod compaction_stopped;
mod conflict_storm;
mod create_flood;
mod etcd_alarm;
mod etcd_nearly_full;
mod etcd_slow;
mod etcd_unreachable;
mod family;
mod growing_value;
mod key_loop;
mod large_value;
mod lease_pile_up;
mod list_storm;
mod miss_storm;
mod quota_forecast;
mod range_changed;
mod range_churn;
mod range_filling;
mod range_leak;
mod range_mismatch;
mod range_outside;
mod rejected_writes;
mod resource_storm;
mod watch_storm;

pub(super) use self::range_churn::is_churning;
use super::context::DetectContext;
use super::detection::Candidate;
use super::detector::Alert::{Own, Topic};
use super::detector::{self, Alert, Detector};
use crate::model::{BlindSpot, EtcdStatus, Source};

/// In the order in which open findings are listed: what can stop a cluster comes first.
pub(crate) const KINDS: &[Kind] = &[
    kind::<etcd_unreachable::EtcdUnreachable>("etcd_unreachable", Needs::Nothing, Own("LeveeUpstreamDown")),
    kind::<etcd_alarm::EtcdAlarm>("etcd_alarm", Needs::Status, Own("LeveeEtcdAlarm")),
    kind::<quota_forecast::QuotaForecast>("quota_forecast", Needs::Quota, Own("LeveeEtcdFilling")),
    kind::<etcd_nearly_full::EtcdNearlyFull>("etcd_nearly_full", Needs::Quota, Own("LeveeEtcdNearlyFull")),
    kind::<compaction_stopped::CompactionStopped>("compaction_stopped", Needs::Status, Topic("compaction")),
    kind::<etcd_slow::EtcdSlow>("etcd_slow", Needs::Calls, Topic("latency")),
    kind::<range_filling::RangeFilling>("range_filling", Needs::Ranges, Own("LeveeRangeNearlyFull")),
    kind::<range_churn::RangeChurn>("range_churn", Needs::Services, Topic("allocations")),
    kind::<rejected_writes::RejectedWrites>("rejected_writes", Needs::Calls, Topic("rejections")),
    kind::<key_loop::KeyLoop>("fight", Needs::Commits, Topic("writes")),
    kind::<key_loop::KeyLoop>("recreated", Needs::Commits, Topic("writes")),
    kind::<key_loop::KeyLoop>("identical_writes", Needs::Commits, Topic("writes")),
    kind::<key_loop::KeyLoop>("order_only", Needs::Commits, Topic("writes")),
    kind::<key_loop::KeyLoop>("timestamp_only", Needs::Commits, Topic("writes")),
    kind::<conflict_storm::ConflictStorm>("conflict_storm", Needs::Conflicts, Topic("writes")),
    kind::<key_loop::KeyLoop>("hot_key", Needs::Commits, Topic("writes")),
    kind::<resource_storm::ResourceStorm>("resource_storm", Needs::Commits, Topic("writes")),
    kind::<create_flood::CreateFlood>("create_flood", Needs::Commits, Topic("creates")),
    kind::<family::FamilyTrouble>("pile_up", Needs::Commits, Topic("creates")),
    kind::<family::FamilyTrouble>("object_churn", Needs::Commits, Topic("creates")),
    kind::<lease_pile_up::LeasePileUp>("lease_pile_up", Needs::Calls, Topic("leases")),
    kind::<watch_storm::WatchStorm>("watch_storm", Needs::Calls, Topic("watches")),
    kind::<list_storm::ListStorm>("list_storm", Needs::Reads, Topic("reads")),
    kind::<growing_value::GrowingValue>("growing_value", Needs::Commits, Topic("size")),
    kind::<large_value::LargeValue>("large_value", Needs::Commits, Topic("size")),
    kind::<miss_storm::MissStorm>("miss_storm", Needs::Reads, Topic("reads")),
    kind::<range_mismatch::RangeMismatch>("range_mismatch", Needs::Ranges, Topic("ranges")),
    kind::<range_changed::RangeChanged>("range_changed", Needs::Ranges, Topic("ranges")),
    kind::<range_outside::RangeOutside>("range_outside", Needs::Ranges, Topic("ranges")),
    kind::<range_leak::RangeLeak>("range_leak", Needs::Services, Topic("ranges")),
    kind::<resource_storm::ResourceStorm>("single_pass", Needs::Commits, Topic("writes")),
];

pub(crate) fn kind_names() -> Vec<&'static str> {
    KINDS.iter().map(|kind| kind.name).collect()
}

pub(crate) struct Kind {
    pub(crate) name: &'static str,
    pub(crate) needs: Needs,
    pub(super) alert: Alert,
    pub(super) run: fn(&DetectContext<'_>, usize, Alert) -> Vec<Candidate>,
}

impl Kind {
    /// Whether it could be true unseen while etcd does not answer.
    pub(crate) fn needs_etcd(&self) -> bool {
        self.needs != Needs::Nothing
    }
}

const fn kind<D: Detector>(name: &'static str, needs: Needs, alert: Alert) -> Kind {
    Kind { name, needs, alert, run: detector::run::<D> }
}

/// What levee must be able to see to find a kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Needs {
    Commits,
    Conflicts,
    Reads,
    /// What etcd answers to other clients, and how soon.
    Calls,
    /// What etcd says of itself.
    Status,
    Quota,
    Nothing,
    Ranges,
    /// The ranges, and which Services hold their addresses.
    Services,
}

impl Needs {
    /// Whether only a proxy sees this, and each only its own part.
    pub(crate) fn is_local(self) -> bool {
        let missing = |source| self.missing(source, &EtcdStatus::default(), &[]);
        missing(Source::Watch) != missing(Source::Proxy)
    }

    /// Why levee cannot see this, if so.
    pub(crate) fn missing(self, source: Source, etcd: &EtcdStatus, blind: &[BlindSpot]) -> Option<&'static str> {
        let no_own_reads = blind.iter().any(|spot| spot.part == "etcd_reads");
        match self {
            Self::Conflicts if source == Source::Watch => Some("a watch does not show the writes that lose"),
            Self::Reads if source == Source::Watch => Some("a watch does not show reads"),
            Self::Calls if source == Source::Watch => Some("only the proxy sees the calls of other clients"),
            Self::Quota if etcd.quota_bytes.is_none() => Some("etcd has not given its quota; set etcd_quota_bytes"),
            Self::Services if no_own_reads => Some("levee may not read the Services"),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_general_alerts_leave_out_exactly_the_kinds_that_have_their_own() {
        let (rules, mut own) = (include_str!("../../../../config/alerts.yaml"), Vec::new());
        for kind in super::KINDS {
            if let super::Own(alert) = kind.alert {
                assert!(rules.contains(&format!("- alert: {alert}\n")), "{alert}");
                own.push(kind.name);
            }
        }
        assert_eq!(rules.matches(&format!("kind!~\"{}\"", own.join("|"))).count(), 2);
    }
}
