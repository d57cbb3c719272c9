//! The command's flags.

use std::path::{self, PathBuf};

use super::manifest::Version;
use crate::config::address::HostPort;

/// Write the kubeadm patch that puts levee beside an apiserver
///
/// Changes nothing but the output folder, and prints the steps to apply the patch and to roll it back.
#[derive(clap::Args)]
#[command(after_help = "Example:
  levee kubeadm-patch /etc/kubernetes/manifests/kube-apiserver.yaml \\
    --image registry.example/levee:0.1.0 --out /etc/kubernetes/patches")]
pub(crate) struct Args {
    /// This node's static pod manifest for kube-apiserver
    pub(super) manifest: PathBuf,
    /// levee's container image
    #[arg(long, value_parser = image)]
    pub(super) image: String,
    /// The folder of kubeadm patches to write into
    #[arg(long, value_name = "DIR")]
    pub(super) out: PathBuf,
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
