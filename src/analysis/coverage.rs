//! The share of etcd's commits that some count covers. Each commit raises etcd's revision by one.

use std::collections::VecDeque;

const SECONDS: usize = 30;
/// Fewer commits than this give no share worth stating.
const MIN_COMMITS: i64 = 10;

#[derive(Default)]
pub(super) struct Coverage {
    own_commits: i64,
    last_revision: i64,
    /// For each second: `own_commits`, and the highest revision known.
    samples: VecDeque<(i64, i64)>,
}

impl Coverage {
    pub(super) fn commit(&mut self, revision: i64) {
        // The writes of one Txn come together, and share a revision.
        self.own_commits += i64::from(std::mem::replace(&mut self.last_revision, revision) != revision);
    }

    /// To be called each second with etcd's revision, which is zero while it is unknown.
    pub(super) fn tick(&mut self, etcd_revision: i64) -> Option<f64> {
        let revision = etcd_revision.max(self.last_revision);
        // A restore takes the revision back.
        self.samples.retain(|(_, earlier)| etcd_revision > 0 && *earlier <= revision);
        self.samples.truncate(SECONDS);
        if etcd_revision > 0 {
            self.samples.push_front((self.own_commits, revision));
        }
        let (own, earlier) = self.samples.back()?;
        (revision - earlier >= MIN_COMMITS)
            .then(|| ((self.own_commits - own) as f64 / (revision - earlier) as f64).min(1.0))
    }
}
