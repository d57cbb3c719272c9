//! `growing_value`, which stands beside any finding about the same key's rate.

use serde::Serialize;

use crate::analysis::detect::blame::{by, main_fields};
use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::limit::SizeLimit;
use crate::analysis::detect::remedy::{Remedy, SuggestedRule};
use crate::analysis::detect::words::{Pace, clause, listed};
use crate::analysis::traffic::Key;
use crate::kube::policy::Role;
use crate::model::Size;

const SECONDS: u32 = 60;
const MIN_STEPS: u64 = 6;

#[derive(Serialize)]
pub(super) struct GrowingValue {
    value_bytes: u64,
    grown_from_bytes: u64,
    bytes_per_write: u64,
    writes_until_limit: u64,
    writes: Pace,
    #[serde(skip)]
    steps: u64,
    #[serde(skip)]
    limit: &'static str,
}

impl Detector for GrowingValue {
    const BY_RATE: bool = false;

    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let growing = |key: &&Key| {
            // A bitmap reaches as far as its highest bit, and Endpoints list every pod of a rollout.
            let by_design = matches!(key.names.role, Role::Allocator | Role::ListsPods);
            key.growth.steps >= MIN_STEPS
                && key.value_bytes >= key.growth.from_bytes.saturating_add(context.settings().growth_bytes.0)
                && context.is_recent(key, key.growth.last_step, SECONDS)
                && (!by_design || key.value_bytes >= context.settings().large_value_bytes.0)
        };
        context.traffic.keys.values().filter(growing).map(|key| measure(context, key)).collect()
    }

    fn summary(&self, Detection { object, fields, writers, .. }: &Detection) -> String {
        let Self { steps, writes_until_limit: left, limit, .. } = self;
        let (from, to, by) = (Size(self.grown_from_bytes), Size(self.value_bytes), by("written", writers));
        let place = clause(" to ", &(!fields.is_empty()).then(|| listed(fields)));
        format!(
            "{object} has grown from {from} to {to} in {steps} writes{place}, and {left} more would take it to \
             {limit}{by}"
        )
    }

    fn advice(&self, _: &Detection) -> String {
        "Something appends and never trims. At the limit every write that makes the object larger \
         is refused, so cap the list or move it elsewhere first."
            .into()
    }
}

fn measure(context: &DetectContext<'_>, key: &Key) -> (Detection, GrowingValue) {
    let (value_bytes, grown_from_bytes, steps) = (key.value_bytes, key.growth.from_bytes, key.growth.steps);
    let bytes_per_write = ((value_bytes - grown_from_bytes) / steps).max(1);
    let limit = SizeLimit::of(key);
    let writes_until_limit = limit.left() / bytes_per_write;
    let writes = context.pace(&key.activity.writes);
    let rule = SuggestedRule::for_key(key, writes).filter(|_| writes.amount() >= 0.4);
    let detection = Detection {
        weight: value_bytes as f64,
        fields: main_fields(context.changes(key, SECONDS)),
        writers: context.writers(&[key], SECONDS, &[]),
        remedy: Remedy::slow(rule, context.pace(&key.activity.enforced)),
        ..Detection::of_key(key)
    };
    let limit = limit.name;
    let evidence =
        GrowingValue { value_bytes, grown_from_bytes, bytes_per_write, writes_until_limit, writes, steps, limit };
    (detection, evidence)
}
