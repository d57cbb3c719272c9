//! The default admin socket, where `/run` is read-only.

use std::fs;
use std::process::Command;

use lab::{Etcd, Process, Signal, wait_for, wait_until};
use rustix::process::{Pid, kill_process};

use crate::support::*;

#[tokio::test]
async fn its_temporary_folder_and_the_pages_link_outlast_a_worker() {
    if !lab::isolated("private_admin::its_temporary_folder_and_the_pages_link_outlast_a_worker").await {
        return;
    }
    lab::run("mount", ["-o", "remount,bind,ro", "/run"]).await.success();
    let (etcd, dir, temporary) = (Etcd::start().await, lab::scratch(), lab::scratch());
    let credentials = dir.path().join("credentials");
    fs::write(&credentials, "user:password").unwrap();
    let mut command = Command::new(LEVEE);
    command.args(["serve", "--etcd", &etcd.url(), "--etcd-credentials-file"]).arg(credentials);
    let levee = Process::spawn(command.env("TMPDIR", temporary.path()), &dir.path().join("log"));
    let link = async || {
        wait_for("a link", async || Some(lab::run(LEVEE, ["page"]).await.stdout).filter(|link| !link.is_empty())).await
    };
    let folders = || fs::read_dir(&temporary).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
    let before = (link().await, folders());
    assert_eq!(before.1.len(), 1);

    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", levee.pid())).unwrap();
    let worker = Pid::from_raw(children.trim().parse().unwrap()).unwrap();
    kill_process(worker, Signal::KILL).unwrap();
    wait_until("the worker to end", async || has_ended(worker)).await;
    assert_eq!((link().await, folders()), before);
    fs::remove_dir_all(&before.1[0]).unwrap();
    assert_eq!((link().await, folders()), before);
    levee.signal(Signal::TERM);
    assert!(levee.exited().await.success() && folders().is_empty());
}
