//! Follows kube-apiserver's audit log, to name the users behind what etcd sees.

mod event;
mod tail;
mod tally;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fmt, thread};

use jiff::Timestamp;
use parking_lot::Mutex;

use self::tail::Tail;
use self::tally::Tally;
use crate::kube::key::Resource;
use crate::telemetry::Pulse;

const POLL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Action {
    /// A create, update, patch or delete that succeeded, or an update that met a conflict.
    Write,
    /// A create that succeeded.
    Create,
    RefusedCreate,
    /// A get of an object that does not exist.
    Miss,
    List,
}

/// Without a name, this asks about a namespace; without either, about the whole resource.
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct Query<'a> {
    pub(crate) action: Action,
    pub(crate) resource: Resource<'a>,
    pub(crate) namespace: Option<&'a str>,
    pub(crate) name: Option<&'a str>,
}

/// Displayed as `user (user agent)`. Both are safe to show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Caller {
    pub(crate) user: String,
    pub(crate) user_agent: String,
    pub(crate) requests: u32,
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.user)?;
        if self.user_agent.is_empty() { Ok(()) } else { write!(f, " ({})", self.user_agent) }
    }
}

/// Who asked for what in about the last minute. The default follows no log and knows nobody.
#[derive(Clone, Default)]
pub(crate) struct Callers(Arc<Mutex<Tally>>);

impl Callers {
    /// Busiest first, and without those who made under a twentieth of the busiest one's requests.
    pub(crate) fn who(&self, query: Query<'_>, now: SystemTime) -> Vec<Caller> {
        Timestamp::try_from(now).map(|now| self.0.lock().who(query, now)).unwrap_or_default()
    }

    /// False if the line is not an audit event. The parser's reason is dropped, because it could quote the line.
    pub(crate) fn add_line(&self, line: &[u8], now: Timestamp) -> bool {
        serde_json::from_slice(line).map(|event| self.0.lock().add(&event, now)).is_ok()
    }
}

/// The task that reads the log. The file need not exist yet.
pub(crate) fn follow(path: &Path, callers: &Callers, pulse: &Pulse) {
    let mut tail = Tail::new(path.to_owned());
    let (mut last_error, mut warned_of_format) = (None, false);
    while pulse.beat() {
        let result = tail.read(&mut |line| {
            if !callers.add_line(line, Timestamp::now()) && !std::mem::replace(&mut warned_of_format, true) {
                tracing::warn!("skipping lines of {} that are not JSON audit events", path.display());
            }
        });
        let error = result.err().map(|error| error.to_string());
        if let Some(error) = error.as_ref().filter(|_| error != last_error) {
            tracing::warn!("waiting for the apiserver's audit log {}: {error}", path.display());
        }
        last_error = error;
        thread::sleep(POLL);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// As kube-apiserver writes it at the Metadata level.
    fn line() -> String {
        let event = serde_json::json!({
            "kind": "Event", "apiVersion": "audit.k8s.io/v1", "level": "Metadata", "stage": "ResponseComplete",
            "requestURI": "/api/v1/nodes/n", "verb": "get", "user": {"username": "system:node:n", "groups": []},
            "userAgent": "kubelet/v1.34.3 (linux/amd64) kubernetes/df11db1",
            "objectRef": {"resource": "nodes", "name": "n", "apiVersion": "v1"},
            "responseStatus": {"metadata": {}, "status": "Failure", "code": 404}, "stageTimestamp": Timestamp::now(),
        });
        format!("{event}\n")
    }

    fn misses() -> Query<'static> {
        Query { action: Action::Miss, resource: Resource::named("nodes"), namespace: None, name: Some("n") }
    }

    #[test]
    fn a_log_that_appears_late_names_its_callers() {
        let directory = tempfile::tempdir().unwrap();
        let (path, callers, pulse) = (directory.path().join("audit.log"), Callers::default(), Pulse::default());
        let task = (callers.clone(), pulse.clone());
        thread::spawn(move || follow(&path, &task.0, &task.1));
        std::fs::write(directory.path().join("audit.log"), format!("not json\n{}", line())).unwrap();
        let found = (0..600).find_map(|_| {
            thread::sleep(Duration::from_millis(50));
            callers.who(misses(), SystemTime::now()).pop()
        });
        pulse.replace();
        assert_eq!(found.unwrap().to_string(), "system:node:n (kubelet/v1.34.3)");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_user_is_shown_safely(user in "(?s).{0,300}") {
            let line = line().replace("\"system:node:n\"", &serde_json::to_string(&user).unwrap());
            let mut tally = Tally::default();
            tally.add(&serde_json::from_str(&line).unwrap(), Timestamp::now());
            let shown = tally.who(misses(), Timestamp::now())[0].to_string();
            prop_assert!(shown.len() < 1000 && !shown.contains(char::is_control));
        }
    }
}
