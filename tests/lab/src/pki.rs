//! Certificates as kubeadm makes them, and others from `openssl`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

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

/// What to ask of `openssl`. The default is a P-256 key, good for 30 days, with no extension.
#[derive(Clone, Default)]
pub struct Certificate {
    subject: String,
    key: Option<String>,
    extensions: Vec<String>,
    dates: Option<[String; 2]>,
    flags: Vec<String>,
}

impl Certificate {
    /// For both clients and servers, and good for `localhost` and 127.0.0.1.
    pub fn leaf(name: &str) -> Self {
        Self::version_1(name)
            .with("extendedKeyUsage=serverAuth,clientAuth")
            .with("subjectAltName=DNS:localhost,IP:127.0.0.1")
    }

    pub fn ca(name: &str) -> Self {
        Self::version_1(name).with("basicConstraints=critical,CA:TRUE").with("keyUsage=critical,keyCertSign,cRLSign")
    }

    pub fn version_1(name: &str) -> Self {
        Self::default().subject(&format!("/CN={name}"))
    }

    /// As in `/O=team/CN=name`.
    pub fn subject(self, subject: &str) -> Self {
        Self { subject: subject.into(), ..self }
    }

    /// An extension as openssl's configuration spells it, in place of any of that name.
    pub fn with(self, extension: &str) -> Self {
        let mut changed = self.without(extension.split('=').next().expect("a name"));
        changed.extensions.push(extension.into());
        changed
    }

    pub fn without(mut self, extension: &str) -> Self {
        self.extensions.retain(|line| !line.starts_with(&format!("{extension}=")));
        self
    }

    /// `rsa:BITS`, `ed25519` or a curve such as `P-521`.
    pub fn key(self, kind: &str) -> Self {
        Self { key: Some(kind.into()), ..self }
    }

    /// Valid from the start of one year to the start of the other.
    pub fn years(self, from: u32, to: u32) -> Self {
        Self { dates: Some([from, to].map(|year| format!("{year}0101000000Z"))), ..self }
    }

    /// More flags for `openssl req`, such as `-sha512`.
    pub fn flags(self, flags: &str) -> Self {
        Self { flags: crate::strings(flags.split(' ')).collect(), ..self }
    }
}

impl Pki {
    /// etcd's CA, to issue more certificates with.
    pub fn ca(&self) -> Identity {
        self.identity("etcd/ca")
    }

    /// Signed by `issuer`, or else by itself. Its holder trusts etcd's CA.
    pub fn issue(&self, certificate: &Certificate, issuer: Option<&Identity>) -> Identity {
        let Certificate { subject, key, extensions, dates, flags } = certificate;
        let dir = self.openssl_dir(&extensions.join("\n"));
        let made = Identity { ca: self.ca().cert, cert: dir.join("crt"), key: dir.join("key") };
        let mut request = openssl(&dir, "req -config cnf -new -nodes -utf8 -keyout key");
        request.args(["-subj", subject]).args(flags);
        match key.as_deref().unwrap_or("P-256") {
            curve if curve.starts_with("P-") => {
                request.args(["-newkey", "ec", "-pkeyopt", &format!("ec_paramgen_curve:{curve}")])
            }
            kind => request.args(["-newkey", kind]),
        };
        // Before OpenSSL 3.4, only `openssl ca` takes a start date.
        if let Some([from, to]) = dates {
            succeed(request.args(["-out", "csr"]));
            let mut sign = openssl(&dir, "ca -config cnf -batch -notext -rand_serial -in csr -out crt -extensions ext");
            sign.args(["-startdate", from, "-enddate", to, "-keyfile"]).arg(&issuer.unwrap_or(&made).key);
            match issuer {
                Some(issuer) => succeed(sign.arg("-cert").arg(&issuer.cert)),
                None => succeed(sign.arg("-selfsign")),
            };
            return made;
        }
        if let Some(issuer) = issuer {
            request.arg("-CA").arg(&issuer.cert).arg("-CAkey").arg(&issuer.key);
        }
        if !extensions.is_empty() {
            request.args(["-extensions", "ext"]);
        } else if succeed(&mut openssl(&dir, "req -help")).contains("-x509v1") {
            request.arg("-x509v1");
        }
        succeed(request.args(["-x509", "-days", "30", "-out", "crt"]));
        let text = succeed(&mut openssl(&dir, "x509 -in crt -noout -text"));
        assert_eq!(text.contains("Version: 1"), extensions.is_empty(), "{text}");
        made
    }

    /// A revocation list from etcd's CA, in `PEM` or `DER`.
    pub fn revoke(&self, revoked: &[&Identity], form: &str) -> Vec<u8> {
        let (dir, ca) = (self.openssl_dir(""), self.ca());
        let as_ca = |words| {
            let mut command = openssl(&dir, words);
            command.args(["-config", "cnf", "-cert"]).arg(&ca.cert).arg("-keyfile").arg(&ca.key);
            command
        };
        for identity in revoked {
            succeed(as_ca("ca").arg("-revoke").arg(&identity.cert));
        }
        succeed(&mut as_ca("ca -gencrl -crldays 30 -out pem"));
        succeed(openssl(&dir, "crl -in pem -out list -outform").arg(form));
        fs::read(dir.join("list")).expect("a revocation list")
    }

    /// A new file with the certificates of `identities`.
    pub fn bundle<'a>(&self, identities: impl IntoIterator<Item = &'a Identity>) -> PathBuf {
        let path = self.dir.path().join(format!("bundle-{}.crt", fastrand::u64(..)));
        let all = identities.into_iter().flat_map(|identity| fs::read(&identity.cert).expect("a certificate"));
        fs::write(&path, all.collect::<Vec<_>>()).expect("a bundle");
        path
    }

    fn openssl_dir(&self, extensions: &str) -> PathBuf {
        let dir = tempfile::tempdir_in(&self.dir).expect("a folder").keep();
        let config = format!(
            "[req]\ndistinguished_name=subject\n[subject]\n[ca]\ndefault_ca=own\n\
             [own]\ndatabase=index\nserial=serial\ncrlnumber=number\nnew_certs_dir=.\ndefault_md=sha256\n\
             unique_subject=no\npolicy=policy\n[policy]\ncommonName=supplied\n[ext]\n{extensions}\n"
        );
        for (name, text) in [("cnf", config.as_str()), ("index", ""), ("number", "01\n")] {
            fs::write(dir.join(name), text).expect("openssl's files");
        }
        dir
    }
}

fn openssl(dir: &Path, words: &str) -> Command {
    let mut command = Command::new("openssl");
    command.current_dir(dir).args(words.split(' '));
    command
}

/// Both of its outputs.
fn succeed(command: &mut Command) -> String {
    let output = command.output().expect("openssl");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {text}");
    text
}
