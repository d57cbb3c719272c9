//! The requests that the log's readers share with the analysis, and the task that reads one log.

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::join::RequestIndex;
use super::request::{Author, Caller, EtcdCall, ObjectHash};
use super::tail::Tail;
use crate::kube::key::Resource;
use crate::telemetry::Pulse;

const POLL: Duration = Duration::from_millis(250);

/// Who asked for what in the last half minute. The default follows no log and knows nobody.
#[derive(Clone, Default)]
pub(crate) struct Callers(Option<Arc<Mutex<RequestIndex>>>);

impl Callers {
    pub(crate) fn following() -> Self {
        Self(Some(Arc::default()))
    }

    pub(crate) fn is_following(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn author(&self, call: &EtcdCall<'_>) -> Option<Author> {
        self.0.as_ref()?.lock().author(call)
    }

    /// One for each of the resource's latest refused creates.
    pub(crate) fn refused(&self, resource: Resource<'_>, now: Timestamp) -> Vec<Arc<Caller>> {
        self.0.iter().flat_map(|index| index.lock().refused(ObjectHash::new(resource, None, None), now)).collect()
    }

    /// The 34 of 1.34.
    pub(crate) fn apiserver_minor(&self) -> Option<u32> {
        self.0.as_ref()?.lock().apiserver_minor
    }

    /// False if the line is not an audit event. The parser's reason is dropped, because it could quote the line.
    pub(crate) fn add_line(&self, line: &[u8], now: Timestamp) -> bool {
        serde_json::from_slice(line).map(|event| self.0.iter().for_each(|index| index.lock().add(&event, now))).is_ok()
    }
}

/// The task that reads the logs. They need not exist yet.
pub(crate) fn follow(paths: &[impl AsRef<Path>], callers: &Callers, pulse: &Pulse) {
    let mut logs: Vec<_> =
        paths.iter().map(AsRef::as_ref).map(|path| (path, Tail::new(path.into()), None, false)).collect();
    while pulse.beat() {
        for (path, tail, last_error, warned_of_format) in &mut logs {
            let result = tail.read(&mut |line| {
                if !callers.add_line(line, Timestamp::now()) && !std::mem::replace(warned_of_format, true) {
                    tracing::warn!("skipping lines of {} that are not JSON audit events", path.display());
                }
            });
            let error = result.err().map(|error| error.to_string());
            if let Some(error) = error.as_ref().filter(|_| error != *last_error) {
                tracing::warn!("waiting for the apiserver's audit log {}: {error}", path.display());
            }
            *last_error = error;
        }
        thread::sleep(POLL);
    }
}
