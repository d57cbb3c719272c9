//! A real apiserver's throughput: direct, through a TCP relay and through levee.

use std::time::Instant;

use lab::{Apiserver, Etcd, Levee, Process, Storm};
use serde_json::json;

use crate::peers::Setup;
use crate::{dropped, heading, median, quantile, rounds, row, serve};

const PATH: &str = "/api/v1/namespaces/default/configmaps";
const TURNS: u64 = 200;
const REQUESTS: f64 = 3.0 * TURNS as f64;
const ROUNDS_A_START: usize = 10;

#[derive(Clone, Copy, Debug)]
enum Route {
    Direct,
    Relay,
    Levee,
    LeveeOnSocket,
}

const ROUTES: [(Route, &str); 4] = [
    (Route::Direct, "direct"),
    (Route::Relay, "TCP relay"),
    (Route::Levee, "levee"),
    (Route::LeveeOnSocket, "levee on a Unix socket"),
];

/// An apiserver with an etcd of its own.
struct Side {
    api: Apiserver,
    relay: Option<Process>,
    levee: Option<Levee>,
    etcd: Etcd,
}

struct Sample {
    per_second: f64,
    /// Seconds for each request.
    proxy_cpu: f64,
    all_cpu: f64,
}

impl Side {
    async fn start(route: Route, dir: &std::path::Path) -> Self {
        let (etcd, mut relay, mut levee) = (Etcd::start().await, None, None);
        let url = match route {
            Route::Direct => etcd.url(),
            Route::Relay => {
                let [listen, address] = [lab::free_port(), etcd.port].map(|port| format!("127.0.0.1:{port}"));
                let setup = Setup { listen, etcd: &address, tls: None, dir };
                relay = Some(setup.tcp_relay());
                format!("http://{}", setup.listen)
            }
            Route::Levee => levee.insert(serve(&etcd).start().await).url(),
            Route::LeveeOnSocket => levee.insert(serve(&etcd).unix_socket().start().await).url(),
        };
        Self { api: Apiserver::start(&url).await, relay, levee, etcd }
    }

    async fn sample(&self) -> Sample {
        let proxy = self.levee.as_ref().map(|levee| &levee.process).or(self.relay.as_ref());
        let cpu = || {
            let proxy = proxy.map_or(0.0, Process::cpu_seconds);
            (proxy, proxy + self.api.process.cpu_seconds() + self.etcd.process.cpu_seconds())
        };
        let (user, before, started) = (self.api.user("alice", "bench"), cpu(), Instant::now());
        let storm = Storm::start(8, TURNS, move |turn| {
            let user = user.clone();
            async move {
                let object = json!({"metadata": {"name": format!("o{turn}")}, "data": {"a": "x".repeat(1000)}});
                user.post(PATH, &object).await.ok();
                user.patch(&format!("{PATH}/o{turn}"), &json!({"data": {"b": "y"}})).await.ok();
                user.get(&format!("{PATH}?limit=20")).await
            }
        });
        assert_eq!(storm.finish().await.failed, 0);
        let (per_second, after) = (REQUESTS / started.elapsed().as_secs_f64(), cpu());
        self.api.admin.delete(PATH).await.ok();
        Sample { per_second, proxy_cpu: (after.0 - before.0) / REQUESTS, all_cpu: (after.1 - before.1) / REQUESTS }
    }
}

pub async fn throughput() {
    let dir = lab::scratch();
    let (mut samples, mut drops) = (ROUTES.map(|_| Vec::new()), Vec::new());
    // One apiserver process can be several percent faster than the next for its whole life, so each gets a few rounds.
    for start in 1..=rounds() {
        eprintln!("apiservers, start {start}");
        let mut sides = Vec::new();
        for (route, _) in ROUTES {
            sides.push(Side::start(route, dir.path()).await);
        }
        for side in &sides {
            side.sample().await;
        }
        for _ in 0..ROUNDS_A_START {
            let mut turns: Vec<_> = sides.iter().zip(&mut samples).collect();
            fastrand::shuffle(&mut turns);
            for (side, samples) in turns {
                samples.push(side.sample().await);
            }
        }
        for levee in sides.iter().filter_map(|side| side.levee.as_ref()) {
            drops.push(dropped(levee).await);
        }
    }

    heading(&[
        "Path",
        "Requests a second",
        "Ratio",
        "Middle half",
        "Proxy's CPU per request, µs",
        "With apiserver and etcd",
    ]);
    for ((_, name), own) in ROUTES.iter().zip(&samples) {
        let ratio = |share| {
            quantile(own.iter().zip(&samples[0]).map(|(own, direct)| own.per_second / direct.per_second), share)
        };
        let of = |pick: fn(&Sample) -> f64| format!("{:.0}", median(own.iter().map(pick)));
        row(&[
            name.to_string(),
            of(|sample| sample.per_second),
            format!("{:.3}", ratio(0.5)),
            format!("{:.2} to {:.2}", ratio(0.25), ratio(0.75)),
            of(|sample| sample.proxy_cpu * 1e6),
            of(|sample| sample.all_cpu * 1e6),
        ]);
    }
    drops.dedup();
    println!("\nlevee_dropped_total: {}", drops.join("; "));
}
