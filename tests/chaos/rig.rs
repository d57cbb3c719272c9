//! The programs, and the verdicts on availability and on history.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lab::{Apiserver, Cluster, Etcd, Levee, Relay, wait_until};
use tokio::task::JoinSet;

use crate::faults::Fault;
use crate::history::History;
use crate::workload::{RESOURCES, Side, name_prefix};

/// The shield and a rule act on every write, but the rule's rate is never reached.
const CONFIG: &str = "[shield]\nenabled = true\n\
    [[limits.rule]]\nname = 'ample'\nprefix = '/registry/'\nwrites_per_second = 1000\nmode = 'enforce'";
/// Failures that chance explains: which member a connection is on, and when in a round a fault begins.
const CHANCE: usize = 3 * RESOURCES.len();

/// In each pair, the direct side comes first.
pub struct Rig {
    writers: JoinSet<()>,
    watchers: JoinSet<()>,
    pub sides: [Arc<Side>; 2],
    pub apiservers: [Apiserver; 2],
    pub levee: Levee,
    /// In front of each member's client port, for both sides.
    pub relays: Vec<Relay>,
    pub cluster: Cluster,
    scores: BTreeMap<String, Score>,
}

#[derive(Debug, Default)]
struct Score {
    levees_own: bool,
    times: usize,
    creates: usize,
    failed: [usize; 2],
    relists: [usize; 2],
    recovery: Option<Duration>,
}

impl Rig {
    pub async fn start(versions: [&str; 3]) -> Self {
        let cluster = Cluster::start(Etcd::builder(), &versions).await;
        let relays = join_all(cluster.members.iter().map(|member| Relay::to(member.port))).await;
        let urls = relays.iter().map(Relay::url).collect::<Vec<_>>().join(",");
        let levee = Levee::serve(env!("CARGO_BIN_EXE_levee"), &urls).config(CONFIG).start().await;
        wait_until("three members", async || levee.metrics().await.sum("levee_upstream_up", &[]) == 3.0).await;
        // With no compaction, etcd keeps the whole history for the final check.
        let apiserver = |etcd: &str| Apiserver::builder(etcd).flags(["--etcd-compaction-interval=0"]).start();
        let apiservers: [_; 2] = tokio::join!(apiserver(&urls), apiserver(&levee.url())).into();
        let (mut writers, mut watchers) = (JoinSet::new(), JoinSet::new());
        let sides = [("direct", &apiservers[0]), ("levee", &apiservers[1])]
            .map(|(name, apiserver)| Side::start(name, apiserver.admin.clone(), &mut writers, &mut watchers));
        let mut rig = Self { writers, watchers, sides, apiservers, levee, relays, cluster, scores: BTreeMap::new() };
        rig.settle().await;
        rig
    }

    /// Waits until etcd is whole, every write succeeds and every watch delivers, on both sides.
    async fn settle(&mut self) {
        join_all(self.cluster.members.iter().map(Etcd::healthy)).await;
        let (since, revision) = (Instant::now(), self.sides.iter().map(|side| side.last_acknowledged()).max().unwrap());
        for side in &self.sides {
            wait_until(&format!("the {} side to settle", side.name), async || {
                let ended = self.writers.try_join_next().or_else(|| self.watchers.try_join_next());
                assert!(ended.is_none(), "{ended:?}");
                side.recovery(since).is_some() && side.has_watched_past(revision)
            })
            .await;
        }
    }

    pub async fn suffer(&mut self, fault: Fault) {
        let (since, lists) = (Instant::now(), self.sides.each_ref().map(|side| side.lists()));
        let recovery = fault.inflict(self).await;
        self.settle().await;
        let rounds = self.sides.each_ref().map(|side| side.rounds_since(since));
        let failed = rounds.each_ref().map(|rounds| rounds.iter().map(|round| round.failed).sum::<usize>());
        let relists = [0, 1].map(|side| self.sides[side].lists() - lists[side]);
        let outcome = format!("{fault:?}: failed {failed:?}, listed again {relists:?}, recovered in {recovery:.1?}");
        eprintln!("{outcome}, over {:.0?}", since.elapsed());

        assert!(fault.is_levees_own() || failed[1] <= failed[0] + CHANCE, "{outcome}");
        assert!(fault.may_end_watches() || relists[0] > 0 || relists[1] == 0, "{outcome}");
        // A machine that runs other tests too cannot keep time.
        let slack = if crate::setting("LEVEE_CHAOS_SECONDS").is_some() { 1 } else { 5 };
        assert!(recovery <= fault.bound().map(|bound| bound * slack), "{outcome}");

        let score = self.scores.entry(format!("{fault:?}").split('(').next().unwrap().into()).or_default();
        score.times += 1;
        score.levees_own = fault.is_levees_own();
        score.creates += rounds[1].len() * RESOURCES.len();
        score.recovery = score.recovery.max(recovery);
        for side in 0..2 {
            score.failed[side] += failed[side];
            score.relists[side] += relists[side];
        }
    }

    /// Checks both sides against etcd's history, and prints the scores.
    pub async fn finish(mut self, title: &str) {
        self.writers.shutdown().await;
        self.watchers.shutdown().await;
        let history = History::read(&self.cluster.members[0]).await;
        let (mut writes, mut events) = (0, 0);
        for side in &self.sides {
            let record = side.record.lock().unwrap();
            assert_eq!(history.check_writes(&record.sent, &record.acknowledged), Ok(()), "{}", side.name);
            assert_eq!(record.created_twice, [""; 0], "{}", side.name);
            writes += record.acknowledged.len();
            for (resource, segments) in record.watches.iter().enumerate() {
                for segment in segments {
                    assert_eq!(history.check_watch(&name_prefix(resource), segment), Ok(()), "{}", side.name);
                    events += segment.events.len();
                }
            }
        }

        println!("\n{title}: {writes} acknowledged writes and {events} watch events, none lost or repeated.\n");
        println!(
            "| Fault | Times | Creates a side | Failed: direct | levee | Lists forced: direct | levee | Recovery |"
        );
        println!("|---|---|---|---|---|---|---|---|");
        for (name, Score { times, creates, failed: [a, b], relists: [c, d], recovery, .. }) in &self.scores {
            let recovery = recovery.map_or(String::new(), |time| format!("{:.1} s", time.as_secs_f64()));
            println!("| {name} | {times} | {creates} | {a} | {b} | {c} | {d} | {recovery} |");
        }
        let shared = || self.scores.values().filter(|score| !score.levees_own);
        let [direct, levee] = [0, 1].map(|side| shared().map(|score| score.failed[side]).sum::<usize>());
        assert!(levee <= direct, "in all, {levee} creates failed through levee and {direct} directly");
        let log = self.levee.log();
        let errors = log.lines().filter(|line| line.contains("ERROR") && line.ends_with("starting another"));
        let crashes = self.scores.values().filter(|score| score.levees_own).map(|score| score.times);
        assert_eq!(errors.count(), crashes.sum::<usize>(), "only the crashes that the test caused: {log}");
        assert!(!log.contains("panicked"), "{log}");
    }
}
