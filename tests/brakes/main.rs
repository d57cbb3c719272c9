//! `levee brake`, `levee release`, `levee limits` and automatic brakes, against real programs.

mod cluster;
mod keys;

use lab::{Levee, wait_for};
use serde_json::Value;

const LEVEE: &str = env!("CARGO_BIN_EXE_levee");

/// Runs a command that must succeed, with `--json`.
async fn ask(levee: &Levee, args: &[&str]) -> Value {
    serde_json::from_str(&levee.cli(args.iter().chain(&["--json"])).await.success()).unwrap()
}

/// Waits until the API's account of the limits `fits`.
async fn limits(levee: &Levee, what: &str, fits: impl Fn(&Value) -> bool) -> Value {
    wait_for(what, async || Some(levee.api("/api/v1/limits").await).filter(&fits)).await
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

async fn until_brakes(levee: &Levee, count: usize) {
    let fits = |limits: &Value| items(&limits["brakes"]).len() == count && limits["brakes_unavailable"].is_null();
    limits(levee, &format!("{count} brakes"), fits).await;
}
