//! What the proxy sees of etcd that belongs to no key: leases, and calls that take too long.

use std::collections::VecDeque;
use std::time::Duration;

use crate::analysis::meter::{Meter, Moment};

#[derive(Debug, Default)]
pub(crate) struct LeaseTraffic {
    pub(crate) grants: Meter,
    /// The sum of their times to live, in minutes, which a meter has room for.
    pub(crate) minutes: Meter,
    pub(crate) revokes: Meter,
}

/// The spells in which some call was waiting for etcd, the latest first.
#[derive(Debug, Default)]
pub(crate) struct SlowSpells(pub(crate) VecDeque<SlowSpell>);

#[derive(Clone, Copy, Debug)]
pub(crate) struct SlowSpell {
    /// Since the analysis started.
    pub(crate) from: Duration,
    pub(crate) to: Duration,
    pub(crate) longest_call: Duration,
    pub(crate) calls: u64,
    /// Those that got no answer but a timeout.
    pub(crate) unanswered: u64,
}

impl LeaseTraffic {
    /// With no `ttl`, a lease was revoked.
    pub(crate) fn add(&mut self, at: Moment, ttl: Option<Duration>) {
        match ttl {
            Some(ttl) => {
                self.grants.add(at, 1);
                self.minutes.add(at, (ttl.as_secs().saturating_add(30) / 60).min(1 << 20));
            }
            None => self.revokes.add(at, 1),
        }
    }
}

impl SlowSpells {
    pub(crate) fn add(&mut self, at: Moment, waited: Duration, answered: bool) {
        let (from, to) = (at.elapsed.saturating_sub(waited), at.elapsed);
        let mut new = SlowSpell { from, to, longest_call: waited, calls: 1, unanswered: (!answered).into() };
        while let Some(old) = self.0.pop_front_if(|old| old.to >= new.from) {
            (new.from, new.longest_call) = (new.from.min(old.from), new.longest_call.max(old.longest_call));
            (new.calls, new.unanswered) = (new.calls + old.calls, new.unanswered + old.unanswered);
        }
        self.0.truncate(127);
        self.0.push_front(new);
    }
}
