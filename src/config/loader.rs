//! Puts flags and file together, at start and on each reload.

use std::path::Path;

use super::address::Address;
use super::flags::Flags;
use super::invalid::Invalid;
use super::{AuditLevel, Config, file};
use crate::model::Source;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    File(#[from] file::Error),
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

/// The file's text, or why it could not be read.
pub(crate) type Contents = Result<String, file::Error>;

pub(crate) struct Loader {
    pub(crate) flags: Flags,
    pub(crate) role: Source,
}

impl Loader {
    pub(crate) fn read(&self) -> Contents {
        self.flags.config.as_deref().map_or(Ok(String::new()), file::read)
    }

    pub(crate) fn load(&self, contents: &Contents) -> Result<Config, Error> {
        let path = self.flags.config.as_deref().unwrap_or(Path::new(""));
        let config = self.flags.apply(file::parse(path, contents.as_ref().map_err(Clone::clone)?)?);
        config.validate(self.role)?;
        Ok(config)
    }

    /// What `--fail-open` starts with when the file is broken: its top-level settings and no sections.
    pub(crate) fn salvage(&self, contents: &Contents) -> Option<Config> {
        let top = contents.as_deref().map_or("", file::top_level);
        let with_top = self.load(&contents.clone().map(|_| top.into())).ok();
        let config = with_top.or_else(|| self.load(&Ok(String::new())).ok().filter(|_| self.can_do_without(top)))?;
        config.fail_open.then_some(config)
    }

    /// Whether flags say all that these unreadable settings may have said about where to forward, and for whom.
    fn can_do_without(&self, top: &str) -> bool {
        let names = || top.lines().filter_map(|line| Some(line.split_once('=')?.0.trim()));
        let sets = |starts: &[&str]| names().any(|name| starts.iter().any(|start| name.starts_with(start)));
        let Flags { etcd, proxy, .. } = &self.flags;
        let is_private = matches!(proxy.listen, Some(Address::Unix(_)));
        (!etcd.is_empty() || !names().any(|name| name == "etcd"))
            && (proxy.listen.is_some() || !sets(&["listen"]))
            && (is_private || !sets(&["cert", "key_f", "trusted"]))
    }
}

/// Gives `new` the running values of the settings that are read only at start, and names those that differed.
pub(crate) fn keep_fixed(running: &Config, new: &mut Config, has_audit_log: bool) -> Vec<&'static str> {
    let mut differed = Vec::new();
    // Under a prefix that levee does not know yet, the new rules could not tell a protected key.
    if new.prefixes != running.prefixes && new.limits != running.limits {
        new.limits = running.limits.clone();
        differed.push("limits (with prefixes)");
    }
    if !has_audit_log && new.audit_level != AuditLevel::None {
        new.audit_level = AuditLevel::None;
        differed.push("audit_level (from none)");
    }
    macro_rules! keep {
        ($($setting:ident)*) => {$(
            if new.$setting != running.$setting {
                new.$setting = running.$setting.clone();
                differed.push(stringify!($setting));
            }
        )*};
    }
    keep!(listen etcd etcd_cafile etcd_certfile etcd_keyfile etcd_credentials_file cert_file key_file trusted_ca_file);
    keep!(admin metrics threads log_level prefixes audit_log audit apiserver_audit_log);
    differed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn salvaged(fail_open: Option<bool>, text: &str) -> Option<Config> {
        let mut flags = Flags::default();
        flags.fail_open = fail_open;
        Loader { flags, role: Source::Proxy }.salvage(&Ok(text.into()))
    }

    #[test]
    fn a_reload_does_not_half_apply_what_needs_a_restart() {
        let text = "prefixes = ['/c']\naudit_level = 'all'\n[[limits.rule]]\nname = 'a'\nwrites_per_second = 1";
        let running = Config { audit_level: AuditLevel::None, ..Config::default() };
        let mut new = file::parse(Path::new(""), text).unwrap();
        let differed = keep_fixed(&running, &mut new, false);
        assert_eq!(differed, ["limits (with prefixes)", "audit_level (from none)", "prefixes"]);
        assert_eq!(new, running);
    }

    #[test]
    fn failing_open_drops_broken_sections_but_never_a_listener_setting() {
        let broken_rules = "listen = '127.0.0.1:1'\n[[limits.rule]]\nname = ";
        assert_eq!(salvaged(Some(true), broken_rules).unwrap().listen.to_string(), "127.0.0.1:1");
        assert_eq!(salvaged(None, broken_rules), None);
        assert!(salvaged(None, "fail_open = true\n[limits]\nmode = 3").is_some());
        assert!(salvaged(Some(true), "not toml at all").is_some());
        assert_eq!(salvaged(Some(true), "trusted_ca_fiel = 'ca.crt'"), None);
        assert_eq!(salvaged(Some(true), "etcd = 'http://a:1'\naudit_level = 'al'"), None);
        assert!(salvaged(Some(true), "# listen to etcd\netcd_quota_bytes = '8 gigs'").is_some());
    }

    #[test]
    fn no_file_keeps_a_sidecar_from_starting() {
        let mut flags = Flags::default();
        (flags.fail_open, flags.etcd) = (Some(true), vec!["http://a:1".parse().unwrap()]);
        flags.proxy.listen = "unix:///run/levee/etcd.sock".parse().ok();
        let source = Loader { flags, role: Source::Proxy };
        for text in ["etcd = 5\nlisten = 6\ncert_file = 7", "etcd_credential_file = 'x'", "cert_file = 'alone'"] {
            assert!(source.salvage(&Ok(text.into())).is_some(), "{text}");
        }
    }
}
