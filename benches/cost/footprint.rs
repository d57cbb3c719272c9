//! levee at rest, and as keys and rules grow.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lab::grpc::Connection;
use lab::{Apiserver, Etcd, Levee, proto};

use crate::load::{self, Target, Work};
use crate::{dropped, heading, median, rounds, row, serve, values};

pub async fn memory_and_idling() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd).start().await;
    let api = Apiserver::start(&levee.url()).await;
    tokio::time::sleep(Duration::from_secs(10)).await;
    let (before, started) = (levee.process.cpu_seconds(), Instant::now());
    tokio::time::sleep(Duration::from_secs(30)).await;
    let idle = (levee.process.cpu_seconds() - before) / started.elapsed().as_secs_f64();
    let (rss, connections) = (levee.process.rss_mib(), levee.metrics().await.sum("levee_connections", &[]));
    drop(api);

    let direct = Connection::open(&etcd.url()).await;
    load::fill_list(&direct).await;
    let fresh = serve(&etcd).start().await;
    let at_rest = fresh.process.rss_mib();
    load::run(Work::List, &Target::plain(fresh.url()), &direct, || 0.0).await;
    heading(&["Measure", "Value"]);
    row(&[format!("RSS with an idle apiserver attached ({connections} connections)"), format!("{rss:.1} MiB")]);
    row(&["CPU then, as a share of one core".into(), format!("{:.2}%", idle * 100.0)]);
    row(&["RSS that a 50 MB Range adds".into(), format!("{:.1} MiB", fresh.process.peak_rss_mib() - at_rest)]);
}

pub async fn scale() {
    let etcd = Etcd::start().await;
    let rules = |count: usize| {
        let others = (1..count).map(|n| format!("resource = 'widgets{n}.example.io'\nnamespace = 'bench'"));
        let rules = others.chain(["resource = 'configmaps'".into()]).enumerate();
        let rule = |(n, matchers)| format!("[[limits.rule]]\nname = 'r{n}'\n{matchers}\nwrites_per_second = 10000\n");
        format!("[limits]\nmode = 'enforce'\n{}", rules.map(rule).collect::<String>())
    };
    let key = |n: usize| format!("/registry/configmaps/bench/{n}");
    let cases = [(1000, 1), (1_000_000, 1), (1000, 100)];
    let levees: Vec<Levee> = join_all(cases.map(|(_, count)| serve(&etcd).config(&rules(count)).start())).await;
    let many = Connection::open(&levees[1].url()).await;
    for first in (0..1_000_000).step_by(100) {
        load::call(&many, "KV/Txn", &load::puts((first..first + 100).map(|n| (key(n), values::configmap(120, 0)))))
            .await;
    }

    let mut costs = [const { Vec::new() }; 3];
    for _ in 0..rounds() {
        for (((keys, _), levee), costs) in cases.iter().zip(&levees).zip(&mut costs) {
            let client = Connection::open(&levee.url()).await;
            let writer = async |_| {
                let mut latencies = Vec::new();
                for _ in 0..200 {
                    let put = proto::put(key(fastrand::usize(..*keys)), values::configmap(1024, fastrand::u64(..)));
                    latencies.push(load::call(&client, "KV/Put", &put).await.1);
                }
                latencies
            };
            let writes = async { join_all((0..64).map(writer)).await.concat() };
            costs.push(load::measure(|| levee.process.cpu_seconds(), writes).await.cpu_per_operation);
        }
    }
    heading(&["Keys", "Rules", "CPU per write, µs", "Ratio to the first row", "Peak RSS, MiB", "levee_dropped_total"]);
    for (((keys, rules), levee), own) in cases.iter().zip(&levees).zip(&costs) {
        row(&[
            keys.to_string(),
            rules.to_string(),
            format!("{:.1}", median(own.iter().copied()) * 1e6),
            format!("{:.2}", median(own.iter().zip(&costs[0]).map(|(own, first)| own / first))),
            format!("{:.0}", levee.process.peak_rss_mib()),
            dropped(levee).await,
        ]);
    }
}
