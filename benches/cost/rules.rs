//! What rules add to a write that they let pass.

use futures_util::future::join_all;
use lab::Etcd;
use lab::grpc::Connection;

use crate::load::{Client, Target, Work};
use crate::{heading, median, rounds, row, serve, spread, stop};

/// A name, the number of rules for other resources, and what the rules that match add.
const CASES: [(&str, usize, &str); 3] = [
    ("a rule by key", 0, ""),
    ("among 100 rules", 98, ""),
    ("a rule with `fields`", 0, "fields = ['metadata.annotations.turn', 'status.message']"),
];

fn config(others: usize, more: &str) -> String {
    let others = (0..others).map(|n| format!("resource = 'widgets{n}.example.io'\nnamespace = 'bench'"));
    let own = ["configmaps", "pods"].map(|resource| format!("resource = '{resource}'\n{more}"));
    let rule = |(n, matchers)| format!("[[limits.rule]]\nname = 'r{n}'\n{matchers}\nwrites_per_second = 10000\n");
    format!("[limits]\nmode = 'enforce'\n{}", others.chain(own).enumerate().map(rule).collect::<String>())
}

pub async fn compare() {
    let sides = CASES.map(async |(_, others, more)| {
        let etcd = Etcd::start().await;
        let levee = serve(&etcd).config(&config(others, more)).start().await;
        (Target::plain(levee.url()), Connection::open(&etcd.url()).await, levee, etcd)
    });
    let sides = join_all(sides).await;

    heading(&["Work", &format!("CPU with {}, µs", CASES[0].0), CASES[1].0, CASES[2].0]);
    for work in [Work::Swap(1), Work::Swap(64), Work::PodSwap] {
        let mut clients = Client::prepare_all(work, sides.iter().map(|(target, etcd, ..)| (target, etcd))).await;
        let mut costs = CASES.map(|_| Vec::new());
        for round in 0..rounds() {
            eprintln!("{}, round {}", work.name(), round + 1);
            for turn in (0..CASES.len()).map(|turn| (turn + round) % CASES.len()) {
                costs[turn].push(clients[turn].run(|| sides[turn].2.process.cpu_seconds()).await.cpu_per_operation);
            }
        }
        let [by_key, others @ ..] = &costs;
        let ratios = |own: &Vec<f64>| own.iter().zip(by_key).map(|(own, by_key)| own / by_key).collect::<Vec<_>>();
        let [many, fields] = others.each_ref().map(|own| spread(&ratios(own), 2));
        row(&[work.name(), format!("{:.1}", median(by_key.iter().copied()) * 1e6), many, fields]);
    }
    println!("\nlevee_dropped_total: {}", join_all(sides.iter().map(|side| stop(&side.2))).await.join("; "));
}
