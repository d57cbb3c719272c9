//! The control plane that the demo plays on, and how it tells what happens.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Instant;

use lab::{Apiserver, Etcd, Levee};
use serde_json::Value;
use tempfile::TempDir;

pub const FIRST_RANGE: &str = "10.152.183.0/24";

pub const SECOND_RANGE: &str = "192.152.183.0/24";

/// One for each apiserver. The first levee reads both, so that it can name every user.
const LOGS: [&str; 2] = ["apiserver-1.log", "apiserver-2.log"];
const POLICY: &str = "policy.yaml";
const AUDIT_POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
";

/// Fields drop in this order, so nothing outlives what it talks to.
pub struct Stage {
    pub apiserver: Apiserver,
    pub levee: Levee,
    pub etcd: Etcd,
    pub binary: PathBuf,
    files: TempDir,
}

impl Stage {
    pub async fn start() -> Self {
        chapter("A real control plane on loopback", "kube-apiserver -> levee -> etcd");
        let this = std::env::current_exe().expect("the demo's own path");
        let binary = this.ancestors().nth(2).expect("examples/ is beside the binary").join("levee");
        let files = lab::scratch();
        std::fs::write(files.path().join(POLICY), AUDIT_POLICY).expect("the audit policy");
        let logs = LOGS.map(|name| format!("--apiserver-audit-log={}", files.path().join(name).display()));

        let etcd = Etcd::start().await;
        say(format!("  etcd            {}  (pid {})", etcd.url(), etcd.process.pid()));
        let levee = Levee::serve(&binary, &etcd.url()).config("").flags(logs).start().await;
        say(format!(
            "  levee           {}  (pid {}), page at http://{}/",
            levee.url(),
            levee.process.pid(),
            levee.admin
        ));
        let auditing = audit_flags(&files, LOGS[0]);
        let apiserver = Apiserver::builder(&levee.url()).service_range(FIRST_RANGE).flags(auditing).start().await;
        say(format!("  kube-apiserver  {}  (pid {})", apiserver.url, apiserver.process.pid()));
        Self { apiserver, levee, etcd, binary, files }
    }

    /// Starts another apiserver on the same etcd, behind a levee of its own.
    pub async fn second_node(&self) -> (Apiserver, Levee) {
        chapter(
            "A second control-plane node joins",
            "Each levee learns of the other's commits from its own apiserver's watches.",
        );
        let levee = Levee::serve(&self.binary, &self.etcd.url()).config("").start().await;
        say(format!("  levee           {}  (pid {})", levee.url(), levee.process.pid()));
        let apiserver = Apiserver::builder(&levee.url())
            .service_range(SECOND_RANGE)
            .flags(audit_flags(&self.files, LOGS[1]))
            .start()
            .await;
        say(format!("  kube-apiserver  {}  (pid {})", apiserver.url, apiserver.process.pid()));
        (apiserver, levee)
    }

    /// Runs a levee command and shows what it prints.
    pub async fn show(&self, arguments: &[&str]) {
        self.show_part(arguments, |_| true).await;
    }

    /// Shows only the paragraphs that `wanted` picks.
    pub async fn show_part(&self, arguments: &[&str], mut wanted: impl FnMut(&str) -> bool) {
        let output = self.levee.cli(arguments).await.success();
        say(format!("\n  $ levee {}", arguments.join(" ")));
        let paragraphs: Vec<_> = output.split("\n\n").filter(|paragraph| wanted(paragraph)).collect();
        paragraphs.join("\n\n").lines().for_each(|line| say(format!("  {line}").trim_end()));
    }

    /// Waits for an open finding of this kind that `fits`.
    pub async fn finding(&self, kind: &str, fits: impl Fn(&Value) -> bool) -> Value {
        let start = Instant::now();
        say(format!("  waiting for levee to find {kind}..."));
        let finding = lab::wait_for(kind, async || {
            let reply = self.levee.api("/api/v1/findings").await;
            reply["findings"].as_array()?.iter().find(|finding| finding["kind"] == kind && fits(finding)).cloned()
        })
        .await;
        say(format!("  waited {} s", start.elapsed().as_secs()));
        finding
    }

    /// Shows what `levee findings` says of one kind, with the rule that follows it.
    pub async fn show_finding(&self, kind: &str) {
        let mut within = false;
        self.show_part(&["findings"], |paragraph| {
            within = paragraph.starts_with(kind) || (within && paragraph.starts_with(' '));
            within
        })
        .await;
    }

    /// Rewrites the configuration, and waits until the API's account of the limits shows it.
    pub async fn configure(&self, toml: &str, in_force: impl Fn(&Value) -> bool) {
        self.levee.write_config(toml);
        lab::wait_until("levee to reload", async || in_force(&self.levee.api("/api/v1/limits").await)).await;
    }
}

fn audit_flags(files: &TempDir, log: &str) -> [String; 4] {
    let [policy, log] = [POLICY, log].map(|name| files.path().join(name).display().to_string());
    [
        format!("--audit-policy-file={policy}"),
        format!("--audit-log-path={log}"),
        "--audit-log-maxsize=20".into(),
        "--audit-log-maxbackup=1".into(),
    ]
}

/// A reader who has gone away, as `head` does, is no reason to stop without tidying up.
pub fn say(text: impl Display) {
    _ = writeln!(io::stdout(), "{text}");
}

pub fn chapter(title: &str, story: &str) {
    let bold = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    say(if bold { format!("\n\x1b[1m== {title}\x1b[0m") } else { format!("\n== {title}") });
    story.lines().for_each(|line| say(format!("  {line}")));
}
