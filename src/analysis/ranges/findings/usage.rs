//! Findings about how ranges are used: churn, leaks and filling up.

use std::time::Instant;

use super::super::churn;
use super::super::cluster::Cluster;
use super::super::pool::{MAX_SUSPECTS, Pool};
use super::{RangeSettings, about, list, names, texts};
use crate::kube::bitmap::Range;
use crate::model::{Finding, Kind, RangeSource};

/// One refused create takes from several ranges, so this is one finding.
pub(super) fn churn(cluster: &Cluster, settings: &RangeSettings, now: Instant) -> Option<Finding> {
    let enough = (u64::from(settings.churn_per_minute) * churn::WINDOW.as_secs()).div_ceil(60);
    let mut pools: Vec<_> = cluster.pools_in_force().filter(|pool| pool.churn.count() * 2 >= enough).collect();
    pools.sort_by_key(|pool| !matches!(pool.range, Range::Ports { .. }));
    let worst = pools.iter().max_by_key(|pool| pool.churn.count()).filter(|pool| pool.churn.count() >= enough)?;
    let rate = (worst.churn.per_second(now) * 10.0).round() / 10.0;
    let summary = format!(
        "Allocations in {} are taken and given back {rate} times a second, and no Service is created with them.",
        names(&pools)
    );
    let advice = "Look for a client that keeps creating a Service and is refused: by a ResourceQuota \
        (`kubectl get resourcequota -A`), by an admission webhook, or because the name exists. The apiserver's audit \
        log has these as creates of services with status 403, 409 or 422; with --apiserver-audit-log levee names the \
        user. Stop that client or let its Service in. Do not limit these keys: a refused write leaks its allocation.";
    let finding = about(Kind::RangeChurn, &pools, summary, advice);
    Some(finding.with("wasted_per_second", rate).with("wasted", worst.churn.count()))
}

pub(super) fn leaks(cluster: &Cluster, settings: &RangeSettings, now: Instant) -> impl Iterator<Item = Finding> {
    cluster.pools_in_force().filter_map(move |pool| {
        let leaked = pool.leaks(&cluster.services, settings.leak_grace.0, now).filter(|leaked| !leaked.is_empty())?;
        let (items, place, grace) = (list(&leaked), names(&[pool]), settings.leak_grace);
        let summary = match leaked.len() {
            1 => format!("{items} is allocated in {place}, but no Service has held it for {grace} or more."),
            count => {
                let (more, unit) = (if count >= MAX_SUSPECTS { " or more" } else { "" }, pool.range.unit());
                format!("{count}{more} {unit} are allocated in {place}, but no Service has held them for {grace} or more: {items}.")
            }
        };
        let advice = match pool.source {
            RangeSource::Bitmap => {
                "Each apiserver's repair loop frees a leak on its third pass, within about ten minutes. If it stays, \
                 search the apiservers' logs for `repair`; if it comes back, look for Services deleted straight from \
                 etcd and for refused writes to this key. Do not edit the bitmap by hand."
            }
            RangeSource::IpAddresses => {
                "The apiserver's repair loop deletes an IPAddress that has no Service, within a few minutes. If it \
                 stays, see which Service it was for with `kubectl get ipaddress ADDRESS`, check that this is gone, \
                 and run `kubectl delete ipaddress ADDRESS`."
            }
        };
        Some(about(Kind::RangeLeak, &[pool], summary, advice).with("count", leaked.len()).with("leaked", texts(&leaked)))
    })
}

pub(super) fn filling(cluster: &Cluster, settings: &RangeSettings, now: Instant) -> impl Iterator<Item = Finding> {
    // When one ServiceCIDR is full the apiserver takes from another of the family, so they fill up together.
    let family = |v4: bool| {
        let open = cluster.addresses.cidrs().iter().filter(|cidr| cidr.within.is_none() && !cidr.terminating);
        let pools = open.map(|cidr| &cidr.pool);
        pools.filter(|pool| matches!(pool.range, Range::Cidr(net) if net.addr().is_ipv4() == v4)).collect::<Vec<_>>()
    };
    let groups = cluster.bitmaps_in_force().map(|(_, pool)| vec![pool]).chain([family(true), family(false)]);
    groups.filter_map(move |pools| filling_together(&pools, settings, now))
}

fn filling_together(pools: &[&Pool], settings: &RangeSettings, now: Instant) -> Option<Finding> {
    let first = pools.first()?;
    let used: u64 = pools.iter().map(|pool| pool.used).sum();
    let capacity = pools.iter().fold(0, |sum: u64, pool| sum.saturating_add(pool.capacity));
    let percent = (used * 100).checked_div(capacity).filter(|percent| *percent >= settings.filling_percent.into())?;
    let free = capacity.saturating_sub(used);
    let growth = pools.iter().filter_map(|pool| pool.growth(now)).reduce(|a, b| a + b);
    let full_in = growth.filter(|_| free > 0).map(|growth| (free as f64 / growth).ceil() as u64);
    let forecast = full_in.map(|seconds| format!("; at the recent rate it will be full in about {}", roughly(seconds)));
    let summary = format!(
        "{} {} {percent}% full: {used} of {capacity} {} are in use and {free} left{}.",
        names(pools),
        if pools.len() == 1 { "is" } else { "are" },
        first.range.unit(),
        forecast.unwrap_or_default(),
    );
    let advice = match (first.range, first.source) {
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
    };
    let finding = about(Kind::RangeFilling, pools, summary, advice).with("used", used).with("capacity", capacity);
    Some(finding.with("full_in_seconds", full_in))
}

fn roughly(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} minutes", seconds / 60),
        7200..172_800 => format!("{} hours", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}
