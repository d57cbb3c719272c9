//! Finds a valid chain from a peer's certificate to a trusted CA, by the rules of Go's crypto/x509.
//!
//! The search follows names and signatures only. The other rules are applied once a chain reaches a trusted CA, so that
//! a stranger's certificates cost no more than a bounded number of signatures.

use rustls::DistinguishedName;
use rustls::pki_types::{CertificateDer, UnixTime};
use x509_parser::prelude::{ParsedExtension, X509Certificate, X509Version};

use super::certificate::{self, KeyPurpose, blame, quoted};
use super::constraints;

/// As in Go.
const MAX_SIGNATURES: usize = 100;

/// The certificates of a CA file, with their subjects in the same order.
#[derive(Debug, Default)]
pub(super) struct TrustedCas {
    pub(super) certificates: Vec<CertificateDer<'static>>,
    pub(super) subjects: Vec<DistinguishedName>,
}

struct ChainSearch<'a> {
    cas: &'a TrustedCas,
    intermediates: &'a [X509Certificate<'a>],
    purpose: KeyPurpose,
    now: UnixTime,
    signatures: usize,
    /// The fault of a chain that reached a trusted CA, or else the first dead end.
    fault: Option<String>,
}

impl TrustedCas {
    pub(super) fn verify(
        &self,
        leaf: &X509Certificate,
        intermediates: &[X509Certificate],
        purpose: KeyPurpose,
        now: UnixTime,
    ) -> Result<(), String> {
        certificate::check_key(leaf)?;
        let mut search = ChainSearch { cas: self, intermediates, purpose, now, signatures: 0, fault: None };
        if self.certificates.iter().any(|ca| ca.as_ref() == leaf.as_raw()) {
            return search.check(&[leaf]);
        }
        if search.extend(&[leaf]) { Ok(()) } else { Err(search.fault.unwrap_or_default()) }
    }
}

impl ChainSearch<'_> {
    /// Whether `chain`, which starts with the leaf, can be completed.
    fn extend(&mut self, chain: &[&X509Certificate]) -> bool {
        let Some(last) = chain.last() else { return false };
        let name = last.issuer().as_raw();
        let cas = self.cas.subjects.iter().zip(&self.cas.certificates).filter(|(subject, _)| subject.as_ref() == name);
        let cas: Vec<_> = cas.filter_map(|(_, ca)| certificate::parse(ca).ok()).collect();
        let sent = self.intermediates.iter().filter(|issuer| issuer.subject().as_raw() == name);
        let mut issuers: Vec<_> = cas.iter().map(|ca| (ca, true)).chain(sent.map(|issuer| (issuer, false))).collect();
        // Of several CAs with one name, the one whose key is named comes first, so that its fault is the one reported.
        issuers.sort_by_cached_key(|(issuer, _)| !names_key_of(last, issuer));
        for (issuer, trusted) in issuers {
            if chain.iter().any(|earlier| is_same_holder(earlier, issuer)) {
                continue;
            }
            self.signatures += 1;
            if self.signatures > MAX_SIGNATURES {
                self.fault = Some(blame(last, format!("takes over {MAX_SIGNATURES} signature checks to verify")));
                return false;
            }
            let longer = [chain, &[issuer]].concat();
            match certificate::check_signature(last, issuer) {
                Err(fault) => _ = self.fault.get_or_insert(fault),
                Ok(()) if trusted => match self.check(&longer) {
                    Ok(()) => return true,
                    Err(fault) => self.fault = Some(fault),
                },
                Ok(()) if self.extend(&longer) => return true,
                Ok(()) => {}
            }
        }
        self.fault.get_or_insert_with(|| blame(last, format!("is from an untrusted CA, {}", quoted(last.issuer()))));
        false
    }

    /// Checks a whole chain, whose signatures hold.
    fn check(&self, chain: &[&X509Certificate]) -> Result<(), String> {
        chain.iter().enumerate().try_for_each(|(depth, link)| {
            let trusted = depth + 1 == chain.len();
            certificate::check(link, self.purpose, trusted, self.now)?;
            match chain.get(..depth) {
                Some(below @ [_, ..]) => check_issuer(link, below, trusted).map_err(|cause| blame(link, cause)),
                _ => Ok(()),
            }
        })
    }
}

fn names_key_of(child: &X509Certificate, issuer: &X509Certificate) -> bool {
    let named = child.iter_extensions().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::AuthorityKeyIdentifier(authority) => authority.key_identifier.clone(),
        _ => None,
    });
    let named = named.map(ParsedExtension::SubjectKeyIdentifier);
    issuer.iter_extensions().any(|extension| Some(extension.parsed_extension()) == named.as_ref())
}

/// CAs that sign each other would otherwise make a loop.
fn is_same_holder(one: &X509Certificate, other: &X509Certificate) -> bool {
    one.subject().as_raw() == other.subject().as_raw()
        && one.public_key().raw == other.public_key().raw
        && certificate::alternative_names(one) == certificate::alternative_names(other)
}

fn check_issuer(issuer: &X509Certificate, below: &[&X509Certificate], trusted: bool) -> Result<(), String> {
    // Before version 3 a certificate had no way to say that it is a CA.
    if !issuer.is_ca() && (!trusted || issuer.version() == X509Version::V3) {
        return Err("is not a CA".into());
    }
    if issuer.key_usage().ok().flatten().is_some_and(|usage| usage.value.flags != 0 && !usage.value.key_cert_sign()) {
        return Err("has no keyCertSign in its key usage".into());
    }
    let path_length = issuer.basic_constraints().ok().flatten().and_then(|basic| basic.value.path_len_constraint);
    if let Some(max) = path_length.filter(|max| below.len() - 1 > *max as usize) {
        return Err(format!("has more intermediates below it than its pathlen:{max} allows"));
    }
    let Ok(Some(limits)) = issuer.name_constraints() else { return Ok(()) };
    let mut names = below.iter().flat_map(|below| certificate::alternative_names(below));
    let outside = names.find(|name| !constraints::allow(limits.value, name));
    outside.map_or(Ok(()), |name| Err(format!("has name constraints that do not allow {}", quoted(name))))
}
