//! `scripts/demo`, as the README has it.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use lab::{Process, Signal};
use tempfile::TempDir;

/// Includes a build, if the example has not had one.
const PATIENCE: Duration = Duration::from_secs(900);

struct Demo {
    process: Process,
    dir: TempDir,
}

impl Demo {
    fn start(arguments: &[&str]) -> Self {
        let dir = lab::scratch();
        std::fs::create_dir(dir.path().join("tmp")).unwrap();
        let mut command = Command::new(lab::repository().join("scripts/demo"));
        command.args(arguments).env("TMPDIR", dir.path().join("tmp")).env_remove("LEVEE_LAB_KEEP");
        // Build scripts watch what `cargo test` has set for this package, and would all run again.
        let of_this_package =
            |name: &String| ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|p| name.starts_with(p));
        for name in std::env::vars().map(|(name, _)| name).filter(of_this_package) {
            command.env_remove(name);
        }
        Self { process: Process::spawn(&mut command, &dir.path().join("log")), dir }
    }

    /// What it printed, once it has ended with `code` and left neither a process nor a file.
    async fn ended(&self, code: i32) -> String {
        let status = lab::wait_for_within(PATIENCE, "the demo to end", async || self.process.status()).await;
        let log = self.process.log();
        assert_eq!(status.code(), Some(code), "{log}");
        let started: Vec<_> = log.split("(pid ").skip(1).map(|rest| rest.split_once(')').unwrap().0).collect();
        assert!(started.len() >= 2 && started.iter().all(|pid| !Path::new("/proc").join(pid).exists()), "{log}");
        assert_eq!(std::fs::read_dir(self.dir.path().join("tmp")).unwrap().count(), 0);
        log
    }
}

#[tokio::test]
async fn the_demo_tells_the_whole_story_and_ends_by_itself() {
    let log = Demo::start(&[]).ended(0).await;
    for expected in [
        "0 lost, 0 repeated. Lines at ERROR in levee's log: 0.",
        "10.194.173.85",
        "written for each changed bit",
        "large_value  /kubernetes.io/ranges/serviceips",
        "range_mismatch  /",
        "range_churn  /",
        "miss_storm  /registry/minions/10.0.0.11",
        "fight  /registry/cluster.example.io/clusters/default/prod",
        r#"fields    metadata.labels["example.io/skip"]"#,
        "20 of 20 other edits",
        "network-operator",
        "cluster-operator",
        "CronJob/nightly-scan in scans",
        "$ etcdctl del --prefix /registry/configmaps/scans/",
        "Writes work again.",
    ] {
        assert!(log.contains(expected), "no {expected} in:\n{log}");
    }
    for given in log.lines().filter_map(|line| line.split_once(" the address ")?.1.split_once(" and port ")) {
        assert!([given.0, given.1].iter().all(|item| log.contains(&format!("took    {item}"))), "{given:?} in:\n{log}");
    }
    let figures = |label| {
        log.lines().filter_map(move |line| line.trim().strip_prefix(label)?.split_whitespace().next()?.parse().ok())
    };
    let measured: Vec<(f64, f64)> = figures("before:").zip(figures("after:")).collect();
    assert!(measured.len() == 3 && measured.iter().all(|(before, after)| after < before), "{log}");
}

#[tokio::test]
async fn ctrl_c_leaves_nothing_behind() {
    let demo = Demo::start(&["--stay"]);
    lab::wait_for_within(PATIENCE, "levee to start", async || {
        demo.process.assert_running();
        demo.process.log().contains("page at").then_some(())
    })
    .await;
    demo.process.signal(Signal::INT);
    demo.ended(130).await;
}
