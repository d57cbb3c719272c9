//! A TLS configuration that follows its files.

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustls::sign::CertifiedKey;

use super::chain::TrustedCas;
use super::files::{Error, Serials, TlsFile};
use super::names::AllowedNames;
use crate::telemetry;

/// The files of one side, and the last good contents of each.
pub(super) struct TlsSources {
    pub(super) cas: Option<(TlsFile, Arc<TrustedCas>)>,
    /// A certificate and its key.
    pub(super) identity: Option<([TlsFile; 2], Arc<CertifiedKey>)>,
    /// A broken list is not replaced by the last good one, which may lack a revocation.
    pub(super) crl: Option<(TlsFile, Result<Arc<Serials>, Error>)>,
}

/// Is also given the configuration that it replaces. `None` means that the settings ask for no TLS.
type Build<T> = Box<dyn Fn(&TlsSources, Option<&T>) -> Option<T> + Send + Sync>;

pub(crate) struct Rotating<T> {
    sources: Mutex<TlsSources>,
    build: Build<T>,
    current: ArcSwap<T>,
    names: Option<Arc<AllowedNames>>,
}

impl TlsSources {
    pub(super) fn load(
        ca: Option<TlsFile>,
        pair: Option<(TlsFile, TlsFile)>,
        crl: Option<TlsFile>,
    ) -> Result<Self, Error> {
        let mut sources = Self {
            cas: ca.map(|file| file.cas().map(|cas| (file, cas))).transpose()?,
            identity: pair.map(|(cert, key)| cert.with_key(&key).map(|both| ([cert, key], both))).transpose()?,
            crl: crl.map(|file| file.revoked().map(|serials| (file, Ok(serials)))).transpose()?,
        };
        // What an earlier worker left may be out of date.
        sources.reload();
        Ok(sources)
    }

    /// Each part changes on its own, so that half of a new pair cannot hold back a revocation or a CA's removal.
    fn reload(&mut self) -> bool {
        let mut changed = false;
        if let Some((file, cas)) = &mut self.cas
            && file.reread()
        {
            changed |= replace_if_good(cas, file.cas());
        }
        if let Some(([cert, key], identity)) = &mut self.identity
            && (cert.reread() | key.reread())
        {
            changed |= replace_if_good(identity, cert.with_key(key));
        }
        if let Some((file, revoked)) = &mut self.crl
            && file.reread()
        {
            (*revoked, changed) = (file.revoked(), true);
            let fault = revoked.as_ref().err().map(|error| format!("levee refuses every new connection: {error}."));
            fault.iter().for_each(|fault| tracing::error!("{fault}"));
            telemetry::degraded("client_crl", fault);
        }
        changed
    }
}

fn replace_if_good<T>(current: &mut T, new: Result<T, Error>) -> bool {
    let replaced = new.map(|new| *current = new);
    replaced.inspect_err(|error| tracing::warn!("keeping the previous TLS certificates: {error}")).is_ok()
}

impl<T> Rotating<T> {
    pub(super) fn new(sources: TlsSources, names: Option<Arc<AllowedNames>>, build: Build<T>) -> Option<Self> {
        let current = ArcSwap::from_pointee(build(&sources, None)?);
        Some(Self { sources: Mutex::new(sources), build, current, names })
    }

    pub(crate) fn current(&self) -> Arc<T> {
        self.current.load_full()
    }

    /// Takes up changed files for new connections, and logs the names refused since the last call.
    pub(crate) fn refresh(&self) {
        let mut sources = self.sources.lock();
        if sources.reload()
            && let Some(built) = (self.build)(&sources, Some(&self.current()))
        {
            self.current.store(Arc::new(built));
            tracing::info!("reloaded TLS certificates");
        }
        self.names.iter().for_each(|names| names.log_refused());
    }
}
