//! What levee costs beside other proxies, and what its limits do. Run it with `scripts/bench`.
//!
//! Rivals take turns within each round, and a ratio is the median of the rounds' own ratios, so that
//! a noisy machine affects both sides alike.

mod bitmap;
mod cluster;
mod deployed;
mod footprint;
mod limits;
mod load;
mod peers;
mod proxies;
mod rules;
mod scale;
mod snapshot;
mod values;

use std::path::PathBuf;

use lab::{Etcd, Levee, LeveeBuilder};

const SECTIONS: [&str; 10] =
    ["deployed", "proxies", "tls", "rules", "footprint", "scale", "bitmap", "cluster", "limits", "snapshot"];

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
                "deployed" => deployed::compare().await,
                "proxies" => proxies::compare(false).await,
                "tls" => proxies::compare(true).await,
                "rules" => rules::compare().await,
                "footprint" => footprint::memory_and_idling().await,
                "scale" => scale::measure().await,
                "bitmap" => bitmap::compare(),
                "cluster" => cluster::etcd_bytes().await,
                "snapshot" => snapshot::measure().await,
                _ => limits::measure().await,
            }
        });
    }
}

fn number(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{variable}: a number")))
}

fn rounds() -> usize {
    number("LEVEE_BENCH_ROUNDS", 5)
}

/// The levee that is measured.
fn binary() -> PathBuf {
    std::env::var_os("LEVEE_BENCH_BINARY").unwrap_or(env!("CARGO_BIN_EXE_levee").into()).into()
}

/// With default analysis, and the audit log in a file.
fn serve(etcd: &Etcd) -> LeveeBuilder {
    Levee::serve(binary(), &etcd.url()).default_threads()
}

/// `0`, or how much each stage dropped.
async fn dropped(levee: &Levee) -> String {
    let metrics = levee.metrics().await;
    let stages = metrics.series("levee_dropped_total", &[]).into_iter().filter(|series| series.value > 0.0);
    let stages: Vec<_> = stages.map(|series| format!("{} ({})", series.value, series.labels["stage"])).collect();
    if stages.is_empty() { "0".into() } else { stages.join(", ") }
}

/// Gives what it dropped. An instrumented levee writes its profile only if it is stopped like this.
async fn stop(levee: &Levee) -> String {
    let dropped = dropped(levee).await;
    assert!(levee.stop().await.success());
    dropped
}

fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

/// The median, and in brackets the middle half.
fn spread(ratios: &[f64], digits: usize) -> String {
    let [low, middle, high] = [0.25, 0.5, 0.75].map(|share| quantile(ratios.iter().copied(), share));
    format!("{middle:.digits$} ({low:.digits$} to {high:.digits$})")
}

fn heading(columns: &[impl AsRef<str>]) {
    row(columns);
    println!("|{}", "---|".repeat(columns.len()));
}

fn row(cells: &[impl AsRef<str>]) {
    println!("| {} |", cells.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(" | "));
}
