//! `range_churn`: addresses or ports are taken and given back, and no Service is created with them.

use serde::Serialize;

use crate::analysis::detect::blame::main_names;
use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::open::Cause;
use crate::analysis::detect::words::{Pace, texts};
use crate::analysis::ranges::{CHURN_WINDOW, RangeSet};
use crate::kube::bitmap::Range;
use crate::kube::key::Resource;
use crate::model::UNKNOWN;

#[derive(Serialize)]
pub(super) struct RangeChurn {
    wasted_per_second: f64,
    wasted: u64,
}

impl Detector for RangeChurn {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        context.ranges.sets().filter_map(|set| measure(context, set)).collect()
    }

    fn summary(&self, Detection { object, .. }: &Detection) -> String {
        let pace = Pace::PerSecond(self.wasted_per_second);
        format!("Allocations in {object} are taken and given back {pace}, and no Service is created with them")
    }

    fn advice(&self, _: &Detection) -> String {
        "Look for a client that keeps creating a Service and is refused: by a ResourceQuota \
        (`kubectl get resourcequota -A`), by an admission webhook, or because the name exists. The apiserver's audit \
        log has these as creates of services with status 403, 409 or 422; with --apiserver-audit-log levee names the \
        user. Stop that client or let its Service in. Do not limit these keys: a refused write leaks its allocation."
            .into()
    }
}

pub(crate) fn is_churning(context: &DetectContext<'_>) -> bool {
    context.open.iter().any(|open| open.cause == Cause::Churn) || !RangeChurn::detect(context).is_empty()
}

/// One refused create takes from several ranges, so they make one finding.
fn measure(context: &DetectContext<'_>, set: &RangeSet) -> Option<(Detection, RangeChurn)> {
    let enough = (u64::from(context.config.ranges.churn_per_minute) * CHURN_WINDOW.as_secs()).div_ceil(60);
    let mut pools: Vec<_> = set.pools_in_force().filter(|pool| pool.churn.count() * 2 >= enough).collect();
    pools.sort_by_key(|pool| !matches!(pool.range, Range::Ports { .. }));
    let worst = pools.iter().max_by_key(|pool| pool.churn.count()).filter(|pool| pool.churn.count() >= enough)?;
    let refused = context.callers.refused(Resource::named("services"), context.at.time.try_into().ok()?);
    let mut writers = main_names(texts(refused).iter().map(String::as_str));
    writers.extend(writers.is_empty().then(|| UNKNOWN.into()));
    let wasted_per_second = (worst.churn.per_second(context.at.instant) * 10.0).round() / 10.0;
    let detection = Detection { cause: Cause::Churn, writers, ..Detection::of_ranges(&pools, []) };
    Some((detection, RangeChurn { wasted_per_second, wasted: worst.churn.count() }))
}
