//! Every setting, with its default. Top-level settings are named as their flags are.

pub(crate) mod address;
pub(crate) mod admin;
pub(crate) mod audit;
pub(crate) mod file;
pub(crate) mod findings;
pub(crate) mod flags;
mod invalid;
pub(crate) mod limits;
pub(crate) mod loader;
pub(crate) mod ranges;
pub(crate) mod survey;
pub(crate) mod text;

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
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
    pub(crate) admin: Option<Address>,
    /// Host names that the admin port answers to besides `localhost` and IP addresses.
    pub(crate) admin_hosts: Vec<String>,
    pub(crate) metrics: Option<HostPort>,
    /// False leaves key names out of metric labels.
    pub(crate) key_labels: bool,
    pub(crate) fail_open: bool,
    pub(crate) log_level: LogLevel,
    pub(crate) audit_log: PathBuf,
    pub(crate) audit_level: AuditLevel,
    #[serde(deserialize_with = "address::paths")]
    pub(crate) apiserver_audit_log: Vec<PathBuf>,
    /// Values of `--etcd-prefix` to know besides the usual ones.
    pub(crate) prefixes: Vec<String>,
    /// Half the cores, at most 8, if absent.
    pub(crate) threads: Option<NonZeroU8>,
    pub(crate) limits: limits::LimitSettings,
    pub(crate) shield: limits::ShieldSettings,
    pub(crate) brakes: limits::BrakeSettings,
    pub(crate) auto_brake: limits::AutoBrakeSettings,
    pub(crate) audit: audit::AuditSettings,
    pub(crate) findings: findings::FindingSettings,
    pub(crate) ranges: ranges::RangeSettings,
    pub(crate) survey: survey::SurveySettings,
    /// levee started without knowing what its file says, and the file is not wholly in force yet.
    #[serde(skip)]
    pub(crate) guarded: bool,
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
            apiserver_audit_log: Vec::new(),
            prefixes: Vec::new(),
            threads: None,
            limits: Default::default(),
            shield: Default::default(),
            brakes: Default::default(),
            auto_brake: Default::default(),
            audit: Default::default(),
            findings: Default::default(),
            ranges: Default::default(),
            survey: Default::default(),
            guarded: false,
        }
    }
}

impl Config {
    /// Checks the settings that depend on each other, once flags and file are put together.
    pub(crate) fn validate(&self, role: Source) -> Result<(), Invalid> {
        let lacks_ca = self.etcd.iter().any(|endpoint| endpoint.tls) && self.etcd_cafile.is_none();
        Invalid::when(lacks_ca, "--etcd-cafile", "expected the CA of etcd's certificate, for https")?;
        let unpaired = self.etcd_certfile.is_some() != self.etcd_keyfile.is_some();
        Invalid::when(unpaired, "--etcd-certfile and --etcd-keyfile", "expected both or neither")?;
        if role != Source::Proxy {
            return Ok(());
        }
        let (has_cert, verifies) = (self.cert_file.is_some(), self.trusted_ca_file.is_some());
        Invalid::when(has_cert != self.key_file.is_some(), "--cert-file and --key-file", "expected both or neither")?;
        Invalid::when(verifies && !has_cert, "--trusted-ca-file", "expected --cert-file and --key-file too")?;
        let needs_ca = "expected --trusted-ca-file too";
        Invalid::when(!verifies && self.names_clients(), "--allowed-client-names", needs_ca)?;
        Invalid::when(!verifies && self.client_crl_file.is_some(), "--client-crl-file", needs_ca)?;
        let is_loop = self.etcd.iter().any(|endpoint| endpoint.address == self.listen);
        Invalid::when(is_loop, "--etcd", "expected etcd's address, not levee's own --listen address")?;
        self.check_lending()
    }

    /// Refuses a listener through which strangers could use an etcd that they cannot use directly.
    fn check_lending(&self) -> Result<(), Invalid> {
        // levee's socket admits only its own user and root, who can do all that levee can.
        let Address::Tcp(listen) = &self.listen else { return Ok(()) };
        let verifies = self.trusted_ca_file.is_some();
        let chooses_clients = verifies && (self.etcd_certfile.is_some() || self.names_clients());
        let on_loopback = |etcd: &Endpoint| matches!(&etcd.address, Address::Tcp(at) if at.reachable().is_loopback());
        let lent = match self {
            _ if chooses_clients || self.lend_etcd_identity_to_unverified_clients => return Ok(()),
            _ if self.etcd_certfile.is_some() => "with levee's client certificate",
            _ if self.has_etcd_socket() => "through its Unix socket",
            _ if !listen.is_loopback() && self.etcd.iter().any(on_loopback) => "on this machine's loopback",
            _ => return Ok(()),
        };
        let (who, remedy) = match (verifies, &self.etcd_certfile) {
            (true, _) => ("has a certificate from --trusted-ca-file", "--allowed-client-names"),
            (false, Some(_)) => ("reaches this TCP address", "--trusted-ca-file"),
            (false, None) => ("reaches this TCP address", "--trusted-ca-file with --allowed-client-names"),
        };
        let flag = "--lend-etcd-identity-to-unverified-clients";
        let expected =
            format!("anyone who {who} would use etcd {lent}; expected {remedy}, a unix:// address, or {flag}");
        Err(Invalid::new("--listen", expected))
    }

    fn names_clients(&self) -> bool {
        self.allowed_client_names.iter().any(|name| !name.is_empty())
    }

    fn has_etcd_socket(&self) -> bool {
        self.etcd.iter().any(|endpoint| matches!(endpoint.address, Address::Unix(_)))
    }

    /// Whether levee can read what other users of this machine may not.
    pub(crate) fn has_etcd_credential(&self) -> bool {
        self.etcd_certfile.is_some() || self.etcd_credentials_file.is_some() || self.has_etcd_socket()
    }

    /// Whether the default admin port keeps the page and the API for levee's user and root.
    pub(crate) fn has_private_admin(&self) -> bool {
        self.admin.is_none() && (self.guarded || self.has_etcd_credential())
    }

    /// A guarded levee writes no records, but is ready for the level that its mended file will set.
    pub(crate) fn opens_audit_log(&self) -> bool {
        self.guarded || self.audit_level != AuditLevel::None
    }

    /// Silences match nothing until this is called, and must be resolved again when `prefixes` changes.
    pub(crate) fn resolve_silences(&mut self) {
        self.findings.resolve_names(self.key_map());
    }

    pub(crate) fn key_map(&self) -> KeyMap {
        KeyMap::new(&self.prefixes)
    }
}
