//! What the operator does next. No step needs a working API.

use std::path::Path;

use super::args::Args;
use super::patch::{Patch, admin_socket};
use crate::config::address::HostPort;
use crate::config::admin::SOCKET_FOLDER;

/// What the patch was made from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Given {
    Plain,
    Patched,
    DryRun,
}

pub(super) fn render(args: &Args, patch: &Patch, given: Given, manifest: &Path, patch_file: &Path) -> String {
    fn folder(path: &Path) -> &Path {
        path.parent().unwrap_or(path)
    }
    let beside = |name| quoted(&folder(folder(manifest)).join(name));
    let (saved, next) = (beside("kube-apiserver.before-levee.yaml"), beside("kube-apiserver.next.yaml"));
    let (config, config_folder) = (quoted(&args.config), quoted(folder(&args.config)));
    let (patches, patch_file, manifest) = (quoted(folder(patch_file)), quoted(patch_file), quoted(manifest));
    let (image, admin_port) = (args.image.as_deref().unwrap_or_default(), patch.admin.port);
    let each = |text: fn(&HostPort) -> String, gap| patch.metrics.iter().map(text).collect::<Vec<_>>().join(gap);
    let (metrics, ports) = (each(HostPort::to_string, " and "), each(|it| it.port.to_string(), ", "));
    let probes = each(|it| format!("curl -fsS http://{}/readyz", it.reachable()), "\n  ");
    let other_tops: String =
        (1..patch.metrics.len()).map(|cluster| format!("\n  levee top --admin {}", admin_socket(cluster))).collect();
    let other_clusters = match other_tops.is_empty() {
        true => "",
        false => "\nEach other etcd cluster has a sidecar of its own, which commands reach with --admin, as below.",
    };
    let admin = args.admin.as_ref().map_or(String::new(), |admin| format!(" --admin {}", admin.reachable()));
    // The kubelet would make the folder root's, and /run is emptied at each boot.
    let own_folder = match patch.user {
        0 => String::new(),
        user => format!(
            "\n  echo 'd {SOCKET_FOLDER} 0700 {user}' > /etc/tmpfiles.d/levee.conf && systemd-tmpfiles --create"
        ),
    };
    let users = match &patch.audit_log {
        Some(log) => format!("It names users from the apiserver's audit log, {log}."),
        None => "It has no apiserver audit log to follow, so it names field managers but not users.".into(),
    };
    let (undo, install) = (
        format!("levee kubeadm-patch --undo {manifest} > {next} &&"),
        format!("chmod 600 {next} && mv {next} {manifest}"),
    );
    let kubectl =
        |from| format!("kubectl patch --local -f {from} --type=json --patch-file={patch_file} -o yaml > {next} &&");
    let on_one_node = "on one node at a time. The apiserver restarts. Keep copies out of the manifests folder.";
    let apply = match given {
        Given::Plain => format!("{on_one_node}\n  {}\n    cp {manifest} {saved} &&\n    {install}", kubectl(&manifest)),
        Given::Patched => format!(
            "{on_one_node}\n  {undo}\n    chmod 600 {next} && mv {next} {saved} &&\n    {}\n    {install}",
            kubectl(&saved)
        ),
        Given::DryRun => format!("by running the same `kubeadm upgrade` with --patches {patches} and no --dry-run."),
    };
    let roll_back = match given {
        Given::DryRun => String::new(),
        _ => format!("Roll back, with no need of a working API.\n  cp {saved} {manifest}\n  rm {patch_file}\n\n"),
    };
    format!(
        "\
Wrote {patch_file}

The sidecar serves metrics, with key names in their labels, on {metrics}.
{users}{other_clusters}

Prepare this node, as root. Ports {ports} and {admin_port} must be free, and the apiserver cannot start without the image.
  crictl pull {image}   # or, with no registry: ctr -n k8s.io images import levee-*.oci.tar
  mkdir -p {config_folder} && touch {config}{own_folder}

Apply, {apply}

Check.
  {probes}
  levee top{admin}{other_tops}

{roll_back}Roll back after an upgrade of Kubernetes, when a saved manifest is of the old version. This needs no API.
  {undo}
    {install} &&
    rm {patch_file}

Before each `kubeadm upgrade` on this node, delete the patch and write it again from the output of that command
with --dry-run. Give both runs --patches {patches}; without it, the apiserver goes back to a direct connection.
"
    )
}

fn quoted(path: &Path) -> String {
    // The only error is a NUL, which no path has.
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}
