//! TLS on both sides, from files that may be replaced while levee runs.
//!
//! Neither side resumes sessions: a resumed one skips the verifier, and would outlive its certificate.

mod certificate;
mod chain;
mod constraints;
mod files;
pub(crate) mod inspect;
mod names;
mod rotating;
mod verifier;

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ConfigBuilder, ConfigSide, ServerConfig, WantsVerifier, WantsVersions};

pub(crate) use self::files::Error;
use self::files::TlsFile;
use self::names::AllowedNames;
pub(crate) use self::rotating::Rotating;
use self::rotating::TlsSources;
use self::verifier::{ClientVerifier, EtcdVerifier, NameCheck};
use crate::config::Config;

/// One configuration for each protocol, as etcd picks the protocol by ALPN.
pub(crate) struct TowardsEtcd {
    pub(crate) http2: Arc<ClientConfig>,
    pub(crate) http1: Arc<ClientConfig>,
    /// The common name that etcd sees.
    name: Option<String>,
}

pub(crate) fn towards_clients(
    config: &Config,
    etcd: Option<Arc<Rotating<TowardsEtcd>>>,
) -> Result<Option<Rotating<ServerConfig>>, Error> {
    let pair = TlsFile::read("--cert-file", &config.cert_file).zip(TlsFile::read("--key-file", &config.key_file));
    let ca = TlsFile::read("--trusted-ca-file", &config.trusted_ca_file);
    let sources = TlsSources::load(ca, pair, TlsFile::read("--client-crl-file", &config.client_crl_file))?;
    let lent = etcd.filter(|_| config.etcd_certfile.is_some());
    let any_name = lent.is_none() && config.allowed_client_names.is_empty();
    let names = Arc::new(AllowedNames::new(&config.allowed_client_names));
    let allowed = names.clone();
    // levee's own name comes from the pair in use, which during a renewal is not the one in the files.
    let check_name: NameCheck = Arc::new(move |name| {
        let own = lent.as_ref().and_then(|etcd| etcd.current().name.clone());
        if any_name { Ok(()) } else { allowed.check(name, own.as_deref()) }
    });
    Ok(Rotating::new(sources, Some(names), Box::new(move |sources, _| server(sources, check_name.clone()))))
}

pub(crate) fn towards_etcd(config: &Config) -> Result<Option<Rotating<TowardsEtcd>>, Error> {
    if !config.etcd.iter().any(|endpoint| endpoint.tls) {
        return Ok(None);
    }
    let cert = TlsFile::read("--etcd-certfile", &config.etcd_certfile);
    let pair = cert.zip(TlsFile::read("--etcd-keyfile", &config.etcd_keyfile));
    let sources = TlsSources::load(TlsFile::read("--etcd-cafile", &config.etcd_cafile), pair, None)?;
    Ok(Rotating::new(sources, None, Box::new(client)))
}

fn server(sources: &TlsSources, check_name: NameCheck) -> Option<ServerConfig> {
    let identity = SingleCertAndKey::from(sources.identity.as_ref()?.1.clone());
    let builder = with_versions(ServerConfig::builder_with_provider);
    let revoked = sources.crl.as_ref().map_or_else(|| Ok(Arc::default()), |(_, revoked)| revoked.clone());
    let builder = match &sources.cas {
        Some((_, cas)) => {
            builder.with_client_cert_verifier(Arc::new(ClientVerifier { cas: cas.clone(), revoked, check_name }))
        }
        None => builder.with_no_client_auth(),
    };
    let mut config = builder.with_cert_resolver(Arc::new(identity));
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    Some(config)
}

fn client(sources: &TlsSources, previous: Option<&TowardsEtcd>) -> Option<TowardsEtcd> {
    let verifier = Arc::new(EtcdVerifier(sources.cas.as_ref()?.1.clone()));
    let builder = with_versions(ClientConfig::builder_with_provider).dangerous();
    let builder = builder.with_custom_certificate_verifier(verifier);
    let identity = sources.identity.as_ref().map(|(_, identity)| identity);
    let mut config = match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.clone()))),
        None => builder.with_no_client_auth(),
    };
    config.resumption = Resumption::disabled();
    let name = identity.and_then(|own| certificate::common_name(&certificate::parse(own.cert.first()?).ok()?));
    if let Some(previous) = previous.filter(|previous| previous.name != name) {
        let [old, new] = [&previous.name, &name].map(|name| certificate::quoted(name.as_deref().unwrap_or("")));
        tracing::warn!(
            "levee's name in etcd went from {old} to {new}; a client named {old} needs --allowed-client-names"
        );
    }
    let speaking = |protocol: &[u8]| {
        let mut config = config.clone();
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config)
    };
    Some(TowardsEtcd { http2: speaking(b"h2"), http1: speaking(b"http/1.1"), name })
}

fn with_versions<S: ConfigSide>(
    builder: fn(Arc<CryptoProvider>) -> ConfigBuilder<S, WantsVersions>,
) -> ConfigBuilder<S, WantsVerifier> {
    let builder = builder(Arc::new(aws_lc_rs::default_provider())).with_safe_default_protocol_versions();
    builder.expect("aws-lc-rs has cipher suites for TLS 1.2 and 1.3")
}
