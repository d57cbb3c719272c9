//! What rustls asks about a peer in a handshake.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, SignatureScheme};
use x509_parser::prelude::X509Certificate;

use super::certificate::{self, ALGORITHMS, KeyPurpose, blame};
use super::chain::TrustedCas;
use super::files::{self, Serials};

/// Says why a client with this common name may not connect.
pub(super) type NameCheck = Arc<dyn Fn(Option<String>) -> Result<(), String> + Send + Sync>;

pub(super) struct ClientVerifier {
    pub(super) cas: Arc<TrustedCas>,
    pub(super) revoked: Result<Arc<Serials>, files::Error>,
    pub(super) check_name: NameCheck,
}

#[derive(Debug)]
pub(super) struct EtcdVerifier(pub(super) Arc<TrustedCas>);

impl std::fmt::Debug for ClientVerifier {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("ClientVerifier")
    }
}

/// rustls's own errors for certificates have no room for a sentence.
fn refusal(why: String) -> Error {
    let why: Box<dyn std::error::Error + Send + Sync> = format!("invalid peer certificate: {why}").into();
    OtherError(why.into()).into()
}

fn parse<'a>(
    leaf: &'a CertificateDer,
    intermediates: &'a [CertificateDer],
) -> Result<(X509Certificate<'a>, Vec<X509Certificate<'a>>), Error> {
    let parse = |der: &'a CertificateDer| certificate::parse(der).map_err(refusal);
    Ok((parse(leaf)?, intermediates.iter().map(parse).collect::<Result<_, _>>()?))
}

/// The peer's proof that it holds its key, which both verifiers check alike. rustls's helpers refuse version 1.
macro_rules! handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = ALGORITHMS.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
            let algorithms = algorithms.flat_map(|(_, algorithms)| *algorithms);
            let valid = certificate::has_signed(&parse(leaf, &[])?.0, algorithms, message, signed.signature());
            valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = parse(leaf, &[])?.0.subject_pki.raw.into();
            rustls::crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &ALGORITHMS)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            ALGORITHMS.supported_schemes()
        }
    };
}

impl ClientCertVerifier for ClientVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.cas.subjects
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let (leaf, intermediates) = parse(leaf, intermediates)?;
        let refuse = |certificate, cause: &str| refusal(blame(certificate, cause));
        self.cas.verify(&leaf, &intermediates, KeyPurpose::ClientAuth, now).map_err(refusal)?;
        let revoked = self.revoked.as_ref().map_err(|error| refuse(&leaf, &format!("may be revoked: {error}")))?;
        if let Some(listed) = intermediates.iter().chain([&leaf]).find(|sent| revoked.contains(&sent.serial)) {
            return Err(refuse(listed, "is revoked by --client-crl-file"));
        }
        (self.check_name)(certificate::common_name(&leaf)).map_err(|cause| refuse(&leaf, &cause))?;
        Ok(ClientCertVerified::assertion())
    }

    handshake_signatures!();
}

impl ServerCertVerifier for EtcdVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (leaf, intermediates) = parse(leaf, intermediates)?;
        self.0.verify(&leaf, &intermediates, KeyPurpose::ServerAuth, now).map_err(refusal)?;
        if !certificate::is_for_host(&leaf, host) {
            return Err(refusal(blame(&leaf, format!("has no subject alternative name for {}", host.to_str()))));
        }
        Ok(ServerCertVerified::assertion())
    }

    handshake_signatures!();
}
