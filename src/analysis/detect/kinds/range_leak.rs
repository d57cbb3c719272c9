//! `range_leak`: addresses or ports are allocated, and no Service holds them.

use serde::Serialize;

use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::words::{list, texts};
use crate::analysis::ranges::{MAX_SUSPECTS, Pool, RangeSet};
use crate::model::{RangeSource, Span};

#[derive(Serialize)]
pub(super) struct RangeLeak {
    count: usize,
    leaked: Vec<String>,
    #[serde(skip)]
    terms: (RangeSource, &'static str, Span),
}

impl Detector for RangeLeak {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let grace = context.config.ranges.leak_grace;
        let measure = |set: &RangeSet, pool: &Pool| {
            let leaked = pool.leaks(&set.services, grace.0, context.at.instant).filter(|leaked| !leaked.is_empty())?;
            let terms = (pool.source, pool.range.unit(), grace);
            Some((Detection::of_ranges(&[pool], []), Self { count: leaked.len(), leaked: texts(&leaked), terms }))
        };
        context.ranges.sets().flat_map(|set| set.pools_in_force().filter_map(move |pool| measure(set, pool))).collect()
    }

    fn summary(&self, Detection { object, .. }: &Detection) -> String {
        let Self { count, terms: (_, unit, grace), .. } = self;
        let items = list(&self.leaked, *count);
        if *count == 1 {
            return format!("{items} is allocated in {object}, but no Service has held it for {grace} or more");
        }
        let more = if *count >= MAX_SUSPECTS { " or more" } else { "" };
        format!(
            "{count}{more} {unit} are allocated in {object}, but no Service has held them for {grace} or more: {items}"
        )
    }

    fn advice(&self, _: &Detection) -> String {
        String::from(match self.terms.0 {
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
        })
    }
}
