//! Runs a pod's containers as processes. `scripts/guest` runs them under a kubelet.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{LEVEE, items, text};

/// The node's folder for the audit log, which a test must not write to.
const LOG_VOLUME: &str = "levee-log";

pub struct Pod {
    spec: Value,
    /// A folder for each volume that is not the node's.
    volumes: TempDir,
}

impl Pod {
    pub fn new(spec: &Value) -> Self {
        let pod = Self { spec: spec.clone(), volumes: lab::scratch() };
        for volume in
            items(&spec["volumes"]).filter(|volume| volume["hostPath"].is_null() || volume["name"] == LOG_VOLUME)
        {
            std::fs::create_dir(pod.volume(text(&volume["name"]))).unwrap();
        }
        pod
    }

    pub fn container(&self, name: &str) -> &Value {
        let mut all = items(&self.spec["initContainers"]).chain(items(&self.spec["containers"]));
        all.find(|container| container["name"] == name).unwrap_or_else(|| panic!("no container {name}"))
    }

    pub fn volume(&self, name: &str) -> PathBuf {
        let volume = items(&self.spec["volumes"]).find(|volume| volume["name"] == name).expect(name);
        volume["hostPath"]["path"]
            .as_str()
            .filter(|_| name != LOG_VOLUME)
            .map_or_else(|| self.volumes.path().join(name), PathBuf::from)
    }

    /// Each path in a container, and where it is here.
    pub fn mounts(&self, container: &str) -> Vec<(&Path, PathBuf)> {
        let mounts = items(&self.container(container)["volumeMounts"]);
        mounts.map(|mount| (Path::new(text(&mount["mountPath"])), self.volume(text(&mount["name"])))).collect()
    }

    pub fn words(&self, container: &str) -> Vec<&str> {
        let container = self.container(container);
        items(&container["command"]).chain(items(&container["args"])).map(text).collect()
    }

    /// Runs the container's command line, with `flags` in place of its own of the same names.
    pub fn run(&self, container: &str, flags: &[String]) -> lab::Process {
        let words = self.words(container);
        let mut command = Command::new(if words[0] == "levee" { LEVEE.into() } else { lab::program(words[0]) });
        let replaced = |word: &str| flags.iter().any(|flag| flag.split('=').next() == word.split('=').next());
        command.args(words[1..].iter().filter(|word| !replaced(word)).map(|word| self.translate(container, word)));
        lab::Process::spawn(command.args(flags), &self.volumes.path().join(format!("{container}.log")))
    }

    /// A path that the container has not mounted is a mistake in the manifest.
    fn translate(&self, container: &str, word: &str) -> String {
        let Some(start) = word.find("unix:///").map(|at| at + 7).or_else(|| word.find("=/").map(|at| at + 1)) else {
            return word.into();
        };
        let (flag, path) = word.split_at(start);
        let mounts = self.mounts(container);
        let found = mounts.iter().filter_map(|(inside, here)| Some((here, Path::new(path).strip_prefix(inside).ok()?)));
        let (here, rest) = found
            .min_by_key(|(_, rest)| rest.as_os_str().len())
            .unwrap_or_else(|| panic!("{container} has not mounted {path}"));
        format!("{flag}{}", here.iter().chain(rest).collect::<PathBuf>().display())
    }
}
