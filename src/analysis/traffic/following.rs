//! When to watch a key in etcd, for the writes that reach it through other apiservers.
//!
//! A watch sends every value a second time, so it takes evidence of another writer, and there is a cap.

use bytes::Bytes;

use super::activity::Activity;
use crate::analysis::meter::{Meter, Moment};

const MAX_KEYS: usize = 16;
const MAX_BYTES_PER_SECOND: u64 = 4 << 20;
const EVIDENCE_SECONDS: u32 = 20;
/// How long a key that cost too much is left alone.
const REST_SECONDS: u32 = 10;

#[derive(Debug, Default)]
pub(crate) struct Following {
    state: FollowState,
    own: Meter,
    /// Own commits that replaced a revision which this levee did not see.
    after_another: Meter,
    watched: Meter,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum FollowState {
    #[default]
    Off,
    Resting {
        until: u32,
    },
    /// Asked for, but no event has come.
    Wanted,
    Live {
        since: u32,
    },
}

impl Following {
    pub(crate) fn is_live(&self) -> bool {
        matches!(self.state, FollowState::Live { .. })
    }

    pub(super) fn own_commit(&mut self, at: Moment, after_another: bool) {
        self.own.add(at, 1);
        if after_another {
            self.after_another.add(at, 1);
        }
    }

    /// False for an event that was on its way when the watch was given up.
    pub(super) fn watched_commit(&mut self, at: Moment) -> bool {
        if self.state == FollowState::Wanted {
            self.state = FollowState::Live { since: at.second() };
        }
        if self.is_live() {
            self.watched.add(at, 1);
        }
        self.is_live()
    }

    pub(super) fn watch_lost(&mut self) {
        if self.is_live() {
            self.state = FollowState::Wanted;
        }
    }

    fn is_worthwhile(&self, now: u32) -> bool {
        let recent = |meter: &Meter| meter.so_far(now, EVIDENCE_SECONDS);
        match self.state {
            FollowState::Resting { until } if now < until => false,
            // Replies can overtake each other, which now and then looks like another writer.
            FollowState::Off | FollowState::Resting { .. } | FollowState::Wanted => {
                recent(&self.after_another) >= (recent(&self.own) / 10).max(3)
            }
            FollowState::Live { since } => {
                now <= since + EVIDENCE_SECONDS
                    || recent(&self.watched) >= recent(&self.own) + recent(&self.own) / 20 + 2
            }
        }
    }
}

/// Decides which keys to follow from now on, and gives them in order.
pub(super) fn choose<'a>(
    keys: impl Iterator<Item = (&'a mut Following, &'a Activity, Option<&'a Bytes>)>,
    now: u32,
) -> Vec<Bytes> {
    let mut worthwhile = Vec::new();
    for (following, activity, exact) in keys {
        if following.is_worthwhile(now) {
            worthwhile.push((following, activity, exact));
        } else if !matches!(following.state, FollowState::Resting { .. }) {
            following.state = FollowState::Off;
        }
    }
    worthwhile.sort_by_key(|(following, activity, _)| {
        std::cmp::Reverse((following.is_live(), activity.writes.so_far(now, 10)))
    });

    let (mut chosen, mut spent) = (Vec::new(), 0);
    for (following, activity, exact) in worthwhile {
        // A costly key is still watched for a second or two between rests, which is enough to show a pattern.
        let cost = if following.is_live() { activity.bytes.sum(now, 1) } else { 0 };
        match exact {
            Some(exact) if chosen.len() < MAX_KEYS && spent + cost <= MAX_BYTES_PER_SECOND => {
                spent += cost;
                chosen.push(exact.clone());
                if !following.is_live() {
                    following.state = FollowState::Wanted;
                }
            }
            _ => {
                let rest = REST_SECONDS * (cost / MAX_BYTES_PER_SECOND).clamp(1, 6) as u32;
                following.state = FollowState::Resting { until: now + rest };
            }
        }
    }
    chosen.sort();
    chosen
}
