//! `levee kubeadm-patch`.

mod args;
pub(crate) mod manifest;
mod patch;
mod steps;
#[cfg(test)]
mod tests;
mod undo;

use std::fs;
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};

pub(crate) use self::args::Args;
use self::manifest::{Manifest, Refusal};
use self::steps::Given;
use super::error::Failure;
use crate::config::text;

/// kubeadm applies patches in the order of their names, and this one was made from the result of the others.
const PATCH_FILE: &str = "kube-apiserver_levee+json.yaml";

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let source = args.manifest.display();
    let text = text::read(&args.manifest).map_err(|error| Failure::Failed(format!("cannot read {source}: {error}")))?;
    let Some(folder) = &args.out else {
        let plain =
            undo::without_levee(&text).map_err(|why| Failure::Failed(format!("cannot undo {source}: {why}")))?;
        return Ok(io::stdout().lock().write_all(plain.as_bytes())?);
    };
    let refused = |reason| Failure::Failed(format!("cannot patch {source}: {reason}"));
    let (manifest, given) = read(text, &args).map_err(refused)?;
    manifest.check_egress().map_err(refused)?;
    let patch = patch::build(&manifest, &args).map_err(refused)?;

    let (on_node, out) = (path_on_node(&args.manifest), folder.display());
    if fs::canonicalize(folder).is_ok_and(|out| Some(&*out) == on_node.parent()) {
        return Err(Failure::Usage(format!("the kubelet runs every file in {out}; give another --out")));
    }
    let write = || {
        let file = path::absolute(folder)?.join(PATCH_FILE);
        let yaml = serde_saphyr::to_string(&patch.operations).map_err(io::Error::other)?;
        fs::create_dir_all(folder)?;
        fs::write(&file, format!("{}{yaml}", patch::HEADER)).map(|()| file)
    };
    let file = write().map_err(|error| Failure::Failed(format!("cannot write into {out}: {error}")))?;
    Ok(io::stdout().lock().write_all(steps::render(&args, &patch, given, &on_node, &file).as_bytes())?)
}

fn read(text: String, args: &Args) -> Result<(Manifest, Given), Refusal> {
    let (yaml, given) = manifest::in_dry_run(&text).map_or((text, Given::Plain), |yaml| (yaml, Given::DryRun));
    match Manifest::parse(&yaml, args.kubernetes_version) {
        Err(Refusal::AlreadyPatched) if args.update => {
            let manifest = Manifest::parse(&undo::without_levee(&yaml)?, args.kubernetes_version)?;
            Ok((manifest, if given == Given::Plain { Given::Patched } else { given }))
        }
        manifest => Ok((manifest?, given)),
    }
}

/// A manifest outside a `manifests` folder is taken for a copy of the usual one.
fn path_on_node(manifest: &Path) -> PathBuf {
    let real =
        fs::canonicalize(manifest).ok().filter(|path| path.parent().is_some_and(|dir| dir.ends_with("manifests")));
    real.unwrap_or_else(|| "/etc/kubernetes/manifests/kube-apiserver.yaml".into())
}
