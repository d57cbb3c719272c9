//! What levee cannot see or do at the moment. Like the metrics, it is kept once for the whole process.

use std::collections::BTreeMap;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::metric;
use crate::model::BlindSpot;

static BLIND_SPOTS: Mutex<BTreeMap<&str, BlindSpot>> = Mutex::new(BTreeMap::new());

/// Sets or clears a blind spot, which every command and the page show. `reason` is a sentence.
pub(crate) fn blind(part: &'static str, reason: Option<String>) {
    let mut all = BLIND_SPOTS.lock();
    let since = all.remove(part).map_or_else(Timestamp::now, |spot| spot.since);
    all.extend(reason.map(|reason| (part, BlindSpot { part: part.into(), reason, since })));
}

/// As [`blind`], for a part of levee itself, which `levee_degraded` also reports.
pub(crate) fn degraded(part: &'static str, reason: Option<String>) {
    metrics::gauge!(metric::DEGRADED, "part" => part).set(u8::from(reason.is_some()));
    blind(part, reason);
}

pub(crate) fn blind_spots() -> Vec<BlindSpot> {
    BLIND_SPOTS.lock().values().cloned().collect()
}
