//! `scripts/install-tools` on a machine with neither conda nor apt. A server on loopback stands in for the projects'
//! download sites, and serves real programs laid out as their releases are.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use lab::Output;
use tempfile::TempDir;

const UTILITIES: &str = "bash cat chmod curl dirname flock gzip ln mkdir rm sha256sum tar uname";
const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

struct Machine {
    dir: TempDir,
    mirror: String,
}

impl Machine {
    async fn new() -> Self {
        let dir = lab::scratch();
        let (bin, site) = (dir.path().join("bin"), dir.path().join("site"));
        fs::create_dir(&bin).unwrap();
        for utility in UTILITIES.split(' ') {
            let path = lab::run("bash", ["-c", "type -P $0", utility]).await.success();
            symlink(path.trim(), bin.join(utility)).unwrap();
        }
        let serve = move |uri: http::Uri| {
            let file = fs::read(site.join(&uri.path()[1..]));
            async move { file.map_err(|_| http::StatusCode::NOT_FOUND) }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mirror = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
        Self { dir, mirror }
    }

    fn site(&self, folder: &str) -> PathBuf {
        let path = self.dir.path().join("site").join(folder);
        fs::create_dir_all(&path).unwrap();
        path
    }

    /// Publishes kubeadm as Kubernetes does, and gives the path of its checksum.
    async fn publish_kubeadm(&self) -> PathBuf {
        let folder = self.site(&format!("dl.k8s.io/release/v1.34.3/bin/linux/{ARCH}"));
        symlink(lab::program("kubeadm"), folder.join("kubeadm")).unwrap();
        fs::write(folder.join("kubeadm.sha256"), sha256(&folder.join("kubeadm")).await).unwrap();
        folder.join("kubeadm.sha256")
    }

    async fn install(&self, tool: &str) -> Output {
        let dir = self.dir.path().display();
        let script = lab::repository().join("scripts/install-tools").display().to_string();
        let mirror = format!("LEVEE_LAB_MIRROR={}", self.mirror);
        lab::run("env", ["-i", &format!("PATH={dir}/bin"), &format!("LEVEE_LAB={dir}/lab"), &mirror, &script, tool])
            .await
    }
}

async fn sha256(path: &Path) -> String {
    lab::run("sha256sum", [path]).await.success()[..64].into()
}

#[tokio::test]
async fn a_release_archive_is_checked_unpacked_and_downloaded_once() {
    let machine = Machine::new().await;
    let folder = machine.site("github.com/etcd-io/etcd/releases/download/v3.4.23");
    let name = format!("etcd-v3.4.23-linux-{ARCH}");
    fs::create_dir(folder.join(&name)).unwrap();
    fs::copy(lab::program("etcdctl-3.4"), folder.join(&name).join("etcdctl")).unwrap();
    let archive = folder.join(format!("{name}.tar.gz"));
    let (file, within) = (archive.to_str().unwrap(), folder.to_str().unwrap());
    lab::run("tar", ["-I", "gzip -1", "-cf", file, "-C", within, &name]).await.success();
    let other = sha256(&folder.join(&name).join("etcdctl")).await;
    fs::write(folder.join("SHA256SUMS"), format!("{other}  other.zip\n{}  {name}.tar.gz\n", sha256(&archive).await))
        .unwrap();

    let path = machine.install("etcdctl-3.4").await.success();
    assert!(lab::run(path.trim(), ["version"]).await.success().contains("version: 3.4."));

    fs::remove_dir_all(folder).unwrap();
    assert_eq!(machine.install("etcdctl-3.4").await.success(), path);
}

#[tokio::test]
async fn a_download_is_installed_only_if_its_checksum_matches() {
    let machine = Machine::new().await;
    let checksum = machine.publish_kubeadm().await;
    fs::write(&checksum, sha256(&checksum).await).unwrap();
    let refused = machine.install("kubeadm").await;
    assert_eq!((refused.code, refused.stdout.as_str()), (Some(1), ""));
    assert!(refused.stderr.contains("kubeadm has SHA-256"), "{}", refused.stderr);

    fs::write(&checksum, sha256(&lab::program("kubeadm")).await).unwrap();
    let path = machine.install("kubeadm").await.success();
    assert!(lab::run(path.trim(), ["version"]).await.success().contains("v1.34."));
}

#[tokio::test]
async fn a_program_on_path_is_used_only_if_its_version_fits() {
    let machine = Machine::new().await;
    let on_path = machine.dir.path().join("bin/etcd");
    symlink(lab::program("etcd-3.4"), &on_path).unwrap();
    assert_eq!(Path::new(machine.install("etcd-3.4").await.success().trim()), on_path);

    let missing = machine.install("etcd-3.5").await;
    assert_eq!(missing.code, Some(1));
    assert!(missing.stderr.contains("Put etcd 3.5 on PATH"), "{}", missing.stderr);
    assert_eq!(machine.install("etcd-9.9").await.code, Some(2));
}
