//! Signals go to the supervisor, and work as if levee were one process.

use std::process::Command;
use std::time::Instant;

use lab::{Etcd, Process, Signal, wait_for, wait_until};
use rustix::process::{Pid, kill_process};

use crate::support::*;

#[tokio::test]
async fn a_restarted_worker_gets_hup_int_and_term() {
    let etcd = Etcd::start().await;
    for (signal, to_both) in [(Signal::TERM, false), (Signal::INT, false), (Signal::TERM, true), (Signal::INT, true)] {
        let levee = serve(&etcd.url()).config("").start().await;
        crash(&levee).await;
        let reloads = async || levee.metrics().await.sum("levee_config_reloads_total", &[]);
        wait_until("the new worker to read the file", async || reloads().await == 1.0).await;
        levee.process.signal(Signal::HUP);
        wait_until("a reload", async || reloads().await == 2.0).await;

        let worker = levee.worker().unwrap();
        if to_both {
            levee.signal_all(signal)
        } else {
            levee.process.signal(signal)
        }
        assert_eq!(levee.process.exited().await.code(), Some(0));
        assert!(has_ended(worker) && levee.log().matches("starting another").count() == 1, "{}", levee.log());
    }
}

#[tokio::test]
async fn not_even_a_hung_worker_outlives_the_supervisor() {
    let etcd = Etcd::start().await;
    for (signal, code) in [(Signal::KILL, None), (Signal::TERM, Some(1))] {
        let mut levee = serve(&etcd.url()).start().await;
        let (worker, start) = (levee.worker().unwrap(), Instant::now());
        levee.signal_worker(Signal::STOP);
        levee.process.signal(signal);
        assert_eq!(levee.process.exited().await.code(), code);
        wait_until("the worker to end", async || has_ended(worker)).await;
        assert_within(6, start);
        levee.restart().await;
    }
}

#[tokio::test]
async fn as_pid_1_levee_restarts_its_worker_and_stops_on_term() {
    let (etcd, dir) = (Etcd::start().await, lab::scratch());
    let listen = format!("127.0.0.1:{}", lab::free_port());
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--pid", "--fork", LEVEE, "serve", "--admin=127.0.0.1:0"]);
    let unshare = Process::spawn(command.args(["--etcd", &etcd.url(), "--listen", &listen]), &dir.path().join("log"));
    let child = async |parent: i32| {
        let path = format!("/proc/{parent}/task/{parent}/children");
        wait_for("a child", async || Pid::from_raw(std::fs::read_to_string(&path).ok()?.trim().parse().ok()?)).await
    };
    let (supervisor, url) = (child(unshare.pid() as i32).await, format!("http://{listen}"));
    wait_until("a write", async || can_write(&url).await).await;
    let worker = child(supervisor.as_raw_pid()).await;
    kill_process(worker, Signal::KILL).unwrap();
    wait_until("a write", async || has_ended(worker) && can_write(&url).await).await;
    kill_process(supervisor, Signal::TERM).unwrap();
    assert_eq!(unshare.exited().await.code(), Some(0));
}
