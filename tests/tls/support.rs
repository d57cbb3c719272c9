use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use lab::grpc::{Connection, tls_config};
use lab::proto::put;
use lab::{Identity, Levee, LeveeBuilder, Process};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};

/// The common name of kubeadm's certificate for kube-apiserver.
pub const APISERVER: &str = "kube-apiserver-etcd-client";
pub const TOWARDS_ETCD: [&str; 3] = ["--etcd-cafile", "--etcd-certfile", "--etcd-keyfile"];

pub fn serve(etcd: &str) -> LeveeBuilder {
    Levee::serve(env!("CARGO_BIN_EXE_levee"), etcd)
}

pub fn flag(name: &str, path: &Path) -> [String; 1] {
    [format!("{name}={}", path.display())]
}

/// Shows any certificate, even one that rustls would not load or that is not the key's.
pub fn showing(identity: &Identity, version: &'static SupportedProtocolVersion) -> ClientConfig {
    let certificates = |path| CertificateDer::pem_file_iter(path).unwrap().map(Result::unwrap);
    let key = aws_lc_rs::sign::any_supported_type(&PrivateKeyDer::from_pem_file(&identity.key).unwrap()).unwrap();
    let shown = SingleCertAndKey::from(CertifiedKey::new(certificates(&identity.cert).collect(), key));
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(&identity.ca));
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let builder = builder.with_protocol_versions(&[version]).unwrap().with_root_certificates(roots);
    let mut config = builder.with_client_cert_resolver(Arc::new(shown));
    config.alpn_protocols = tls_config(identity, false).alpn_protocols;
    config
}

pub async fn can_write_with(url: &str, config: ClientConfig) -> bool {
    // In TLS 1.3 the client finishes its handshake before the server has judged it.
    match Connection::try_open_tls(url, config).await {
        Ok(connection) => connection.call("KV/Put", &put("a", "")).await.is_ok(),
        Err(_) => false,
    }
}

pub async fn can_write(url: &str, identity: &Identity) -> bool {
    can_write_with(url, showing(identity, &rustls::version::TLS13)).await
}

/// Whether Go's client gets through. It retries a failed handshake until its timeout, so the verdict comes from its log.
pub async fn etcdctl_can_write(url: &str, identity: &Identity) -> bool {
    let mut command = Command::new(lab::program("etcdctl-3.5"));
    command.args(identity.flags(["--cacert", "--cert", "--key"])).args(["--endpoints", url]);
    command.args(["--debug", "--dial-timeout=60s", "--command-timeout=60s", "put", "a", "1"]);
    let dir = lab::scratch();
    let etcdctl = Process::spawn(&mut command, &dir.path().join("log"));
    lab::wait_for("etcdctl's verdict", async || match etcdctl.status() {
        Some(status) => Some(status.success()),
        None => ["x509: ", "tls: "].iter().any(|error| etcdctl.log().contains(error)).then_some(false),
    })
    .await
}

pub fn copy(from: &Identity, to: &Identity) {
    for (from, to) in [(&from.ca, &to.ca), (&from.cert, &to.cert), (&from.key, &to.key)] {
        fs::copy(from, to).unwrap();
    }
}

/// Replaces a file at once.
pub fn replace(path: &Path, contents: impl AsRef<[u8]>) {
    fs::write(path.with_extension("new"), contents).unwrap();
    fs::rename(path.with_extension("new"), path).unwrap();
}
