//! `range_mismatch`: the cluster allocates from other ranges than somebody meant.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::words::{list, texts};
use crate::analysis::ranges::{Pool, RangeSet};
use crate::kube::bitmap::Range;
use crate::model::NamedRange;

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum RangeMismatch {
    /// With an apiserver's `--service-cluster-ip-range`.
    Flag { flag: Vec<String> },
    /// With one of levee's settings.
    Setting {
        expected: Vec<String>,
        #[serde(skip)]
        setting: &'static str,
    },
}

impl Detector for RangeMismatch {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        context.ranges.sets().flat_map(|set| with_flag(set).into_iter().chain(with_settings(context, set))).collect()
    }

    fn summary(&self, Detection { object, .. }: &Detection) -> String {
        match self {
            Self::Flag { flag } => format!(
                "An apiserver was started with --service-cluster-ip-range {}, but Services still get their addresses \
                 from the ServiceCIDR {object}",
                list(flag, flag.len())
            ),
            Self::Setting { expected, .. } => {
                format!(
                    "The cluster allocates from {object}, but levee is set to expect {}",
                    list(expected, expected.len())
                )
            }
        }
    }

    fn advice(&self, _: &Detection) -> String {
        match self {
            Self::Flag { .. } => "The flag only creates the default ServiceCIDR and has no effect once that exists. \
                Put the flag back, or add a ServiceCIDR object with the new range. To replace the old range, recreate \
                its Services from the new one and delete the ServiceCIDR `kubernetes`, which the apiserver then makes \
                again from its flag."
                .into(),
            Self::Setting { setting, .. } => format!(
                "Compare the apiservers' --service-cluster-ip-range and --service-node-port-range, and from Kubernetes \
                 1.33 `kubectl get servicecidrs`, with what was meant. If the cluster is right, correct ranges.{setting}."
            ),
        }
    }
}

/// An apiserver has said that it ignores its flag, and the ServiceCIDR is still the one that it meant.
fn with_flag(set: &RangeSet) -> Option<(Detection, RangeMismatch)> {
    let (_, report) = set.inconsistency.as_ref()?;
    let pools = set.addresses.cidrs().iter().map(|cidr| &cidr.pool);
    let pools: Vec<_> = pools.filter(|pool| pool.name == "kubernetes").collect();
    if pools.is_empty() || ranges(&pools) != report.stored.iter().copied().collect() {
        return None;
    }
    let meant = report.flag.iter().map(|range| NamedRange::new("--service-cluster-ip-range", range));
    Some((Detection::of_ranges(&pools, meant), RangeMismatch::Flag { flag: texts(&report.flag) }))
}

fn with_settings(context: &DetectContext<'_>, set: &RangeSet) -> impl Iterator<Item = (Detection, RangeMismatch)> {
    let cidrs = set.addresses.cidrs().iter().map(|cidr| &cidr.pool);
    let pools = set.bitmaps_in_force().map(|(_, pool)| pool).chain(cidrs).filter(|pool| pool.is_for_services());
    let (addresses, ports): (Vec<_>, Vec<_>) = pools.partition(|pool| matches!(pool.range, Range::Cidr(_)));
    let expected_cidrs: BTreeSet<_> = context.config.ranges.expected_service_cidrs.iter().map(|cidr| cidr.0).collect();
    let expected_ports = context.config.ranges.expected_node_ports.iter().map(|ports| ports.0).collect();
    // Half of a dual-stack cluster's ranges would look like the wrong ones.
    let all_read = set.allocators.values().all(|allocator| allocator.chain.through > 0);
    [("expected_service_cidrs", expected_cidrs, addresses), ("expected_node_ports", expected_ports, ports)]
        .into_iter()
        .filter(move |(_, expected, pools)| {
            all_read && !expected.is_empty() && !pools.is_empty() && ranges(pools) != *expected
        })
        .map(|(setting, expected, pools)| {
            let detection = Detection::of_ranges(&pools, expected.iter().map(|range| NamedRange::new(setting, range)));
            (detection, RangeMismatch::Setting { expected: texts(expected), setting })
        })
}

fn ranges(pools: &[&Pool]) -> BTreeSet<Range> {
    pools.iter().map(|pool| pool.range).collect()
}
