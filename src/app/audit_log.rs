//! Opens the audit log, and takes up from where the last run left it.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::error::Error;
use super::tasks::Tasks;
use crate::analysis::Analysis;
use crate::audit::recall::{EarlierLog, LogEnd};
use crate::audit::{self, Audit};
use crate::config::address::Address;
use crate::config::{AuditLevel, Config, Live};
use crate::model::{Record, RecordBody, Source, StartRecord, WATCH_INSTANCE};

/// `restart` says what became of the last worker, if there was one. `ended` gets how the log ended, once that has been read.
pub(super) fn start(
    tasks: &Tasks,
    (live, role): (&Live, Source),
    analysis: &Analysis,
    keep_trying: bool,
    restart: Option<String>,
    ended: watch::Sender<Option<LogEnd>>,
) -> Result<Audit, Error> {
    let config = &live.borrow().clone();
    let (is_audited, is_first) = (config.audit_level != AuditLevel::None, restart.is_none());
    let (path, backups, now) = (config.audit_log.clone(), config.audit.max_backups, SystemTime::now());
    let (audit, writer) =
        audit::open(&path, &config.audit, keep_trying, restart.filter(|_| is_audited), &instance(config, role))
            .map_err(Error::start)?;
    let (analysis, log, live) = (analysis.clone(), audit.clone(), live.clone());
    let start = StartRecord { version: env!("CARGO_PKG_VERSION").into(), resumes: EarlierLog::may_be_file(&path) };
    let start = RecordBody::Start(start);
    if is_audited && is_first {
        audit.record(Record::new(now, start.clone()));
    }
    let recall = move || {
        let earlier = EarlierLog::open(&path, backups);
        let end = earlier.end();
        ended.send_replace(Some(end));
        // Reading all the files may take seconds, which this run's records must not wait for.
        _ = std::thread::Builder::new().name("recall".into()).spawn(move || {
            // A guarded levee begins to write only once its configuration is mended.
            while live.borrow().audit_level == AuditLevel::None {
                std::thread::sleep(Duration::from_millis(500));
            }
            if !is_audited && is_first {
                log.record(Record::new(SystemTime::now(), start));
            }
            if end.is_cut_short && (is_first || !is_audited) {
                let since = end.time.map(|time| format!(" after {time:.0}")).unwrap_or_default();
                log.record(Record::gap(now, 0, format!("levee did not stop in order, and records{since} may be lost")));
            }
            analysis.recall(earlier.findings(end.time, Timestamp::now()));
        });
    };
    // On the writer's thread, because it must come before the first write, and clients must not wait for the disk.
    let recall = Mutex::new(Some(recall));
    tasks.thread("audit", move |pulse| {
        recall.lock().take().into_iter().for_each(|recall| recall());
        writer(pulse);
    })?;
    Ok(audit)
}

/// The same after a restart, and different for two levees on one host unless both listen on Unix sockets.
fn instance(config: &Config, role: Source) -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    match (role, &config.listen) {
        (Source::Watch, _) => format!("{}{WATCH_INSTANCE}", host.trim()),
        (Source::Proxy, Address::Tcp(address)) => format!("{}:{}", host.trim(), address.port),
        (Source::Proxy, Address::Unix(_)) => host.trim().into(),
    }
}
