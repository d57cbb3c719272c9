//! A real kube-apiserver.

mod user;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;
use tokio::sync::Semaphore;

pub use self::user::{Reply, User, Watch};
use crate::{Identity, Metrics, Output, Process, free_port, program, strings};

/// Each user's token is their name. `admin` is in `system:masters`, the others in `tenants`.
const USERS: [&str; 4] = ["admin", "alice", "bob", "carol"];

/// A start takes seconds of CPU, and an apiserver that is starved for a minute gives up.
static STARTING: Semaphore = Semaphore::const_new(2);

#[derive(Clone)]
pub struct ApiserverBuilder {
    etcd: String,
    version: String,
    service_range: String,
    flags: Vec<String>,
}

impl ApiserverBuilder {
    /// `1.17`, `1.30`, or `1.34` (the default).
    pub fn version(mut self, version: &str) -> Self {
        self.version = version.into();
        self
    }

    /// The default is 10.96.0.0/16.
    pub fn service_range(mut self, range: &str) -> Self {
        self.service_range = range.into();
        self
    }

    /// These come last, so they override the lab's own.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.flags.extend(strings(flags));
        self
    }

    pub fn etcd_tls(self, client: &Identity) -> Self {
        self.flags(client.flags(["--etcd-cafile", "--etcd-certfile", "--etcd-keyfile"]))
    }

    /// Starts it and waits until it is ready and has made the `kubernetes` Service.
    pub async fn start(self) -> Apiserver {
        let _turn = STARTING.acquire().await;
        let apiserver = self.spawn().await;
        apiserver.ready().await;
        apiserver
    }

    /// Starts it and waits for nothing.
    pub async fn spawn(self) -> Apiserver {
        let (dir, port) = (crate::scratch(), free_port());
        let file = |name: &str| dir.path().join(name).display().to_string();
        let key = file("sa.key");
        crate::run("openssl", ["ecparam", "-genkey", "-name", "prime256v1", "-noout", "-out", &key]).await.success();
        let group = |user| if user == "admin" { "system:masters" } else { "tenants" };
        let tokens = USERS.map(|user| format!("{user},{user},{user},{}\n", group(user))).concat();
        std::fs::write(file("tokens.csv"), tokens).expect("the token file");

        let mut command = Command::new(program(&format!("kube-apiserver-{}", self.version)));
        command.args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]);
        command.args(["--authorization-mode=AlwaysAllow", "--disable-admission-plugins=ServiceAccount"]);
        command.args([format!("--etcd-servers={}", self.etcd), format!("--secure-port={port}")]);
        command.args(["--cert-dir", &file("certs"), "--token-auth-file", &file("tokens.csv")]);
        command.args(["--service-account-key-file", &key, "--service-cluster-ip-range", &self.service_range]);
        if self.version == "1.17" {
            command.arg("--insecure-port=0");
        } else {
            command.arg("--service-account-issuer=https://kubernetes.default.svc");
            command.args(["--service-account-signing-key-file", &key]);
        }
        let process = Process::spawn(command.args(&self.flags), &dir.path().join("log"));
        let url = format!("https://127.0.0.1:{port}");
        Apiserver { process, admin: User::new(&url, "admin", "admin"), url, command, dir }
    }
}

pub struct Apiserver {
    pub process: Process,
    pub admin: User,
    pub url: String,
    command: Command,
    dir: TempDir,
}

impl Apiserver {
    /// `etcd` is the value of `--etcd-servers`: etcd's URL or levee's.
    pub fn builder(etcd: &str) -> ApiserverBuilder {
        let (version, service_range) = ("1.34".into(), "10.96.0.0/16".into());
        ApiserverBuilder { etcd: etcd.into(), version, service_range, flags: Vec::new() }
    }

    pub async fn start(etcd: &str) -> Self {
        Self::builder(etcd).start().await
    }

    /// `admin`, `alice`, `bob` or `carol`, on a connection of their own. The agent becomes the field manager.
    pub fn user(&self, name: &str, agent: &str) -> User {
        assert!(USERS.contains(&name), "the users are {USERS:?}");
        User::new(&self.url, name, agent)
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub async fn ready(&self) {
        crate::wait_for_within(crate::PATIENCE * 2, "kube-apiserver to be ready", async || {
            self.process.assert_running();
            for path in ["/readyz", "/api/v1/namespaces/default/services/kubernetes"] {
                self.admin.get(path).await.is_ok().then_some(())?;
            }
            Some(())
        })
        .await;
    }

    pub fn kill(&self) {
        self.process.kill();
    }

    /// Kills it and starts it on the same port, with `flags` after those it had.
    pub async fn restart(&mut self, flags: &[&str]) {
        self.kill();
        let _turn = STARTING.acquire().await;
        self.process = Process::spawn(self.command.args(flags), &self.dir.path().join("log"));
        self.ready().await;
    }

    pub async fn metrics(&self) -> Metrics {
        Metrics::parse(self.admin.get("/metrics").await.text)
    }

    /// Writes a kubeconfig for `user` and gives its path.
    pub fn kubeconfig(&self, user: &str) -> PathBuf {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": self.url, "insecure-skip-tls-verify": true}}],
            "users": [{"name": user, "user": {"token": user}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user}}],
        });
        let path = self.dir().join(format!("{user}.kubeconfig"));
        if !path.exists() {
            std::fs::write(&path, config.to_string()).expect("a kubeconfig");
        }
        path
    }

    pub async fn kubectl(&self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Output {
        let config = format!("--kubeconfig={}", self.kubeconfig("admin").display());
        let cache = format!("--cache-dir={}/kubectl", self.dir().display());
        crate::run(program("kubectl"), [config, cache].into_iter().chain(strings(args))).await
    }

    /// Defines a namespaced `v1` kind that keeps any fields, and gives its collection's path in `default`.
    pub async fn create_crd(&self, group: &str, plural: &str, kind: &str) -> String {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group, "scope": "Namespaced", "names": {"plural": plural, "kind": kind},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        });
        self.admin.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition).await.ok();
        let path = format!("/apis/{group}/v1/namespaces/default/{plural}");
        crate::wait_until("the custom resource to be served", async || self.admin.get(&path).await.is_ok()).await;
        path
    }
}
