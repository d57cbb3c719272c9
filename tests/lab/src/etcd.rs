//! A real etcd: one member, or several.

use std::path::{Path, PathBuf};
use std::process::Command;

use futures_util::future::join_all;
use tempfile::TempDir;

use crate::grpc::Connection;
use crate::proto::{Message, put};
use crate::{Identity, Metrics, Output, Pki, Process, Signal, free_port, program, strings};

#[derive(Clone)]
pub struct EtcdBuilder {
    version: String,
    flags: Vec<String>,
    /// The server's identity and a client's.
    tls: Option<(Identity, Identity)>,
    port: Option<u16>,
    fsync: bool,
}

impl EtcdBuilder {
    /// `3.4`, or `3.5` (the default).
    pub fn version(mut self, version: &str) -> Self {
        self.version = version.into();
        self
    }

    pub fn flags(mut self, flags: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.flags.extend(strings(flags));
        self
    }

    /// Serves clients with mutual TLS.
    pub fn tls(mut self, pki: &Pki) -> Self {
        self.tls = Some((pki.server(), pki.client()));
        self
    }

    /// The client port of a single member, for a levee that starts first.
    pub fn port(mut self, port: u16) -> Self {
        self.port = Some(port);
        self
    }

    /// Waits for the disk as in production. Tests do not, since they kill processes and never the machine.
    pub fn fsync(mut self) -> Self {
        self.fsync = true;
        self
    }

    pub async fn start(self) -> Etcd {
        self.cluster(1).await.remove(0)
    }

    /// One member, without the wait for `/health`, which some flags take off the client port.
    pub fn spawn_alone(self) -> Etcd {
        self.spawn_members(1).remove(0)
    }

    pub async fn cluster(self, size: usize) -> Vec<Etcd> {
        let members = self.spawn_members(size);
        join_all(members.iter().map(Etcd::healthy)).await;
        members
    }

    fn spawn_members(self, size: usize) -> Vec<Etcd> {
        let peers: Vec<_> = (0..size).map(|_| format!("http://127.0.0.1:{}", free_port())).collect();
        let all: Vec<_> = peers.iter().enumerate().map(|(index, peer)| format!("m{index}={peer}")).collect();
        let member = |(index, peer): (usize, &String)| {
            let membership = vec![
                format!("--name=m{index}"),
                format!("--initial-advertise-peer-urls={peer}"),
                format!("--initial-cluster={}", all.join(",")),
            ];
            self.spawn(peer, membership)
        };
        peers.iter().enumerate().map(member).collect()
    }

    pub(crate) fn spawn(&self, peer: &str, membership: Vec<String>) -> Etcd {
        let (dir, port) = (crate::scratch(), self.port.unwrap_or_else(free_port));
        let url = format!("http{}://127.0.0.1:{port}", if self.tls.is_some() { "s" } else { "" });
        let mut command = Command::new(program(&format!("etcd-{}", self.version)));
        command.arg("--data-dir").arg(dir.path().join("data")).args(&membership).args(["--listen-peer-urls", peer]);
        command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
        if !self.fsync {
            command.arg("--unsafe-no-fsync");
        }
        if let Some((server, _)) = &self.tls {
            command.arg("--client-cert-auth").args(server.flags(["--trusted-ca-file", "--cert-file", "--key-file"]));
        }
        let process = Process::spawn(command.args(&self.flags), &dir.path().join("log"));
        let client = self.tls.as_ref().map(|(_, client)| client.clone());
        let http = client.as_ref().map_or_else(crate::http, Identity::https);
        Etcd { process, port, url, version: self.version.clone(), command, membership, client, http, dir }
    }
}

pub struct Etcd {
    pub process: Process,
    pub port: u16,
    url: String,
    version: String,
    command: Command,
    membership: Vec<String>,
    client: Option<Identity>,
    http: reqwest::Client,
    dir: TempDir,
}

impl Etcd {
    pub fn builder() -> EtcdBuilder {
        EtcdBuilder { version: "3.5".into(), flags: Vec::new(), tls: None, port: None, fsync: false }
    }

    /// One member of etcd 3.5, in plaintext.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// The value of `--etcd` for a cluster.
    pub fn urls(members: &[Self]) -> String {
        members.iter().map(Self::url).collect::<Vec<_>>().join(",")
    }

    pub async fn client(&self) -> etcd_client::Client {
        crate::connect(&self.url).await
    }

    pub async fn etcdctl(&self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Output {
        let mut all = vec![format!("--endpoints={}", self.url), "--command-timeout=60s".into()];
        all.extend(self.client.iter().flat_map(|client| client.flags(["--cacert", "--cert", "--key"])));
        crate::run(program(&format!("etcdctl-{}", self.version)), all.into_iter().chain(strings(args))).await
    }

    pub async fn revision(&self) -> i64 {
        let reply = self.etcdctl(["get", "no such key", "--write-out=json"]).await.success();
        let reply: serde_json::Value = serde_json::from_str(&reply).expect("etcdctl's JSON");
        reply["header"]["revision"].as_i64().expect("a revision")
    }

    pub async fn metrics(&self) -> Metrics {
        Metrics::parse(self.get("/metrics").await.expect("etcd's metrics").1)
    }

    /// Waits until the member has a leader and no alarm.
    pub async fn healthy(&self) {
        crate::wait_until("etcd to be healthy", async || {
            self.process.assert_running();
            matches!(self.get("/health").await, Some((200, _)))
        })
        .await;
    }

    pub fn kill(&self) {
        self.process.kill();
    }

    /// SIGTERM, on which etcd sends GOAWAY.
    pub async fn stop(&self) {
        self.process.signal(Signal::TERM);
        self.process.exited().await;
    }

    pub fn freeze(&self) {
        self.process.freeze();
    }

    pub fn thaw(&self) {
        self.process.signal(Signal::CONT);
    }

    /// Kills it if it runs, starts it on the same data and ports, and waits until it is healthy.
    pub async fn restart(&mut self) {
        self.respawn();
        self.healthy().await;
    }

    /// [`Etcd::restart`] without the wait, for a member that will not find a quorum yet.
    pub fn respawn(&mut self) {
        self.kill();
        self.process = Process::spawn(&mut self.command, &self.dir.path().join("log"));
    }

    /// Begins a defragmentation that ends only once the result is awaited. It waits for an unfinished snapshot, which
    /// stands in for a database of gigabytes.
    pub async fn hold_defragmentation(&self) -> impl Future<Output = ()> + use<> {
        let connection = Connection::open(&self.url).await;
        for _ in 0..4 {
            let bulk = put("bulk", vec![1; 1 << 20]);
            crate::wait_until("a write", async || connection.call("KV/Put", &bulk).await.is_ok()).await;
        }
        let mut snapshot = connection.begin("Maintenance/Snapshot", &Message::new()).await;
        snapshot.next().await.expect("a snapshot");
        let defragmentation = connection.begin("Maintenance/Defragment", &Message::new()).await;
        async move {
            snapshot.finish().await;
            defragmentation.finish().await.ok();
        }
    }

    pub async fn snapshot(&self) -> PathBuf {
        let path = self.dir.path().join(format!("snapshot-{}", fastrand::u32(..)));
        self.etcdctl(["snapshot", "save", &path.to_string_lossy()]).await.success();
        path
    }

    /// Restarts a single member from `snapshot`. Another `token` than `etcd-cluster` gives another cluster ID.
    pub async fn restore(&mut self, snapshot: &Path, token: &str) {
        self.restore_with(snapshot, &[&format!("--initial-cluster-token={token}")]).await;
    }

    pub async fn restore_with(&mut self, snapshot: &Path, flags: &[&str]) {
        self.kill();
        let data = self.dir.path().join("data");
        std::fs::remove_dir_all(&data).expect("etcd's data");
        let mut args: Vec<_> = strings(["snapshot", "restore", &snapshot.to_string_lossy()]).collect();
        args.extend(strings(flags).chain([format!("--data-dir={}", data.display())]));
        crate::run(program("etcdutl"), args.iter().chain(&self.membership)).await.success();
        self.restart().await;
    }

    async fn get(&self, path: &str) -> Option<(u16, String)> {
        crate::get_with(&self.http, &format!("{}{path}", self.url)).await
    }
}
