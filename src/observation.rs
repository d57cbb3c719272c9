//! What the proxy or a watch saw, and the bounded queue that takes it to the analysis thread.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

pub(crate) use crate::wire::Operation;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outcome {
    Committed,
    /// etcd took the Txn's other branch.
    Conflict,
    /// levee did not forward it.
    Refused,
    /// etcd answered with an error that rules out a commit.
    Failed,
    /// No answer, or one (a timeout, say) that leaves the commit open.
    Unknown,
}

impl Outcome {
    pub(crate) const ALL: [Self; 5] = [Self::Committed, Self::Conflict, Self::Refused, Self::Failed, Self::Unknown];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Committed => "committed",
            Self::Conflict => "conflict",
            Self::Refused => "refused",
            Self::Failed => "failed",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Source {
    Proxy,
    Watch,
}

/// Whether a decision is carried out or only reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    #[default]
    Observe,
    Enforce,
}

impl Mode {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Observe => "observe",
            Self::Enforce => "enforce",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Decision {
    Delayed,
    Refused,
}

/// What a rule did to a write, or in observe mode would have done.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Limited {
    pub(crate) rule: Arc<str>,
    pub(crate) mode: Mode,
    pub(crate) decision: Decision,
    pub(crate) delay: Duration,
}

/// One key's part in a write request, or one watch event.
#[derive(Clone, Debug)]
pub(crate) struct Write {
    /// A slice of the request: copy it to keep it.
    pub(crate) key: Bytes,
    /// Not empty for a delete of `key..range_end`.
    pub(crate) range_end: Bytes,
    pub(crate) operation: Operation,
    pub(crate) outcome: Outcome,
    pub(crate) source: Source,
    /// The new value of a committed put, unless the queue shed it. A slice of the request, like `key`.
    pub(crate) value: Option<Bytes>,
    pub(crate) value_bytes: usize,
    /// The revision at which it committed.
    pub(crate) revision: Option<i64>,
    /// The revision that the writer expected the key to have (0: absent), and so, if committed, the one it replaced.
    pub(crate) previous_revision: Option<i64>,
    pub(crate) limited: Option<Limited>,
    /// The shield kept this conflict out of Raft (enforce), or would have (observe).
    pub(crate) shielded: Option<Mode>,
}

impl Write {
    /// A committed write with nothing else known about it.
    pub(crate) fn committed(key: Bytes, operation: Operation, value: Option<Bytes>, revision: i64) -> Self {
        Self {
            key,
            range_end: Bytes::new(),
            operation,
            outcome: Outcome::Committed,
            source: Source::Watch,
            value_bytes: value.as_ref().map_or(0, Bytes::len),
            value,
            revision: Some(revision),
            previous_revision: None,
            limited: None,
            shielded: None,
        }
    }
}

/// A Range that etcd answered, wholly or in part.
#[derive(Clone, Debug)]
pub(crate) struct Read {
    pub(crate) key: Bytes,
    /// Not empty for a list of `key..range_end`.
    pub(crate) range_end: Bytes,
    /// A get of a key that does not exist.
    pub(crate) missed: bool,
    pub(crate) reply_bytes: u64,
}

#[derive(Clone, Debug)]
pub(crate) enum Event {
    Write(Write),
    Read(Read),
}

#[derive(Clone, Debug)]
pub(crate) struct Observation {
    pub(crate) at: Instant,
    pub(crate) time: SystemTime,
    pub(crate) event: Event,
}

impl Observation {
    pub(crate) fn now(event: Event) -> Self {
        Self { at: Instant::now(), time: SystemTime::now(), event }
    }

    fn weight(&self) -> usize {
        size_of::<Self>()
            + match &self.event {
                Event::Write(write) => {
                    write.key.len() + write.range_end.len() + write.value.as_ref().map_or(0, Bytes::len)
                }
                Event::Read(read) => read.key.len() + read.range_end.len(),
            }
    }

    /// Lets go of the value, and of the request buffer that the keys would pin.
    fn shed_value(&mut self) -> bool {
        let Event::Write(write) = &mut self.event else { return false };
        write.key = Bytes::copy_from_slice(&write.key);
        write.range_end = Bytes::copy_from_slice(&write.range_end);
        write.value.take().is_some()
    }
}

/// What etcd last said of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Cluster {
    /// Zero until etcd has answered, like the figures below.
    pub(crate) id: u64,
    pub(crate) revision: i64,
    /// The size of the file, which is what the quota limits.
    pub(crate) db_bytes: u64,
    /// The part of the file that is not free pages: live data and history.
    pub(crate) db_bytes_in_use: u64,
    pub(crate) quota_bytes: Option<u64>,
    /// A member reports an alarm (NOSPACE, CORRUPT) or has no leader.
    pub(crate) troubled: bool,
    /// Checked only while the shield is enabled.
    pub(crate) auth_enabled: Option<bool>,
}

/// Past this, values are shed.
const VALUES_BYTES: usize = 6 << 20;
/// Past this, events are shed.
const QUEUE_BYTES: usize = 8 << 20;
/// And past this: tiny events take more memory than they weigh, and the batch in hand takes as much again.
const QUEUE_LENGTH: usize = 8192;
/// Waking the analysis thread costs more than most writes do, so it sleeps until this much waits.
const WAKE_BYTES: usize = 512 << 10;

#[derive(Default)]
struct Waiting {
    observations: Vec<Observation>,
    bytes: usize,
    lost: u64,
    closed: bool,
}

/// The queue. Pushing never waits for the analysis.
#[derive(Clone, Default)]
pub(crate) struct Observations(Arc<(Mutex<Waiting>, Condvar)>);

/// What [`Observations::take`] found besides observations.
pub(crate) struct Taken {
    /// Observations shed since the last call.
    pub(crate) lost: u64,
    /// levee is stopping and this was the last batch.
    pub(crate) closed: bool,
}

impl Observations {
    pub(crate) fn push(&self, mut observation: Observation) {
        let (waiting, wake) = &*self.0;
        let mut waiting = waiting.lock();
        let before = waiting.bytes;
        if before > 0 && before + observation.weight() > VALUES_BYTES && observation.shed_value() {
            crate::telemetry::dropped("value", 1);
        }
        if before > QUEUE_BYTES || waiting.observations.len() >= QUEUE_LENGTH {
            waiting.lost += 1;
            crate::telemetry::dropped("event", 1);
            return;
        }
        waiting.bytes += observation.weight();
        waiting.observations.push(observation);
        if before < WAKE_BYTES && waiting.bytes >= WAKE_BYTES {
            wake.notify_one();
        }
    }

    /// True while a source that can wait (a watch, unlike the proxy) should.
    pub(crate) fn is_backed_up(&self) -> bool {
        let waiting = self.0.0.lock();
        waiting.bytes > VALUES_BYTES / 2 || waiting.observations.len() > QUEUE_LENGTH / 2
    }

    /// Waits up to `patience`, then replaces the contents of `batch` with all that is queued.
    pub(crate) fn take(&self, batch: &mut Vec<Observation>, patience: Duration) -> Taken {
        batch.clear();
        let (waiting, wake) = &*self.0;
        let mut waiting = waiting.lock();
        if waiting.bytes < WAKE_BYTES && !waiting.closed {
            wake.wait_for(&mut waiting, patience);
        }
        std::mem::swap(batch, &mut waiting.observations);
        waiting.bytes = 0;
        Taken { lost: std::mem::take(&mut waiting.lost), closed: waiting.closed }
    }

    pub(crate) fn close(&self) {
        self.0.0.lock().closed = true;
        self.0.1.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_sheds_values_first_and_counts_lost_events() {
        let queue = Observations::default();
        let value = Bytes::from(vec![0; 1 << 20]);
        for revision in 0..100_000 {
            let write = Write::committed("k".into(), Operation::Put, Some(value.clone()), revision);
            queue.push(Observation::now(Event::Write(write)));
        }
        let mut batch = Vec::new();
        let taken = queue.take(&mut batch, Duration::ZERO);
        let with_value = batch.iter().filter(|o| matches!(&o.event, Event::Write(w) if w.value.is_some())).count();
        assert_eq!(with_value, 5);
        assert!(batch.len() > 1000 && taken.lost > 0);
        assert_eq!(batch.len() as u64 + taken.lost, 100_000);
    }
}
