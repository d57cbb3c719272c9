//! One certificate: its names, its key, and the checks that need no other certificate.

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::LazyLock;

use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::{ServerName, SignatureVerificationAlgorithm, UnixTime};
use x509_parser::asn1_rs::{Any, BmpString, Oid};
use x509_parser::objects::{oid_registry, oid2sn};
use x509_parser::oid_registry::OID_SIG_ED25519;
use x509_parser::prelude::*;
use x509_parser::public_key::PublicKey;

pub(super) static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| aws_lc_rs::default_provider().signature_verification_algorithms);

/// The OID 2.5.29.32.0.
const ANY_POLICY: &[u8] = &[0x55, 29, 32, 0];

#[derive(Clone, Copy, Debug, strum::Display)]
#[strum(serialize_all = "camelCase")]
pub(super) enum KeyPurpose {
    ClientAuth,
    ServerAuth,
}

pub(super) fn parse(der: &[u8]) -> Result<X509Certificate<'_>, String> {
    match X509Certificate::from_der(der) {
        Ok(([], certificate)) if has_plain_signature(&certificate) == Some(true) => Ok(certificate),
        _ => Err("a certificate is not valid X.509".into()),
    }
}

/// x509-parser is lax about tags, and no signature covers the algorithm and signature at a certificate's end.
fn has_plain_signature(certificate: &X509Certificate) -> Option<bool> {
    let signed = certificate.tbs_certificate.as_ref();
    let end = Any::from_der(certificate.as_raw()).ok()?.1.data.strip_prefix(signed)?;
    let signature = Any::from_der(end).ok()?.0;
    let repeats_signed_algorithm = memchr::memmem::find(signed, end.strip_suffix(signature)?).is_some();
    Some(repeats_signed_algorithm && certificate.signature_value.unused_bits == 0)
}

/// A peer's text, cut and escaped for a log line.
pub(super) fn quoted(text: impl Display) -> String {
    format!("{:?}", format!("{:.200}", text.to_string()))
}

/// A sentence with the certificate as its subject.
pub(super) fn blame(certificate: &X509Certificate, cause: impl Display) -> String {
    format!("{} (serial {:.60}) {cause}", quoted(certificate.subject()), certificate.raw_serial_as_string())
}

/// The name by which etcd knows its holder: the last common name, unless that is empty.
pub(super) fn common_name(certificate: &X509Certificate) -> Option<String> {
    let value = certificate.subject().iter_common_name().last()?.attr_value();
    let name = BmpString::try_from(value.clone()).map(|name| name.string());
    name.or_else(|_| String::from_utf8(value.data.into())).ok().filter(|name| !name.is_empty())
}

pub(super) fn alternative_names<'a>(certificate: &'a X509Certificate) -> &'a [GeneralName<'a>] {
    certificate.subject_alternative_name().ok().flatten().map_or(&[], |names| &names.value.general_names)
}

pub(super) fn is_for_host(certificate: &X509Certificate, host: &ServerName) -> bool {
    let host = host.to_str();
    let (host, address) = (host.trim_end_matches('.'), host.parse::<IpAddr>().ok());
    alternative_names(certificate).iter().any(|name| match (name, address) {
        (GeneralName::IPAddress(bytes), Some(address)) => {
            let named = <[u8; 4]>::try_from(*bytes).map(IpAddr::from);
            let named = named.or(<[u8; 16]>::try_from(*bytes).map(IpAddr::from));
            named.is_ok_and(|named| named.to_canonical() == address.to_canonical())
        }
        (GeneralName::DNSName(name), None) => name.eq_ignore_ascii_case(host) || wildcard_covers(name, host),
        _ => false,
    })
}

/// `*` stands for exactly one label, and only the first.
pub(super) fn wildcard_covers(name: &str, host: &str) -> bool {
    name.strip_prefix("*.")
        .zip(host.split_once('.'))
        .is_some_and(|(name, (_, parent))| name.eq_ignore_ascii_case(parent))
}

/// What holds for every certificate of a chain. `trusted` says that it is in the CA file.
pub(super) fn check(cert: &X509Certificate, purpose: KeyPurpose, trusted: bool, now: UnixTime) -> Result<(), String> {
    let (now, Validity { not_before, not_after }) = (now.as_secs().cast_signed(), cert.validity());
    let stray_extensions = cert.version() != X509Version::V3 && !cert.extensions().is_empty();
    let cause = if now < not_before.timestamp() {
        format!("is not valid before {not_before}")
    } else if now > not_after.timestamp() {
        format!("expired on {not_after}")
    } else if cert.raw_serial().first().is_some_and(|byte| *byte >= 0x80) {
        "has a negative serial number".into()
    } else if stray_extensions || cert.extensions_map().is_err() || cert.signature != cert.signature_algorithm {
        "is malformed".into()
    } else if let Some(cause) = cert.iter_extensions().find_map(|one| extension_fault(one, purpose, trusted)) {
        cause
    } else {
        return Ok(());
    };
    Err(blame(cert, cause))
}

fn extension_fault(extension: &X509Extension, purpose: KeyPurpose, trusted: bool) -> Option<String> {
    use ParsedExtension as Parsed;
    let malformed = || Some(format!("has a malformed extension, {}", oid_name(&extension.oid)));
    let understood = match extension.parsed_extension() {
        // Under 2.5.29: key usage, alternative names, basic, name and policy constraints, and extended key usage.
        Parsed::ParseError { .. } if matches!(extension.oid.as_bytes(), [0x55, 29, 15 | 17 | 19 | 30 | 36 | 37]) => {
            return malformed();
        }
        Parsed::ExtendedKeyUsage(usage) => {
            let listed = match purpose {
                KeyPurpose::ClientAuth => usage.client_auth,
                KeyPurpose::ServerAuth => usage.server_auth,
            };
            let empty = extension.value == [0x30, 0];
            return (!listed && !usage.any && !empty).then(|| format!("has no {purpose} in its extended key usage"));
        }
        Parsed::SubjectAlternativeName(names) if names.general_names.iter().any(is_malformed) => return malformed(),
        Parsed::SubjectAlternativeName(names) => names.general_names.iter().any(is_known_kind),
        Parsed::NameConstraints(NameConstraints { permitted_subtrees: None, excluded_subtrees: None }) => {
            return malformed();
        }
        Parsed::NameConstraints(NameConstraints { permitted_subtrees, excluded_subtrees }) => {
            permitted_subtrees.iter().chain(excluded_subtrees).flatten().all(|subtree| is_known_kind(&subtree.base))
        }
        // Policies decide nothing unless a certificate requires one, or maps the one that stands for all.
        Parsed::PolicyConstraints(policy) if policy.require_explicit_policy.is_some() && !trusted => {
            return Some("has requireExplicitPolicy, which levee does not support".into());
        }
        Parsed::PolicyMappings(policies) if !trusted => {
            let mut ends = policies.mappings.iter().flat_map(|m| [&m.issuer_domain_policy, &m.subject_domain_policy]);
            return ends.any(|policy| policy.as_bytes() == ANY_POLICY).then(|| "maps anyPolicy".into());
        }
        Parsed::BasicConstraints(_) | Parsed::KeyUsage(_) | Parsed::CRLDistributionPoints(_) => true,
        Parsed::CertificatePolicies(_) | Parsed::PolicyConstraints(_) => true,
        Parsed::PolicyMappings(_) | Parsed::InhibitAnyPolicy(_) => true,
        _ => false,
    };
    (extension.critical && !understood)
        .then(|| format!("has an unhandled critical extension, {}", oid_name(&extension.oid)))
}

/// The kinds of name that Go reads.
pub(super) fn is_known_kind(name: &GeneralName) -> bool {
    use GeneralName::{DNSName, IPAddress, RFC822Name, URI};
    matches!(name, DNSName(_) | IPAddress(_) | RFC822Name(_) | URI(_))
}

fn is_malformed(name: &GeneralName) -> bool {
    match name {
        GeneralName::DNSName(text) | GeneralName::RFC822Name(text) | GeneralName::URI(text) => !text.is_ascii(),
        GeneralName::IPAddress(bytes) => !matches!(bytes.len(), 4 | 16),
        other => matches!(other, GeneralName::Invalid(..)),
    }
}

/// Refuses a key that aws-lc-rs or Go cannot use, which would otherwise read as a bad signature.
pub(super) fn check_key(certificate: &X509Certificate) -> Result<(), String> {
    let key = certificate.public_key();
    let known = ALGORITHMS.all.iter().any(|algorithm| is_algorithm(&algorithm.public_key_alg_id(), &key.algorithm));
    let kind = match key.parsed() {
        Ok(PublicKey::RSA(rsa)) => match x509_parser::num_bigint::BigUint::from_bytes_be(rsa.modulus).bits() {
            2048..=8192 if known => return Ok(()),
            bits => format!("RSA of {bits} bits"),
        },
        Ok(PublicKey::EC(_)) if known => return Ok(()),
        _ if known && key.algorithm.algorithm == OID_SIG_ED25519 => return Ok(()),
        _ => {
            let curve = key.algorithm.parameters().and_then(|curve| curve.as_oid().ok());
            oid_name(curve.as_ref().unwrap_or(&key.algorithm.algorithm))
        }
    };
    let supported = "RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519";
    Err(blame(certificate, format!("has an unsupported key ({kind}); expected {supported}")))
}

pub(super) fn check_signature(certificate: &X509Certificate, issuer: &X509Certificate) -> Result<(), String> {
    check_key(issuer)?;
    let used = &certificate.signature_algorithm;
    let algorithms = ALGORITHMS.all.iter().filter(|algorithm| is_algorithm(&algorithm.signature_alg_id(), used));
    let cause = if algorithms.clone().next().is_none() {
        format!("has an unsupported signature ({})", oid_name(&used.algorithm))
    } else if has_signed(issuer, algorithms, certificate.tbs_certificate.as_ref(), &certificate.signature_value.data) {
        return Ok(());
    } else {
        format!("was not signed by the key of {}", quoted(issuer.subject()))
    };
    Err(blame(certificate, cause))
}

/// Verifies with whichever of `algorithms` is for the signer's kind of key.
pub(super) fn has_signed<'a>(
    signer: &X509Certificate,
    mut algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = signer.public_key();
    algorithms
        .find(|algorithm| is_algorithm(&algorithm.public_key_alg_id(), &key.algorithm))
        .is_some_and(|algorithm| algorithm.verify_signature(&key.subject_public_key.data, message, signature).is_ok())
}

/// Compares rustls's form of an algorithm, an OID and its parameters in DER, with x509-parser's.
fn is_algorithm(der: &[u8], parsed: &AlgorithmIdentifier) -> bool {
    Oid::from_der(der).is_ok_and(|(rest, oid)| {
        let parameters = Any::from_der(rest).ok().map(|(_, parameters)| parameters.data);
        oid == parsed.algorithm && parameters == parsed.parameters().map(|parameters| parameters.data)
    })
}

fn oid_name(oid: &Oid) -> String {
    oid2sn(oid, oid_registry()).map_or_else(|_| format!("{:.60}", oid.to_id_string()), String::from)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_wildcard_stands_for_one_label() {
        let covered = ["a.Etcd", "etcd", "a.b.etcd", "a.etcd2"].map(|host| super::wildcard_covers("*.etcd", host));
        assert_eq!(covered, [true, false, false, false]);
    }
}
