//! The levee binary, run as an operator would.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use rustix::process::{Pid, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::TempDir;

use crate::process::append;
use crate::{Metrics, Output, Pki, Process, Signal, free_port, strings};

/// Free ports and an audit file are given in `LEVEE_*` variables, so that any flag overrides them.
pub struct LeveeBuilder {
    command: Command,
    config: Option<String>,
    listen: String,
    tls: bool,
    admin: String,
    dir: TempDir,
}

impl LeveeBuilder {
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.command.args(strings(flags));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn default_threads(mut self) -> Self {
        self.command.env_remove("LEVEE_THREADS");
        self
    }

    /// The text of the configuration file.
    pub fn config(mut self, toml: &str) -> Self {
        self.config = Some(toml.into());
        self
    }

    pub fn audit_all(self) -> Self {
        self.flags(["--audit-level=all"])
    }

    pub fn unix_socket(mut self) -> Self {
        self.listen = format!("unix://{}/etcd.sock", self.dir.path().display());
        self
    }

    /// Mutual TLS towards etcd.
    pub fn etcd_tls(self, pki: &Pki) -> Self {
        self.flags(pki.client().flags(["--etcd-cafile", "--etcd-certfile", "--etcd-keyfile"]))
    }

    /// Mutual TLS towards clients.
    pub fn listen_tls(mut self, server: &crate::Identity) -> Self {
        self.tls = true;
        self.flags(server.flags(["--trusted-ca-file", "--cert-file", "--key-file"]))
    }

    /// Starts it and waits until `/readyz` is 200.
    pub async fn start(self) -> Levee {
        let levee = self.spawn();
        levee.ready().await;
        levee
    }

    /// Starts it and waits for nothing.
    pub fn spawn(self) -> Levee {
        let Self { mut command, config, listen, tls, admin, dir } = self;
        command.env("LEVEE_LISTEN", &listen).env("LEVEE_ADMIN", &admin);
        command.env("LEVEE_AUDIT_LOG", dir.path().join("audit.jsonl")).stdout(append(&dir.path().join("stdout")));
        if let Some(config) = config {
            let path = dir.path().join("levee.toml");
            std::fs::write(&path, config).expect("the configuration");
            command.arg("--config").arg(path);
        }
        let process = Process::spawn_with_stdout(&mut command, &dir.path().join("log"));
        Levee { process, listen, admin, tls, command, http: crate::http(), dir }
    }
}

pub struct Levee {
    pub process: Process,
    /// `host:port` or `unix:///path`.
    pub listen: String,
    /// `host:port`.
    pub admin: String,
    tls: bool,
    command: Command,
    http: reqwest::Client,
    dir: TempDir,
}

impl Levee {
    /// `levee serve`. In a test, `binary` is `env!("CARGO_BIN_EXE_levee")`.
    pub fn serve(binary: impl AsRef<Path>, etcd: &str) -> LeveeBuilder {
        // On two cores the default is one thread, which would leave the sharing between threads untested.
        Self::builder(binary.as_ref(), "serve", etcd).env("LEVEE_THREADS", "2")
    }

    /// `levee watch`.
    pub fn watch(binary: impl AsRef<Path>, etcd: &str) -> LeveeBuilder {
        Self::builder(binary.as_ref(), "watch", etcd)
    }

    fn builder(binary: &Path, subcommand: &str, etcd: &str) -> LeveeBuilder {
        let mut command = Command::new(binary);
        command.args([subcommand, "--etcd", etcd]);
        let [listen, admin] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        LeveeBuilder { command, config: None, listen, tls: false, admin, dir: crate::scratch() }
    }

    /// What an etcd client connects to.
    pub fn url(&self) -> String {
        match (self.listen.strip_prefix("unix://"), if self.tls { "s" } else { "" }) {
            (Some(path), secure) => format!("unix{secure}://{path}"),
            (None, secure) => format!("http{secure}://{}", self.listen),
        }
    }

    pub async fn client(&self) -> etcd_client::Client {
        crate::connect(&self.url()).await
    }

    /// Holds `log`, `stdout`, `audit.jsonl` and `levee.toml`.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn audit_path(&self) -> PathBuf {
        self.dir().join("audit.jsonl")
    }

    /// Standard error so far, over all restarts.
    pub fn log(&self) -> String {
        self.process.log()
    }

    #[track_caller]
    pub fn assert_no_error_logged(&self) {
        let log = self.log();
        assert!(!log.contains("ERROR"), "{log}");
    }

    /// The whole lines of the audit log so far.
    pub fn audit(&self) -> Vec<Value> {
        let bytes = std::fs::read(self.audit_path()).unwrap_or_default();
        let lines = bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
        let parse = |line| {
            serde_json::from_slice(line).unwrap_or_else(|error| panic!("{error}: {}", String::from_utf8_lossy(line)))
        };
        lines.map(parse).collect()
    }

    /// The audit log's `write` records for `key`.
    pub fn audited_writes(&self, key: &str) -> Vec<Value> {
        self.audit().into_iter().filter(|record| record["type"] == "write" && record["key"] == key).collect()
    }

    /// The status and body of a path on the admin port, or `None` if nothing answers.
    pub async fn get(&self, path: &str) -> Option<(u16, String)> {
        crate::get_with(&self.http, &format!("http://{}{path}", self.admin)).await
    }

    /// The JSON at a path such as `/api/v1/findings`, which must answer 200.
    pub async fn api(&self, path: &str) -> Value {
        serde_json::from_str(&self.get_ok(path).await).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub async fn metrics(&self) -> Metrics {
        Metrics::parse(self.get_ok("/metrics").await)
    }

    /// Runs a command such as `top` against this levee.
    pub async fn cli(&self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Output {
        crate::run(self.command.get_program(), strings(args).chain(strings(["--admin", &self.admin]))).await
    }

    /// Replaces the configuration file at once, as an editor or the kubelet does.
    pub fn write_config(&self, toml: &str) {
        let draft = self.dir().join("levee.toml.new");
        std::fs::write(&draft, toml).expect("the configuration");
        std::fs::rename(draft, self.dir().join("levee.toml")).expect("the configuration");
    }

    pub async fn is_ready(&self) -> bool {
        self.process.assert_running();
        matches!(self.get("/readyz").await, Some((200, _)))
    }

    pub async fn ready(&self) {
        crate::wait_until("levee to be ready", async || self.is_ready().await).await;
    }

    pub async fn logged(&self, text: &str) {
        crate::wait_until(&format!("levee to log {text:?}"), async || self.log().contains(text)).await;
    }

    /// The process that does the work, unless levee is between two. [`Self::process`] is its supervisor.
    pub fn worker(&self) -> Option<Pid> {
        let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.process.pid())).ok()?;
        Pid::from_raw(children.split_whitespace().last()?.parse().ok()?)
    }

    pub fn signal_worker(&self, signal: Signal) {
        kill_process(self.worker().expect("a worker"), signal).expect("a signal to our own levee");
    }

    /// Signals both processes, as a terminal or systemd does.
    pub fn signal_all(&self, signal: Signal) {
        self.process.assert_running();
        let group = Pid::from_raw(self.process.pid() as i32).expect("a child's id is positive");
        kill_process_group(group, signal).expect("a signal to our own levee");
    }

    /// Sends SIGTERM and waits. The audit log is complete afterwards.
    pub async fn stop(&self) -> ExitStatus {
        self.process.signal(Signal::TERM);
        self.process.exited().await
    }

    /// Kills it if it runs, starts it on the same ports and files, and waits until it is ready.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn_with_stdout(&mut self.command, &self.dir.path().join("log"));
        self.ready().await;
    }

    async fn get_ok(&self, path: &str) -> String {
        match self.get(path).await {
            Some((200, body)) => body,
            other => panic!("GET {path}: {other:?}"),
        }
    }
}
