//! `range_filling`: a range is nearly used up.

use serde::Serialize;

use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::words::{clause, roughly};
use crate::analysis::ranges::{Pool, RangeSet};
use crate::kube::bitmap::Range;
use crate::model::RangeSource;

#[derive(Serialize)]
pub(super) struct RangeFilling {
    used: u64,
    capacity: u64,
    full_in_seconds: Option<u64>,
    #[serde(skip)]
    first: (Range, RangeSource),
}

impl Detector for RangeFilling {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        context.ranges.sets().flat_map(filled_together).filter_map(|pools| measure(context, &pools)).collect()
    }

    fn summary(&self, Detection { object, ranges, .. }: &Detection) -> String {
        let Self { used, capacity, .. } = *self;
        let (verb, unit) = (if ranges.len() == 1 { "is" } else { "are" }, self.first.0.unit());
        let (percent, free) = (used * 100 / capacity, capacity.saturating_sub(used));
        let forecast = clause("; at the recent rate it will be full in about ", &self.full_in_seconds.map(roughly));
        let are = if used == 1 { "is" } else { "are" };
        format!("{object} {verb} {percent}% full: {used} of {capacity} {unit} {are} in use and {free} left{forecast}")
    }

    fn advice(&self, _: &Detection) -> String {
        String::from(match self.first {
            (Range::Cidr(_), RangeSource::IpAddresses) => {
                "When it is full, no Service with a cluster IP can be created. Add a ServiceCIDR object with another \
             range of this family, which needs no restart, or delete Services that are not needed."
            }
            (Range::Cidr(_), RangeSource::Bitmap) => {
                "When it is full, no Service with a cluster IP can be created. Delete Services that are not needed, or \
             set --service-cluster-ip-range on every apiserver to a wider range that starts at the same address."
            }
            (Range::Ports { .. }, _) => {
                "When it is full, no NodePort or LoadBalancer Service can be created. Delete those that are not needed, \
             set `allocateLoadBalancerNodePorts: false` where a load balancer needs none, or widen \
             --service-node-port-range on every apiserver."
            }
            (Range::Uids { .. }, _) => {
                "When it is full, new namespaces get no UIDs and their pods cannot start. Delete namespaces that are not \
             needed, then restart the cluster-policy-controller, whose repair frees their blocks."
            }
        })
    }
}

/// When one ServiceCIDR is full the apiserver takes from another of the family, so those fill up together.
fn filled_together(set: &RangeSet) -> impl Iterator<Item = Vec<&Pool>> {
    let family = |v4: bool| {
        let open = set.addresses.cidrs().iter().filter(|cidr| cidr.within.is_none() && !cidr.terminating);
        let pools = open.map(|cidr| &cidr.pool);
        pools.filter(|pool| matches!(pool.range, Range::Cidr(net) if net.addr().is_ipv4() == v4)).collect::<Vec<_>>()
    };
    set.bitmaps_in_force().map(|(_, pool)| vec![pool]).chain([family(true), family(false)])
}

fn measure(context: &DetectContext<'_>, pools: &[&Pool]) -> Option<(Detection, RangeFilling)> {
    let first = pools.first().map(|pool| (pool.range, pool.source))?;
    let used: u64 = pools.iter().map(|pool| pool.used).sum();
    let capacity = pools.iter().fold(0, |sum: u64, pool| sum.saturating_add(pool.capacity));
    (used * 100).checked_div(capacity).filter(|percent| *percent >= context.config.ranges.filling_percent.into())?;
    let free = capacity.saturating_sub(used);
    let growth = pools.iter().filter_map(|pool| pool.growth(context.at.instant)).reduce(|a, b| a + b);
    let full_in_seconds = growth.filter(|_| free > 0).map(|growth| (free as f64 / growth).ceil() as u64);
    Some((Detection::of_ranges(pools, []), RangeFilling { used, capacity, full_in_seconds, first }))
}
