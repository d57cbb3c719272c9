//! Counts each minute's writes by resource and namespace, for the audit log.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::time::{SystemTime, UNIX_EPOCH};

use hashbrown::HashMap;

use crate::kube::key::{KeyParts, printable_cut};
use crate::model::{MinuteRow, Outcome, REST, Write, WriteCounts};

/// Counted apart. Past this, a new namespace counts for its resource; past twice this, a new resource for the rest.
const MAX_COUNTED: usize = 2048;
/// The rows of a record that name a namespace, and those for the rest of a resource.
const MAX_ROWS: [usize; 2] = [48, 16];
const MAX_NAMESPACE_BYTES: usize = 63;

#[derive(Default)]
pub(super) struct MinuteCounter {
    since: Option<SystemTime>,
    /// By `resource/namespace`.
    counts: HashMap<String, WriteCounts>,
    /// Reused, so that counting allocates nothing.
    name: String,
}

impl MinuteCounter {
    pub(super) fn add(&mut self, write: &Write, parts: &KeyParts<'_>) {
        let namespace = printable_cut(parts.namespace.unwrap_or_default().as_bytes(), MAX_NAMESPACE_BYTES);
        let names: [(&dyn std::fmt::Display, &str); 3] =
            [(&parts.resource, &namespace), (&parts.resource, REST), (&REST, REST)];
        for (room, (resource, namespace)) in (1..).zip(names) {
            self.name.clear();
            _ = write!(self.name, "{resource}/{namespace}");
            if self.counts.len() < room * MAX_COUNTED || self.counts.contains_key(&self.name) {
                break;
            }
        }
        let committed = u64::from(write.outcome == Outcome::Committed);
        self.counts.entry_ref(self.name.as_str()).or_default().add(WriteCounts {
            writes: 1,
            committed,
            bytes: committed * write.value_bytes as u64,
            conflicts: u64::from(write.outcome == Outcome::Conflict),
            limited: u64::from(!write.limited.is_empty()),
        });
    }

    /// The start and the rows of a minute of the clock, once `now` is past it or levee is stopping.
    pub(super) fn take(&mut self, now: SystemTime, stopping: bool) -> Option<(SystemTime, Vec<MinuteRow>)> {
        let minute = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() / 60;
        let since = *self.since.get_or_insert(now);
        if minute(since) == minute(now) && !stopping {
            return None;
        }
        self.since = Some(now);
        let row = |(name, counts): (String, _)| {
            let (resource, namespace) = name.split_once('/').unwrap_or_default();
            MinuteRow { resource: resource.into(), namespace: namespace.into(), counts }
        };
        let mut rows: Vec<_> = std::mem::take(&mut self.counts).into_iter().map(row).collect();
        let mut kept = Vec::new();
        for (step, most) in MAX_ROWS.into_iter().enumerate() {
            rows.sort_by_cached_key(|row| (Reverse(row.counts.writes), row.resource.clone(), row.namespace.clone()));
            let mut rest = BTreeMap::<_, WriteCounts>::new();
            for row in rows.split_off(most.min(rows.len())) {
                rest.entry(if step == 0 { row.resource } else { REST.into() }).or_default().add(row.counts);
            }
            kept.append(&mut rows);
            rows.extend(rest.into_iter().map(|(resource, counts)| MinuteRow {
                resource,
                namespace: REST.into(),
                counts,
            }));
        }
        kept.append(&mut rows);
        Some((since, kept))
    }
}
