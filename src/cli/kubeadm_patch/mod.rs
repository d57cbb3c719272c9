//! `levee kubeadm-patch`.

pub(crate) mod manifest;
mod patch;
mod steps;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{self, Path, PathBuf};

use self::manifest::{Manifest, Version};
use super::Failure;
use crate::config::address::HostPort;

/// kubeadm applies patches in the order of their names, and this one was made from the result of the others.
const PATCH_FILE: &str = "kube-apiserver_levee+json.yaml";
const MAX_MANIFEST_BYTES: u64 = 4 << 20;

/// Write the kubeadm patch that puts levee beside an apiserver
///
/// Changes nothing but the output folder, and prints the steps to apply the patch and to roll it back.
#[derive(clap::Args)]
#[command(after_help = "Example:
  levee kubeadm-patch /etc/kubernetes/manifests/kube-apiserver.yaml \\
    --image registry.example/levee:0.1.0 --out /etc/kubernetes/patches")]
pub(crate) struct Args {
    /// This node's static pod manifest for kube-apiserver
    manifest: PathBuf,
    /// levee's container image
    #[arg(long, value_parser = image)]
    image: String,
    /// The folder of kubeadm patches to write into
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The sidecar's configuration on the node; its folder is mounted
    #[arg(long, value_name = "FILE", default_value = "/etc/levee/levee.toml", value_parser = file_in_a_folder)]
    config: PathBuf,
    /// Where the sidecar serves metrics and is probed [default: port 23792 of every interface]
    #[arg(long, value_name = "ADDR", value_parser = fixed_port)]
    metrics: Option<HostPort>,
    /// Serve the page and API to anyone who reaches this address [default: to root, on a socket of the node]
    #[arg(long, value_name = "ADDR", value_parser = fixed_port)]
    admin: Option<HostPort>,
    /// The apiserver's version, if its image has no tag that tells
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<Version>,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let (source, out) = (args.manifest.display(), args.out.display());
    let mut text = String::new();
    File::open(&args.manifest)
        .and_then(|file| file.take(MAX_MANIFEST_BYTES).read_to_string(&mut text))
        .map_err(|error| Failure::Failed(format!("cannot read {source}: {error}")))?;
    let refused = |reason| Failure::Failed(format!("cannot patch {source}: {reason}"));
    let manifest = Manifest::parse(&text, args.kubernetes_version).map_err(refused)?;
    let patch = patch::build(&manifest, &args).map_err(refused)?;

    let on_node = path_on_node(&args.manifest);
    if fs::canonicalize(&args.out).is_ok_and(|out| Some(&*out) == on_node.parent()) {
        return Err(Failure::Usage(format!("the kubelet runs every file in {out}; give another --out")));
    }
    let write = || {
        let file = path::absolute(&args.out)?.join(PATCH_FILE);
        let yaml = serde_norway::to_string(&patch.operations).map_err(io::Error::other)?;
        fs::create_dir_all(&args.out)?;
        fs::write(&file, format!("{}{yaml}", patch::HEADER)).map(|()| file)
    };
    let file = write().map_err(|error| Failure::Failed(format!("cannot write into {out}: {error}")))?;
    Ok(io::stdout().lock().write_all(steps::render(&args, &patch, &on_node, &file).as_bytes())?)
}

/// A manifest outside a `manifests` folder is taken for a copy of the usual one.
fn path_on_node(manifest: &Path) -> PathBuf {
    let real =
        fs::canonicalize(manifest).ok().filter(|path| path.parent().is_some_and(|dir| dir.ends_with("manifests")));
    real.unwrap_or_else(|| "/etc/kubernetes/manifests/kube-apiserver.yaml".into())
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
