//! Keeps a proxy's own watch from adding to a storm: it weighs the events, and names the heaviest keys.

use std::time::Instant;

use foldhash::HashMap;

use crate::kube::key::{KeyMap, Resource, storage_path};
use crate::kube::policy::{self, Role};
use crate::model::{KeyRange, Write};

const MAX_BYTES_A_SECOND: f64 = (1 << 20) as f64;
/// Enough to catch up on a few large values.
const BURST_BYTES: f64 = (8 << 20) as f64;
const MAX_DIRECTORIES: usize = 1024;

pub(super) struct Scale {
    keys: KeyMap,
    /// The bytes over the rate, and when they were last brought up to date.
    excess: (f64, Instant),
    /// Since the excess was last zero.
    by_directory: HashMap<Vec<u8>, usize>,
}

impl Scale {
    pub(super) fn new(keys: KeyMap) -> Self {
        Self { keys, excess: (0.0, Instant::now()), by_directory: HashMap::default() }
    }

    /// Gives the keys to leave out, if the watch has become too heavy.
    pub(super) fn add(&mut self, event: &Write, now: Instant) -> Option<KeyRange> {
        let parts = self.keys.parse(&event.key);
        // Without every one of these, the ranges would name wrong addresses.
        if policy::of(parts.resource).1 == Role::Allocator || parts.resource.is("services") {
            return None;
        }
        let left = self.excess.0 - now.duration_since(self.excess.1).as_secs_f64() * MAX_BYTES_A_SECOND;
        if left <= 0.0 || self.by_directory.len() >= MAX_DIRECTORIES {
            self.by_directory.clear();
        }
        let directory = match event.key.iter().skip(1).position(|byte| *byte == b'/') {
            _ if parts.resource != Resource::OTHER => {
                format!("{}/{}/", parts.prefix, storage_path(parts.resource)).into()
            }
            slash => event.key.iter().take(slash.map_or(usize::MAX, |slash| slash + 2)).copied().collect(),
        };
        let bytes = event.key.len() + event.value_bytes;
        *self.by_directory.entry(directory).or_default() += bytes;
        self.excess = (left.max(0.0) + bytes as f64, now);
        if self.excess.0 <= BURST_BYTES {
            return None;
        }
        self.excess.0 = 0.0;
        let (heaviest, _) = self.by_directory.drain().max_by_key(|(_, bytes)| *bytes)?;
        Some(if heaviest.ends_with(b"/") { KeyRange::under(&heaviest) } else { KeyRange::new(&heaviest, b"") })
    }
}
