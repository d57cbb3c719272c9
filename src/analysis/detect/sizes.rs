//! `large_value` and `growing_value`, which stand beside any finding about a key's rate.

use super::advice::Rule;
use super::blame::{by, main_fields};
use super::words::{listed, object};
use super::{Found, Scene, about_key, is_allocator};
use crate::analysis::traffic::Key;
use crate::model::{Finding, Kind, Size};

/// etcd's default `--max-request-bytes`.
const ETCD_LIMIT: u64 = 3 << 19;
/// A large value that nobody writes does no harm that levee can see.
const LARGE_SECONDS: u32 = 120;
const GROWING_SECONDS: u32 = 60;
const GROWTH_STEPS: u64 = 6;

pub(super) fn detect(scene: &Scene<'_>, found: &mut Found) {
    for key in scene.traffic.keys.values() {
        let lately = |second: u32, seconds: u32| match scene.replayed {
            true => key.activity.writes.untimed > 0,
            false => second + seconds > scene.now && key.activity.writes.total > key.activity.writes.untimed,
        };
        let large = key.value_bytes >= scene.settings.large_value_bytes.0;
        if large && key.written.is_some_and(|written| lately(written, LARGE_SECONDS)) {
            found.push(about_key(large_value(scene, key), key));
        }
        let growth = &key.growth;
        if growth.steps >= GROWTH_STEPS
            && key.value_bytes >= growth.from_bytes.saturating_add(scene.settings.growth_bytes.0)
            && lately(growth.last_step, GROWING_SECONDS)
            && (large || !grows_by_design(key))
        {
            found.push(about_key(growing_value(scene, key), key));
        }
    }
}

/// A bitmap reaches as far as its highest bit, and Endpoints list every pod of a rollout.
fn grows_by_design(key: &Key) -> bool {
    is_allocator(&key.names.resource) || key.names.resource.starts_with("endpoint")
}

fn large_value(scene: &Scene<'_>, key: &Key) -> Finding {
    let (pace, bytes) = (scene.pace(&key.activity.writes), scene.pace(&key.activity.bytes));
    let changes = scene.changes(key, LARGE_SECONDS);
    let writers = scene.writers(changes.clone(), &key.names);
    let (size, percent) = (Size(key.value_bytes), key.value_bytes * 100 / ETCD_LIMIT);
    let often = pace.amount() >= 0.2 && key.activity.writes.total > 1;
    let rewritten = if often { format!(", and is written {pace} ({})", bytes.as_bytes()) } else { String::new() };
    let bitmap = scene.ranges.iter().find(|range| range.key == key.shown && range.value_bytes.is_some());

    let finding = if let Some(range) = bitmap {
        let cost = range.bytes_per_changed_bit.map(|bytes| format!(", at {} for each changed bit", Size(bytes)));
        let summary = format!(
            "{} is the bitmap of {} ({} of {} {} in use) and takes {size}{rewritten}{}.",
            object(key),
            range.range,
            range.used,
            range.capacity,
            range.unit,
            cost.unwrap_or_default()
        );
        let advice = "Every allocation rewrites the whole bitmap, whose size follows the range and not its use. \
                      A smaller range shrinks it, and from Kubernetes 1.34 Service IPs need no bitmap. \
                      Do not limit this key: that stalls all allocation.";
        Finding::new(Kind::LargeValue, &key.names.resource, summary, advice.to_owned())
            .with("range", range.range.clone())
            .with("bytes_per_changed_bit", range.bytes_per_changed_bit)
    } else {
        let encrypted = if key.changes.encoding == Some("encrypted") { " (encrypted)" } else { "" };
        let summary = format!(
            "{} is {size}{encrypted}, {percent}% of the 1.5 MiB that etcd takes by default{rewritten}{}.",
            object(key),
            by("written", &writers)
        );
        let advice = "Each write sends the whole value through Raft and to every watcher, and keeps it until the \
                      next compaction. Split the object, or keep its bulk outside etcd.";
        let mut finding = Finding::new(Kind::LargeValue, &key.names.resource, summary, advice.to_owned());
        finding.fields = main_fields(changes);
        finding
            .with_writers(writers)
            .with_rule(Rule::slow_key(key, pace).filter(|_| often), scene.pace(&key.activity.enforced))
    };
    finding.with("value_bytes", key.value_bytes).with_pace("writes", pace).with_pace("bytes", bytes)
}

fn growing_value(scene: &Scene<'_>, key: &Key) -> Finding {
    let growth = &key.growth;
    let step = ((key.value_bytes - growth.from_bytes) / growth.steps).max(1);
    let writes_left = ETCD_LIMIT.saturating_sub(key.value_bytes) / step;
    let changes = scene.changes(key, GROWING_SECONDS);
    let (fields, writers) = (main_fields(changes.clone()), scene.writers(changes, &key.names));
    let summary = format!(
        "{} has grown from {} to {} in {} writes{}, and {writes_left} more would take it to etcd's default limit of \
         1.5 MiB{}.",
        object(key),
        Size(growth.from_bytes),
        Size(key.value_bytes),
        growth.steps,
        if fields.is_empty() { String::new() } else { format!(" to {}", listed(&fields)) },
        by("written", &writers)
    );
    let advice = "Something appends and never trims. At the limit etcd refuses every write that does not shrink \
                  the object, so cap the list or move it elsewhere first.";
    let pace = scene.pace(&key.activity.writes);
    let mut finding = Finding::new(Kind::GrowingValue, &key.names.resource, summary, advice.to_owned())
        .with("value_bytes", key.value_bytes)
        .with("grown_from_bytes", growth.from_bytes)
        .with("bytes_per_write", step)
        .with("writes_until_limit", writes_left)
        .with_pace("writes", pace);
    finding.fields = fields;
    finding
        .with_writers(writers)
        .with_rule(Rule::slow_key(key, pace).filter(|_| pace.amount() >= 0.4), scene.pace(&key.activity.enforced))
}
