//! A control plane as kubeadm stacks it, with and without sidecars: three apiservers, each on its own etcd member.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lab::{Apiserver, Etcd, Levee, Pki, Storm, Watch};
use serde_json::json;

use crate::{footprint, heading, median, row, serve, spread, stop};

const CONFIGMAPS: &str = "/api/v1/namespaces/default/configmaps";
const EVENTS: &str = "/api/v1/namespaces/default/events";
/// For each apiserver. A turn is a create, two patches, a list and a delete, and every fourth also makes an Event.
const TURNS: u64 = 60;
const REQUESTS: f64 = (3 * (5 * TURNS + TURNS / 4)) as f64;
/// What each watcher gets in a round.
const WATCH_EVENTS: u64 = 3 * 4 * TURNS;
/// One apiserver process can be several percent faster than the next for its whole life, so none gets all the rounds.
const ROUNDS_A_START: usize = 12;

struct Plane {
    apis: Vec<Apiserver>,
    watches: Vec<Watch>,
    sidecars: Vec<Levee>,
    members: Vec<Etcd>,
}

struct Sample {
    seconds: f64,
    /// Of the apiservers, etcd and the sidecars.
    cpu: [f64; 3],
}

impl Plane {
    async fn start(pki: &Pki, has_sidecars: bool) -> Self {
        let members = Etcd::builder().tls(pki).cluster(3).await;
        let sidecar = |member| serve(member).unix_socket().etcd_tls(pki).flags(["--fail-open"]).start();
        let sidecars = join_all(members.iter().filter(|_| has_sidecars).map(sidecar)).await;
        let api = |(index, member): (usize, &Etcd)| match sidecars.get(index) {
            Some(sidecar) => Apiserver::builder(&sidecar.url()).start(),
            None => Apiserver::builder(&member.url()).etcd_tls(&pki.client()).start(),
        };
        let apis = join_all(members.iter().enumerate().map(api)).await;
        let watch = async |api: &Apiserver| {
            let list = api.admin.get(CONFIGMAPS).await.ok();
            api.user("bob", "watcher").watch(CONFIGMAPS, list["metadata"]["resourceVersion"].as_str().unwrap()).await
        };
        Self { watches: join_all(apis.iter().map(watch)).await, apis, sidecars, members }
    }

    fn cpu(&self) -> [f64; 3] {
        [
            self.apis.iter().map(|api| api.process.cpu_seconds()).sum(),
            self.members.iter().map(|member| member.process.cpu_seconds()).sum(),
            self.sidecars.iter().map(|sidecar| sidecar.process.cpu_seconds()).sum(),
        ]
    }

    async fn sample(&mut self) -> Sample {
        let (before, started) = (self.cpu(), Instant::now());
        let storms = join_all(self.apis.iter().map(|api| storm(api).finish()));
        let watches = self.watches.iter_mut().map(async |watch| {
            for _ in 0..WATCH_EVENTS {
                watch.next().await.expect("an event");
            }
        });
        let (tallies, _) = tokio::join!(storms, join_all(watches));
        assert!(tallies.iter().all(|tally| tally.failed == 0), "{tallies:?}");
        let seconds = started.elapsed().as_secs_f64();
        // levee's analysis and audit run behind the traffic, and are part of its cost.
        tokio::time::sleep(Duration::from_millis(650)).await;
        let after = self.cpu();
        Sample { seconds, cpu: std::array::from_fn(|part| after[part] - before[part]) }
    }
}

fn storm(api: &Apiserver) -> Storm {
    let user = api.user("alice", "bench");
    Storm::start(3, TURNS, move |turn| {
        let (user, name) = (user.clone(), format!("o{:x}", fastrand::u64(..)));
        async move {
            let path = format!("{CONFIGMAPS}/{name}");
            user.post(CONFIGMAPS, &json!({"metadata": {"name": name}, "data": {"a": "x".repeat(2000)}})).await.ok();
            user.patch(&path, &json!({"data": {"b": "y"}})).await.ok();
            user.patch(&path, &json!({"metadata": {"labels": {"ready": "yes"}}})).await.ok();
            user.get(&format!("{CONFIGMAPS}?limit=20")).await.ok();
            if turn % 4 == 0 {
                let about = json!({"namespace": "default", "kind": "ConfigMap", "name": name});
                let event = json!({"metadata": {"name": name}, "involvedObject": about, "message": "It is ready."});
                user.post(EVENTS, &event).await.ok();
            }
            user.delete(&path).await
        }
    })
}

pub async fn compare() {
    let pki = Pki::new().await;
    let (mut samples, mut idling, mut drops) = ([Vec::new(), Vec::new()], None, Vec::new());
    for start in 1..=crate::rounds() {
        eprintln!("control planes, start {start}");
        let mut planes = [Plane::start(&pki, false).await, Plane::start(&pki, true).await];
        if idling.is_none() {
            idling = Some(footprint::idle(&planes[1].sidecars[0]).await);
        }
        for _ in 0..2 {
            for plane in &mut planes {
                plane.sample().await;
            }
        }
        for round in 0..ROUNDS_A_START {
            eprintln!("round {}", round + 1);
            for side in [round % 2, 1 - round % 2] {
                samples[side].push(planes[side].sample().await);
            }
        }
        planes[1].apis.clear();
        drops.extend(join_all(planes[1].sidecars.iter().map(stop)).await);
    }

    heading(&["Path", "Requests a second", "CPU a request, µs: apiservers", "etcd", "sidecars", "all"]);
    let all = |sample: &Sample| sample.cpu.iter().sum::<f64>();
    for (name, own) in ["direct", "through sidecars"].into_iter().zip(&samples) {
        let of = |pick: &dyn Fn(&Sample) -> f64| format!("{:.0}", median(own.iter().map(pick)));
        let [apis, etcd, sidecars] = [0, 1, 2].map(|part| of(&|sample| sample.cpu[part] / REQUESTS * 1e6));
        row(&[name.into(), of(&|it| REQUESTS / it.seconds), apis, etcd, sidecars, of(&|it| all(it) / REQUESTS * 1e6)]);
    }
    let ratios = |of: &dyn Fn(&Sample, &Sample) -> f64| {
        spread(&samples[0].iter().zip(&samples[1]).map(|(direct, own)| of(direct, own)).collect::<Vec<_>>(), 3)
    };
    println!("\nCPU of the whole control plane, against direct: {}", ratios(&|direct, own| all(own) / all(direct)));
    println!("Throughput, against direct: {}", ratios(&|direct, own| direct.seconds / own.seconds));
    let beside = |_: &Sample, own: &Sample| own.cpu[2] / (own.cpu[0] + own.cpu[1]);
    println!("The sidecars' CPU, against their own apiservers' and etcd's: {}", ratios(&beside));
    idling.iter().for_each(|(cpu, rss)| println!("One idle sidecar: {rss:.1} MiB, {:.2}% of a core", cpu * 100.0));
    drops.dedup();
    println!("levee_dropped_total: {}", drops.join("; "));
}
