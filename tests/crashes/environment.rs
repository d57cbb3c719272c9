//! Descriptors run out, files may not grow, and sockets are removed.

use std::fs;

use futures_util::future::join_all;
use lab::grpc::Connection;
use lab::proto::put;
use lab::{Etcd, Levee, wait_until};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio::net::TcpStream;

use crate::support::*;

fn limit(levee: &Levee, resource: Resource, value: Option<u64>) {
    let maximum = rustix::process::getrlimit(resource).maximum;
    for process in [Pid::from_raw(levee.process.pid() as i32), levee.worker()] {
        prlimit(process, resource, Rlimit { current: value, maximum }).unwrap();
    }
}

#[tokio::test]
async fn probes_are_answered_whoever_takes_the_descriptors() {
    let etcd = Etcd::start().await;
    for limit_comes_first in [true, false] {
        let levee = serve(&etcd.url()).start().await;
        let (first, url) = (Connection::open(&levee.url()).await, levee.url());
        if limit_comes_first {
            limit(&levee, Resource::Nofile, Some(80));
        }
        let clients = join_all((0..80).map(|_| Connection::try_open(&url))).await;
        if !limit_comes_first {
            for client in &clients {
                client.as_ref().unwrap().call("KV/Put", &put("a", "")).await.ok();
            }
            limit(&levee, Resource::Nofile, Some(80));
            drop(TcpStream::connect(&levee.listen).await);
        }
        wait_until("levee to be unready", async || matches!(levee.get("/readyz").await, Some((503, _)))).await;
        assert!(is_degraded(&levee, "listener").await);
        let _idle = join_all((0..20).map(|_| TcpStream::connect(&levee.admin))).await;
        assert_eq!(levee.get("/livez").await, Some((200, "ok\n".into())));
        first.call("KV/Put", &put("a", "")).await.ok();

        drop((clients, _idle));
        wait_until("a write", async || can_write(&url).await).await;
        levee.ready().await;
        assert_eq!(restarts(&levee).await, 0.0);
    }
}

#[tokio::test]
async fn a_file_size_limit_costs_only_records_and_they_are_counted() {
    let etcd = Etcd::start().await;
    let levee = serve(&etcd.url()).audit_all().start().await;
    // The log is past this too, and the supervisor writes to it after a crash.
    limit(&levee, Resource::Fsize, Some(1));
    crash(&levee).await;
    let connection = Connection::open(&levee.url()).await;
    for _ in 0..50 {
        connection.call("KV/Put", &put("a", "")).await.ok();
    }
    let dropped = async || levee.metrics().await.sum("levee_dropped_total", &[("stage", "audit")]);
    wait_until("the records to be dropped", async || dropped().await >= 50.0).await;
    assert_eq!((levee.metrics().await.get("levee_audit_log_up", &[]), restarts(&levee).await), (Some(0.0), 1.0));
    limit(&levee, Resource::Fsize, None);
    let text = || fs::read_to_string(levee.audit_path()).unwrap();
    wait_until("both gaps", async || text().contains("worker died") && text().contains("could not be written")).await;
}

#[tokio::test]
async fn removed_sockets_come_back_and_levee_is_unready_while_they_cannot() {
    let (etcd, dir) = (Etcd::start().await, lab::scratch());
    let folder = dir.path().join("run");
    fs::create_dir(&folder).unwrap();
    let [socket, admin] = ["etcd.sock", "admin.sock"].map(|name| folder.join(name));
    let [url, admin_url] = [&socket, &admin].map(|path| format!("unix://{}", path.display()));
    let metrics = format!("127.0.0.1:{}", lab::free_port());
    let mut levee = serve(&etcd.url()).flags(["--listen", &url, "--admin", &admin_url, "--metrics", &metrics]).spawn();
    levee.admin = metrics;
    let both_work = async || {
        let page = async || lab::http_over(&admin).get("http://localhost/api/v1/keys").send().await.is_ok();
        wait_until("both sockets", async || can_write(&url).await && page().await).await;
        levee.ready().await;
    };
    both_work().await;
    let open = Connection::open(&url).await;
    [&socket, &admin].map(fs::remove_file).into_iter().for_each(Result::unwrap);
    both_work().await;
    fs::rename(&folder, dir.path().join("moved")).unwrap();
    both_work().await;
    open.call("KV/Put", &put("a", "")).await.ok();
    crash(&levee).await;
    assert!(can_write(&url).await);

    for path in [&socket, &admin] {
        fs::write(folder.join("new"), "precious").unwrap();
        fs::rename(folder.join("new"), path).unwrap();
    }
    wait_until("both to be reported", async || {
        is_degraded(&levee, "listener").await && is_degraded(&levee, "admin").await
    })
    .await;
    assert!(!levee.is_ready().await);
    fs::remove_file(&socket).unwrap();
    levee.ready().await;
    assert!(can_write(&url).await && levee.stop().await.success());
    assert_eq!(fs::read_to_string(admin).unwrap(), "precious");
}
