//! What `levee doctor` asks about certificates.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use rustls::ClientConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::{CertificateDer, UnixTime};

use super::certificate::{self, KeyPurpose};
use super::files::TlsFile;
use super::verifier::EtcdVerifier;
use crate::config::Config;

pub(crate) struct Lifetime {
    /// Quoted.
    pub(crate) subject: String,
    pub(crate) from: Timestamp,
    pub(crate) until: Timestamp,
}

impl Lifetime {
    pub(crate) fn of(der: &CertificateDer) -> Option<Self> {
        let parsed = certificate::parse(der).ok()?;
        // "No expiry" is the last second of 9999, which is past jiff's range.
        let [from, until] = [parsed.validity().not_before, parsed.validity().not_after]
            .map(|time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX));
        Some(Self { subject: certificate::quoted(parsed.subject()), from, until })
    }
}

/// Empty if the file cannot be used.
fn certificates(path: &Option<PathBuf>) -> Vec<CertificateDer<'static>> {
    TlsFile::read("", path).and_then(|file| file.certificates().ok()).unwrap_or_default()
}

pub(crate) fn lifetimes(path: &Option<PathBuf>) -> Vec<Lifetime> {
    certificates(path).iter().filter_map(Lifetime::of).collect()
}

/// Why an etcd that trusts `--etcd-cafile` would refuse levee's certificate. etcd's own alert seldom says.
pub(crate) fn client_fault(config: &Config) -> Option<String> {
    let (cas, chain) = (TlsFile::read("", &config.etcd_cafile)?.cas().ok()?, certificates(&config.etcd_certfile));
    let chain: Vec<_> = chain.iter().filter_map(|der| certificate::parse(der).ok()).collect();
    let (leaf, intermediates) = chain.split_first()?;
    cas.verify(leaf, intermediates, KeyPurpose::ClientAuth, UnixTime::now()).err()
}

/// A handshake with this always fails, and how it fails shows whether the peer speaks TLS.
pub(crate) fn trusting_nobody() -> Option<Arc<ClientConfig>> {
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().ok()?.dangerous();
    Some(Arc::new(
        builder.with_custom_certificate_verifier(Arc::new(EtcdVerifier(Arc::default()))).with_no_client_auth(),
    ))
}
