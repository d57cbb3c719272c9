//! `etcd_nearly_full`: what holds the space, whether or not anything is being written.

use serde::Serialize;

use crate::analysis::detect::contents::{DatabaseContents, defragment, numbered};
use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::model::{Severity, Size};

/// The threshold of the shipped alert.
const WARNING_PERCENT: u64 = 80;

#[derive(Serialize)]
pub(super) struct EtcdNearlyFull {
    percent_of_quota: u64,
    #[serde(flatten)]
    contents: DatabaseContents,
}

impl Detector for EtcdNearlyFull {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let etcd = &context.space.etcd;
        let found = etcd.quota_bytes.filter(|_| etcd.is_nearly_full() && etcd.alarms.is_empty()).map(|quota| {
            let (percent_of_quota, contents) =
                (etcd.db_bytes * 100 / quota.max(1), DatabaseContents::of(context.space));
            let severity = if percent_of_quota >= WARNING_PERCENT { Severity::Warning } else { Severity::Info };
            (contents.detection(severity), Self { percent_of_quota, contents })
        });
        found.into_iter().collect()
    }

    fn summary(&self, _: &Detection) -> String {
        let Self { percent_of_quota: percent, contents } = self;
        format!("etcd's database takes {}, {percent}% of its quota: {}", Size(contents.db_bytes), contents.describe())
    }

    fn advice(&self, _: &Detection) -> String {
        let mut steps = if self.contents.is_mostly_free() { Vec::new() } else { self.contents.steps_to_free_pages() };
        steps.push(defragment());
        numbered(&steps)
    }
}
