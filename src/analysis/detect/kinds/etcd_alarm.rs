//! `etcd_alarm`: etcd refuses writes, and the steps that are still needed to end that.

use serde::Serialize;

use crate::analysis::detect::contents::{DatabaseContents, defragment, numbered};
use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::model::{Alarm, Severity, Size};

/// Below this share of the quota, etcd has room to go on.
const ENOUGH_ROOM: f64 = 0.8;

#[derive(Serialize)]
pub(super) struct EtcdAlarm {
    alarms: Vec<Alarm>,
    #[serde(flatten)]
    contents: DatabaseContents,
    /// The quota or, if that is unknown, the size at which etcd refused writes.
    #[serde(skip)]
    limit: u64,
}

impl EtcdAlarm {
    fn has_room(&self, bytes: u64) -> bool {
        (bytes as f64) < self.limit as f64 * ENOUGH_ROOM
    }
}

impl Detector for EtcdAlarm {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let (space, etcd) = (context.space, &context.space.etcd);
        let found = (!etcd.alarms.is_empty()).then(|| {
            let (contents, limit) = (DatabaseContents::of(space), etcd.quota_bytes.unwrap_or(space.bytes_at_alarm));
            (contents.detection(Severity::Critical), Self { alarms: etcd.alarms.clone(), contents, limit })
        });
        found.into_iter().collect()
    }

    fn summary(&self, _: &Detection) -> String {
        let size = Size(self.contents.db_bytes);
        let quota =
            self.contents.quota_bytes.map(|quota| format!(" of a quota of {}", Size(quota))).unwrap_or_default();
        if self.alarms.contains(&Alarm::Corrupt) {
            "etcd has a CORRUPT alarm, and refuses reads and writes: a member's data differs from the others'".into()
        } else if self.has_room(self.contents.db_bytes) {
            format!("etcd has room again ({size}{quota}), but refuses writes while its NOSPACE alarm stands")
        } else {
            format!("etcd has a NOSPACE alarm and refuses writes, at {size}{quota}: {}", self.contents.describe())
        }
    }

    fn advice(&self, _: &Detection) -> String {
        let mut steps = Vec::new();
        if self.alarms.contains(&Alarm::Corrupt) {
            steps.push("Find the member whose hash differs: `etcdctl endpoint hashkv --cluster`.".into());
            steps.push("Remove it, and add it again with an empty data directory; or restore a snapshot.".into());
        } else if !self.has_room(self.contents.db_bytes) {
            if !self.has_room(self.contents.db_bytes_in_use) {
                steps = self.contents.steps_to_free_pages();
            }
            steps.push(defragment());
        }
        steps.push("Let etcd take writes again: `etcdctl alarm disarm`.".into());
        numbered(&steps)
    }
}
