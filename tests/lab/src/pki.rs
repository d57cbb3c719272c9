//! Certificates as kubeadm makes them.

use std::path::PathBuf;

use tempfile::TempDir;

/// A certificate, its key, and the CA that its holder trusts.
#[derive(Clone, Debug)]
pub struct Identity {
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Identity {
    /// As flags with these names, in the order CA, certificate, key.
    pub fn flags(&self, names: [&str; 3]) -> Vec<String> {
        let files = [&self.ca, &self.cert, &self.key];
        names.iter().zip(files).map(|(name, file)| format!("{name}={}", file.display())).collect()
    }

    pub fn https(&self) -> reqwest::Client {
        let read = |path| std::fs::read(path).expect("a PEM file");
        let identity = reqwest::Identity::from_pem(&[read(&self.cert), read(&self.key)].concat()).expect("an identity");
        let ca = reqwest::Certificate::from_pem(&read(&self.ca)).expect("a CA");
        crate::http_builder().add_root_certificate(ca).identity(identity).build().expect("an HTTPS client")
    }
}

/// The etcd part of a control plane's `/etc/kubernetes/pki`.
pub struct Pki {
    pub dir: TempDir,
}

impl Pki {
    pub async fn new() -> Self {
        let pki = Self { dir: crate::scratch() };
        for phase in ["etcd-ca", "etcd-server", "apiserver-etcd-client"] {
            pki.phase(phase).await;
        }
        pki
    }

    /// Runs `kubeadm init phase certs PHASE`, which keeps files that exist.
    pub async fn phase(&self, phase: &str) {
        let config = self.dir.path().join("kubeadm.yaml");
        // With an address and a version given, kubeadm needs neither a default route nor the internet.
        let text = format!(
            "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n\
             localAPIEndpoint: {{advertiseAddress: 192.0.2.1}}\n\
             nodeRegistration: {{name: lab, criSocket: 'unix:///nonexistent'}}\n---\n\
             apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3\n\
             certificatesDir: {}\n",
            self.dir.path().display()
        );
        std::fs::write(&config, text).expect("kubeadm's configuration");
        let config = format!("--config={}", config.display());
        crate::run(crate::program("kubeadm"), ["init", "phase", "certs", phase, &config]).await.success();
    }

    /// etcd's serving certificate, good for `localhost` and 127.0.0.1.
    pub fn server(&self) -> Identity {
        self.identity("etcd/server")
    }

    /// kube-apiserver's certificate towards etcd.
    pub fn client(&self) -> Identity {
        self.identity("apiserver-etcd-client")
    }

    pub fn identity(&self, name: &str) -> Identity {
        let file = |name: String| self.dir.path().join(name);
        Identity { ca: file("etcd/ca.crt".into()), cert: file(format!("{name}.crt")), key: file(format!("{name}.key")) }
    }
}
