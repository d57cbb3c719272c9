//! `rejected_writes`: etcd keeps answering the writes of a key, or of a resource, with an error.

use serde::Serialize;

use crate::analysis::detect::classify::WASTED_WRITES;
use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::flow::Flow;
use crate::analysis::detect::words::{Pace, clause};
use crate::analysis::traffic::Rejections;
use crate::model::{Severity, Size};

/// Longer than a client's own quick retries.
const SECONDS: u32 = 10;

#[derive(Serialize)]
pub(super) struct RejectedWrites {
    rejected: Pace,
    error: String,
    value_bytes: u64,
    /// If the finding is about many keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    last_key: Option<String>,
}

impl Detector for RejectedWrites {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let mut found = Vec::new();
        for resource in context
            .traffic
            .resources
            .values()
            .filter(|it| it.rejections.streak.holds(context.at, WASTED_WRITES, SECONDS))
        {
            let names = &resource.group.names;
            let keys = context.traffic.keys.values().filter(|key| key.names.resource_id == names.resource_id);
            let keys: Vec<_> = keys.filter(|key| key.rejections.streak.holds(context.at, 2, 0)).collect();
            let theirs: u64 = keys.iter().map(|key| key.rejections.streak.count).sum();
            if keys.len() < context.settings().crowd_keys && theirs * 2 >= resource.rejections.streak.count.min(48) {
                let lasting = keys.iter().filter(|key| key.rejections.streak.holds(context.at, WASTED_WRITES, SECONDS));
                found.extend(lasting.filter_map(|key| measure(context, &key.rejections, Detection::of_key(key), None)));
            } else {
                let last_key = Some(resource.rejected_key.clone());
                found.extend(measure(context, &resource.rejections, Detection::of_group(names), last_key));
            }
        }
        found
    }

    fn summary(&self, Detection { object, .. }: &Detection) -> String {
        let last = clause(", the last of them to ", &self.last_key);
        format!(
            "etcd refuses a write to {object} ({}) {}{last}, saying: {}",
            Size(self.value_bytes),
            self.rejected,
            self.error
        )
    }

    fn advice(&self, _: &Detection) -> String {
        String::from(match &self.error {
            error if error.contains("too large") || error.contains("larger than max") => {
                "None of these writes is stored, and trying again cannot help. Make the value smaller than etcd's \
                 --max-request-bytes, which is 1.5 MiB by default: split it, or keep its bulk outside etcd."
            }
            error if error.contains("lease not found") => {
                "The client holds on to a lease that has expired or was revoked, as after a restore of etcd. Have it \
                 ask for a new one, which a restart of the client does."
            }
            _ => "None of these writes is stored. Look for etcd's reason in the log of the client, and in etcd's own.",
        })
    }
}

fn measure(
    context: &DetectContext<'_>,
    of: &Rejections,
    subject: Detection,
    last_key: Option<String>,
) -> Option<(Detection, RejectedWrites)> {
    let (error, value_bytes) = of.last.clone()?;
    let flow = Flow::of(context, &of.writes, &of.bytes, "refused by etcd").or_slow(context, &of.writes, &of.streak, 1);
    let evidence = RejectedWrites { rejected: flow.pace, error: error.to_string(), value_bytes, last_key };
    // Errors that come minutes apart are not one write being tried again.
    let severity = (flow.pace.amount() < 1.0 / 300.0).then_some(Severity::Info);
    Some((Detection { flow: Some(flow), severity, weight: flow.pace.amount(), ..subject }, evidence))
}
