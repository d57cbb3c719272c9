//! `compaction_stopped`: history piles up, and nothing drops it.

use serde::Serialize;

use crate::analysis::detect::contents::COMPACT;
use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::words::{counted, roughly};
use crate::model::{Severity, Size};

#[derive(Serialize)]
pub(super) struct CompactionStopped {
    seconds_without_compaction: u32,
    /// Zero if etcd has never been compacted.
    compacted_revision: i64,
    revision: i64,
    db_bytes_in_use: u64,
}

impl Detector for CompactionStopped {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let etcd = &context.space.etcd;
        let found = context.space.compaction_stopped_for(context.at.second()).map(|seconds| {
            // Some clusters compact only hourly, which does no harm while there is much room.
            let has_room = etcd.quota_bytes.is_some_and(|quota| etcd.db_bytes_in_use < quota / 4);
            let severity = Some(if has_room { Severity::Info } else { Severity::Warning });
            let evidence = Self {
                seconds_without_compaction: seconds,
                compacted_revision: etcd.compacted().unwrap_or(0),
                revision: etcd.revision,
                db_bytes_in_use: etcd.db_bytes_in_use,
            };
            (Detection { resource: "other".into(), severity, ..Detection::default() }, evidence)
        });
        found.into_iter().collect()
    }

    fn summary(&self, _: &Detection) -> String {
        format!(
            "etcd has not been compacted for at least {}, so it keeps {} and has {} in use",
            roughly(self.seconds_without_compaction.into()),
            counted((self.revision - self.compacted_revision).max(0) as u64, "revision"),
            Size(self.db_bytes_in_use)
        )
    }

    fn advice(&self, _: &Detection) -> String {
        format!(
            "kube-apiserver compacts every five minutes: check its --etcd-compaction-interval, and its log for \
             \"compact failed\". To compact once: `{COMPACT}`."
        )
    }
}
