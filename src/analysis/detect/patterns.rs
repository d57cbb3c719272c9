//! Why one key is written so often: `order_only`, `timestamp_only`, `fight`, `hot_key` and `conflict_storm`.

use std::cmp::Reverse;

use hashbrown::{HashMap, HashSet};

use super::advice::{Rule, explain_command};
use super::blame::{by, main_fields};
use super::rollout::{follows_pods, is_progress, is_scaling};
use super::words::{listed, nothing_but, object};
use super::{Found, Scene, about_key, is_allocator, is_heartbeat};
use crate::analysis::meter::{Meter, Window};
use crate::analysis::table::Id;
use crate::analysis::traffic::{Key, Names};
use crate::kube::fields::{self, Unreadable};
use crate::model::{Change, Finding, Kind, Size};

struct Verdict {
    kind: Kind,
    fields: Vec<String>,
    /// How far back the evidence goes.
    seconds: u32,
    hot: bool,
}

/// The resources in which too many keys have the same trouble to report each, and whether one of those keys is hot.
pub(super) type Crowds = HashMap<Id, bool>;

pub(super) fn detect(scene: &Scene<'_>, found: &mut Found) -> Crowds {
    let mut by_resource = HashMap::<Id, Vec<&Key>>::new();
    for key in scene.traffic.keys.values() {
        let activity = &key.activity;
        if [&activity.attempts, &activity.conflicts].iter().any(|meter| scene.count(meter, Window::SLOW.seconds()) > 0)
        {
            by_resource.entry(key.names.resource_id).or_default().push(key);
        }
    }
    let mut crowds = Crowds::new();
    for (resource, keys) in &by_resource {
        let (mut verdicts, mut reported) = (Vec::new(), HashSet::new());
        for &key in keys {
            let contended = is_contended(scene, key);
            if contended {
                found.push(about_key(conflict_storm(scene, key), key));
                reported.insert(key.id);
            }
            let verdict = judge(scene, key).filter(|verdict| !contended || verdict.kind != Kind::HotKey);
            verdicts.extend(verdict.map(|verdict| (key, verdict)));
        }
        // A key with a finding of its own is part of no crowd, so those likeliest to stand out go first.
        verdicts
            .sort_by_cached_key(|(key, verdict)| (verdict.kind == Kind::HotKey, Reverse(latest_writes(scene, key))));
        for (key, verdict) in verdicts {
            let neighbours = keys.iter().copied().filter(|other| !reported.contains(&other.id));
            // The book drops a silenced key's finding, whereas a crowd would bring the key back as a resource's.
            if !is_silenced(scene, key, verdict.kind) && is_one_of_a_crowd(scene, key, &verdict, neighbours) {
                *crowds.entry(*resource).or_default() |= verdict.hot;
            } else {
                found.push(about_key(describe(scene, key, verdict), key));
                reported.insert(key.id);
            }
        }
    }
    crowds
}

fn is_silenced(scene: &Scene<'_>, key: &Key, kind: Kind) -> bool {
    let Names { resource, namespace, .. } = &key.names;
    scene.settings.silences(kind, resource, namespace.as_deref(), Some(&key.shown))
}

fn judge(scene: &Scene<'_>, key: &Key) -> Option<Verdict> {
    let allocator = is_allocator(&key.names.resource);
    if allocator && scene.churning {
        return None;
    }
    let open = key.reported && !scene.replayed;
    let (attempts, settings) = (&key.activity.attempts, scene.settings);
    // An allocator's key is busy for as long as Services are being rolled out.
    let window = if allocator { Window::FLOOD } else { Window::FAST };
    let hot = scene.meter_lasts(attempts, window, settings.hot_writes_per_second, open);
    // Replayed without their times, a few minutes of renewals would pass for a hot key.
    if is_heartbeat(key) && (!hot || scene.replayed) {
        return None;
    }
    if !hot && (allocator || !scene.meter_lasts(attempts, Window::SLOW, settings.loop_writes_per_second, open)) {
        return None;
    }

    let fast = hot && scene.count(&key.changes.diffs, Window::FAST.seconds()) >= 12;
    let seconds = if fast { Window::FAST.seconds() } else { Window::SLOW.seconds() };
    let changes = scene.changes(key, seconds);
    let count = |meter: &Meter| scene.count(meter, seconds);
    let (diffs, reorders) = (count(&key.changes.diffs), count(&key.changes.only_order));
    let idle = reorders + count(&key.changes.only_timestamps);
    let (kind, fields) = if diffs >= 4 && idle * 10 >= diffs * 9 {
        let reordered =
            changes.clone().flat_map(|change| &change.fields).filter(|f| f.change == fields::ChangeKind::Reordered);
        match super::blame::tally(reordered.map(|field| field.path.as_str())) {
            lists if reorders * 4 >= diffs => (Kind::OrderOnly, lists.into_iter().map(|list| list.name).collect()),
            _ => (Kind::TimestampOnly, main_fields(changes)),
        }
    } else {
        let (resource, rolling) = (key.names.resource.as_str(), follows_pods(scene, key, seconds));
        let (fought, changing) = (fought_over(scene, key, seconds), main_fields(changes));
        let expected = |field: &String| is_progress(resource, field) || is_scaling(resource, field);
        if !allocator && fought.iter().any(|field| !rolling || !is_progress(resource, field)) {
            (Kind::Fight, fought)
        } else if (hot || loops_unseen(scene, key, open)) && !(rolling && changing.iter().all(expected)) {
            (Kind::HotKey, changing)
        } else {
            return None;
        }
    };
    Some(Verdict { kind, fields, seconds, hot })
}

/// No pattern can show in an object that levee cannot read, so a lower rate has to do, if it lasts.
fn loops_unseen(scene: &Scene<'_>, key: &Key, open: bool) -> bool {
    // Nor can a leader lock be told from the rest of these, and one may be renewed every second.
    let may_be_a_lock = matches!(key.names.resource.as_str(), "configmaps" | "endpoints" | "other");
    let rate = scene.settings.hot_writes_per_second / if may_be_a_lock { 2.0 } else { 4.0 };
    matches!(key.changes.unreadable, Some(Unreadable::Encrypted { .. } | Unreadable::Cbor))
        && !scene.replayed
        && scene.meter_lasts(&key.activity.attempts, Window::SLOW, rate, open)
}

/// The fields that go back to an earlier value on most of their changes, and often enough to be a loop.
fn fought_over(scene: &Scene<'_>, key: &Key, seconds: u32) -> Vec<String> {
    let count = |meter: &Meter| scene.count(meter, seconds) as f64;
    let writes_a_diff = count(&key.activity.writes) / count(&key.changes.diffs).max(1.0);
    let least = scene.settings.loop_writes_per_second * f64::from(seconds) / 2.0;
    let places = key.changes.places.iter().filter(|place| place.keeps_returning());
    let fought = places.filter(|place| count(&place.returns) >= 4.0 && count(&place.returns) * writes_a_diff >= least);
    let mut fields: Vec<_> = fought.map(|place| place.path.clone()).collect();
    fields.sort();
    fields.dedup();
    fields
}

/// A row may be younger than the loop on its key, so keys are compared by these alone.
fn latest_writes(scene: &Scene<'_>, key: &Key) -> u64 {
    scene.count(&key.activity.attempts, Window::FAST.seconds())
}

fn is_one_of_a_crowd<'a>(
    scene: &Scene<'_>,
    key: &Key,
    verdict: &Verdict,
    neighbours: impl Iterator<Item = &'a Key>,
) -> bool {
    let least = latest_writes(scene, key).div_ceil(2).max(1);
    let shows = |change: &Change| change.fields.iter().any(|field| verdict.fields.contains(&field.path));
    let alike = |other: &&Key| {
        latest_writes(scene, other) >= least
            && (verdict.kind == Kind::HotKey || scene.changes(other, verdict.seconds).any(shows))
            && !is_silenced(scene, other, verdict.kind)
    };
    neighbours.filter(alike).nth(scene.settings.crowd_keys - 1).is_some()
}

fn describe(scene: &Scene<'_>, key: &Key, Verdict { kind, fields, seconds, .. }: Verdict) -> Finding {
    let (object, pace, paths) = (object(key), scene.pace(&key.activity.writes), listed(&fields));
    let bytes = scene.pace(&key.activity.bytes);
    let relevant = |change: &&Change| kind != Kind::Fight || change.fields.iter().any(|f| fields.contains(&f.path));
    let writers = scene.writers(scene.changes(key, seconds).filter(relevant), &key.names);
    let (what, advice) = match kind {
        Kind::OrderOnly => (
            format!(", and only the order of {paths} changes"),
            "The writer probably builds this list from a map. Have it sort the list, and the writes become no-ops \
             that the apiserver drops."
                .to_owned(),
        ),
        Kind::TimestampOnly => (
            nothing_but(&fields),
            "A controller that stamps the time on every pass wakes itself with its own write. Have it set the time \
             only when something else has changed."
                .to_owned(),
        ),
        Kind::Fight => (
            format!(", with {paths} going back to earlier values again and again"),
            "Two writers disagree about this field, or one keeps undoing itself. Give the field one owner, or have \
             the other ignore it."
                .to_owned(),
        ),
        _ => (
            match key.changes.unreadable {
                _ if !fields.is_empty() => format!(", changing {paths}"),
                Some(reason) => format!(", and {reason}"),
                None => String::new(),
            },
            format!("Find out why the writer loops; to see its latest changes, run `{}`.", explain_command(key)),
        ),
    };
    let (size, flow) = (Size(key.value_bytes), bytes.as_bytes());
    let summary = format!("{object} ({size}) is written {pace} ({flow}){what}{}.", by("written", &writers));
    let mut finding = Finding::new(kind, &key.names.resource, summary, advice)
        .with_pace("writes", pace)
        .with_pace("bytes", bytes)
        .with("value_bytes", key.value_bytes)
        .with("encoding", key.changes.encoding)
        .with("revision", key.revision)
        .with("changes_compared", scene.count(&key.changes.diffs, seconds));
    if scene.count(&key.activity.conflicts, seconds) > 0 {
        finding = finding.with_pace("conflicts", scene.pace(&key.activity.conflicts));
    }
    finding.fields = fields;
    finding.with_writers(writers).with_rule(Rule::slow_key(key, pace), scene.pace(&key.activity.enforced))
}

/// One or two writers lose about a swap for each that they win, from a stale cache alone.
fn is_contended(scene: &Scene<'_>, key: &Key) -> bool {
    let count = |meter: &Meter| scene.count(meter, Window::FAST.seconds());
    let (conflicts, commits) = (&key.activity.conflicts, count(&key.activity.writes));
    if count(conflicts) == 0 {
        return false;
    }
    let open = scene.is_open(Kind::ConflictStorm, &key.names, Some(&key.shown));
    count(conflicts) * 2 >= commits * if open { 3 } else { 4 }
        && scene.meter_lasts(conflicts, Window::FAST, scene.settings.conflicts_per_second, open)
}

fn conflict_storm(scene: &Scene<'_>, key: &Key) -> Finding {
    let (lost, won) = (scene.pace(&key.activity.conflicts), scene.pace(&key.activity.writes));
    let wasted = scene.pace(&key.wasted.bytes);
    let (saved, would_save) = (scene.pace(&key.wasted.shield_saved), scene.pace(&key.wasted.shield_would_save));
    let shield = match (saved.amount() > 0.0, would_save.amount() > 0.0) {
        (true, _) => format!(", of which the shield keeps {} out of Raft", saved.as_bytes()),
        (false, true) => format!(", of which the shield would save {}", would_save.as_bytes()),
        (false, false) => String::new(),
    };
    let changes = scene.changes(key, Window::FAST.seconds());
    let writers = scene.writers(changes.clone(), &key.names);
    let summary = format!(
        "{} loses a compare-and-swap {lost} and is written only {won}, wasting {}{shield}{}.",
        object(key),
        wasted.as_bytes(),
        by("written", &writers)
    );
    let advice = "Many clients write this one object, and each lost swap is tried again with the whole value. \
                  Split the object, or send its changes through one writer.";
    let mut finding = Finding::new(Kind::ConflictStorm, &key.names.resource, summary, advice.to_owned())
        .with_pace("conflicts", lost)
        .with_pace("writes", won)
        .with_pace("wasted_bytes", wasted)
        .with_pace("shield_saves_bytes", saved)
        .with_pace("shield_would_save_bytes", would_save)
        .with("value_bytes", key.value_bytes)
        .with_writers(writers);
    finding.fields = main_fields(changes);
    if would_save.amount() > saved.amount() {
        let lead = "Meanwhile the shield keeps swaps that cannot win out of Raft, and changes no answer:";
        return finding.with_settings(lead, "[shield]\nenabled = true\n".to_owned());
    }
    finding
}
