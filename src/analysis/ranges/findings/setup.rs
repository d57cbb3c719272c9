//! Findings about which ranges a cluster has: one that changed, and one that is not what somebody meant.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::super::cluster::Cluster;
use super::super::pool::Pool;
use super::{RangeSettings, about, list, names, texts};
use crate::kube::bitmap::Range;
use crate::model::{Finding, Kind, NamedRange};

/// How long a change that leaves no Service outside is still news.
const NEWS: Duration = Duration::from_secs(600);

pub(super) fn changed(cluster: &Cluster, now: Instant) -> impl Iterator<Item = Finding> {
    cluster.bitmaps_in_force().filter_map(move |(allocator, pool)| {
        let former = allocator.former.map(|(range, _)| range);
        let outside = (pool.is_for_services() && cluster.services.known()).then(|| outside(cluster, pool, former));
        let recent = allocator.former.is_some_and(|(_, at)| now.saturating_duration_since(at) < NEWS);
        if !recent && outside.as_ref().is_none_or(BTreeSet::is_empty) {
            return None;
        }
        let consequence = match outside.as_ref().map(|services| (services.len(), list(services))) {
            _ if !pool.is_for_services() => String::new(),
            None => ", and how many Services lie outside it is unknown, since levee cannot read them".to_owned(),
            Some((0, _)) => ", and no Service lies outside it".to_owned(),
            Some((1, service)) => format!(", and 1 Service lies outside it: {service}"),
            Some((count, services)) => format!(", and {count} Services lie outside it: {services}"),
        };
        let from = former.map_or("a range that levee did not see".to_owned(), |range| range.to_string());
        let summary = format!("The range of {} changed from {from} to {}{consequence}.", pool.name, pool.range);
        let advice = match pool.range {
            Range::Uids { .. } => "Check that the change was meant: namespaces keep the UIDs that they were given.",
            Range::Ports { .. } => {
                "Check that every apiserver has the same --service-node-port-range. Services keep the ports that they \
                 have: recreate those outside the range, or put the old range back."
            }
            Range::Cidr(_) => {
                "Check that every apiserver has the same --service-cluster-ip-range. Services keep the addresses that \
                 they have: recreate those outside the range, or put the old range back. Moving default/kubernetes \
                 needs its new address in the apiserver's certificate, and pods restarted."
            }
        };
        let mut finding = about(Kind::RangeChanged, &[pool], summary, advice);
        finding.ranges.extend(former.map(|range| named(&pool.name, range)));
        let finding = finding.with("services_outside", outside.as_ref().map(BTreeSet::len));
        Some(finding.with("services", outside.map(texts)))
    })
}

/// The Services that hold something which would be `pool`'s to give, but is in no range.
fn outside<'a>(cluster: &'a Cluster, pool: &Pool, former: Option<Range>) -> BTreeSet<&'a str> {
    let ranges: Vec<_> = cluster.pools_in_force().map(|pool| pool.range).collect();
    let claims = cluster.services.claims().filter(|(item, ..)| {
        (pool.range.is_for(*item) || former.is_some_and(|former| former.is_for(*item)))
            && ranges.iter().all(|range| range.offset(*item).is_none())
    });
    claims.map(|(.., owner)| owner).collect()
}

/// An apiserver has said that it ignores its flag, and the ServiceCIDR is still the one that it meant.
pub(super) fn flag_mismatch(cluster: &Cluster) -> Option<Finding> {
    let report = cluster.inconsistency.as_ref()?;
    let pools = cluster.addresses.cidrs().iter().map(|cidr| &cidr.pool);
    let pools: Vec<_> = pools.filter(|pool| pool.name == "kubernetes").collect();
    if pools.is_empty() || ranges(&pools) != report.stored.iter().copied().collect() {
        return None;
    }
    let summary = format!(
        "An apiserver was started with --service-cluster-ip-range {}, but Services still get their addresses from \
         the ServiceCIDR {}.",
        list(&report.flag),
        names(&pools),
    );
    let advice = "The flag only creates the default ServiceCIDR and has no effect once that exists. Put the flag \
        back, or add a ServiceCIDR object with the new range. To replace the old range, recreate its Services from the \
        new one and delete the ServiceCIDR `kubernetes`, which the apiserver then makes again from its flag.";
    let mut finding = about(Kind::RangeMismatch, &pools, summary, advice);
    finding.ranges.extend(report.flag.iter().map(|range| named("--service-cluster-ip-range", *range)));
    Some(finding.with("flag", texts(&report.flag)))
}

pub(super) fn unexpected(cluster: &Cluster, settings: &RangeSettings) -> impl Iterator<Item = Finding> {
    let cidrs = cluster.addresses.cidrs().iter().map(|cidr| &cidr.pool);
    let pools = cluster.bitmaps_in_force().map(|(_, pool)| pool).chain(cidrs).filter(|pool| pool.is_for_services());
    let (addresses, ports): (Vec<_>, Vec<_>) = pools.partition(|pool| matches!(pool.range, Range::Cidr(_)));
    let expected_cidrs = settings.expected_service_cidrs.iter().map(|cidr| cidr.0).collect();
    let expected_ports = settings.expected_node_ports.iter().map(|ports| ports.0).collect();
    // Half of a dual-stack cluster's ranges would look like the wrong ones.
    let all_read = cluster.allocators.values().all(|allocator| allocator.chain.through > 0);
    [("expected_service_cidrs", expected_cidrs, addresses), ("expected_node_ports", expected_ports, ports)]
        .into_iter()
        .filter(move |_| all_read)
        .filter_map(|(setting, expected, pools)| differing(setting, &expected, &pools))
}

fn differing(setting: &str, expected: &BTreeSet<Range>, pools: &[&Pool]) -> Option<Finding> {
    if expected.is_empty() || pools.is_empty() || ranges(pools) == *expected {
        return None;
    }
    let summary =
        format!("The cluster allocates from {}, but levee is set to expect {}.", names(pools), list(expected));
    let advice = format!(
        "Compare the apiservers' --service-cluster-ip-range and --service-node-port-range, and from Kubernetes 1.33 \
         `kubectl get servicecidrs`, with what was meant. If the cluster is right, correct ranges.{setting}."
    );
    let mut finding = about(Kind::RangeMismatch, pools, summary, &advice);
    finding.ranges.extend(expected.iter().map(|range| named(setting, *range)));
    Some(finding.with("expected", texts(expected)))
}

fn ranges(pools: &[&Pool]) -> BTreeSet<Range> {
    pools.iter().map(|pool| pool.range).collect()
}

fn named(name: &str, range: Range) -> NamedRange {
    NamedRange { name: name.to_owned(), range: range.to_string() }
}
