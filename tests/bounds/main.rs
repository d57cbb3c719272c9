//! Memory stays bounded whatever the traffic. Run with `--nocapture` to see the figures.

mod connections;
mod keys;
mod large;

use lab::{Levee, LeveeBuilder};

const CEILING_MIB: f64 = 64.0;

fn serve(etcd: &str) -> LeveeBuilder {
    Levee::serve(env!("CARGO_BIN_EXE_levee"), etcd)
}

#[track_caller]
fn assert_under_ceiling(levee: &Levee, what: &str) {
    let peak = levee.process.peak_rss_mib();
    eprintln!("{what}: peak RSS {peak:.1} MiB");
    assert!(peak < CEILING_MIB, "{what}: {peak} MiB");
}
