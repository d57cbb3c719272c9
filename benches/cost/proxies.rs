//! The same work straight to etcd and through each proxy.

use std::path::PathBuf;

use futures_util::future::join_all;
use lab::proto::{self, Message};
use lab::{Etcd, Levee, Pki, Process};

use crate::load::{self, Client, Sample, Target, Work};
use crate::peers::{self, Setup};
use crate::{heading, median, quantile, row, spread};

/// The binaries in `LEVEE_BENCH_BASELINE` follow these.
const NAMES: [&str; 7] = ["direct", "TCP relay", "grpc-proxy", "haproxy 16 KiB", "haproxy 128 KiB", "nginx", "levee"];
const GRPC_PROXY: usize = 2;
const PLAIN_PROXIES: [usize; 3] = [3, 4, 5];
const LEVEE: usize = 6;

pub async fn compare(tls: bool) {
    let pki = Pki { dir: lab::scratch() };
    let identity = if tls { Some(shared_identity(&pki).await) } else { None };
    let baselines = std::env::var_os("LEVEE_BENCH_BASELINE");
    let baselines: Vec<PathBuf> = baselines.iter().flat_map(std::env::split_paths).collect();
    let names = NAMES.map(String::from).into_iter().chain(baselines.iter().map(|path| path.display().to_string()));
    let names: Vec<_> = names.collect();

    // Each has an etcd of its own, since levee would follow the others' writes and be charged for that.
    let etcd = Etcd::builder().flags(["--quota-backend-bytes=8000000000"]);
    let etcd = if tls { etcd.tls(&pki) } else { etcd };
    let etcds = join_all(names.iter().map(|_| etcd.clone().start())).await;
    let addresses: Vec<_> = etcds.iter().map(|etcd| format!("127.0.0.1:{}", etcd.port)).collect();
    let setups = [1, 2, 3, 4, 5].map(|index| Setup {
        listen: format!("127.0.0.1:{}", lab::free_port()),
        etcd: &addresses[index],
        tls: identity.as_ref(),
        dir: pki.dir.path(),
    });
    let [relay, grpc_proxy, small, large, nginx] = &setups;
    let peers =
        [relay.tcp_relay(), grpc_proxy.grpc_proxy(), small.haproxy(16 << 10), large.haproxy(128 << 10), nginx.nginx()];
    let levees = [crate::binary()].into_iter().chain(baselines).zip(&etcds[LEVEE..]).map(|(binary, etcd)| {
        let levee = Levee::serve(binary, &etcd.url()).default_threads();
        if tls { levee.etcd_tls(&pki).listen_tls(&pki.server()) } else { levee }.start()
    });
    let levees = join_all(levees).await;
    let processes: Vec<Option<&Process>> =
        [None].into_iter().chain(peers.iter().chain(levees.iter().map(|levee| &levee.process)).map(Some)).collect();

    let listens = [&addresses[0]]
        .into_iter()
        .chain(setups.iter().map(|setup| &setup.listen))
        .chain(levees.iter().map(|levee| &levee.listen));
    let target = |address: &String| Target { url: format!("http://{address}"), identity: tls.then(|| pki.client()) };
    let targets: Vec<_> = listens.map(target).collect();
    for (name, target) in names.iter().zip(&targets) {
        let answers = async || Some(target.try_connect().await.ok()?.call("KV/Range", &proto::key("k")).await.is_ok());
        lab::wait_until(name, async || answers().await == Some(true)).await;
    }
    let direct = join_all(addresses.iter().map(async |address| target(address).connect().await)).await;

    let mut results = Vec::new();
    let wanted = std::env::var("LEVEE_BENCH_WORK").unwrap_or_default();
    for work in Work::ALL.into_iter().filter(|work| work.name().contains(&wanted)) {
        let mut clients = Client::prepare_all(work, targets.iter().zip(&direct)).await;
        let mut samples: Vec<Vec<Sample>> = names.iter().map(|_| Vec::new()).collect();
        for round in 0..crate::rounds() {
            eprintln!("{}, round {}", work.name(), round + 1);
            // Every other round runs backwards, so that no proxy always follows the same one.
            let order = |turn: usize| if round % 2 == 0 { turn } else { names.len() - turn };
            for turn in (0..names.len()).map(|turn| (order(turn) + round * 3) % names.len()) {
                samples[turn].push(clients[turn].run(|| processes[turn].map_or(0.0, Process::cpu_seconds)).await);
            }
        }
        for etcd in &direct {
            let revision = load::call(etcd, "KV/Range", &proto::key("k")).await.0.revision();
            // It is refused if the work wrote nothing.
            etcd.call("KV/Compact", &Message::new().int(1, revision).int(2, 1)).await;
        }
        results.push((work, samples));
    }
    report(&names, &results);
    let peak =
        |process: &Option<&Process>| process.map_or("-".into(), |process| format!("{:.0}", process.peak_rss_mib()));
    println!("\nPeak RSS, MiB:\n");
    heading(&names);
    row(&processes.iter().map(peak).collect::<Vec<_>>());
    println!("\nlevee_dropped_total: {}", crate::stop(&levees[0]).await);
}

/// Puts certificates where `pki` expects kubeadm's, and returns the servers'.
async fn shared_identity(pki: &Pki) -> lab::Identity {
    let identity = peers::identity(pki.dir.path()).await;
    std::fs::create_dir(pki.dir.path().join("etcd")).unwrap();
    // levee admits no client without a common name.
    let ca = lab::Identity { cert: identity.ca.clone(), key: identity.ca.with_extension("key"), ..identity.clone() };
    let client = pki.issue(&lab::Certificate::leaf("bench").key("rsa:2048"), Some(&ca));
    for (made, copy) in [(&identity, pki.server()), (&client, pki.client())] {
        for (from, to) in [(&identity.ca, copy.ca), (&made.cert, copy.cert), (&made.key, copy.key)] {
            std::fs::copy(from, to).unwrap();
        }
    }
    identity
}

fn report(names: &[String], results: &[(Work, Vec<Vec<Sample>>)]) {
    let cpu = |sample: &Sample| sample.cpu_per_operation;
    let p50 = |sample: &Sample| median(sample.latencies.iter().copied());

    let columns =
        ["levee, as a share of", "the best plain proxy's CPU", "which is", "its median latency", "grpc-proxy's CPU"];
    heading(&[&columns.map(String::from), &names[LEVEE + 1..]].concat());
    for (work, samples) in results {
        let ratios = |peer: usize, of: &dyn Fn(&Sample) -> f64| -> Vec<_> {
            samples[LEVEE].iter().zip(&samples[peer]).map(|(levee, peer)| of(levee) / of(peer)).collect()
        };
        let share = |peer: &usize| median(ratios(*peer, &cpu));
        let best = PLAIN_PROXIES.into_iter().max_by(|a, b| share(a).total_cmp(&share(b))).unwrap();
        let mut cells = vec![work.name(), spread(&ratios(best, &cpu), 2), names[best].clone()];
        cells.extend([median(ratios(best, &p50)), share(&GRPC_PROXY)].map(|ratio| format!("{ratio:.2}")));
        cells.extend((LEVEE + 1..names.len()).map(|baseline| spread(&ratios(baseline, &cpu), 2)));
        row(&cells);
    }
    let table = |title: &str, cell: &dyn Fn(&[Sample]) -> String| {
        println!("\n{title}:\n");
        heading(&[&["Work".to_owned()], names].concat());
        for (work, samples) in results {
            row(&[work.name()].into_iter().chain(samples.iter().map(|rounds| cell(rounds))).collect::<Vec<_>>());
        }
    };
    table("CPU per operation, µs", &|rounds| figure(median(rounds.iter().map(cpu)) * 1e6));
    table("Latency, p50 / p99, ms", &|rounds| {
        let at = |share| figure(quantile(rounds.iter().flat_map(|round| round.latencies.clone()), share) * 1e3);
        format!("{} / {}", at(0.5), at(0.99))
    });
}

fn figure(value: f64) -> String {
    match value {
        0.0 => "-".into(),
        ..1.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}
