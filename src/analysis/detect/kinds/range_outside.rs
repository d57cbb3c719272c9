//! `range_outside`: Services have addresses that no ServiceCIDR holds.

use serde::Serialize;

use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::words::{clause, list, texts};
use crate::analysis::ranges::RangeSet;
use crate::kube::bitmap::{Item, Range};

#[derive(Serialize)]
pub(super) struct RangeOutside {
    addresses_outside: usize,
    /// Each with its Service, where that is known.
    addresses: Vec<String>,
    #[serde(skip)]
    has_wide_range: bool,
}

impl Detector for RangeOutside {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        context.ranges.sets().filter_map(measure).collect()
    }

    fn summary(&self, Detection { object, .. }: &Detection) -> String {
        let (count, addresses) = (self.addresses_outside, list(&self.addresses, self.addresses_outside));
        let subject =
            if count == 1 { "1 Service address lies".into() } else { format!("{count} Service addresses lie") };
        format!("{subject} outside every ServiceCIDR, namely {object}: {addresses}")
    }

    fn advice(&self, _: &Detection) -> String {
        let cause = if self.has_wide_range {
            "Some releases of kube-apiserver, 1.34.3 among them, allocate outside an IPv6 range as wide as a /64: upgrade, or use a narrower one. "
        } else {
            ""
        };
        format!(
            "{cause}The network may not route these addresses. Recreate their Services with a clusterIP inside a range, or add a ServiceCIDR that holds them."
        )
    }
}

fn measure(set: &RangeSet) -> Option<(Detection, RangeOutside)> {
    let pools: Vec<_> =
        set.addresses.cidrs().iter().filter(|cidr| cidr.within.is_none()).map(|cidr| &cidr.pool).collect();
    let nets = || pools.iter().filter_map(|pool| if let Range::Cidr(net) = pool.range { Some(net) } else { None });
    nets().next()?;
    let is_outside = |item: &Item| matches!(item, Item::Ip(ip) if nets().all(|net| !net.contains(ip)));
    let outside: Vec<_> = set.addresses.for_services().filter(is_outside).collect();
    let with_owner = |item: &Item| {
        let owner = set.services.owner(*item, (i64::MAX, i64::MAX));
        format!("{item}{}", clause(" of ", &owner.map(|owner| owner.to_string())))
    };
    let evidence = RangeOutside {
        addresses_outside: outside.len(),
        addresses: texts(outside.iter().map(with_owner)),
        has_wide_range: nets().any(|net| net.max_prefix_len() - net.prefix_len() >= 64),
    };
    (!outside.is_empty()).then(|| (Detection::of_ranges(&pools, []), evidence))
}
