//! The thread that writes records, and a gap for those that it could not write.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use super::queue::{Audit, Batch, Queue};
use super::sink::Sink;
use crate::config::audit::AuditSettings;
use crate::model::Record;
use crate::telemetry::{Pulse, metric};

const RETRY: Duration = Duration::from_millis(500);
const WARN_EVERY: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
#[error("cannot write the audit log {}: {source}", path.display())]
pub(crate) struct Error {
    path: PathBuf,
    source: io::Error,
}

/// Opens the log at `path`, where `-` is stdout, and gives the task that writes it.
/// With `keep_trying`, a path that cannot be opened yet is no error. `restart` becomes the first record, a gap.
pub(crate) fn open(
    path: &Path,
    limits: &AuditSettings,
    keep_trying: bool,
    restart: Option<String>,
    instance: &str,
) -> Result<(Audit, impl Fn(&Pulse) + Send + Sync + use<>), Error> {
    metrics::gauge!(metric::AUDIT_LOG_UP).set(1);
    crate::telemetry::dropped("audit", 0);
    let mut writer = Writer::new(Sink::new(path, limits));
    writer.restart = restart.map(|reason| Record::gap(SystemTime::now(), 0, reason));
    writer.instance = (!instance.is_empty()).then(|| instance.into());
    // Clients are waiting for a restarted worker, so it must not wait for the disk.
    if writer.restart.is_none() && !writer.sink.may_block_on_open() {
        match writer.sink.write(&mut &[][..]) {
            Err(source) if !keep_trying => return Err(Error { path: path.into(), source }),
            result => writer.report(result),
        }
    }
    let queue = Arc::new(Queue::new(writer.instance.clone()));
    // A replacement waits for this lock, since two writers would mix their lines.
    let writer = Mutex::new(writer);
    Ok((Audit::new(queue.clone()), move |pulse: &Pulse| writer.lock().run(&queue, pulse)))
}

struct Writer {
    sink: Sink,
    instance: Option<Arc<str>>,
    /// The gap that a restart left, until it is written.
    restart: Option<Record>,
    /// Lost records that no `gap` has counted yet: shed by the queue, and refused by the sink.
    shed: u64,
    unwritten: u64,
    failing: bool,
    warned: Option<Instant>,
}

impl Writer {
    fn new(sink: Sink) -> Self {
        Self { sink, instance: None, restart: None, shed: 0, unwritten: 0, failing: false, warned: None }
    }

    fn run(&mut self, queue: &Queue, pulse: &Pulse) {
        if self.restart.is_some() {
            self.write(&Batch::default());
        }
        while pulse.beat() {
            let batch = queue.take(if self.failing { RETRY } else { Pulse::INTERVAL });
            if self.failing || !batch.lines.is_empty() {
                self.write(&batch);
            }
            if batch.last {
                return queue.finish();
            }
        }
    }

    fn write(&mut self, batch: &Batch) {
        let mut lines = batch.lines.as_slice();
        let result = self.write_gaps().and_then(|()| self.sink.write(&mut lines));
        let unwritten = memchr::memchr_iter(b'\n', lines).count() as u64;
        crate::telemetry::dropped("audit", unwritten);
        self.unwritten += unwritten;
        self.shed += batch.shed;
        let result = result.and_then(|()| self.write_gaps());
        self.report(result);
    }

    fn write_gaps(&mut self) -> io::Result<()> {
        let mut write = |gap: &Record| {
            let mut line = Vec::new();
            let mut gap = gap.clone();
            gap.instance.clone_from(&self.instance);
            gap.append_to(&mut line);
            self.sink.write(&mut line.as_slice())
        };
        self.restart.iter().try_for_each(&mut write)?;
        self.restart = None;
        for (count, reason) in [
            (&mut self.unwritten, "the audit log could not be written"),
            (&mut self.shed, "the audit log did not keep up"),
        ] {
            if *count > 0 {
                write(&Record::gap(SystemTime::now(), *count, reason))?;
                *count = 0;
            }
        }
        Ok(())
    }

    fn report(&mut self, result: io::Result<()>) {
        self.failing = result.is_err();
        metrics::gauge!(metric::AUDIT_LOG_UP).set(u8::from(result.is_ok()));
        if let Err(error) = result
            && self.warned.is_none_or(|warned| warned.elapsed() > WARN_EVERY)
        {
            self.warned = Some(Instant::now());
            let path = self.sink.path().display();
            tracing::warn!("cannot write the audit log {path}: {error}; records are dropped until that changes");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::model::{GapRecord, RecordBody, Size};

    const TIMEOUT: Duration = Duration::from_secs(30);

    fn start(path: &Path, limits: &AuditSettings, keep_trying: bool) -> Result<Audit, Error> {
        let (audit, writer) = open(path, limits, keep_trying, None, "")?;
        std::thread::spawn(move || writer(&Pulse::default()));
        Ok(audit)
    }

    fn numbered(number: u64) -> Record {
        Record::gap(SystemTime::UNIX_EPOCH, number, "test")
    }

    fn gaps(text: &str) -> Vec<GapRecord> {
        let gap = |line| match serde_json::from_str::<Record>(line).unwrap().body {
            RecordBody::Gap(gap) => gap,
            other => panic!("{other:?}"),
        };
        text.lines().map(gap).collect()
    }

    fn wait_for_lines(path: &Path, count: usize) -> String {
        let start = Instant::now();
        loop {
            let text = fs::read_to_string(path).unwrap_or_default();
            if text.matches('\n').count() >= count {
                return text;
            }
            assert!(start.elapsed() < TIMEOUT, "only {text:?}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[test]
    fn rotation_keeps_the_newest_records_in_order_within_the_limits() {
        let dir = tempfile::tempdir().unwrap();
        let limits = AuditSettings { max_size: Size(4096), max_backups: 2 };
        let audit = start(&dir.path().join("audit.log"), &limits, false).unwrap();
        (0..1000).for_each(|number| audit.record(numbered(number)));
        audit.close(TIMEOUT);

        assert_eq!(fs::read_dir(&dir).unwrap().count(), 3);
        let files =
            ["audit.log.2", "audit.log.1", "audit.log"].map(|name| fs::read_to_string(dir.path().join(name)).unwrap());
        assert!(files.iter().all(|text| text.len() <= 4096) && files[0].len() > 4000);
        let kept: Vec<_> = gaps(&files.concat()).iter().map(|gap| gap.count).collect();
        assert_eq!(kept, (kept[0]..1000).collect::<Vec<_>>());
    }

    #[test]
    fn a_torn_line_is_ended_and_a_moved_file_is_made_again() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("audit.log");
        fs::write(&path, "{\"v\":1,").unwrap();
        let audit = start(&path, &Default::default(), false).unwrap();
        audit.record(numbered(1));
        assert_eq!(gaps(wait_for_lines(&path, 2).strip_prefix("{\"v\":1,\n").unwrap())[0].count, 1);
        fs::rename(&path, dir.path().join("moved")).unwrap();
        audit.record(numbered(2));
        assert_eq!(gaps(&wait_for_lines(&path, 1))[0].count, 2);
    }

    #[test]
    fn an_unwritable_path_is_an_error_unless_told_to_keep_trying() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("later/audit.log");
        let error = start(&path, &Default::default(), false).err().unwrap();
        assert!(error.to_string().contains("later/audit.log: No such file"), "{error}");

        let audit = start(&path, &Default::default(), true).unwrap();
        fs::create_dir(dir.path().join("later")).unwrap();
        audit.record(numbered(5));
        assert_eq!(gaps(&wait_for_lines(&path, 1))[0].count, 5);
    }

    #[test]
    fn what_a_full_disk_refused_is_told_once_there_is_room() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("audit.log");
        std::os::unix::fs::symlink("/dev/full", &path).unwrap();
        let queue = Arc::new(Queue::default());
        let audit = Audit::new(queue.clone());
        (0..3).for_each(|number| audit.record(numbered(number)));
        let mut writer = Writer::new(Sink::new(&path, &Default::default()));
        writer.write(&queue.take(TIMEOUT));
        assert!(writer.failing);

        fs::remove_file(&path).unwrap();
        writer.write(&Batch::default());
        let told = GapRecord { count: 3, reason: "the audit log could not be written".into(), key: None };
        assert_eq!(gaps(&fs::read_to_string(&path).unwrap()), [told]);
    }

    #[test]
    fn a_stalled_pipe_blocks_nobody_and_every_record_is_written_or_counted() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("pipe");
        rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
        let audit = start(&path, &Default::default(), false).unwrap();
        (0..100_000).for_each(|number| audit.record(numbered(number)));

        let reader = std::thread::spawn(|| fs::read_to_string(path).unwrap());
        audit.close(TIMEOUT);
        let (written, lost): (Vec<_>, Vec<_>) =
            gaps(&reader.join().unwrap()).into_iter().partition(|gap| gap.reason == "test");
        let lost: u64 = lost.iter().map(|gap| gap.count).sum();
        assert!(lost > 0);
        assert_eq!(written.len() as u64 + lost, 100_000);
    }
}
