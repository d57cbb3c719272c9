//! What each member last said, and what follows from it: where new connections go, and when open ones must leave.

use std::time::{Duration, Instant};

use strum::{IntoStaticStr, VariantArray};

/// How long one member must lack a leader while another has one. In an election they differ for less.
const CUT_OFF_AFTER: Duration = Duration::from_secs(3);

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(super) enum MemberState {
    HasLeader,
    /// It answers, but denies levee its Status and serves no metrics.
    Unknown,
    /// It is alive but answers no call, as during a defragmentation.
    Stalled,
    NoLeader,
    Learner,
    Down,
}

impl MemberState {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::HasLeader => "answers, and has a leader",
            Self::Unknown => "answers, but denies levee its Status",
            Self::Stalled => "is slow to answer",
            Self::NoLeader => "answers, but has no leader",
            Self::Learner => "answers, but is a learner",
            Self::Down => "is unreachable",
        }
    }

    /// What levee cannot see while no member is in a better state.
    pub(super) fn blind_spot(self) -> Option<&'static str> {
        match self {
            Self::HasLeader => None,
            Self::Unknown => Some("etcd denies levee its Status, so its size and whether it has a leader are unknown."),
            Self::Stalled => Some("etcd is not answering calls, so levee sees no commits."),
            Self::NoLeader => Some("No etcd member that answers has a leader, so levee sees no commits."),
            Self::Learner => Some("Only a learner of etcd answers, so levee sees no commits."),
            Self::Down => Some("No etcd member answers, so levee sees no traffic."),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EtcdVersion(pub(super) [u32; 3]);

impl EtcdVersion {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(['.', '-', '+']).map(|number| number.parse().ok());
        Some(Self([numbers.next()??, numbers.next()??, numbers.next()??]))
    }

    /// kube-apiserver serves consistent reads from its cache only if every endpoint's version passes this.
    pub(super) fn has_sound_watch_progress(self) -> bool {
        self.0 >= [3, 5, 13] || ([3, 4, 31]..[3, 5, 0]).contains(&self.0)
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Leave {
    /// The member cannot finish calls or feed watches, so its connections are closed.
    Now,
    /// The member may yet finish its calls, so only new ones go elsewhere.
    AfterCalls,
}

#[derive(Clone, Copy)]
struct MemberChecks {
    state: MemberState,
    /// The first and the latest check that found this state.
    since: Instant,
    until: Instant,
    version: Option<EtcdVersion>,
}

/// Members go by their position in the configuration.
pub(super) struct Roster {
    members: Vec<MemberChecks>,
    /// A client's version check has passed, perhaps only because an older member was away.
    version_check_passed: bool,
}

impl Roster {
    pub(super) fn new(size: usize, now: Instant) -> Self {
        let down = MemberChecks { state: MemberState::Down, since: now, until: now, version: None };
        Self { members: vec![down; size], version_check_passed: false }
    }

    pub(super) fn state(&self, member: usize) -> MemberState {
        self.members[member].state
    }

    pub(super) fn best_state(&self) -> MemberState {
        self.members.iter().map(|member| member.state).min().unwrap_or(MemberState::Down)
    }

    pub(super) fn record(&mut self, member: usize, state: MemberState, version: Option<EtcdVersion>, now: Instant) {
        let before = self.members[member];
        let since = if before.state == state { before.since } else { now };
        self.members[member] = MemberChecks { state, since, until: now, version: version.or(before.version) };
    }

    /// The members that answer, best first. `turn` spreads connections over the best.
    pub(super) fn in_turn(&self, turn: usize) -> Vec<usize> {
        let rank = |member: &usize| {
            let MemberChecks { state, version, .. } = self.members[*member];
            let unsound = version.is_some_and(|version| !version.has_sound_watch_progress());
            // No leader is no reason to avoid a member until it is known to be cut off: it may be in an election.
            let usable =
                state <= MemberState::Unknown || state == MemberState::NoLeader && self.must_leave(*member).is_none();
            (if usable { MemberState::HasLeader } else { state }, unsound && self.version_check_passed)
        };
        let mut up: Vec<_> =
            (0..self.members.len()).filter(|member| self.state(*member) != MemberState::Down).collect();
        up.sort_by_key(rank);
        let best = up.partition_point(|member| Some(rank(member)) == up.first().map(rank));
        up[..best].rotate_left(turn.checked_rem(best).unwrap_or(0));
        up
    }

    /// If versions are mixed, the member that must answer a client's version check: one that fails it, or the oldest.
    pub(super) fn meet_version_check(&mut self) -> Option<usize> {
        let up = self.members.iter().enumerate().filter(|(_, checks)| checks.state != MemberState::Down);
        let versions = up.filter_map(|(member, checks)| {
            checks.version.map(|version| (version.has_sound_watch_progress(), version, checks.state, member))
        });
        let (sound, oldest, _, member) = versions.clone().min()?;
        self.version_check_passed |= sound;
        versions.into_iter().any(|(_, version, ..)| version != oldest).then_some(member)
    }

    /// Connections leave only for a member that is known to be better at the same time: a stale answer proves nothing.
    pub(super) fn must_leave(&self, member: usize) -> Option<Leave> {
        let this = &self.members[member];
        self.members.iter().find_map(|other| {
            let overlap = this.until.min(other.until).checked_duration_since(this.since.max(other.since));
            match (this.state, other.state) {
                (MemberState::Learner, MemberState::HasLeader | MemberState::Unknown) => Some(Leave::Now),
                (MemberState::NoLeader, MemberState::HasLeader) if overlap >= Some(CUT_OFF_AFTER) => Some(Leave::Now),
                (MemberState::Stalled, MemberState::HasLeader) if overlap.is_some() => Some(Leave::AfterCalls),
                _ => None,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::MemberState::*;
    use super::*;

    /// A letter for each second's check of a member, or a space for none. Gives what the first member's connections do.
    fn first_move(checks: &[&str]) -> Option<(usize, Leave)> {
        let start = Instant::now();
        let mut roster = Roster::new(checks.len(), start);
        (0..checks[0].len()).find_map(|second| {
            for (member, letters) in checks.iter().enumerate() {
                let Some(state) = "HUSNLD".find(&letters[second..=second]) else { continue };
                roster.record(member, MemberState::VARIANTS[state], None, start + Duration::from_secs(second as u64));
            }
            Some((second, roster.must_leave(0)?))
        })
    }

    #[test]
    fn connections_leave_only_for_a_member_that_is_known_to_be_better() {
        assert_eq!(first_move(&["HNNNNNN", "HHHHHHH"]), Some((4, Leave::Now)));
        assert_eq!(first_move(&["HNNNNNN", "HHNHHHH"]), Some((6, Leave::Now)), "the leader was cut off");
        assert_eq!(first_move(&["LL", "DU"]), Some((1, Leave::Now)));
        assert_eq!(first_move(&["HHS", "HHH"]), Some((2, Leave::AfterCalls)));
        for (why, checks) in [
            ("an election", ["HNNNNNH", "HHHNNHH"]),
            ("no leader anywhere", ["HNNNNNN", "HHNNNNN"]),
            ("the other froze", ["HNNNNNN", "HH   SS"]),
            ("both stall, and the other wakes first", ["HHHHSS ", "HH   SH"]),
            ("it denies Status", ["UUUUUUU", "HHHHHHH"]),
            ("the other denies Status", ["NNNNNNN", "UUUUUUU"]),
            ("the other is a learner", ["NNNNNNN", "LLLLLLL"]),
            ("the only one left", ["LLLLLLL", "DDDDDDD"]),
        ] {
            assert_eq!(first_move(&checks), None, "{why}");
        }
    }

    #[test]
    fn a_version_check_meets_a_member_that_fails_it_and_one_that_it_missed_comes_last() {
        let mut roster = Roster::new(3, Instant::now());
        let record = |roster: &mut Roster, member, state, version| {
            roster.record(member, state, EtcdVersion::parse(version), Instant::now());
        };
        record(&mut roster, 0, HasLeader, "3.4.35");
        record(&mut roster, 1, HasLeader, "3.5.10");
        record(&mut roster, 2, HasLeader, "3.6.0-rc.1");
        assert_eq!((roster.meet_version_check(), roster.in_turn(1)), (Some(1), vec![1, 2, 0]));
        record(&mut roster, 1, Down, "");
        assert_eq!(roster.meet_version_check(), Some(0));
        record(&mut roster, 1, HasLeader, "3.5.10");
        assert_eq!(roster.in_turn(1), [2, 0, 1]);
    }
}
