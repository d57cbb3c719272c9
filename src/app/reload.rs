//! Keeps the configuration in step with its file. A bad file changes nothing.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, SystemTime};

use metrics::{counter, gauge};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::Signal;
use tokio::sync::watch;

use super::tasks::Tasks;
use crate::analysis::Analysis;
use crate::config::loader::{self, Contents, Loader};
use crate::config::{Config, Live};
use crate::limit::explain;
use crate::model::{ConfigEvent, ConfigRecord, Record, Source};
use crate::net::{handover, tls};
use crate::telemetry::{self, Pulse, metric};

/// Polling, unlike inotify, also sees a mounted ConfigMap's symlinks being swapped.
const INTERVAL: Duration = Duration::from_millis(500);
/// A changed file must stay the same for this long, or it may be half written.
const SETTLE: Duration = Duration::from_millis(100);
const KEPT_SETTINGS: &str = "settings";

pub(super) struct Reloader {
    loader: Loader,
    /// `None` until a restarted worker has read the file.
    contents: Option<Contents>,
    config: watch::Sender<Arc<Config>>,
    pub(super) has_audit_log: bool,
    /// What `--fail-open` let pass at start.
    ignored: Option<loader::Error>,
    lacks_rules: bool,
}

/// The settings in force, for the next worker. The file may be broken by then, or change what is fixed at start.
#[derive(Serialize, Deserialize)]
struct KeptSettings {
    config: Config,
    guarded: bool,
    has_audit_log: bool,
    lacks_rules: bool,
}

impl Reloader {
    pub(super) fn load(loader: Loader) -> Result<Self, loader::Error> {
        if let Some(kept) = handover::take(KEPT_SETTINGS).and_then(|kept| toml::from_str(&kept.text).ok()) {
            let KeptSettings { mut config, guarded, has_audit_log, lacks_rules } = kept;
            config.resolve_silences();
            let config = watch::Sender::new(Arc::new(Config { guarded, ..config }));
            return Ok(Self { loader, contents: None, config, has_audit_log, ignored: None, lacks_rules });
        }
        let contents = loader.read();
        // The file may be wrong only in the certificates that it names, so `--fail-open` tries those too.
        let usable = |config: Config| {
            if config.fail_open {
                tls::towards_etcd(&config).map_err(|error| loader::Error::Tls(error.to_string()))?;
                if loader.role == Source::Proxy {
                    tls::towards_clients(&config, None).map_err(|error| loader::Error::Tls(error.to_string()))?;
                }
            }
            Ok(config)
        };
        let (config, ignored) = match loader.load(&contents).and_then(usable) {
            Ok(config) => (config, None),
            Err(error) => match loader.fallbacks(&contents).find_map(|config| usable(config).ok()) {
                Some(config) => (config, Some(error)),
                None => return Err(error),
            },
        };
        let (has_audit_log, lacks_rules) = (config.opens_audit_log(), ignored.is_some());
        let config = watch::Sender::new(Arc::new(config));
        Ok(Self { loader, contents: Some(contents), config, has_audit_log, ignored, lacks_rules })
    }

    /// Hands the settings to the supervisor, for the next worker.
    fn keep(&self, config: Config) {
        let Self { has_audit_log, lacks_rules, .. } = *self;
        telemetry::degraded("rules", lacks_rules.then(|| "levee runs with no rules.".into()));
        match toml::to_string(&KeptSettings { guarded: config.guarded, config, has_audit_log, lacks_rules }) {
            Ok(text) => handover::keep(KEPT_SETTINGS, &text, None),
            Err(error) => tracing::warn!("a restarted worker will have to read the settings again: {error}"),
        }
    }

    pub(super) fn role(&self) -> Source {
        self.loader.role
    }

    pub(super) fn live(&self) -> Live {
        self.config.subscribe()
    }

    /// Reads files on a thread of its own, where a stalled disk holds up nothing else.
    pub(super) fn start(
        self,
        tasks: &Tasks,
        analysis: Analysis,
        mut hangup: Signal,
        refresh_tls: impl Fn() + Send + Sync + 'static,
    ) -> io::Result<()> {
        self.keep(Config::clone(&self.config.borrow()));
        match &self.ignored {
            None if self.contents.is_none() => {}
            None => self.announce(&analysis, ConfigEvent::Loaded, None),
            Some(error) => {
                tracing::error!("starting with no rules: {error}");
                self.announce(&analysis, ConfigEvent::Rejected, Some(error.to_string()));
            }
        }
        let (ask, asked) = mpsc::sync_channel(1);
        tokio::spawn(async move {
            while hangup.recv().await.is_some() {
                _ = ask.try_send(());
            }
        });
        let state = parking_lot::Mutex::new((self, asked));
        tasks.thread("reload", move |pulse| {
            let (reloader, asked) = &mut *state.lock();
            reloader.run(&analysis, asked, &refresh_tls, pulse);
        })
    }

    fn run(&mut self, analysis: &Analysis, asked: &Receiver<()>, refresh_tls: impl Fn(), pulse: &Pulse) {
        while pulse.beat() {
            let asked = match asked.recv_timeout(INTERVAL) {
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
                received => received.is_ok(),
            };
            refresh_tls();
            let contents = self.loader.read();
            let settled = || {
                std::thread::sleep(SETTLE);
                self.loader.read() == contents
            };
            if asked || Some(&contents) != self.contents.as_ref() && settled() {
                self.reload(&contents, analysis);
                self.contents = Some(contents);
            }
        }
    }

    fn reload(&mut self, contents: &Contents, analysis: &Analysis) {
        let loaded = self.loader.load(contents);
        let result = if loaded.is_ok() { "ok" } else { "failed" };
        match loaded {
            Ok(mut config) => {
                let fixed = loader::keep_fixed(&self.config.borrow(), &mut config, self.has_audit_log);
                let waiting = (!fixed.is_empty())
                    .then(|| format!("these settings change only at the next start: {}", fixed.join(", ")));
                waiting.iter().for_each(|waiting| tracing::warn!("{waiting}"));
                self.lacks_rules &= fixed.iter().any(|setting| setting.starts_with("limits"));
                self.keep(config.clone());
                self.config.send_replace(Arc::new(config));
                self.announce(analysis, ConfigEvent::Reloaded, waiting);
            }
            Err(error) => {
                tracing::error!("keeping the previous configuration: {error}");
                self.announce(analysis, ConfigEvent::Rejected, Some(error.to_string()));
            }
        }
        counter!(metric::CONFIG_RELOADS_TOTAL, "result" => result).increment(1);
    }

    /// `error` says why the file is not wholly in force.
    fn announce(&self, analysis: &Analysis, event: ConfigEvent, error: Option<String>) {
        let config = self.config.borrow().clone();
        let rules: Vec<_> = config.limits.rule.iter().map(|rule| rule.name.clone()).collect();
        let (mode, shield) = (config.limits.mode, config.shield.enabled);
        let rejected = matches!(event, ConfigEvent::Rejected);
        if !rejected && self.loader.flags.config.is_some() {
            tracing::info!(rules = rules.len(), %mode, shield, "configuration loaded");
            for rule in &config.limits.rule {
                explain::warnings(rule, &config.key_map()).iter().for_each(|warning| tracing::warn!("{warning}"));
            }
        }
        let state = if rejected { "was rejected, and is not in force" } else { "is not wholly in force" };
        telemetry::blind("config", error.as_ref().map(|error| format!("The configuration file {state}: {error}.")));
        gauge!(metric::CONFIG_OK).set(u8::from(error.is_none()));
        analysis.record(Record::config(SystemTime::now(), ConfigRecord { event, mode, rules, shield, error }));
    }
}
