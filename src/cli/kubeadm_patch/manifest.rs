//! What a kube-apiserver's static pod manifest says about etcd, and whether levee can go beside it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::config::address::Endpoint;
use crate::config::text;

/// The main sidecar's container. The others' names, and those of their volumes, begin with it.
pub(super) const NAME: &str = "levee";
/// In the pod, this holds a socket for each etcd cluster.
pub(super) const SOCKET_FOLDER: &str = "/run/levee";
/// With any of these set, the apiserver speaks TLS to the socket and never becomes ready.
pub(super) const TLS_FLAGS: [&str; 3] = ["etcd-cafile", "etcd-certfile", "etcd-keyfile"];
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
    #[error("it is already patched; give --update to write the patch anew")]
    AlreadyPatched,
    #[error("it has no sidecar as `levee kubeadm-patch` writes them")]
    NotPatched,
    #[error("Kubernetes {0} has no native sidecars, which need {OLDEST} or later; use `levee watch` instead")]
    TooOld(Version),
    #[error("the image {0:?} has no version tag; give --kubernetes-version")]
    UnknownVersion(String),
    #[error("the apiserver has no --etcd-servers")]
    NoServers,
    #[error("{0:?} is not an etcd server that levee can use: {1}")]
    BadServer(String, String),
    #[error("--etcd-servers-overrides has {0:?}; expected group/resource#server;server")]
    Override(String),
    #[error(
        "the egress selector in {0} has an entry for etcd, so the apiserver dials only TCP and cannot reach levee's \
         Unix socket; remove that entry if its protocol is Direct, or else use `levee watch`"
    )]
    EtcdEgress(String),
    #[error("cannot tell whether the egress selector in {0} has an entry for etcd: {1}; run this on the node, as root")]
    UnknownEgress(String, String),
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

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EgressSelector {
    egress_selections: Option<Vec<EgressSelection>>,
}

#[derive(Deserialize)]
struct EgressSelection {
    name: String,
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
    /// The members of each etcd cluster, the main one first. Each gets a sidecar.
    pub(super) clusters: Vec<Vec<Endpoint>>,
}

impl Manifest {
    pub(crate) fn parse(yaml: &str, version: Option<Version>) -> Result<Self, Refusal> {
        let Pod { kind, spec } = from_yaml(yaml)?;
        if kind != "Pod" {
            return Err(Refusal::NotAPod(format!("its kind is {kind:?}")));
        }
        let mut containers = spec.containers.iter().cloned().enumerate();
        let (apiserver_index, apiserver) =
            containers.find(|(_, c)| c.name == "kube-apiserver").ok_or(Refusal::NoApiserver)?;
        let flags = flags("command", &apiserver.command).chain(flags("args", &apiserver.args)).collect();
        let mut manifest = Self { spec, apiserver, apiserver_index, flags, clusters: Vec::new() };

        let has_levee = manifest.spec.containers.iter().chain(&manifest.spec.init_containers).any(|c| c.name == NAME);
        if has_levee || manifest.list("etcd-servers").any(|server| server == socket(0)) {
            return Err(Refusal::AlreadyPatched);
        }
        let image = &manifest.apiserver.image;
        let version = tagged_version(image).or(version).ok_or_else(|| Refusal::UnknownVersion(image.clone()))?;
        if version < OLDEST {
            return Err(Refusal::TooOld(version));
        }
        let mut clusters = vec![endpoints(manifest.list("etcd-servers"))?];
        if clusters.iter().any(Vec::is_empty) {
            return Err(Refusal::NoServers);
        }
        for entry in manifest.list("etcd-servers-overrides") {
            let (_, servers) = parse_override(entry)?;
            if cluster_of(&clusters, &servers).is_none() {
                clusters.push(servers);
            }
        }
        manifest.clusters = clusters;
        Ok(manifest)
    }

    /// An entry of `--etcd-servers-overrides`, with its cluster's socket in place of its servers.
    pub(super) fn route(&self, entry: &str) -> Result<String, Refusal> {
        let (resource, servers) = parse_override(entry)?;
        let cluster = cluster_of(&self.clusters, &servers).ok_or_else(|| Refusal::Override(entry.into()))?;
        Ok(format!("{resource}#{}", socket(cluster)))
    }

    /// Reads the apiserver's egress selector from this machine, if it has one.
    pub(super) fn check_egress(&self) -> Result<(), Refusal> {
        let Some(file) = self.value("egress-selector-config-file") else { return Ok(()) };
        let unknown = |file: &Path, why: String| Refusal::UnknownEgress(file.display().to_string(), why);
        let file = Path::new(file);
        let file = self.on_host(file).ok_or_else(|| unknown(file, "it is in no hostPath volume".into()))?;
        let yaml = text::read(&file).map_err(|error| unknown(&file, error.to_string()))?;
        let selector: EgressSelector =
            from_yaml(&yaml).map_err(|_| unknown(&file, "it is not an EgressSelectorConfiguration".into()))?;
        match selector.egress_selections.iter().flatten().any(|entry| entry.name.eq_ignore_ascii_case("etcd")) {
            true => Err(Refusal::EtcdEgress(file.display().to_string())),
            false => Ok(()),
        }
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

pub(super) fn from_yaml<T: DeserializeOwned>(yaml: &str) -> Result<T, Refusal> {
    // Without snippets, an error quotes none of the manifest's lines.
    let budget = serde_saphyr::budget! { max_depth: MAX_DEPTH };
    let options = serde_saphyr::options! { budget: budget, with_snippet: false };
    serde_saphyr::from_str_with_options(yaml, options).map_err(|error| {
        if error.budget_breach().is_some() { Refusal::TooComplex } else { Refusal::NotAPod(error.to_string()) }
    })
}

/// The apiserver's manifest that `kubeadm upgrade --dry-run` printed, if `output` is from that command.
pub(super) fn in_dry_run(output: &str) -> Option<String> {
    let mut lines = output.lines();
    lines.find(|line| line.starts_with("[dryrun] Would write file") && line.contains("/kube-apiserver.yaml"))?;
    // Older releases indent it with a tab.
    let yaml = lines.take_while(|line| !line.starts_with('[')).map(|line| line.strip_prefix('\t').unwrap_or(line));
    Some(yaml.collect::<Vec<_>>().join("\n"))
}

/// What tells the names of a cluster's sidecar and files from those of the main one.
pub(super) fn suffix(cluster: usize) -> String {
    if cluster == 0 { String::new() } else { format!("-{}", cluster + 1) }
}

pub(super) fn socket(cluster: usize) -> String {
    format!("unix://{SOCKET_FOLDER}/etcd{}.sock", suffix(cluster))
}

fn endpoints<'a>(servers: impl Iterator<Item = &'a str>) -> Result<Vec<Endpoint>, Refusal> {
    servers.map(|server| server.parse().map_err(|error| Refusal::BadServer(server.into(), error))).collect()
}

fn parse_override(entry: &str) -> Result<(&str, Vec<Endpoint>), Refusal> {
    let parts = entry.split_once('#').filter(|(resource, _)| resource.matches('/').count() == 1);
    let (resource, servers) = parts.ok_or_else(|| Refusal::Override(entry.into()))?;
    Ok((resource, endpoints(servers.split(';'))?))
}

fn cluster_of(clusters: &[Vec<Endpoint>], servers: &[Endpoint]) -> Option<usize> {
    clusters.iter().position(|members| servers.iter().all(|server| members.contains(server)))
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
