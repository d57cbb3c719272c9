//! Works out once why each busy key is written so often, so that no two detectors explain the same writes.

use std::cmp::Reverse;

use hashbrown::HashMap;

use super::blame::{commonest, main_fields};
use super::context::{DetectContext, Loop, Loops, Pattern};
use super::detection::Cause;
use super::rollout::{follows_pods, is_progress, is_scaling};
use crate::analysis::meter::{Meter, Window};
use crate::analysis::table::Id;
use crate::analysis::traffic::{Key, Names};
use crate::kube::fields::{ChangeKind, Unreadable};
use crate::kube::key::Resource;
use crate::kube::policy::{self, Role};
use crate::model::Change;

pub(super) fn loops<'a>(context: &DetectContext<'a>) -> Loops<'a> {
    let mut by_resource = HashMap::<Id, Vec<&Key>>::new();
    for key in context.traffic.keys.values() {
        let activity = &key.activity;
        if [&activity.attempts, &activity.conflicts]
            .iter()
            .any(|meter| context.count(meter, Window::SLOW.seconds()) > 0)
        {
            by_resource.entry(key.names.resource_id).or_default().push(key);
        }
    }
    let mut loops = Loops::default();
    for (resource, keys) in &by_resource {
        let mut verdicts = Vec::new();
        for &key in keys {
            let contended = is_contended(context, key);
            if contended {
                loops.contended.push(key);
                loops.explained.insert(key.id);
            }
            let verdict = judge(context, key).filter(|verdict| !contended || verdict.pattern != Pattern::HotKey);
            verdicts.extend(verdict.map(|verdict| (key, verdict)));
        }
        // A key with a finding of its own is part of no crowd, so those likeliest to stand out go first.
        verdicts.sort_by_cached_key(|(key, verdict)| {
            (verdict.pattern == Pattern::HotKey, Reverse(latest_writes(context, key)))
        });
        for (key, verdict) in verdicts {
            let neighbours = keys.iter().copied().filter(|other| !loops.explained.contains(&other.id));
            // A silenced key joins no crowd, or it would come back as part of its resource's finding.
            if !is_silenced(context, key, verdict.pattern) && is_one_of_a_crowd(context, key, &verdict, neighbours) {
                *loops.crowds.entry(*resource).or_default() |= verdict.hot;
            } else {
                loops.keys.push((key, verdict));
                loops.explained.insert(key.id);
            }
        }
    }
    loops
}

fn is_silenced(context: &DetectContext<'_>, key: &Key, pattern: Pattern) -> bool {
    let Names { resource, namespace, .. } = &key.names;
    context.settings().silences(pattern.into(), resource, namespace.as_deref(), Some(&key.shown))
}

fn judge(context: &DetectContext<'_>, key: &Key) -> Option<Loop> {
    let allocator = key.names.role == Role::Allocator;
    if allocator && context.churning {
        return None;
    }
    let open = context.tracker.explains_writes(key.id) && !context.replayed;
    let (attempts, settings) = (&key.activity.attempts, context.settings());
    // An allocator's key is busy for as long as Services are being rolled out.
    let window = if allocator { Window::FLOOD } else { Window::FAST };
    let hot = context.meter_lasts(attempts, window, settings.hot_writes_per_second, open);
    // Replayed without their times, a few minutes of renewals would pass for a hot key.
    if key.is_heartbeat() && (!hot || context.replayed) {
        return None;
    }
    if !hot && (allocator || !context.meter_lasts(attempts, Window::SLOW, settings.loop_writes_per_second, open)) {
        return None;
    }

    let fast = hot && context.count(&key.changes.diffs, Window::FAST.seconds()) >= 12;
    let seconds = if fast { Window::FAST.seconds() } else { Window::SLOW.seconds() };
    let changes = context.changes(key, seconds);
    let count = |meter: &Meter| context.count(meter, seconds);
    let (diffs, reorders) = (count(&key.changes.diffs), count(&key.changes.only_order));
    let idle = reorders + count(&key.changes.only_timestamps);
    let (pattern, fields) = if diffs >= 4 && idle * 10 >= diffs * 9 {
        let reordered = changes.clone().flat_map(|change| &change.fields).filter(|f| f.change == ChangeKind::Reordered);
        match commonest(reordered.map(|field| field.path.as_str())) {
            lists if reorders * 4 >= diffs => (Pattern::OrderOnly, lists.into_iter().map(|list| list.name).collect()),
            _ => (Pattern::TimestampOnly, main_fields(changes)),
        }
    } else {
        let (resource, rolling) = (key.names.resource.as_str(), follows_pods(context, key, seconds));
        let (fought, changing) = (fought_over(context, key, seconds), main_fields(changes));
        let expected = |field: &String| is_progress(key.names.role, field) || is_scaling(resource, field);
        if !allocator && fought.iter().any(|field| !rolling || !is_progress(key.names.role, field)) {
            (Pattern::Fight, fought)
        } else if (hot || is_unreadable_loop(context, key, open)) && !(rolling && changing.iter().all(expected)) {
            (Pattern::HotKey, changing)
        } else {
            return None;
        }
    };
    Some(Loop { pattern, fields, seconds, hot })
}

/// No pattern can show in an object that levee cannot read, so a lower rate has to do, if it lasts.
fn is_unreadable_loop(context: &DetectContext<'_>, key: &Key, open: bool) -> bool {
    let resource = Resource::named(&key.names.resource);
    // An unreadable leader lock looks like any other object, and may be renewed every second.
    let may_be_a_lock = policy::may_be_a_lock(resource) || resource == Resource::OTHER;
    let rate = context.settings().hot_writes_per_second / if may_be_a_lock { 2.0 } else { 4.0 };
    matches!(key.changes.unreadable, Some(Unreadable::Encrypted { .. } | Unreadable::Cbor))
        && !context.replayed
        && context.meter_lasts(&key.activity.attempts, Window::SLOW, rate, open)
}

/// The fields that go back to an earlier value on most of their changes, and often enough to be a loop.
fn fought_over(context: &DetectContext<'_>, key: &Key, seconds: u32) -> Vec<String> {
    let count = |meter: &Meter| context.count(meter, seconds) as f64;
    let writes_a_diff = count(&key.activity.writes) / count(&key.changes.diffs).max(1.0);
    let least = context.settings().loop_writes_per_second * f64::from(seconds) / 2.0;
    let places = key.changes.places.iter().filter(|place| place.keeps_returning());
    let fought = places.filter(|place| count(&place.returns) >= 4.0 && count(&place.returns) * writes_a_diff >= least);
    let mut fields: Vec<_> = fought.map(|place| place.path.clone()).collect();
    fields.sort();
    fields.dedup();
    fields
}

/// Keys are compared by recent writes alone, since some have been counted for longer than others.
fn latest_writes(context: &DetectContext<'_>, key: &Key) -> u64 {
    context.count(&key.activity.attempts, Window::FAST.seconds())
}

fn is_one_of_a_crowd<'a>(
    context: &DetectContext<'_>,
    key: &Key,
    verdict: &Loop,
    neighbours: impl Iterator<Item = &'a Key>,
) -> bool {
    let least = latest_writes(context, key).div_ceil(2).max(1);
    let shows = |change: &Change| change.fields.iter().any(|field| verdict.fields.contains(&field.path));
    let alike = |other: &&Key| {
        latest_writes(context, other) >= least
            && (verdict.pattern == Pattern::HotKey || context.changes(other, verdict.seconds).any(shows))
            && !is_silenced(context, other, verdict.pattern)
    };
    neighbours.filter(alike).nth(context.settings().crowd_keys - 1).is_some()
}

/// It takes twice as many conflicts as commits: a stale cache alone loses about one swap for each that it wins.
fn is_contended(context: &DetectContext<'_>, key: &Key) -> bool {
    let count = |meter: &Meter| context.count(meter, Window::FAST.seconds());
    let (conflicts, commits) = (&key.activity.conflicts, count(&key.activity.writes));
    if count(conflicts) == 0 {
        return false;
    }
    let open = context
        .tracker
        .open()
        .any(|open| (open.detection.cause, open.detection.row) == (Cause::Conflicts, Some(key.id)));
    count(conflicts) * 2 >= commits * if open { 3 } else { 4 }
        && context.meter_lasts(conflicts, Window::FAST, context.settings().conflicts_per_second, open)
}
