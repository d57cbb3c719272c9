//! Every setting, with its default. Top-level settings are named as their flags are.

pub(crate) mod address;
pub(crate) mod audit;
pub(crate) mod file;
pub(crate) mod findings;
pub(crate) mod flags;
mod invalid;
pub(crate) mod limits;
pub(crate) mod loader;
pub(crate) mod ranges;

use std::num::NonZeroU8;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::address::{Address, Endpoint, HostPort};
use self::invalid::Invalid;
use crate::kube::key::KeyMap;
use crate::model::{Size, Source};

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) listen: Address,
    #[serde(deserialize_with = "address::endpoints")]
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
    /// Common names that are admitted besides that of levee's own certificate.
    pub(crate) allowed_client_names: Vec<String>,
    pub(crate) client_crl_file: Option<PathBuf>,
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
    pub(crate) log_level: LogLevel,
    pub(crate) audit_log: PathBuf,
    pub(crate) audit_level: AuditLevel,
    pub(crate) apiserver_audit_log: Option<PathBuf>,
    /// Values of `--etcd-prefix` to know besides the usual ones.
    pub(crate) prefixes: Vec<String>,
    /// One a core, at most 8, if absent.
    pub(crate) threads: Option<NonZeroU8>,
    pub(crate) limits: limits::LimitSettings,
    pub(crate) shield: limits::ShieldSettings,
    pub(crate) audit: audit::AuditSettings,
    pub(crate) findings: findings::FindingSettings,
    pub(crate) ranges: ranges::RangeSettings,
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
            allowed_client_names: Vec::new(),
            client_crl_file: None,
            lend_etcd_identity_to_unverified_clients: false,
            allow_json_gateway: false,
            admin: None,
            admin_hosts: Vec::new(),
            metrics: None,
            key_labels: true,
            fail_open: false,
            log_level: LogLevel::default(),
            audit_log: "-".into(),
            audit_level: AuditLevel::default(),
            apiserver_audit_log: None,
            prefixes: Vec::new(),
            threads: None,
            limits: Default::default(),
            shield: Default::default(),
            audit: Default::default(),
            findings: Default::default(),
            ranges: Default::default(),
        }
    }
}

impl Config {
    /// Checks the settings that depend on each other, once flags and file are put together.
    pub(crate) fn validate(&self, role: Source) -> Result<(), Invalid> {
        let serves = role == Source::Proxy;
        let tls = self.etcd.iter().any(|endpoint| endpoint.tls);
        let unverified = matches!(self.listen, Address::Tcp(_)) && self.trusted_ca_file.is_none();
        let faults = [
            (tls && self.etcd_cafile.is_none(), "--etcd-cafile", "expected the CA of etcd's certificate, for https"),
            (
                self.etcd_certfile.is_some() != self.etcd_keyfile.is_some(),
                "--etcd-certfile and --etcd-keyfile",
                "expected both or neither",
            ),
            (
                serves && self.cert_file.is_some() != self.key_file.is_some(),
                "--cert-file and --key-file",
                "expected both or neither",
            ),
            (
                serves && self.trusted_ca_file.is_some() && self.cert_file.is_none(),
                "--trusted-ca-file",
                "expected --cert-file and --key-file too",
            ),
            (
                serves && self.etcd_certfile.is_some() && unverified && !self.lend_etcd_identity_to_unverified_clients,
                "--listen",
                "anyone who reaches this TCP address would use etcd with levee's client certificate; expected \
                 --trusted-ca-file, a unix:// address, or --lend-etcd-identity-to-unverified-clients",
            ),
            (
                serves && self.etcd.iter().any(|endpoint| endpoint.address == self.listen),
                "--etcd",
                "expected etcd's address, not levee's own --listen address",
            ),
        ];
        let fault = faults.into_iter().find(|(wrong, ..)| *wrong);
        fault.map_or(Ok(()), |(_, setting, expected)| Err(Invalid::new(setting, expected)))
    }

    pub(crate) fn key_map(&self) -> KeyMap {
        KeyMap::new(&self.prefixes)
    }
}
