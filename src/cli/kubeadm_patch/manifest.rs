//! What a kube-apiserver's static pod manifest says about etcd, and whether levee can go beside it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::Deserialize;

use crate::config::address::Endpoint;

/// The sidecar's container.
pub(super) const NAME: &str = "levee";
pub(super) const SOCKET: &str = "unix:///run/levee/etcd.sock";
/// A Pod that has been through the API, with its managed fields, is under half as deep.
const MAX_DEPTH: usize = 32;
/// The first release with native sidecars switched on.
const OLDEST: Version = Version(1, 29);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("it is not a Pod manifest: {0}")]
    NotAPod(String),
    #[error("it is past the limit of {MAX_DEPTH} levels, or its aliases make it too large")]
    TooComplex,
    #[error("it has no container named kube-apiserver")]
    NoApiserver,
    #[error("it is already patched; start from the manifest that you saved, or roll back first")]
    AlreadyPatched,
    #[error("Kubernetes {0} has no native sidecars, which need {OLDEST} or later; use `levee watch` instead")]
    TooOld(Version),
    #[error("the image {0:?} has no version tag; give --kubernetes-version")]
    UnknownVersion(String),
    #[error("the apiserver has no --etcd-servers")]
    NoServers,
    #[error("{0:?} is not an etcd server that levee can use: {1}")]
    BadServer(String, String),
    #[error(
        "--etcd-servers-overrides has {0:?}, which levee cannot route: one sidecar reaches one etcd cluster, and the \
         apiserver must give up the TLS flags that all of its etcd clusters share; use `levee watch` instead"
    )]
    Override(String),
    #[error("the apiserver reads {0} from no hostPath volume, so the sidecar cannot mount it")]
    NotOnHost(String),
    #[error("the sidecar would mount {0}, which holds the control plane's keys; keep --config in a folder of its own")]
    ExposesKeys(String),
    #[error("port {0} would be used twice on this node; change --metrics or --admin")]
    PortTaken(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(u32, u32);

impl FromStr for Version {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut numbers = text.strip_prefix('v').unwrap_or(text).split(['.', '-', '_', '+']).map(str::parse);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major)), Some(Ok(minor))) => Ok(Self(major, minor)),
            _ => Err("expected a version such as 1.34"),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[derive(Deserialize)]
#[serde(expecting = "a Pod")]
struct Pod {
    kind: String,
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    containers: Vec<Container>,
    pub(super) init_containers: Vec<Container>,
    pub(super) volumes: Vec<Volume>,
    pub(super) host_network: bool,
    security_context: Security,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    name: String,
    image: String,
    command: Vec<String>,
    args: Vec<String>,
    pub(super) volume_mounts: Vec<Mount>,
    security_context: Security,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Mount {
    name: String,
    mount_path: PathBuf,
    sub_path: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Volume {
    name: String,
    host_path: Option<HostPath>,
}

#[derive(Deserialize)]
struct HostPath {
    path: PathBuf,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Security {
    run_as_user: Option<u32>,
}

/// One use of a flag: `--name=value` is one word, and `--name value` two.
pub(super) struct Flag {
    pub(super) name: String,
    pub(super) value: String,
    /// `command` or `args`.
    pub(super) list: &'static str,
    pub(super) index: usize,
    pub(super) words: Vec<String>,
}

pub(crate) struct Manifest {
    pub(super) spec: Spec,
    pub(super) apiserver: Container,
    pub(super) apiserver_index: usize,
    /// In the order given.
    pub(super) flags: Vec<Flag>,
    pub(super) servers: Vec<Endpoint>,
}

impl Manifest {
    pub(crate) fn parse(yaml: &str, version: Option<Version>) -> Result<Self, Refusal> {
        // Without snippets, an error quotes none of the manifest's lines.
        let budget = serde_saphyr::budget! { max_depth: MAX_DEPTH };
        let options = serde_saphyr::options! { budget: budget, with_snippet: false };
        let Pod { kind, spec } = serde_saphyr::from_str_with_options(yaml, options).map_err(|error| {
            if error.budget_breach().is_some() { Refusal::TooComplex } else { Refusal::NotAPod(error.to_string()) }
        })?;
        if kind != "Pod" {
            return Err(Refusal::NotAPod(format!("its kind is {kind:?}")));
        }
        let mut containers = spec.containers.iter().cloned().enumerate();
        let (apiserver_index, apiserver) =
            containers.find(|(_, c)| c.name == "kube-apiserver").ok_or(Refusal::NoApiserver)?;
        let flags = flags("command", &apiserver.command).chain(flags("args", &apiserver.args)).collect();
        let mut manifest = Self { spec, apiserver, apiserver_index, flags, servers: Vec::new() };

        let has_levee = manifest.spec.containers.iter().chain(&manifest.spec.init_containers).any(|c| c.name == NAME);
        if has_levee || manifest.list("etcd-servers").any(|server| server == SOCKET) {
            return Err(Refusal::AlreadyPatched);
        }
        let image = &manifest.apiserver.image;
        let version = tagged_version(image).or(version).ok_or_else(|| Refusal::UnknownVersion(image.clone()))?;
        if version < OLDEST {
            return Err(Refusal::TooOld(version));
        }
        let parse = |server: &str| server.parse().map_err(|error| Refusal::BadServer(server.into(), error));
        manifest.servers = manifest.list("etcd-servers").map(parse).collect::<Result<_, _>>()?;
        if manifest.servers.is_empty() { Err(Refusal::NoServers) } else { Ok(manifest) }
    }

    /// Of a flag that is given twice, the last counts.
    pub(super) fn value(&self, name: &str) -> Option<&str> {
        self.flags
            .iter()
            .rfind(|flag| flag.name == name)
            .map(|flag| flag.value.as_str())
            .filter(|value| !value.is_empty())
    }

    /// A flag that is a list adds to it each time that it is given.
    pub(super) fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        let uses = self.flags.iter().filter(move |flag| flag.name == name);
        uses.flat_map(|flag| flag.value.split(',')).filter(|item| !item.is_empty())
    }

    /// Where a path in the apiserver's container is on the node.
    pub(super) fn on_host(&self, path: &Path) -> Option<PathBuf> {
        let mounts = self.apiserver.volume_mounts.iter().filter(|mount| path.starts_with(&mount.mount_path));
        let mount = mounts.max_by_key(|mount| mount.mount_path.as_os_str().len())?;
        let volume = self.spec.volumes.iter().find(|volume| volume.name == mount.name)?.host_path.as_ref()?;
        Some(volume.path.iter().chain(&mount.sub_path).chain(path.strip_prefix(&mount.mount_path).ok()?).collect())
    }

    /// The sidecar runs as the apiserver does, so that it can read the same key and share a private socket.
    pub(super) fn user(&self) -> u32 {
        self.apiserver.security_context.run_as_user.or(self.spec.security_context.run_as_user).unwrap_or(0)
    }
}

fn flags(list: &'static str, words: &[String]) -> impl Iterator<Item = Flag> {
    words.iter().enumerate().filter_map(move |(index, word)| {
        let flag = word.strip_prefix("--")?;
        let (name, value, length) = match (flag.split_once('='), words.get(index + 1)) {
            (Some((name, value)), _) => (name, value, 1),
            (None, Some(next)) if !next.starts_with("--") => (flag, next.as_str(), 2),
            (None, _) => (flag, "", 1),
        };
        // The apiserver reads `_` in a flag's name as `-`.
        let words = words.get(index..index + length)?.to_vec();
        Some(Flag { name: name.replace('_', "-"), value: value.into(), list, index, words })
    })
}

fn tagged_version(image: &str) -> Option<Version> {
    image.split('@').next()?.rsplit('/').next()?.split_once(':')?.1.parse().ok()
}
