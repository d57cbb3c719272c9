//! Works out once why each busy key is written so often, so that no two detectors explain the same writes.

use std::cmp::Reverse;

use hashbrown::HashMap;

use super::blame::{commonest, main_fields};
use super::context::{DetectContext, Loop, Loops, Pattern};
use super::rollout::{follows_pods, had_pods, is_progress, is_scaling, is_scheduled};
use crate::analysis::detect::open::Cause;
use crate::analysis::meter::{Meter, Streak, Window};
use crate::analysis::table::Id;
use crate::analysis::traffic::{Key, Names};
use crate::kube::fields::{ChangeKind, Unreadable};
use crate::kube::key::Resource;
use crate::kube::policy::{self, Role};
use crate::model::{Change, Operation};

/// A slow loop takes this many wasted writes in a row, and must outlast a rollout.
pub(super) const WASTED_WRITES: u64 = 6;
pub(super) const WASTED_SECONDS: u32 = 45;

pub(super) fn loops<'a>(context: &DetectContext<'a>) -> Loops<'a> {
    let mut by_resource = HashMap::<Id, Vec<&Key>>::new();
    context.traffic.keys.values().for_each(|key| by_resource.entry(key.names.resource_id).or_default().push(key));
    let mut loops = Loops::default();
    for (resource, keys) in &by_resource {
        let mut verdicts = Vec::new();
        for &key in keys {
            let contended = is_contended(context, key);
            if contended {
                loops.contended.push(key);
                loops.explained.insert(key.id);
            }
            let verdict = judge(context, key).or_else(|| slow_waste(context, key));
            verdicts.extend(verdict.filter(|verdict| !contended || verdict.pattern != Pattern::HotKey));
        }
        // A key with a finding of its own is part of no crowd, so those likeliest to stand out go first.
        verdicts.sort_by_cached_key(|it| {
            (it.streak.is_some(), it.pattern == Pattern::HotKey, Reverse(latest_writes(context, it.key)), it.key.id)
        });
        let (mut groups, mut crowded) = (Vec::<Vec<Loop>>::new(), Vec::new());
        for verdict in verdicts {
            let neighbours = keys.iter().copied().filter(|other| !loops.explained.contains(&other.id));
            // A silenced key joins no others, or it would come back as part of their finding.
            let joins = |it: &Loop| !is_silenced(context, it.key, it.kind());
            let is_alike = |first: &Loop| {
                !first.hot
                    && first.pattern == verdict.pattern
                    && joins(first)
                    && (first.fields.is_empty() || first.fields.iter().any(|field| verdict.fields.contains(field)))
            };
            if verdict.streak.is_none() && joins(&verdict) && is_one_of_a_crowd(context, &verdict, neighbours) {
                *loops.crowds.entry(*resource).or_default() |= verdict.hot;
                crowded.push(verdict.pattern);
            } else if verdict.streak.is_none() || !crowded.contains(&verdict.pattern) {
                loops.explained.extend(verdict.streak.is_none().then_some(verdict.key.id));
                let may_join = !verdict.hot && verdict.pattern != Pattern::HotKey && joins(&verdict);
                match groups.iter_mut().find(|group| may_join && group.first().is_some_and(is_alike)) {
                    Some(group) => group.push(verdict),
                    None => groups.push(vec![verdict]),
                }
            }
        }
        loops.groups.extend(groups.into_iter().filter(|group| group.iter().any(|it| it.is_proven)));
    }
    loops
}

fn is_silenced(context: &DetectContext<'_>, key: &Key, kind: &str) -> bool {
    let Names { resource, namespace, .. } = &key.names;
    context.settings().silences(kind, resource, namespace.as_deref(), Some(&key.shown))
}

/// Judges a key whose rate is high enough to be part of the evidence.
fn judge<'a>(context: &DetectContext<'_>, key: &'a Key) -> Option<Loop<'a>> {
    let allocator = key.names.role == Role::Allocator;
    if (allocator && context.churning) || context.count(&key.activity.attempts, Window::SLOW.seconds()) == 0 {
        return None;
    }
    let finding = context.open.iter().find(|open| open.explains_writes(key.id)).filter(|_| !context.replayed);
    let open = finding.is_some();
    // Being hot would take a key out of its group, or rename its finding.
    let may_stay_hot = finding.is_some_and(|it| it.row.is_some() && it.finding.kind != "identical_writes");
    let (attempts, settings) = (&key.activity.attempts, context.settings());
    // An allocator's key is busy for as long as Services are being rolled out.
    let window = if allocator { Window::FLOOD } else { Window::FAST };
    let hot = context.meter_lasts(attempts, window, settings.hot_writes_per_second, may_stay_hot);
    // Replayed without their times, a few minutes of renewals would pass for a hot key.
    if key.is_heartbeat() && (!hot || context.replayed) {
        return None;
    }
    if !hot && (allocator || !context.meter_lasts(attempts, Window::SLOW, settings.loop_rate(), open)) {
        return None;
    }

    let fast = hot && context.count(&key.changes.diffs, Window::FAST.seconds()) >= 12;
    let seconds = if fast { Window::FAST.seconds() } else { Window::SLOW.seconds() };
    let changes = context.changes(key, seconds);
    let count = |meter: &Meter| context.count(meter, seconds);
    let (diffs, reorders, same) =
        (count(&key.changes.diffs), count(&key.changes.only_order), count(&key.changes.identical));
    let (pattern, fields) = if !allocator && count(&key.activity.creates).min(count(&key.activity.deletes)) >= 4 {
        (Pattern::Recreated, Vec::new())
    } else if diffs >= 4 && (reorders + same + count(&key.changes.only_timestamps)) * 10 >= diffs * 9 {
        idle_pattern(changes, reorders * 4 >= diffs, same * 4 >= diffs)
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
    Some(Loop { key, pattern, fields, seconds, hot, streak: None, is_proven: true })
}

fn idle_pattern<'a>(
    changes: impl Iterator<Item = &'a Change>,
    reordered: bool,
    identical: bool,
) -> (Pattern, Vec<String>) {
    if reordered {
        let lists = changes.flat_map(|change| &change.fields).filter(|field| field.change == ChangeKind::Reordered);
        (
            Pattern::OrderOnly,
            commonest(lists.map(|field| field.path.as_str())).into_iter().map(|list| list.name).collect(),
        )
    } else if identical {
        (Pattern::IdenticalWrites, Vec::new())
    } else {
        (Pattern::TimestampOnly, main_fields(changes))
    }
}

/// Judges a key by what its writes do, at any speed.
fn slow_waste<'a>(context: &DetectContext<'_>, key: &'a Key) -> Option<Loop<'a>> {
    if context.replayed || key.activity.writes.total < 3 || key.names.role == Role::Allocator || key.is_heartbeat() {
        return None;
    }
    let least = context.settings().loop_writes_per_second.unwrap_or(0.0);
    let goes_on = |streak: &Streak| streak.holds(context.at, 2, 0) && streak.rates().0 >= least;
    let age = |streak: &Streak| context.at.second().saturating_sub(streak.since as u32);
    let is_expected = |field: &str, streak: &Streak| {
        is_scheduled(&key.names.resource, field)
            || (is_progress(key.names.role, field) && had_pods(context, key, age(streak)))
    };
    let places = key
        .changes
        .places
        .iter()
        .filter(|it| it.has_returned() && goes_on(&it.streak) && !is_expected(&it.path, &it.streak));
    let (alternating, others): (Vec<_>, Vec<_>) = places.partition(|place| place.alternates(false));
    let fought = if alternating.is_empty() { &others } else { &alternating };

    let (streak, (pattern, mut fields)) = if goes_on(&key.recreated) {
        (&key.recreated, (Pattern::Recreated, Vec::new()))
    } else if goes_on(&key.changes.idle) && alternating.is_empty() {
        let (streak, changes) = (&key.changes.idle, context.changes(key, age(&key.changes.idle)));
        let often = |is: fn(&&Change) -> bool| changes.clone().filter(is).count() * 4 >= changes.clone().count();
        let reordered = often(|change| change.fields.iter().any(|field| field.change == ChangeKind::Reordered));
        let identical = often(|change| change.fields.is_empty() && change.operation != Operation::Create)
            && key.changes.identical.total > 0;
        let (pattern, fields) = idle_pattern(changes, reordered, identical);
        if pattern == Pattern::TimestampOnly && fields.iter().all(|field| is_scheduled(&key.names.resource, field)) {
            return None;
        }
        (streak, (pattern, fields))
    } else {
        let longest = fought.iter().max_by_key(|place| place.streak.count)?;
        (&longest.streak, (Pattern::Fight, fought.iter().map(|place| place.path.clone()).collect()))
    };
    if pattern == Pattern::Fight {
        fields.sort();
        fields.dedup();
    }
    let is_proven = streak.holds(context.at, WASTED_WRITES, WASTED_SECONDS)
        && (pattern != Pattern::Fight || !alternating.is_empty());
    Some(Loop { key, pattern, fields, seconds: age(streak), hot: false, streak: Some(streak), is_proven })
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
    let least = context.settings().loop_rate() * f64::from(seconds) / 2.0;
    let places = key.changes.places.iter().filter(|place| place.alternates(true));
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
    verdict: &Loop,
    neighbours: impl Iterator<Item = &'a Key>,
) -> bool {
    let least = latest_writes(context, verdict.key).div_ceil(2).max(1);
    let shows = |change: &Change| change.fields.iter().any(|field| verdict.fields.contains(&field.path));
    let alike = |other: &&Key| {
        let count = |meter| context.count(meter, verdict.seconds);
        latest_writes(context, other) >= least
            && match verdict.pattern {
                Pattern::HotKey => true,
                Pattern::IdenticalWrites => count(&other.changes.identical) > 0,
                Pattern::Recreated => count(&other.activity.creates) > 1,
                _ => context.changes(other, verdict.seconds).any(shows),
            }
            && !is_silenced(context, other, verdict.kind())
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
    let open = context.open.iter().any(|open| (open.cause, open.row) == (Cause::Conflicts, Some(key.id)));
    count(conflicts) * 2 >= commits * if open { 3 } else { 4 }
        && context.meter_lasts(conflicts, Window::FAST, context.settings().conflicts_per_second, open)
}
