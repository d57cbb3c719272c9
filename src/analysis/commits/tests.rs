//! The stream on simulated time, with this test in the place of etcd, the proxy and the clients' watches.

use std::time::{Instant, SystemTime};

use proptest::prelude::*;

use super::*;
use crate::model::{Decision, Limited, Mode, Operation};

const STEP: Duration = Duration::from_millis(100);
const PODS: &str = "/registry/pods/";

struct Bench {
    stream: CommitStream,
    started: Instant,
    now: Moment,
    /// Every commit, in order.
    history: Vec<Write>,
    /// The client's watch on pods: its first revision, and how much of the history it has had.
    client: Option<(i64, usize)>,
    own: (WatchPlan, usize),
    own_events: usize,
    taken: Vec<Write>,
}

impl Bench {
    fn new() -> Self {
        let started = Instant::now();
        let (now, stream) = (Moment::new(started, started, SystemTime::UNIX_EPOCH), CommitStream::new(Source::Proxy));
        let (history, client, own, own_events, taken) = Default::default();
        let mut bench = Self { stream, started, now, history, client, own, own_events, taken };
        bench.step(true);
        bench
    }

    fn revision(&self) -> i64 {
        self.history.last().and_then(|last| last.revision).unwrap_or(1)
    }

    fn commit(&mut self, keys: &[&str], own: bool) {
        let revision = self.revision() + 1;
        for key in keys {
            let source = if own { Source::Proxy } else { Source::Watch };
            let write = Write::committed(key.to_string().into(), Operation::Update, Some("v".into()), revision);
            self.history.push(Write { source, ..write.clone() });
            if own {
                assert!(self.stream.reply(self.now, Write { source, ..write }).is_none());
            }
        }
    }

    fn open_client_watch(&mut self) {
        self.client = Some((self.revision() + 1, self.history.len()));
    }

    /// Without `flowing`, the client's watch brings nothing and gives no sign of that.
    fn step(&mut self, flowing: bool) {
        self.now = Moment::new(self.started, self.now.instant + STEP, self.now.time);
        let (range, event) =
            (KeyRange::under(PODS.as_bytes()), |write: &Write| Write { source: Source::Watch, ..write.clone() });
        self.stream.set_client_watches(
            self.client.iter().map(|(since, _)| ClientWatch { range: range.clone(), since: *since }).collect(),
        );
        if let Some((_, sent)) = self.client.as_mut().filter(|_| flowing) {
            let new = &self.history[std::mem::replace(sent, self.history.len())..];
            new.iter()
                .filter(|write| range.contains(&write.key))
                .for_each(|write| self.stream.tapped(self.now, event(write)));
        }
        let (plan, sent) = &mut self.own;
        if plan != self.stream.plan() {
            (*plan, *sent) = (self.stream.plan().clone(), 0);
        }
        for write in &self.history[std::mem::replace(sent, self.history.len())..] {
            if plan.keys.contains(&write.key) && write.revision >= Some(plan.from_revision) {
                self.own_events += 1;
                self.stream.event(self.now, event(write));
            }
        }
        self.stream.polled([KeyRange::ALL].into_iter().collect(), self.revision(), self.revision());
        assert_eq!(self.stream.replan(self.now), None);
        self.taken.extend(std::iter::from_fn(|| self.stream.take(self.now, false)).map(|(_, commit)| commit));
    }

    fn rest(&mut self, seconds: usize) {
        (0..seconds * 10).for_each(|_| self.step(true));
    }
}

#[test]
fn alone_levee_watches_nothing_and_beside_others_only_what_no_client_covers() {
    let mut bench = Bench::new();
    bench.open_client_watch();
    for _ in 0..50 {
        bench.commit(&["/registry/pods/a"], true);
        bench.commit(&["/registry/events/a"], true);
        bench.step(true);
    }
    bench.rest(5);
    assert_eq!((bench.taken.len(), bench.own_events), (100, 0));

    bench.commit(&["/registry/pods/a", "/registry/events/a"], false);
    bench.rest(3);
    let keys = &bench.stream.plan().keys;
    assert!(keys.contains(b"/registry/events/a") && !keys.contains(b"/registry/pods/a"));
    bench.rest(15);
    assert_eq!((bench.taken.len(), &bench.stream.plan().keys), (102, &KeySet::default()));
}

#[test]
fn keys_that_are_too_heavy_rest_for_a_minute_and_own_writes_to_them_still_count() {
    let mut bench = Bench::new();
    bench.commit(&["/registry/events/a"], false);
    bench.rest(1);
    assert!(bench.stream.too_heavy(bench.now, KeyRange::under(b"/registry/events/")));
    bench.rest(1);
    bench.commit(&["/registry/events/b"], false);
    bench.commit(&["/registry/events/c"], true);
    bench.rest(50);
    assert_eq!((bench.taken.len(), bench.stream.through()), (2, Some(4)));
    bench.rest(10);
    bench.commit(&["/registry/events/d"], false);
    bench.rest(2);
    assert_eq!(bench.taken.last().unwrap().key, "/registry/events/d");
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn every_commit_comes_once_and_with_its_source_whatever_the_clients_watch_does(
        actions in prop::collection::vec((0..10u8, any::<bool>(), 0..30usize), 1..40),
    ) {
        let mut bench = Bench::new();
        for (action, own, steps) in actions {
            match action {
                0 => bench.open_client_watch(),
                1 => bench.client = None,
                2 => {
                    bench.commit(&["/registry/pods/silent"], own);
                    (0..steps * 3).for_each(|_| bench.step(false));
                }
                3 | 4 => bench.commit(&["/registry/pods/a"], own),
                5 | 6 => bench.commit(&["/registry/events/a"], own),
                _ => (0..steps).for_each(|_| bench.step(true)),
            }
        }
        bench.rest(8);
        let list = |commits: &[Write]| {
            let mut list: Vec<_> = commits.iter().map(|it| (it.revision, it.key.clone(), it.source)).collect();
            list.sort_by_key(|(revision, ..)| *revision);
            list
        };
        prop_assert_eq!(list(&bench.taken), list(&bench.history));
    }
}

#[test]
fn a_reply_that_follows_its_event_adds_its_rules_to_the_commit() {
    let Bench { mut stream, now, .. } = Bench::new();
    let event = Write::committed(PODS.into(), Operation::Update, Some("v".into()), 2);
    let held = Limited { rule: "calm".into(), mode: Mode::Enforce, decision: Decision::Delayed, delay: STEP };
    stream.event(now, event.clone());
    assert!(stream.reply(now, Write { source: Source::Proxy, limited: vec![held], ..event }).is_none());
    let (_, commit) = stream.take(now, false).unwrap();
    assert_eq!((commit.source, commit.limited.len(), stream.admitted_bytes), (Source::Proxy, 1, 0));
}

#[test]
fn commits_that_an_overload_skips_are_reported_when_it_ends() {
    let Bench { mut stream, now, .. } = Bench::new();
    stream.overloaded(now);
    stream.polled([KeyRange::ALL].into_iter().collect(), 1, 5);
    let reports = [1, 6, 7].map(|second| stream.replan(Moment { elapsed: Duration::from_secs(second), ..now }));
    assert_eq!(reports, [None, Some(0), None]);
}

#[test]
fn an_own_commit_is_not_repeated_after_a_long_catch_up() {
    let (mut ledger, own) = (Ledger::default(), (50_000, 0));
    ledger.start(1);
    ledger.add(own);
    (2..own.0).for_each(|revision| ledger.add((revision, 0)));
    assert_eq!((ledger.has(own), ledger.frontier, ledger.lost), (true, Some(own.0), None));
}

#[test]
fn a_clients_watch_that_comes_and_goes_changes_the_plan_rarely() {
    let (mut bench, mut plans) = (Bench::new(), Vec::new());
    for turn in 0..8 {
        if turn % 2 == 0 {
            bench.open_client_watch()
        } else {
            bench.client = None
        }
        for _ in 0..25 {
            bench.commit(&["/registry/events/a"], false);
            bench.step(true);
            plans.push(bench.stream.plan().clone());
        }
    }
    plans.dedup();
    assert!(plans.len() <= 5, "{plans:?}");
}

#[test]
fn replies_that_wait_behind_a_hole_stay_ahead_of_their_keys_later_events() {
    let mut bench = Bench::new();
    bench.commit(&["/registry/events/a"], false);
    bench.commit(&["/registry/pods/a"], true);
    let Bench { mut stream, now, .. } = bench;
    stream.event(now, Write::committed("/registry/pods/a".into(), Operation::Update, Some("v".into()), 4));
    let revisions: Vec<_> = std::iter::from_fn(|| stream.take(now, true)?.1.revision).collect();
    assert_eq!(revisions, [3, 4]);
}

#[test]
fn a_clients_watch_adds_the_previous_value_to_what_the_own_watch_brought_first() {
    let Bench { mut stream, now, .. } = Bench::new();
    let event = Write::committed(PODS.into(), Operation::Update, Some("new".into()), 2);
    stream.event(now, event.clone());
    stream.tapped(now, Write { previous_revision: Some(1), previous_value: Some("old".into()), ..event });
    assert_eq!(stream.take(now, true).unwrap().1.previous_value.unwrap(), "old");
    assert!(stream.take(now, true).is_none());
}
