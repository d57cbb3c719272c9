//! What the operator does next. No step needs a working API.

use std::path::Path;

use super::args::Args;
use super::patch::Patch;
use crate::config::admin::SOCKET_FOLDER;

pub(super) fn render(args: &Args, patch: &Patch, manifest: &Path, patch_file: &Path) -> String {
    fn folder(path: &Path) -> &Path {
        path.parent().unwrap_or(path)
    }
    let beside = |name| quoted(&folder(folder(manifest)).join(name));
    let (saved, patched) = (beside("kube-apiserver.before-levee.yaml"), beside("kube-apiserver.with-levee.yaml"));
    let (config, config_folder) = (quoted(&args.config), quoted(folder(&args.config)));
    let (patches, patch_file, manifest) = (quoted(folder(patch_file)), quoted(patch_file), quoted(manifest));
    let (image, metrics) = (&args.image, &patch.metrics);
    let (probe, metrics_port, admin_port) = (metrics.reachable(), metrics.port, patch.admin.port);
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
    format!(
        "\
Wrote {patch_file}

The sidecar serves metrics, with key names in their labels, on {metrics}.
{users}

Prepare this node, as root. Ports {metrics_port} and {admin_port} must be free.
  crictl pull {image}
  mkdir -p {config_folder} && touch {config}{own_folder}

Apply, on one node at a time. The apiserver restarts. Keep copies out of the manifests folder.
  kubectl patch --local -f {manifest} --type=json --patch-file={patch_file} -o yaml > {patched} &&
    cp {manifest} {saved} &&
    chmod 600 {patched} && mv {patched} {manifest}

Check.
  curl -fsS http://{probe}/readyz
  levee top{admin}

Roll back, with no need of a working API.
  cp {saved} {manifest}
  rm {patch_file}

Give --patches {patches} to each `kubeadm upgrade` on this node; without it, the apiserver goes back to
a direct connection. After an upgrade the saved manifest is of the old version, so to roll back,
delete the patch and run `kubeadm init phase control-plane apiserver --config FILE`. FILE must have the
current kubernetesVersion, this node's advertiseAddress, and patches.directory if you have other patches.
"
    )
}

fn quoted(path: &Path) -> String {
    // The only error is a NUL, which no path has.
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}
