//! Every setting, with its default. Top-level settings are named as their flags are.

pub(crate) mod address;
pub(crate) mod audit;
pub(crate) mod findings;
pub(crate) mod ranges;
pub(crate) mod units;

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::address::{Address, Endpoint, HostPort};
use self::units::Size;
use crate::kube::key::KeyMap;

/// The configuration in force, following reloads.
pub(crate) type Live = tokio::sync::watch::Receiver<Arc<Config>>;

pub(crate) const SERVE_ADMIN_PORT: u16 = 23791;
pub(crate) const WATCH_ADMIN_PORT: u16 = 23793;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum AuditLevel {
    /// No records
    None,
    /// Findings, range changes, limited writes, and writes to hot or large keys
    #[default]
    Notable,
    /// Every write as well
    All,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) listen: Address,
    pub(crate) etcd: Vec<Endpoint>,
    pub(crate) etcd_cafile: Option<PathBuf>,
    pub(crate) etcd_certfile: Option<PathBuf>,
    pub(crate) etcd_keyfile: Option<PathBuf>,
    /// Holds `user:password`, for levee's own reads.
    pub(crate) etcd_credentials_file: Option<PathBuf>,
    /// Read from etcd's metrics if absent.
    pub(crate) etcd_quota_bytes: Option<Size>,
    pub(crate) cert_file: Option<PathBuf>,
    pub(crate) key_file: Option<PathBuf>,
    pub(crate) trusted_ca_file: Option<PathBuf>,
    pub(crate) lend_etcd_identity_to_unverified_clients: bool,
    pub(crate) allow_json_gateway: bool,
    /// The default depends on the command.
    pub(crate) admin: Option<HostPort>,
    /// Host names that the admin port answers to besides `localhost` and IP addresses.
    pub(crate) admin_hosts: Vec<String>,
    pub(crate) metrics: Option<HostPort>,
    /// False leaves key names out of metric labels.
    pub(crate) key_labels: bool,
    pub(crate) fail_open: bool,
    pub(crate) audit_log: PathBuf,
    pub(crate) audit_level: AuditLevel,
    pub(crate) apiserver_audit_log: Option<PathBuf>,
    /// Values of `--etcd-prefix` to know besides the usual ones.
    pub(crate) prefixes: Vec<String>,
    pub(crate) audit: audit::Audit,
    pub(crate) findings: findings::Findings,
    pub(crate) ranges: ranges::Ranges,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: Address::Tcp(HostPort::loopback(23790)),
            etcd: vec![Endpoint { address: Address::Tcp(HostPort::loopback(2379)), tls: false }],
            etcd_cafile: None,
            etcd_certfile: None,
            etcd_keyfile: None,
            etcd_credentials_file: None,
            etcd_quota_bytes: None,
            cert_file: None,
            key_file: None,
            trusted_ca_file: None,
            lend_etcd_identity_to_unverified_clients: false,
            allow_json_gateway: false,
            admin: None,
            admin_hosts: Vec::new(),
            metrics: None,
            key_labels: true,
            fail_open: false,
            audit_log: "-".into(),
            audit_level: AuditLevel::default(),
            apiserver_audit_log: None,
            prefixes: Vec::new(),
            audit: Default::default(),
            findings: Default::default(),
            ranges: Default::default(),
        }
    }
}

impl Config {
    pub(crate) fn key_map(&self) -> KeyMap {
        KeyMap::new(&self.prefixes)
    }
}
