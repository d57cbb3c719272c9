//! Where the real programs are, and running one to its end.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("tests/lab is two folders deep")
}

/// The path of a tool as `scripts/install-tools` names it (`etcd-3.4`, `helm`), installed first if need be.
pub fn program(tool: &str) -> PathBuf {
    static FOUND: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut found = FOUND.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let install = || {
        let script = repository().join("scripts/install-tools");
        let output = Command::new(script).arg(tool).stderr(Stdio::inherit()).output().expect("scripts/install-tools");
        assert!(output.status.success(), "{tool} is missing, and scripts/install-tools could not install it");
        PathBuf::from(String::from_utf8_lossy(&output.stdout).trim_end())
    };
    found.entry(tool.into()).or_insert_with(install).clone()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

pub async fn run(program: impl AsRef<OsStr>, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Output {
    let mut command = tokio::process::Command::new(program);
    command.args(args).stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(crate::PATIENCE, command.output()).await;
    let output = output
        .unwrap_or_else(|_| panic!("{:?} did not end", command.as_std()))
        .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.as_std()));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}
