//! The faults. Each is caused, held for a while, and mended.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lab::grpc::{Connection, Stream};
use lab::{Etcd, Signal, proto, wait_for, wait_until};
use tokio::time::sleep;

use crate::rig::Rig;

/// Long enough for levee to give a frozen member up.
const LONG: Duration = Duration::from_secs(20);
const FREEZE_ALL: Duration = Duration::from_secs(30);
const SHORT: Duration = Duration::from_secs(4);

/// A number is a member's.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// It is cut off from its peers, but answers clients.
    Partition(usize),
    Freeze(usize),
    Kill(usize),
    /// SIGTERM, and a start at once.
    Restart(usize),
    /// By a learner on the same address, which is then promoted.
    Replace(usize),
    Defragment(usize),
    FreezeAll,
    /// Every open connection to etcd stops carrying bytes.
    SilentConnections,
    /// etcd is 20 ms away.
    Distance,
    /// Other clients freeze in the middle of large writes, and stop reading their watches.
    StalledClients,
    /// levee's worker gets SIGKILL, SIGABRT or SIGSTOP.
    WorkerKilled,
    WorkerAborts,
    WorkerHangs,
}

impl Fault {
    /// The time in which every write through levee must succeed again, while the fault lasts.
    pub fn bound(self) -> Option<Duration> {
        match self {
            Self::FreezeAll | Self::SilentConnections => None,
            Self::WorkerKilled | Self::WorkerAborts => Some(Duration::from_secs(2)),
            _ => Some(Duration::from_secs(10)),
        }
    }

    /// The direct side cannot have these, so they are judged by their bounds alone.
    pub fn is_levees_own(self) -> bool {
        matches!(self, Self::WorkerKilled | Self::WorkerAborts | Self::WorkerHangs)
    }

    /// Whether a member may go without a leader for so long that it ends its watches, on either side.
    pub fn may_end_watches(self) -> bool {
        matches!(self, Self::Partition(_) | Self::Freeze(_) | Self::FreezeAll)
    }

    /// Gives the time until every write through levee succeeded again, where that is to happen while the fault lasts.
    pub async fn inflict(self, rig: &mut Rig) -> Option<Duration> {
        let recovery;
        match self {
            Self::Partition(member) => {
                rig.cluster.isolate(member);
                recovery = hold(rig, LONG).await;
                rig.cluster.heal();
            }
            Self::Freeze(member) => {
                rig.cluster.members[member].freeze();
                recovery = hold(rig, LONG).await;
                rig.cluster.members[member].thaw();
            }
            Self::Kill(member) => {
                rig.cluster.members[member].kill();
                recovery = hold(rig, SHORT).await;
                rig.cluster.members[member].respawn();
            }
            Self::Restart(member) => {
                rig.cluster.members[member].stop().await;
                rig.cluster.members[member].respawn();
                recovery = hold(rig, SHORT).await;
            }
            Self::Replace(member) => {
                rig.cluster.replace_with_learner(member, "3.5").await;
                // A new apiserver or a restart would deal the learner its share of connections, and so does this.
                rig.relays.iter().for_each(|relay| relay.close_open_connections());
                recovery = hold(rig, SHORT).await;
                rig.cluster.promote(member).await;
            }
            Self::Defragment(member) => {
                let defragmentation = rig.cluster.members[member].hold_defragmentation().await;
                recovery = hold(rig, LONG).await;
                defragmentation.await;
            }
            Self::FreezeAll => {
                rig.cluster.members.iter().for_each(Etcd::freeze);
                sleep(FREEZE_ALL).await;
                rig.cluster.members.iter().for_each(Etcd::thaw);
                return None;
            }
            Self::SilentConnections => {
                rig.relays.iter().for_each(|relay| relay.silence_open_connections());
                return None;
            }
            Self::Distance => {
                rig.relays.iter().for_each(|relay| relay.delay(Duration::from_millis(10)));
                recovery = hold(rig, SHORT).await;
                rig.relays.iter().for_each(|relay| relay.delay(Duration::ZERO));
            }
            Self::StalledClients => {
                let _clients = [stall(&rig.relays[0].url()).await, stall(&rig.levee.url()).await];
                let (etcd, bulk) = (Connection::open(&rig.relays[0].url()).await, proto::put("stalled", [0; 300_000]));
                for _ in 0..5 {
                    wait_until("a write", async || etcd.call("KV/Put", &bulk).await.is_ok()).await;
                }
                recovery = hold(rig, SHORT).await;
            }
            Self::WorkerKilled => recovery = crash(rig, Signal::KILL).await,
            Self::WorkerAborts => recovery = crash(rig, Signal::ABORT).await,
            Self::WorkerHangs => recovery = crash(rig, Signal::STOP).await,
        }
        Some(recovery)
    }
}

/// Waits for at least `time`, and until every write through levee succeeds. Gives the time that the latter took.
async fn hold(rig: &Rig, time: Duration) -> Duration {
    let since = Instant::now();
    sleep(time).await;
    wait_for("every write through levee to succeed during the fault", async || rig.sides[1].recovery(since)).await
}

async fn crash(rig: &Rig, signal: Signal) -> Duration {
    let (worker, crashed) = (rig.levee.worker(), Instant::now());
    rig.levee.signal_worker(signal);
    wait_until("another worker", async || rig.levee.worker() != worker).await;
    wait_until("writes to work again", async || rig.sides[1].round().await.failed == 0).await;
    crashed.elapsed()
}

/// 24 connections, each with two large writes begun and a watch that is never read.
async fn stall(url: &str) -> Vec<[Stream; 3]> {
    let large = proto::put("never", vec![0; 1_400_000]).framed();
    join_all((0..24).map(async |_| {
        let connection = Connection::open(url).await;
        let watch = connection.watch("stalled").await;
        let begin = async || {
            let mut write = connection.stream("KV/Put", &[]).await;
            write.send_raw(large.slice(..16_000), false);
            write
        };
        [begin().await, begin().await, watch]
    }))
    .await
}
