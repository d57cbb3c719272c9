//! What must be in order before levee starts: certificates, credentials, and the address to listen on.

use std::sync::Arc;

use rustls::ServerConfig;

use super::error::Error;
use crate::config::Config;
use crate::etcd::Etcd;
use crate::etcd::members::Members;
use crate::model::Source;
use crate::net::tls::{self, Rotating, TowardsEtcd};
use crate::proxy::Listener;

pub(super) struct Preflight {
    pub(super) etcd_tls: Option<Arc<Rotating<TowardsEtcd>>>,
    pub(super) client_tls: Option<Arc<Rotating<ServerConfig>>>,
    pub(super) members: Arc<Members>,
    pub(super) etcd: Etcd,
    /// `None` for `levee watch`.
    pub(super) listener: Option<Listener>,
}

/// With `keep_trying`, only what forwarding needs can stop the start.
pub(super) fn check(config: &Config, role: Source, keep_trying: bool) -> Result<Preflight, Error> {
    let serves = role == Source::Proxy;
    let etcd_tls = tls::towards_etcd(config).map_err(Error::settings)?.map(Arc::new);
    let client_tls = if serves { tls::towards_clients(config, etcd_tls.clone()) } else { Ok(None) };
    let client_tls = client_tls.map_err(Error::settings)?.map(Arc::new);
    let members = Arc::new(Members::new(&config.etcd, etcd_tls.clone()));
    let etcd = Etcd::new(members.clone(), config.etcd_credentials_file.clone());
    match etcd.check_credentials() {
        Err(error) if keep_trying => tracing::warn!("{error}"),
        checked => checked.map_err(Error::Settings)?,
    }
    let listener = serves.then(|| Listener::claim(&config.listen)).transpose().map_err(Error::start)?;
    Ok(Preflight { etcd_tls, client_tls, members, etcd, listener })
}
