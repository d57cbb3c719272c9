//! `range_changed`: a bitmap has another range than it had.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;

use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::words::{list, texts};
use crate::analysis::ranges::{Allocator, Pool, RangeSet};
use crate::kube::bitmap::Range;
use crate::model::NamedRange;

/// How long a change that leaves no Service outside is still news.
const NEWS: Duration = Duration::from_secs(600);

#[derive(Serialize)]
pub(super) struct RangeChanged {
    /// Absent where that is unknown.
    services_outside: Option<usize>,
    services: Option<Vec<String>>,
    #[serde(skip)]
    change: (String, Option<Range>, Range),
}

impl Detector for RangeChanged {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let bitmaps = context.ranges.sets().flat_map(|set| set.bitmaps_in_force().map(move |bitmap| (set, bitmap)));
        bitmaps.filter_map(|(set, (allocator, pool))| measure(context, set, allocator, pool)).collect()
    }

    fn summary(&self, _: &Detection) -> String {
        let (name, former, range) = &self.change;
        let consequence =
            match self.services_outside.zip(self.services.as_ref()).map(|(count, first)| (count, list(first, count))) {
                _ if matches!(range, Range::Uids { .. }) => String::new(),
                None => ", and how many Services lie outside it is unknown, since levee cannot read them".to_owned(),
                Some((0, _)) => ", and no Service lies outside it".to_owned(),
                Some((1, service)) => format!(", and 1 Service lies outside it: {service}"),
                Some((count, services)) => format!(", and {count} Services lie outside it: {services}"),
            };
        let from = former.map_or("a range that levee did not see".to_owned(), |range| range.to_string());
        format!("The range of {name} changed from {from} to {range}{consequence}")
    }

    fn advice(&self, _: &Detection) -> String {
        String::from(match self.change.2 {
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
        })
    }
}

fn measure(
    context: &DetectContext<'_>,
    set: &RangeSet,
    allocator: &Allocator,
    pool: &Pool,
) -> Option<(Detection, RangeChanged)> {
    let former = allocator.former.map(|(range, _)| range);
    let outside = (pool.is_for_services() && set.services.known()).then(|| outside(set, pool, former));
    let recent = allocator.former.is_some_and(|(_, at)| context.at.instant.saturating_duration_since(at) < NEWS);
    if !recent && outside.as_ref().is_none_or(BTreeSet::is_empty) {
        return None;
    }
    let (services_outside, change) = (outside.as_ref().map(BTreeSet::len), (pool.name.clone(), former, pool.range));
    let detection = Detection::of_ranges(&[pool], former.map(|range| NamedRange::new(&pool.name, range)));
    Some((detection, RangeChanged { services_outside, services: outside.map(texts), change }))
}

/// The Services that hold something which would be `pool`'s to give, but is in no range.
fn outside<'a>(set: &'a RangeSet, pool: &Pool, former: Option<Range>) -> BTreeSet<&'a str> {
    let ranges: Vec<_> = set.pools_in_force().map(|pool| pool.range).collect();
    let claims = set.services.claims().filter(|(item, ..)| {
        (pool.range.is_for(*item) || former.is_some_and(|former| former.is_for(*item)))
            && ranges.iter().all(|range| range.offset(*item).is_none())
    });
    claims.map(|(.., owner)| owner).collect()
}
