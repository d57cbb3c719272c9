//! One JSON patch holds both the sidecar and the flag that points at it, so that neither is ever applied alone.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::args::Args;
use super::manifest::{Manifest, NAME, Refusal, SOCKET_FOLDER, TLS_FLAGS, socket, suffix};
use crate::config::address::{Address, Endpoint, HostPort};
use crate::config::admin;
use crate::model::Source;

/// On the node, so that the log outlives the pod.
const LOG_FOLDER: &str = "/var/log/levee";
/// The chart's PodMonitor scrapes the port of this name.
const METRICS_PORT_NAME: &str = "levee-metrics";
const METRICS_PORT: u16 = 23792;

pub(super) const HEADER: &str = "\
# Written by `levee kubeadm-patch` for one node's manifest. If a test below fails, the apiserver's flags
# have changed: delete this file, and give the output of `kubeadm upgrade --dry-run` to `levee kubeadm-patch`.
";

pub(super) struct Patch {
    pub(super) operations: Vec<Value>,
    /// Of each sidecar, the main one first.
    pub(super) metrics: Vec<HostPort>,
    pub(super) admin: HostPort,
    pub(super) user: u32,
    /// The apiserver's audit log, if the sidecar follows it.
    pub(super) audit_log: Option<String>,
}

/// Something of the node's that the sidecar may read.
struct HostMount {
    name: String,
    path: PathBuf,
    on_host: PathBuf,
    /// A hostPath's `type`.
    kind: &'static str,
}

pub(super) fn build(manifest: &Manifest, args: &Args) -> Result<Patch, Refusal> {
    let (metrics, admin) = addresses(manifest, args)?;
    let mut shared = Vec::new();
    for name in TLS_FLAGS {
        shared.extend(manifest.value(name).map(|value| format!("--{name}={value}")));
    }
    shared.extend(manifest.value("etcd-prefix").map(|prefix| format!("--prefixes={prefix}")));
    let mut mounts = required_mounts(manifest, args)?;
    let audit_log = audit_log(manifest).map(|(path, mount)| {
        shared.push(format!("--apiserver-audit-log={path}"));
        mounts.push(mount);
        path.to_owned()
    });
    // One file may hold both the certificate and its key.
    let mut seen = HashSet::new();
    mounts.retain(|mount| seen.insert(mount.path.clone()));

    let socket_mount = json!({"name": "levee-socket", "mountPath": SOCKET_FOLDER});
    let mut volumes = vec![json!({"name": "levee-socket", "emptyDir": {"medium": "Memory"}})];
    let mut volume_mounts = vec![socket_mount.clone()];
    for HostMount { name, path, on_host, kind } in mounts {
        volumes.push(json!({"name": name, "hostPath": {"path": on_host, "type": kind}}));
        volume_mounts.push(json!({"name": name, "mountPath": path, "readOnly": true}));
    }
    // The admin socket is on the node, for the node's own `levee top`. etcd's socket stays in the pod.
    volumes
        .push(json!({"name": "levee-admin", "hostPath": {"path": admin::SOCKET_FOLDER, "type": "DirectoryOrCreate"}}));
    volume_mounts.push(json!({"name": "levee-admin", "mountPath": admin::SOCKET_FOLDER}));
    // The kubelet makes the folder for root alone. Another user's records go to standard output.
    if manifest.user() == 0 {
        volumes.push(json!({"name": "levee-log", "hostPath": {"path": LOG_FOLDER, "type": "DirectoryOrCreate"}}));
        volume_mounts.push(json!({"name": "levee-log", "mountPath": LOG_FOLDER}));
    }

    let sidecar = |(cluster, (members, metrics)): (usize, (&Vec<Endpoint>, &HostPort))| {
        let members: Vec<_> = members.iter().map(Endpoint::to_string).collect();
        let mut command = vec![
            "levee".to_owned(),
            "serve".into(),
            "--fail-open".into(),
            format!("--config={}", args.config.display()),
            format!("--listen={}", socket(cluster)),
            format!("--metrics={metrics}"),
            format!("--etcd={}", members.join(",")),
        ];
        let admin =
            if cluster == 0 { args.admin.as_ref().map(HostPort::to_string) } else { Some(admin_socket(cluster)) };
        command.extend(admin.map(|admin| format!("--admin={admin}")));
        command.extend_from_slice(&shared);
        let log = format!("--audit-log={LOG_FOLDER}/audit{}.jsonl", suffix(cluster));
        command.extend((manifest.user() == 0).then_some(log));
        let mut container = json!({
            "name": format!("{NAME}{}", suffix(cluster)),
            "image": args.image,
            "imagePullPolicy": "IfNotPresent",
            "restartPolicy": "Always",
            "command": command,
            "ports": [{"name": METRICS_PORT_NAME, "containerPort": metrics.port, "protocol": "TCP"}],
            // A startup or readiness probe would let a fault in levee's metrics hold the apiserver back.
            "livenessProbe": liveness_probe(manifest, metrics),
            // No limits: to throttle or kill the sidecar is to do the same to the apiserver.
            "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}},
            "securityContext": {
                "runAsUser": manifest.user(),
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
            "volumeMounts": volume_mounts,
        });
        if cluster > 0 {
            // Or else `kubectl exec` into this container would ask the main sidecar.
            container["env"] = json!([{"name": "LEVEE_ADMIN", "value": admin_socket(cluster)}]);
        }
        container
    };
    let sidecars = manifest.clusters.iter().zip(&metrics).enumerate().map(sidecar).collect();

    let container = format!("/spec/containers/{}", manifest.apiserver_index);
    let mut operations = vec![json!({"op": "test", "path": format!("{container}/name"), "value": "kube-apiserver"})];
    operations.extend(redirect(manifest, &container)?);
    operations.extend(append(
        &format!("{container}/volumeMounts"),
        manifest.apiserver.volume_mounts.len(),
        vec![socket_mount],
    ));
    operations.extend(append("/spec/volumes", manifest.spec.volumes.len(), volumes));
    operations.extend(append("/spec/initContainers", manifest.spec.init_containers.len(), sidecars));
    Ok(Patch { operations, metrics, admin, user: manifest.user(), audit_log })
}

/// For a sidecar other than the main one, which has the default.
pub(super) fn admin_socket(cluster: usize) -> String {
    format!("unix://{}/serve{}.sock", admin::SOCKET_FOLDER, suffix(cluster))
}

fn addresses(manifest: &Manifest, args: &Args) -> Result<(Vec<HostPort>, HostPort), Refusal> {
    let ipv6 = manifest.value("advertise-address").is_some_and(|address| address.contains(':'));
    let everywhere = HostPort { host: if ipv6 { "::" } else { "0.0.0.0" }.into(), port: METRICS_PORT };
    let HostPort { host, port } = args.metrics.clone().unwrap_or(everywhere);
    // The two ports after the default one are those of `levee watch`.
    let ports = (0..=u16::MAX).filter(|step| !matches!(step, 1 | 2)).map(|step| port.saturating_add(step));
    let metrics: Vec<_> =
        ports.take(manifest.clusters.len()).map(|port| HostPort { host: host.clone(), port }).collect();
    let admin = args.admin.clone().unwrap_or(admin::port(Source::Proxy));
    let mut taken = vec![manifest.value("secure-port").and_then(|port| port.parse().ok()).unwrap_or(6443)];
    taken.extend(manifest.clusters.iter().flatten().filter_map(|server| match &server.address {
        Address::Tcp(address) => Some(address.port),
        Address::Unix(_) => None,
    }));
    for port in metrics.iter().chain([&admin]).map(|address| address.port) {
        if taken.contains(&port) {
            return Err(Refusal::PortTaken(port));
        }
        taken.push(port);
    }
    Ok((metrics, admin))
}

fn liveness_probe(manifest: &Manifest, metrics: &HostPort) -> Value {
    let mut get = json!({"path": "/livez", "port": metrics.port});
    if manifest.spec.host_network {
        get["host"] = metrics.reachable().host.into();
    }
    json!({"httpGet": get, "initialDelaySeconds": 10, "periodSeconds": 10, "timeoutSeconds": 15, "failureThreshold": 8})
}

/// Certificates are mounted one by one, because their folders hold the CA keys.
fn required_mounts(manifest: &Manifest, args: &Args) -> Result<Vec<HostMount>, Refusal> {
    let folder = args.config.parent().unwrap_or(&args.config);
    if holds_keys(manifest, folder) {
        return Err(Refusal::ExposesKeys(folder.display().to_string()));
    }
    let mut mounts = vec![HostMount {
        name: "levee-config".into(),
        path: folder.into(),
        on_host: folder.into(),
        kind: "DirectoryOrCreate",
    }];
    let mut mount = |name, path: &Path, kind| {
        let on_host = manifest.on_host(path).ok_or_else(|| Refusal::NotOnHost(path.display().to_string()))?;
        mounts.push(HostMount { name, path: path.into(), on_host, kind });
        Ok(())
    };
    for (flag, file) in TLS_FLAGS.into_iter().filter_map(|flag| Some((flag, manifest.value(flag)?))) {
        mount(format!("levee-{flag}"), Path::new(file), "File")?;
    }
    for (number, server) in manifest.clusters.iter().flatten().enumerate() {
        if let Address::Unix(socket) = &server.address {
            // etcd makes its socket anew at each start.
            let folder = socket.parent().filter(|folder| !holds_keys(manifest, folder)).unwrap_or(socket);
            mount(format!("levee-etcd-socket-{number}"), folder, "")?;
        }
    }
    Ok(mounts)
}

/// The log's folder is mounted where it can be, so that rotation is seen.
fn audit_log(manifest: &Manifest) -> Option<(&str, HostMount)> {
    let log = manifest.value("audit-log-path").filter(|_| manifest.value("audit-log-format") != Some("legacy"))?;
    let mount = |path: &Path, kind| {
        let on_host = manifest.on_host(path).filter(|on_host| !holds_keys(manifest, on_host))?;
        Some((log, HostMount { name: "levee-apiserver-audit".into(), path: path.into(), on_host, kind }))
    };
    let (file, folder) = (Path::new(log), Path::new(log).parent()?);
    let in_folder = manifest.on_host(folder).as_deref() == manifest.on_host(file)?.parent();
    if in_folder { mount(folder, "DirectoryOrCreate") } else { mount(file, "FileOrCreate") }
}

/// A CA's key lies beside its certificate.
fn holds_keys(manifest: &Manifest, folder: &Path) -> bool {
    let secret = ["client-ca-file", "requestheader-client-ca-file", "service-account-signing-key-file", "etcd-cafile"];
    secret
        .into_iter()
        .filter_map(|flag| manifest.on_host(Path::new(manifest.value(flag)?)))
        .any(|file| file.starts_with(folder))
}

/// Edits from the end, so that the indexes still to come stay right. Each edit first tests what it expects to find.
fn redirect(manifest: &Manifest, container: &str) -> Result<Vec<Value>, Refusal> {
    let mut operations = Vec::new();
    let mut servers = Some(format!("--etcd-servers={}", socket(0)));
    for flag in manifest.flags.iter().rev() {
        let replacement = match flag.name.as_str() {
            "etcd-servers" => servers.take(),
            "etcd-servers-overrides" => {
                let entries = flag.value.split(',').filter(|entry| !entry.is_empty());
                let routes = entries.map(|entry| manifest.route(entry)).collect::<Result<Vec<_>, _>>()?;
                Some(format!("--{}={}", flag.name, routes.join(",")))
            }
            name if TLS_FLAGS.contains(&name) => None,
            _ => continue,
        };
        let path = format!("{container}/{}/{}", flag.list, flag.index);
        for word in &flag.words {
            operations.push(json!({"op": "test", "path": path, "value": word}));
            operations.push(json!({"op": "remove", "path": path}));
        }
        operations.extend(replacement.map(|word| json!({"op": "add", "path": path, "value": word})));
    }
    Ok(operations)
}

fn append(path: &str, present: usize, items: Vec<Value>) -> Vec<Value> {
    if present == 0 {
        // To add a list would replace one that another patch has made since.
        return vec![
            json!({"op": "test", "path": path, "value": null}),
            json!({"op": "add", "path": path, "value": items}),
        ];
    }
    items.into_iter().map(|item| json!({"op": "add", "path": format!("{path}/-"), "value": item})).collect()
}
