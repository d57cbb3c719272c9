//! The same work straight to etcd and through each proxy.

use lab::proto::{self, Message};
use lab::{Etcd, Levee, LeveeBuilder, Pki, Process};

use crate::load::{self, Sample, Target, Work};
use crate::peers::{self, Setup};
use crate::{heading, median, quantile, row};

/// The last runs only if `LEVEE_BENCH_BASELINE` names another levee binary.
const NAMES: [&str; 8] =
    ["direct", "TCP relay", "grpc-proxy", "haproxy 16 KiB", "haproxy 128 KiB", "nginx", "levee", "baseline"];
const GRPC_PROXY: usize = 2;
const HAPROXIES: [usize; 2] = [3, 4];
const LEVEE: usize = 6;
const BASELINE: usize = 7;

pub async fn compare(tls: bool) {
    let pki = Pki { dir: lab::scratch() };
    let identity = if tls { Some(shared_identity(&pki).await) } else { None };
    let etcd = Etcd::builder().flags(["--quota-backend-bytes=8000000000"]);
    let etcd = if tls { etcd.tls(&pki) } else { etcd }.start().await;
    let start = |levee: LeveeBuilder| if tls { levee.etcd_tls(&pki).listen_tls(&pki.server()) } else { levee }.start();
    let mut levees = vec![start(crate::serve(&etcd)).await];
    if let Some(binary) = std::env::var_os("LEVEE_BENCH_BASELINE") {
        // The lab expects a program that is named levee to have a worker process, and an old release has none.
        let link = pki.dir.path().join("baseline");
        std::os::unix::fs::symlink(binary, &link).unwrap();
        levees.push(start(Levee::serve(link, &etcd.url()).default_threads().flags(["--etcd-prefix=/baseline"])).await);
        let pid = levees[1].process.pid();
        let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        assert!(children.is_empty(), "the baseline has a worker process, whose CPU would not be counted");
    }
    let names = &NAMES[..LEVEE + levees.len()];

    let address = format!("127.0.0.1:{}", etcd.port);
    let setups = [(); 5].map(|()| Setup {
        listen: format!("127.0.0.1:{}", lab::free_port()),
        etcd: &address,
        tls: identity.as_ref(),
        dir: pki.dir.path(),
    });
    let [relay, grpc_proxy, small, large, nginx] = &setups;
    let peers =
        [relay.tcp_relay(), grpc_proxy.grpc_proxy(), small.haproxy(16 << 10), large.haproxy(128 << 10), nginx.nginx()];
    let processes: Vec<Option<&Process>> =
        [None].into_iter().chain(peers.iter().chain(levees.iter().map(|levee| &levee.process)).map(Some)).collect();
    let addresses = [&address]
        .into_iter()
        .chain(setups.iter().map(|setup| &setup.listen))
        .chain(levees.iter().map(|levee| &levee.listen));
    let roots = ["/bypassed"; LEVEE].into_iter().chain(["/registry", "/baseline"]);
    let target =
        |(address, root)| Target { url: format!("http://{address}"), identity: tls.then(|| pki.client()), root };
    let targets: Vec<_> = addresses.zip(roots).map(target).collect();
    for (name, target) in NAMES.iter().zip(&targets) {
        let answers = async || Some(target.try_connect().await.ok()?.call("KV/Range", &proto::key("k")).await.is_ok());
        lab::wait_until(name, async || answers().await == Some(true)).await;
    }
    let direct = targets[0].connect().await;
    load::fill_list(&direct).await;

    let mut results = Vec::new();
    let wanted = std::env::var("LEVEE_BENCH_WORK").unwrap_or_default();
    for work in Work::ALL.into_iter().filter(|work| work.name().contains(&wanted)) {
        let mut samples: Vec<Vec<Sample>> = names.iter().map(|_| Vec::new()).collect();
        for round in 0..crate::rounds() {
            eprintln!("{}, round {}", work.name(), round + 1);
            // Every other round runs backwards, so that no proxy always follows the same one.
            let order = |turn: usize| if round % 2 == 0 { turn } else { names.len() - turn };
            for turn in (0..names.len()).map(|turn| (order(turn) + round * 3) % names.len()) {
                let cpu = || processes[turn].map_or(0.0, Process::cpu_seconds);
                samples[turn].push(load::run(work, &targets[turn], &direct, cpu).await);
            }
            let revision = load::call(&direct, "KV/Put", &proto::put("round", "")).await.0.revision();
            load::call(&direct, "KV/Compact", &Message::new().int(1, revision).int(2, 1)).await;
        }
        results.push((work, samples));
    }
    report(names, &results);
    let peak =
        |process: &Option<&Process>| process.map_or("-".into(), |process| format!("{:.0}", process.peak_rss_mib()));
    println!("\nPeak RSS, MiB:\n");
    heading(names);
    row(&processes.iter().map(peak).collect::<Vec<_>>());
    println!("\nlevee_dropped_total: {}", crate::dropped(&levees[0]).await);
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

fn report(names: &[&str], results: &[(Work, Vec<Vec<Sample>>)]) {
    let table = |title: &str, cell: &dyn Fn(&[Sample]) -> String| {
        println!("\n{title}:\n");
        heading(&[["Work"].as_slice(), names].concat());
        for (work, samples) in results {
            row(&[work.name()].into_iter().chain(samples.iter().map(|rounds| cell(rounds))).collect::<Vec<_>>());
        }
    };
    let cpu = |sample: &Sample| sample.cpu_per_operation;
    let p50 = |sample: &Sample| median(sample.latencies.iter().copied());

    let has_baseline = names.len() > BASELINE;
    let mut columns =
        vec!["levee, as a share of", "grpc-proxy's CPU", "the better haproxy's CPU", "its median latency"];
    columns.extend(["the baseline's CPU", "its median latency"].iter().filter(|_| has_baseline));
    heading(&columns);
    for (work, samples) in results {
        let ratio = |peer: usize, of: &dyn Fn(&Sample) -> f64| {
            median(samples[LEVEE].iter().zip(&samples[peer]).map(|(levee, peer)| of(levee) / of(peer)))
        };
        let haproxy =
            |of: &dyn Fn(&Sample) -> f64| HAPROXIES.map(|peer| ratio(peer, of)).into_iter().fold(0.0, f64::max);
        let mut ratios = vec![ratio(GRPC_PROXY, &cpu), haproxy(&cpu), haproxy(&p50)];
        if has_baseline {
            ratios.extend([ratio(BASELINE, &cpu), ratio(BASELINE, &p50)]);
        }
        let ratios: Vec<_> = ratios.iter().map(|ratio| format!("{ratio:.2}")).collect();
        row(&[[work.name()].as_slice(), &ratios].concat());
    }
    table("CPU per operation, µs", &|rounds| figure(median(rounds.iter().map(cpu)) * 1e6));
    table("Latency, p50 / p99, ms", &|rounds| {
        let at = |share| figure(quantile(rounds.iter().flat_map(|round| round.latencies.clone()), share) * 1e3);
        format!("{} / {}", at(0.5), at(0.99))
    });
    table("Operations a second", &|rounds| figure(median(rounds.iter().map(|round| round.per_second))));
}

fn figure(value: f64) -> String {
    match value {
        0.0 => "-".into(),
        ..1.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}
