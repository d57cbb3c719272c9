//! TLS on both sides, from files that may be replaced while levee runs.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::config::Config;

#[derive(Debug, thiserror::Error)]
#[error("{flag} {}: {problem}", path.display())]
pub(crate) struct Error {
    flag: &'static str,
    path: PathBuf,
    problem: String,
}

/// A file, with the flag that named it.
struct File(&'static str, PathBuf);

struct Files {
    ca: Option<File>,
    /// A certificate and its key.
    identity: Option<(File, File)>,
}

/// A TLS configuration that follows its files.
pub(crate) struct Rotating<T> {
    files: Files,
    build: fn(&Files) -> Result<Option<T>, Error>,
    current: ArcSwap<T>,
    /// What the files held when last looked at.
    contents: Mutex<Vec<Option<Vec<u8>>>>,
}

/// One configuration for each protocol, as etcd picks the protocol by ALPN.
pub(crate) struct TowardsEtcd {
    pub(crate) http2: Arc<ClientConfig>,
    pub(crate) http1: Arc<ClientConfig>,
}

pub(crate) fn towards_clients(config: &Config) -> Result<Option<Rotating<ServerConfig>>, Error> {
    let identity = File::named("--cert-file", &config.cert_file).zip(File::named("--key-file", &config.key_file));
    Rotating::new(Files { ca: File::named("--trusted-ca-file", &config.trusted_ca_file), identity }, server)
}

pub(crate) fn towards_etcd(config: &Config) -> Result<Option<Rotating<TowardsEtcd>>, Error> {
    if !config.etcd.iter().any(|endpoint| endpoint.tls) {
        return Ok(None);
    }
    let cert = File::named("--etcd-certfile", &config.etcd_certfile);
    let identity = cert.zip(File::named("--etcd-keyfile", &config.etcd_keyfile));
    Rotating::new(Files { ca: File::named("--etcd-cafile", &config.etcd_cafile), identity }, client)
}

impl<T> Rotating<T> {
    fn new(files: Files, build: fn(&Files) -> Result<Option<T>, Error>) -> Result<Option<Self>, Error> {
        let contents = Mutex::new(files.contents());
        Ok(build(&files)?.map(|built| Self { files, build, current: ArcSwap::from_pointee(built), contents }))
    }

    pub(crate) fn current(&self) -> Arc<T> {
        self.current.load_full()
    }

    /// Takes up changed files for new connections. Half of a new pair leaves the old one in use.
    pub(crate) fn refresh(&self) {
        let contents = self.files.contents();
        if std::mem::replace(&mut *self.contents.lock(), contents.clone()) == contents {
            return;
        }
        match (self.build)(&self.files) {
            Ok(built) => {
                built.into_iter().for_each(|built| self.current.store(Arc::new(built)));
                tracing::info!("reloaded TLS certificates");
            }
            Err(error) => tracing::warn!("keeping the previous TLS certificates: {error}"),
        }
    }
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn server(files: &Files) -> Result<Option<ServerConfig>, Error> {
    let Some((cert, key)) = &files.identity else { return Ok(None) };
    let verifier = match &files.ca {
        Some(ca) => WebPkiClientVerifier::builder_with_provider(ca.roots()?.into(), provider())
            .build()
            .map_err(|error| ca.error(error))?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| cert.error(error))?.with_client_cert_verifier(verifier);
    let mut config =
        builder.with_single_cert(cert.certificates()?, key.key()?).map_err(|error| key.unfit(cert, error))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Some(config))
}

fn client(files: &Files) -> Result<Option<TowardsEtcd>, Error> {
    let Some(ca) = &files.ca else { return Ok(None) };
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| ca.error(error))?.with_root_certificates(ca.roots()?);
    let config = match &files.identity {
        Some((cert, key)) => {
            builder.with_client_auth_cert(cert.certificates()?, key.key()?).map_err(|error| key.unfit(cert, error))?
        }
        None => builder.with_no_client_auth(),
    };
    let speaking = |protocol: &[u8]| {
        let mut config = config.clone();
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config)
    };
    Ok(Some(TowardsEtcd { http2: speaking(b"h2"), http1: speaking(b"http/1.1") }))
}

impl Files {
    fn contents(&self) -> Vec<Option<Vec<u8>>> {
        let identity = self.identity.iter().flat_map(|(cert, key)| [cert, key]);
        self.ca.iter().chain(identity).map(|file| file.read().ok()).collect()
    }
}

impl File {
    fn named(flag: &'static str, path: &Option<PathBuf>) -> Option<Self> {
        path.as_deref().map(|path: &Path| Self(flag, path.into()))
    }

    fn error(&self, problem: impl ToString) -> Error {
        Error { flag: self.0, path: self.1.clone(), problem: problem.to_string() }
    }

    fn unfit(&self, cert: &Self, error: rustls::Error) -> Error {
        self.error(format!("cannot be used with {}: {error}", cert.1.display()))
    }

    fn read(&self) -> Result<Vec<u8>, Error> {
        std::fs::read(&self.1).map_err(|error| self.error(format!("cannot read it: {error}")))
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.read()?).collect();
        all.ok().filter(|all| !all.is_empty()).ok_or_else(|| self.error("expected PEM certificates"))
    }

    fn key(&self) -> Result<PrivateKeyDer<'static>, Error> {
        PrivateKeyDer::from_pem_slice(&self.read()?).map_err(|_| self.error("expected an unencrypted PEM private key"))
    }

    fn roots(&self) -> Result<RootCertStore, Error> {
        let mut roots = RootCertStore::empty();
        self.certificates()?.into_iter().try_for_each(|ca| roots.add(ca)).map_err(|error| self.error(error))?;
        Ok(roots)
    }
}
