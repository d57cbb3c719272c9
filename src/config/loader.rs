//! Puts flags and file together, at start and on each reload.

use std::path::Path;

use super::address::Address;
use super::flags::SettingFlags;
use super::invalid::Invalid;
use super::{AuditLevel, Config, file};
use crate::model::Source;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    File(#[from] file::Error),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// A certificate or a key that the settings name.
    #[error("{0}")]
    Tls(String),
}

/// The file's text, or why it could not be read.
pub(crate) type Contents = Result<String, file::Error>;

pub(crate) struct Loader {
    pub(crate) flags: SettingFlags,
    pub(crate) role: Source,
    /// The kinds of finding that exist.
    pub(crate) kinds: Vec<&'static str>,
}

impl Loader {
    pub(crate) fn read(&self) -> Contents {
        self.flags.config.as_deref().map_or(Ok(String::new()), file::read)
    }

    pub(crate) fn load(&self, contents: &Contents) -> Result<Config, Error> {
        let path = self.flags.config.as_deref().unwrap_or(Path::new(""));
        let mut config = self.flags.apply(file::parse(path, contents.as_ref().map_err(Clone::clone)?, &self.kinds)?);
        config.resolve_silences();
        config.validate(self.role)?;
        Ok(config)
    }

    /// What `--fail-open` may start with when the file cannot be used, the best first.
    pub(crate) fn fallbacks(&self, contents: &Contents) -> impl Iterator<Item = Config> {
        let flags = &self.flags;
        let without_rules = contents.as_deref().ok().and_then(file::without_rules).map(|file| flags.apply(file));
        // On a TCP listener, the file may be all that keeps strangers out. Without --etcd, it may name another etcd.
        let is_private = self.role == Source::Watch || matches!(flags.proxy.listen, Some(Address::Unix(_)));
        let flags_alone = (is_private && !flags.etcd.is_empty()).then(|| Config {
            guarded: true,
            // The file may send records elsewhere, or want none.
            audit_level: flags.audit_log.as_ref().and(flags.audit_level).unwrap_or(AuditLevel::None),
            ..flags.apply(Config::default())
        });
        let all = without_rules.into_iter().chain(flags_alone).map(|config| Config { key_labels: false, ..config });
        all.filter(|config| config.fail_open && config.validate(self.role).is_ok())
    }
}

/// Gives `new` the running values of the settings that are read only at start, and names those that differed.
pub(crate) fn keep_fixed(running: &Config, new: &mut Config, has_audit_log: bool) -> Vec<&'static str> {
    let mut differed = Vec::new();
    // Under a prefix that levee does not know yet, it cannot tell a protected key or a Secret.
    if new.prefixes != running.prefixes {
        new.key_labels &= running.key_labels;
        if new.limits != running.limits {
            new.limits = running.limits.clone();
            differed.push("limits (with prefixes)");
        }
    }
    // Records that are meant for another file must not go to the present one.
    if new.audit_level > running.audit_level && (!has_audit_log || new.audit_log != running.audit_log) {
        new.audit_level = running.audit_level;
        differed.push("audit_level");
    }
    macro_rules! keep {
        ($($setting:ident)*) => {$(
            if new.$setting != running.$setting {
                new.$setting = running.$setting.clone();
                differed.push(stringify!($setting));
            }
        )*};
    }
    keep!(listen cert_file key_file trusted_ca_file allowed_client_names client_crl_file);
    keep!(etcd etcd_cafile etcd_certfile etcd_keyfile etcd_credentials_file);
    keep!(admin metrics threads log_level prefixes audit_log audit apiserver_audit_log);
    new.resolve_silences();
    new.guarded = running.guarded && !differed.is_empty();
    differed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reload_does_not_half_apply_what_needs_a_restart() {
        let text = "prefixes = ['/c']\naudit_level = 'all'\n[[limits.rule]]\nname = 'a'\nwrites_per_second = 1";
        let running = Config { audit_level: AuditLevel::None, key_labels: false, guarded: true, ..Config::default() };
        let mut new = file::parse(Path::new(""), text, &[]).unwrap();
        assert_eq!(keep_fixed(&running, &mut new, false), ["limits (with prefixes)", "audit_level", "prefixes"]);
        assert_eq!(new, running);
    }
}
