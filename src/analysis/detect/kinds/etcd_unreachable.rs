//! `etcd_unreachable`: no member answers.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::model::Severity;

/// A routine restart takes less.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Serialize)]
pub(super) struct EtcdUnreachable {
    unreachable_since: Timestamp,
}

impl Detector for EtcdUnreachable {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let since = context.space.etcd.unreachable_since.filter(|since| *since + GRACE <= context.at.time);
        let about = Detection { resource: "other".into(), severity: Some(Severity::Critical), ..Detection::default() };
        let since = since.and_then(|since| Timestamp::try_from(since).ok());
        since.map(|unreachable_since| (about, Self { unreachable_since })).into_iter().collect()
    }

    fn summary(&self, _: &Detection) -> String {
        format!("No etcd member has answered levee since {:.0}", self.unreachable_since)
    }

    fn advice(&self, _: &Detection) -> String {
        "levee's log has the cause for each member. Check that etcd runs, and then the network and the certificates."
            .into()
    }
}
