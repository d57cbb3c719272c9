//! Counts other writers' commits to a key, from its version in etcd less this instance's own.

/// A key's counters in etcd. `version` is the number of commits since its creation at `create_revision`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct KeyVersion {
    pub(crate) create_revision: i64,
    pub(crate) version: i64,
}

/// A write in flight, or with an unknown outcome, is assumed to have committed. The count of
/// others' commits may therefore lag, but it never includes one of our own.
#[derive(Debug, Default)]
pub(super) struct CommitCounter {
    /// Own writes forwarded, less those known not to have committed.
    own_at_most: i64,
    /// Own commits that etcd has acknowledged.
    own_at_least: i64,
    /// `own_at_least` when the latest read was sent to etcd. The version that it returns includes those commits.
    own_when_asked: i64,
    /// The last version read, and an upper bound on the others' commits in it. Only commits past that are charged.
    known: Option<(KeyVersion, i64)>,
}

impl CommitCounter {
    pub(super) fn forwarded(&mut self) {
        self.own_at_most += 1;
    }

    pub(super) fn committed(&mut self) {
        self.own_at_least += 1;
    }

    pub(super) fn not_committed(&mut self) {
        self.own_at_most -= 1;
    }

    pub(super) fn asking(&mut self) {
        self.own_when_asked = self.own_at_least;
    }

    /// Others' commits that were not counted before.
    pub(super) fn answered(&mut self, now: KeyVersion) -> i64 {
        match &mut self.known {
            Some((last, accounted)) if last.create_revision == now.create_revision && last.version <= now.version => {
                let new = (now.version - self.own_at_most - *accounted).max(0);
                (*last, *accounted) = (now, *accounted + new);
                new
            }
            // The first answer, a key made anew, or a restore.
            _ => {
                self.known = Some((now, now.version - self.own_when_asked));
                0
            }
        }
    }

    pub(super) fn forget(&mut self) {
        self.known = None;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn others_are_counted_once_and_our_own_never(steps in prop::collection::vec(0..7u8, 0..200)) {
            let mut commits = CommitCounter::default();
            let at = |version| KeyVersion { create_revision: 5, version };
            let (mut version, mut others, mut counted) = (100, 0, 0);
            let (mut sent, mut applied, mut answer) = (0, 0, None);
            commits.asking();
            commits.answered(at(version));
            for step in steps {
                match step {
                    0 => { commits.forwarded(); sent += 1 }
                    1 if sent > 0 => { sent -= 1; applied += 1; version += 1 }
                    2 if sent > 0 => { sent -= 1; commits.not_committed() }
                    3 if applied > 0 => { applied -= 1; commits.committed() }
                    4 => { others += 1; version += 1 }
                    5 => { commits.asking(); answer = Some(at(version)) }
                    _ => counted += answer.take().map_or(0, |answer| commits.answered(answer)),
                }
                prop_assert!(counted <= others);
            }
            (0..sent).for_each(|_| commits.not_committed());
            prop_assert_eq!(counted + commits.answered(at(version)), others);
        }
    }
}
