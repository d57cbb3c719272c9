//! When to watch a key in etcd, for the writes that reach it through other apiservers.
//!
//! A watch sends every value a second time, so it takes evidence of another writer, and there is a cap.

use bytes::Bytes;

use super::key::Key;
use crate::analysis::meter::{Meter, Moment};

const MAX_KEYS: usize = 16;
const MAX_BYTES_PER_SECOND: u64 = 4 << 20;
const EVIDENCE_SECONDS: u32 = 20;
/// How long a key that cost too much is left alone.
const REST_SECONDS: u32 = 10;

#[derive(Debug, Default)]
pub(in crate::analysis) struct Following {
    state: State,
    own: Meter,
    /// Own commits that replaced a revision which this levee did not see.
    after_another: Meter,
    watched: Meter,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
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
    pub(in crate::analysis) fn is_live(&self) -> bool {
        matches!(self.state, State::Live { .. })
    }

    pub(super) fn own_commit(&mut self, at: Moment, after_another: bool) {
        self.own.add(at, 1);
        if after_another {
            self.after_another.add(at, 1);
        }
    }

    /// False for an event that was on its way when the watch was given up.
    pub(super) fn watched_commit(&mut self, at: Moment) -> bool {
        if self.state == State::Wanted {
            self.state = State::Live { since: at.second() };
        }
        if self.is_live() {
            self.watched.add(at, 1);
        }
        self.is_live()
    }

    pub(super) fn watch_lost(&mut self) {
        if self.is_live() {
            self.state = State::Wanted;
        }
    }

    fn is_worthwhile(&self, now: u32) -> bool {
        let recent = |meter: &Meter| meter.so_far(now, EVIDENCE_SECONDS);
        match self.state {
            State::Resting { until } if now < until => false,
            // Replies can overtake each other, which now and then looks like another writer.
            State::Off | State::Resting { .. } | State::Wanted => {
                recent(&self.after_another) >= (recent(&self.own) / 10).max(3)
            }
            State::Live { since } => {
                now <= since + EVIDENCE_SECONDS
                    || recent(&self.watched) >= recent(&self.own) + recent(&self.own) / 20 + 2
            }
        }
    }
}

/// Decides which keys to follow from now on, and gives them in order.
pub(super) fn choose<'a>(keys: impl Iterator<Item = &'a mut Key>, now: u32) -> Vec<Bytes> {
    let mut worthwhile = Vec::new();
    for key in keys {
        // The ranges have a watch of their own.
        if key.following.is_worthwhile(now) && key.names.resource != "ranges" {
            worthwhile.push(key);
        } else if !matches!(key.following.state, State::Resting { .. }) {
            key.following.state = State::Off;
        }
    }
    worthwhile.sort_by_key(|key| std::cmp::Reverse((key.following.is_live(), key.activity.writes.so_far(now, 10))));

    let (mut chosen, mut spent) = (Vec::new(), 0);
    for key in worthwhile {
        // A key that is dear to watch still gets a second or two between rests, which is enough to show a pattern.
        let cost = if key.following.is_live() { key.activity.bytes.sum(now, 1) } else { 0 };
        match &key.exact {
            Some(exact) if chosen.len() < MAX_KEYS && spent + cost <= MAX_BYTES_PER_SECOND => {
                spent += cost;
                chosen.push(exact.clone());
                if !key.following.is_live() {
                    key.following.state = State::Wanted;
                }
            }
            _ => {
                let rest = REST_SECONDS * (cost / MAX_BYTES_PER_SECOND).clamp(1, 6) as u32;
                key.following.state = State::Resting { until: now + rest };
            }
        }
    }
    chosen.sort();
    chosen
}
