//! The flags of `serve` and `watch`, which beat `LEVEE_*` in the environment, which beats the file.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;

use super::address::{Address, Endpoint, HostPort};
use super::{AuditLevel, Config, LogLevel};
use crate::model::Size;

#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct SettingFlags {
    /// TOML file that can hold every setting; reloaded on change and on SIGHUP
    #[arg(long, env = "LEVEE_CONFIG", value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// etcd members [default: http://127.0.0.1:2379]
    #[arg(long, env = "LEVEE_ETCD", value_name = "URL[,URL]", value_delimiter = ',')]
    pub(crate) etcd: Vec<Endpoint>,
    #[command(flatten)]
    access: EtcdAccessFlags,
    /// etcd's quota, such as 8GiB [default: as etcd gives it]
    #[arg(long, env = "LEVEE_ETCD_QUOTA_BYTES", value_name = "SIZE")]
    etcd_quota_bytes: Option<Size>,
    /// The apiserver's --etcd-prefix, unless it is /registry, /kubernetes.io or /openshift.io
    #[arg(
        long,
        visible_alias = "etcd-prefix",
        env = "LEVEE_PREFIXES",
        value_name = "PREFIX[,PREFIX]",
        value_delimiter = ','
    )]
    prefixes: Vec<String>,
    /// Page, JSON API, /metrics, /runbook, /livez and /readyz: host:port or unix:///path [default: 127.0.0.1:23791; watch:
    /// 127.0.0.1:23793; with a credential for etcd, the page and API are only for levee's user and root]
    #[arg(long, env = "LEVEE_ADMIN", value_name = "ADDR")]
    admin: Option<Address>,
    /// A second listener with only /metrics, /runbook, /livez and /readyz
    #[arg(long, env = "LEVEE_METRICS", value_name = "ADDR")]
    metrics: Option<HostPort>,
    /// Start even if the admin port, the audit log or the rules are broken, and on a Unix socket whatever
    /// --config holds
    #[arg(long, env = "LEVEE_FAIL_OPEN", value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    fail_open: Option<bool>,
    /// Where to write the audit log; - is stdout [default: -]
    #[arg(long, env = "LEVEE_AUDIT_LOG", value_name = "PATH")]
    pub(super) audit_log: Option<PathBuf>,
    /// What to audit [default: notable]
    #[arg(long, env = "LEVEE_AUDIT_LEVEL", value_name = "LEVEL")]
    pub(super) audit_level: Option<AuditLevel>,
    /// kube-apiserver's audit log, followed to name the users behind writes; repeat it, or use commas, for several
    #[arg(long, env = "LEVEE_APISERVER_AUDIT_LOG", value_name = "PATH", value_delimiter = ',')]
    apiserver_audit_log: Vec<PathBuf>,
    /// What to log on stderr [default: info]
    #[arg(long, env = "LEVEE_LOG_LEVEL", value_name = "LEVEL")]
    log_level: Option<LogLevel>,
    #[arg(skip)]
    pub(crate) proxy: ProxyFlags,
}

// The flags of every command that connects to etcd.
#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct EtcdAccessFlags {
    /// CA that signed etcd's certificate
    #[arg(long, env = "LEVEE_ETCD_CAFILE", value_name = "FILE")]
    etcd_cafile: Option<PathBuf>,
    /// Client certificate to show etcd
    #[arg(long, env = "LEVEE_ETCD_CERTFILE", value_name = "FILE")]
    etcd_certfile: Option<PathBuf>,
    /// Key of --etcd-certfile
    #[arg(long, env = "LEVEE_ETCD_KEYFILE", value_name = "FILE")]
    etcd_keyfile: Option<PathBuf>,
    /// File holding user:password, when etcd's auth is on; levee uses it only for calls of its own
    #[arg(long, env = "LEVEE_ETCD_CREDENTIALS_FILE", value_name = "FILE")]
    etcd_credentials_file: Option<PathBuf>,
}

/// The flags that only `serve` has.
#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct ProxyFlags {
    /// Where clients connect: host:port or unix:///path [default: 127.0.0.1:23790]
    #[arg(long, env = "LEVEE_LISTEN", value_name = "ADDR")]
    pub(crate) listen: Option<Address>,
    /// Server certificate to show clients
    #[arg(long, env = "LEVEE_CERT_FILE", value_name = "FILE")]
    cert_file: Option<PathBuf>,
    /// Key of --cert-file
    #[arg(long, env = "LEVEE_KEY_FILE", value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Require client certificates signed by this CA
    #[arg(long, env = "LEVEE_TRUSTED_CA_FILE", value_name = "FILE")]
    trusted_ca_file: Option<PathBuf>,
    /// Common names to admit besides that of --etcd-certfile
    #[arg(long, env = "LEVEE_ALLOWED_CLIENT_NAMES", value_name = "NAME[,NAME]", value_delimiter = ',')]
    allowed_client_names: Option<Vec<String>>,
    /// Refuse client certificates that this revocation list names
    #[arg(long, env = "LEVEE_CLIENT_CRL_FILE", value_name = "FILE")]
    client_crl_file: Option<PathBuf>,
    /// Let anyone who can reach a TCP --listen address use levee's own access to etcd
    #[arg(long, env = "LEVEE_LEND_ETCD_IDENTITY_TO_UNVERIFIED_CLIENTS", value_name = "BOOL", num_args = 0..=1)]
    #[arg(require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    lend_etcd_identity_to_unverified_clients: Option<bool>,
    /// Forward etcd's JSON gateway (/v3/...), whose writes bypass limits and audit
    #[arg(long, env = "LEVEE_ALLOW_JSON_GATEWAY", value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    allow_json_gateway: Option<bool>,
    /// Threads that carry connections [default: half the cores, at most 8]
    #[arg(long, env = "LEVEE_THREADS", value_name = "COUNT")]
    threads: Option<std::num::NonZeroU8>,
}

impl EtcdAccessFlags {
    pub(crate) fn apply(&self, file: Config) -> Config {
        let flags = self.clone();
        Config {
            etcd_cafile: flags.etcd_cafile.or(file.etcd_cafile),
            etcd_certfile: flags.etcd_certfile.or(file.etcd_certfile),
            etcd_keyfile: flags.etcd_keyfile.or(file.etcd_keyfile),
            etcd_credentials_file: flags.etcd_credentials_file.or(file.etcd_credentials_file),
            ..file
        }
    }
}

impl SettingFlags {
    pub(crate) fn apply(&self, file: Config) -> Config {
        let (flags, proxy, file) = (self.clone(), self.proxy.clone(), self.access.apply(file));
        Config {
            etcd: if flags.etcd.is_empty() { file.etcd } else { flags.etcd },
            etcd_quota_bytes: flags.etcd_quota_bytes.or(file.etcd_quota_bytes),
            prefixes: if flags.prefixes.is_empty() { file.prefixes } else { flags.prefixes },
            admin: flags.admin.or(file.admin),
            metrics: flags.metrics.or(file.metrics),
            fail_open: flags.fail_open.unwrap_or(file.fail_open),
            log_level: flags.log_level.unwrap_or(file.log_level),
            audit_log: flags.audit_log.unwrap_or(file.audit_log),
            audit_level: flags.audit_level.unwrap_or(file.audit_level),
            apiserver_audit_log: if flags.apiserver_audit_log.is_empty() {
                file.apiserver_audit_log
            } else {
                flags.apiserver_audit_log
            },
            listen: proxy.listen.unwrap_or(file.listen),
            cert_file: proxy.cert_file.or(file.cert_file),
            key_file: proxy.key_file.or(file.key_file),
            trusted_ca_file: proxy.trusted_ca_file.or(file.trusted_ca_file),
            allowed_client_names: proxy.allowed_client_names.unwrap_or(file.allowed_client_names),
            client_crl_file: proxy.client_crl_file.or(file.client_crl_file),
            lend_etcd_identity_to_unverified_clients: (proxy.lend_etcd_identity_to_unverified_clients)
                .unwrap_or(file.lend_etcd_identity_to_unverified_clients),
            allow_json_gateway: proxy.allow_json_gateway.unwrap_or(file.allow_json_gateway),
            threads: proxy.threads.or(file.threads),
            ..file
        }
    }
}
