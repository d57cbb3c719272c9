//! Two apiservers share three etcd members, one directly and one through levee, and do the same work under faults.
//! `scripts/chaos` runs this for longer, and holds levee to its bounds in seconds.

mod faults;
mod history;
mod rig;
mod workload;

use std::time::{Duration, Instant};

use self::faults::Fault;
use self::rig::Rig;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

#[tokio::test(flavor = "multi_thread")]
async fn mixed_versions_and_a_bad_network() {
    let mut rig = Rig::start(["3.5", "3.4", "3.5"]).await;
    for apiserver in &rig.apiservers {
        let met_the_oldest = async || apiserver.process.log().contains("RequestWatchProgress feature is not supported");
        lab::wait_until("the version check to meet etcd 3.4", met_the_oldest).await;
    }
    for fault in [Fault::Distance, Fault::StalledClients, Fault::Replace(1), Fault::SilentConnections] {
        rig.suffer(fault).await;
    }
    rig.suffer(Fault::Partition(rig.cluster.leader().await)).await;
    rig.suffer(Fault::FreezeAll).await;
    rig.finish("Mixed versions and a bad network").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_random_sequence_of_faults() {
    let seed = setting("LEVEE_CHAOS_SEED").unwrap_or(1);
    let mut random = fastrand::Rng::with_seed(seed);
    let mut rig = Rig::start(["3.5"; 3]).await;
    let end = Instant::now() + Duration::from_secs(setting("LEVEE_CHAOS_SECONDS").unwrap_or(0));
    // Each pass has every kind once, so that even the shortest run misses none.
    loop {
        let kinds = [Fault::Partition, Fault::Freeze, Fault::Kill, Fault::Restart, Fault::Replace, Fault::Defragment];
        let mut faults = kinds.map(|kind| kind(random.usize(..3))).to_vec();
        faults.extend([Fault::WorkerKilled, Fault::WorkerAborts, Fault::WorkerHangs]);
        random.shuffle(&mut faults);
        for fault in faults {
            rig.suffer(fault).await;
        }
        if Instant::now() >= end {
            break;
        }
    }
    rig.finish(&format!("Random faults, seed {seed}")).await;
}
