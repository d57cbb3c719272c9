//! The command's flags.

use std::path::{self, PathBuf};

use super::manifest::Version;
use crate::config::address::HostPort;

/// Write the kubeadm patch that puts levee beside an apiserver
///
/// Changes nothing but the output folder, and prints the steps to apply the patch and to roll it back.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  levee kubeadm-patch /etc/kubernetes/manifests/kube-apiserver.yaml \\
    --image registry.example/levee:0.1.0 --out /etc/kubernetes/patches
  levee kubeadm-patch /etc/kubernetes/manifests/kube-apiserver.yaml --undo")]
pub(crate) struct Args {
    /// This node's static pod manifest for kube-apiserver, or the output of `kubeadm upgrade --dry-run`
    pub(super) manifest: PathBuf,
    /// levee's container image
    #[arg(long, value_parser = image, required_unless_present = "undo")]
    pub(super) image: Option<String>,
    /// The folder of kubeadm patches to write into
    #[arg(long, value_name = "DIR", required_unless_present = "undo")]
    pub(super) out: Option<PathBuf>,
    /// Write the patch anew for a manifest that has levee, as for a new image
    #[arg(long)]
    pub(super) update: bool,
    /// Only print the manifest without levee
    #[arg(long, conflicts_with_all = ["image", "out", "update"])]
    pub(super) undo: bool,
    /// The sidecar's configuration on the node; its folder is mounted
    #[arg(long, value_name = "FILE", default_value = "/etc/levee/levee.toml", value_parser = file_in_a_folder)]
    pub(super) config: PathBuf,
    /// Where the sidecar serves metrics and is probed [default: port 23792 of every interface]
    #[arg(long, value_name = "ADDR", value_parser = fixed_port)]
    pub(super) metrics: Option<HostPort>,
    /// Serve the page and API to anyone who reaches this address [default: to root, on a socket of the node]
    #[arg(long, value_name = "ADDR", value_parser = fixed_port)]
    pub(super) admin: Option<HostPort>,
    /// The apiserver's version, if its image has no tag that tells
    #[arg(long, value_name = "VERSION")]
    pub(super) kubernetes_version: Option<Version>,
}

fn image(text: &str) -> Result<String, &'static str> {
    let valid = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/:@".contains(&byte));
    valid.then(|| text.to_owned()).ok_or("expected an image such as registry.example/levee:0.1.0")
}

fn file_in_a_folder(text: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(text);
    let plain = path.components().skip(1).all(|part| matches!(part, path::Component::Normal(_)));
    // A mount at a top-level folder would hide the image's own.
    let valid = path.is_absolute() && plain && path.components().count() > 3;
    valid.then_some(path).ok_or("expected an absolute path in a folder of its own, such as /etc/levee/levee.toml")
}

fn fixed_port(text: &str) -> Result<HostPort, String> {
    let address: HostPort = text.parse()?;
    if address.port == 0 { Err("expected a port other than 0".into()) } else { Ok(address) }
}
