//! Keeps a proxy's own watch from adding to a storm: it weighs the events, and names the heaviest keys.

use std::time::Instant;

use foldhash::HashMap;

use crate::kube::key::{KeyMap, Resource, storage_path};
use crate::kube::policy::{self, Role};
use crate::model::{KeyRange, Write};

const MAX_BYTES_A_SECOND: f64 = (1 << 20) as f64;
/// Enough to catch up on a few large values.
const BURST_BYTES: f64 = (4 << 20) as f64;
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
        // Never a whole prefix, which holds the allocators too.
        let directory = if parts.resource == Resource::OTHER {
            let prefix = self.keys.prefixes().iter().find(|prefix| event.key.starts_with(prefix.as_bytes()));
            let slashes =
                event.key.iter().enumerate().skip(prefix.map_or(0, String::len) + 1).filter(|(_, byte)| **byte == b'/');
            let end = slashes.map(|(at, _)| at + 1).next().unwrap_or(event.key.len());
            event.key[..end].to_vec()
        } else {
            format!("{}/{}/", parts.prefix, storage_path(parts.resource)).into()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_heavy_directory_is_left_out() {
        for (key, directory) in [
            ("/registry/events/a/e", "/registry/events/"),
            ("/registry/my_app/x", "/registry/my_app/"),
            ("/calico/ipam/x", "/calico/"),
        ] {
            let (mut scale, now) = (Scale::new(crate::config::Config::default().key_map()), Instant::now());
            let event = Write::watched(key.into(), Some(vec![0; 1 << 20].into()), 2, 2);
            let heavy = (0..10).find_map(|_| scale.add(&event, now));
            assert_eq!(heavy, Some(KeyRange::under(directory.as_bytes())));
        }
    }
}
