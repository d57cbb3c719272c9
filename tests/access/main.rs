//! Through levee, nobody gets more than they could get from etcd itself.

mod admin;
mod broken_file;
mod lending;

use std::path::Path;

use lab::{Etcd, Identity, Output};

const LEVEE: &str = env!("CARGO_BIN_EXE_levee");

/// An etcd that also listens on a socket in `dir`, and that socket's URL.
async fn etcd_with_socket(dir: &Path) -> (Etcd, String) {
    let (port, socket) = (lab::free_port(), format!("unix://{}/etcd.sock", dir.display()));
    let urls = format!("--listen-client-urls=http://127.0.0.1:{port},{socket}");
    (Etcd::builder().port(port).flags([urls]).start().await, socket)
}

/// Whether etcdctl can write at `url`.
async fn can_write(url: &str, identity: Option<&Identity>) -> bool {
    let tls = identity.iter().flat_map(|identity| identity.flags(["--cacert", "--cert", "--key"]));
    let words = ["--endpoints", url, "--command-timeout=4s", "put", "a", "b"].map(String::from);
    lab::run(lab::program("etcdctl-3.5"), words.into_iter().chain(tls)).await.code == Some(0)
}

#[track_caller]
fn assert_fails(output: Output, code: i32, reason: &str) {
    assert!(output.code == Some(code) && output.stderr.contains(reason), "{reason}: {output:?}");
}
