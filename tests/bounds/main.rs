//! Memory stays bounded whatever the traffic. Run with `--nocapture` to see the figures.

mod connections;
mod keys;
mod large;
mod stalled;
mod windows;

use lab::{Levee, LeveeBuilder};

const CEILING_MIB: f64 = 64.0;
/// What a release build keeps resident of its own file and libc.
const RELEASE_CODE_MIB: f64 = 10.0;

fn serve(etcd: &str) -> LeveeBuilder {
    Levee::serve(env!("CARGO_BIN_EXE_levee"), etcd)
}

/// Peak RSS, not counting the extra code of a debug build.
fn peak_mib(levee: &Levee) -> f64 {
    let extra = if cfg!(debug_assertions) { (levee.process.code_mib() - RELEASE_CODE_MIB).max(0.0) } else { 0.0 };
    levee.process.peak_rss_mib() - extra
}

#[track_caller]
fn assert_under(ceiling_mib: f64, levee: &Levee, what: &str) {
    let peak = peak_mib(levee);
    eprintln!("{what}: peak RSS {peak:.1} MiB, of which {:.1} is code", levee.process.code_mib());
    assert!(peak < ceiling_mib, "{what}: {peak} MiB");
}
