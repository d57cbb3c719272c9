//! What levee costs beside other proxies, and what its limits do. Run it with `scripts/bench`.
//!
//! Rivals take turns within each round, and a ratio is the median of the rounds' own ratios, so that
//! a noisy machine affects both sides alike.

mod apiserver;
mod bitmap;
mod cluster;
mod footprint;
mod limits;
mod load;
mod peers;
mod proxies;
mod snapshot;
mod values;

use lab::{Etcd, Levee, LeveeBuilder};

const SECTIONS: [&str; 9] =
    ["proxies", "tls", "bitmap", "footprint", "apiserver", "cluster", "scale", "limits", "snapshot"];

fn main() {
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    if let [relay, listen, etcd] = args.as_slice()
        && relay == "relay"
    {
        return runtime.block_on(peers::relay(listen, etcd));
    }
    if let Some(unknown) = args.iter().find(|arg| !SECTIONS.contains(&arg.as_str())) {
        eprintln!("unknown section {unknown}; expected some of: {}", SECTIONS.join(", "));
        std::process::exit(2);
    }
    for section in SECTIONS.into_iter().filter(|section| args.is_empty() || args.iter().any(|arg| arg == section)) {
        println!("\n## {section}\n");
        runtime.block_on(async {
            match section {
                "proxies" => proxies::compare(false).await,
                "tls" => proxies::compare(true).await,
                "bitmap" => bitmap::compare(),
                "footprint" => footprint::memory_and_idling().await,
                "apiserver" => apiserver::throughput().await,
                "cluster" => cluster::etcd_bytes().await,
                "scale" => footprint::scale().await,
                "snapshot" => snapshot::measure().await,
                _ => limits::measure().await,
            }
        });
    }
}

fn rounds() -> usize {
    std::env::var("LEVEE_BENCH_ROUNDS").map_or(5, |rounds| rounds.parse().expect("LEVEE_BENCH_ROUNDS: a number"))
}

/// With default analysis, and the audit log in a file.
fn serve(etcd: &Etcd) -> LeveeBuilder {
    Levee::serve(env!("CARGO_BIN_EXE_levee"), &etcd.url()).default_threads()
}

/// `0`, or how much each stage dropped.
async fn dropped(levee: &Levee) -> String {
    let metrics = levee.metrics().await;
    let stages = metrics.series("levee_dropped_total", &[]).into_iter().filter(|series| series.value > 0.0);
    let stages: Vec<_> = stages.map(|series| format!("{} ({})", series.value, series.labels["stage"])).collect();
    if stages.is_empty() { "0".into() } else { stages.join(", ") }
}

fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

fn heading(columns: &[&str]) {
    row(columns);
    println!("|{}", "---|".repeat(columns.len()));
}

fn row(cells: &[impl AsRef<str>]) {
    println!("| {} |", cells.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(" | "));
}
