//! Certificates, keys and revocation lists, read from files.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::num_bigint::BigUint;
use x509_parser::prelude::{CertificateRevocationList, FromDer};

use super::certificate;
use super::chain::TrustedCas;
use crate::net::handover;

const MAX_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{flag} {}: {problem}", path.display())]
pub(crate) struct Error {
    flag: &'static str,
    path: PathBuf,
    problem: String,
}

pub(super) type Serials = HashSet<BigUint>;

/// A file as it was when last read, with the flag that named it.
pub(super) struct TlsFile {
    flag: &'static str,
    path: PathBuf,
    contents: Result<Vec<u8>, String>,
}

impl TlsFile {
    /// A restarted worker begins with the last good contents, as the file may be half renewed.
    pub(super) fn read(flag: &'static str, path: &Option<PathBuf>) -> Option<Self> {
        let mut file = Self { flag, path: path.clone()?, contents: Ok(Vec::new()) };
        match handover::take(flag).and_then(|kept| BASE64_STANDARD.decode(kept.text).ok()) {
            Some(kept) => file.contents = Ok(kept),
            None => _ = file.reread(),
        }
        Some(file)
    }

    /// Leaves contents that proved good for the next worker.
    fn keep(&self) {
        self.contents.iter().for_each(|good| handover::keep(self.flag, &BASE64_STANDARD.encode(good), None));
    }

    /// Says whether it has changed.
    pub(super) fn reread(&mut self) -> bool {
        let mut bytes = Vec::new();
        let contents = match File::open(&self.path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
            Ok(size) if size as u64 > MAX_BYTES => Err(format!("expected at most {} MiB", MAX_BYTES >> 20)),
            Ok(_) => Ok(bytes),
            Err(error) => Err(format!("cannot read it: {error}")),
        };
        std::mem::replace(&mut self.contents, contents) != self.contents
    }

    pub(super) fn cas(&self) -> Result<Arc<TrustedCas>, Error> {
        let certificates = self.certificates()?;
        let subject = |ca: &CertificateDer| certificate::parse(ca).map(|ca| ca.subject().as_raw().to_vec().into());
        let subjects = certificates.iter().map(subject).collect::<Result<_, _>>().map_err(|why| self.error(why))?;
        self.keep();
        Ok(Arc::new(TrustedCas { certificates, subjects }))
    }

    /// This certificate with its key. rustls's own check that they match refuses version 1.
    pub(super) fn with_key(&self, file: &Self) -> Result<Arc<CertifiedKey>, Error> {
        let chain = self.certificates()?;
        let leaf = certificate::parse(chain.first().map_or(&[], |leaf| leaf)).map_err(|why| self.error(why))?;
        certificate::check_key(&leaf).map_err(|why| self.error(format!("the certificate {why}")))?;
        let key = PrivateKeyDer::from_pem_slice(file.text()?.as_bytes());
        let key = key.map_err(|_| file.error("expected an unencrypted PEM private key"))?;
        let key = aws_lc_rs::sign::any_supported_type(&key).ok();
        let key = key.filter(|key| key.public_key().is_some_and(|public| public.as_ref() == leaf.public_key().raw));
        let key = key.ok_or_else(|| file.error(format!("cannot be used with {}: not its key", self.path.display())))?;
        [self, file].into_iter().for_each(Self::keep);
        Ok(Arc::new(CertifiedKey::new(chain, key)))
    }

    /// The serial numbers in revocation lists. Like etcd, this heeds neither their issuers nor their dates.
    pub(super) fn revoked(&self) -> Result<Arc<Serials>, Error> {
        let broken = || self.error("expected certificate revocation lists, in DER or PEM");
        let text = self.text()?;
        let lists = CertificateRevocationListDer::pem_slice_iter(text.as_bytes()).map_while(Result::ok);
        let lists: Vec<_> = lists.map(|list| list.to_vec()).collect();
        // The PEM reader passes over a list whose first line is damaged, which would admit those that it names.
        if ["BEGIN X509 CRL", "END X509 CRL"].iter().any(|mark| text.matches(mark).count() != lists.len()) {
            return Err(broken());
        }
        let der = if lists.is_empty() { self.bytes()?.to_vec() } else { lists.concat() };
        let (mut rest, mut serials) = (der.as_slice(), Serials::new());
        loop {
            let (after, list) = CertificateRevocationList::from_der(rest).map_err(|_| broken())?;
            serials.extend(list.iter_revoked_certificates().map(|revoked| revoked.serial().clone()));
            rest = after;
            if rest.trim_ascii().is_empty() {
                self.keep();
                return Ok(Arc::new(serials));
            }
        }
    }

    pub(super) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(self.text()?.as_bytes()).collect();
        all.ok().filter(|all| !all.is_empty()).ok_or_else(|| self.error("expected PEM certificates"))
    }

    /// Files that were joined may each have begun with a byte order mark.
    fn text(&self) -> Result<String, Error> {
        Ok(encoding_rs::UTF_8.decode(self.bytes()?).0.replace('\u{feff}', ""))
    }

    fn bytes(&self) -> Result<&[u8], Error> {
        self.contents.as_deref().map_err(|why| self.error(why))
    }

    fn error(&self, problem: impl Into<String>) -> Error {
        Error { flag: self.flag, path: self.path.clone(), problem: problem.into() }
    }
}
