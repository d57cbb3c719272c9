//! Storms over many keys: `resource_storm` and `create_flood`.

use hashbrown::HashSet;

use super::advice::Rule;
use super::blame::{by, main_fields, named, tally};
use super::patterns::Crowds;
use super::words::{Pace, listed, nothing_but, objects};
use super::{Found, Scene, is_allocator, is_lease};
use crate::analysis::meter::{Meter, Window};
use crate::analysis::traffic::{Group, Key, Names, Origin, Resource};
use crate::audit::apiserver::Action;
use crate::model::{Finding, Kind};

const WINDOW: Window = Window::FLOOD;
/// A pod is bound, started and made ready by updates, and they belong to its creation, not to a storm.
const UPDATES_A_LIFE: u64 = 5;

pub(super) fn resource_storms(scene: &Scene<'_>, crowds: &Crowds, found: &mut Found) {
    let reported: HashSet<_> = found.iter().filter_map(|(_, key)| *key).collect();
    for Resource { group, .. } in scene.traffic.resources.values() {
        let Group { names, activity, .. } = group;
        let crowd = crowds.contains_key(&names.resource_id);
        // A crowd stands for its keys' own findings, and may not need more evidence than a hot key does.
        let prompt = crowds.get(&names.resource_id).is_some_and(|hot| *hot || scene.replayed);
        let window = if prompt { Window::FAST } else { WINDOW };
        if !crowd && (is_lease(&names.resource) || is_allocator(&names.resource)) {
            continue;
        }
        let settings = scene.settings;
        let rate = if crowd { settings.loop_writes_per_second / 2.0 } else { settings.resource_updates_per_second };
        let open = scene.is_open(Kind::ResourceStorm, names, None);
        if !scene.meter_lasts(&activity.attempts, window, rate, open) {
            continue;
        }
        let unexplained = |key: &&Key| key.names.resource_id == names.resource_id && !reported.contains(&key.id);
        let keys: Vec<_> = scene.traffic.keys.values().filter(unexplained).collect();
        let explained: Vec<_> = reported.iter().filter_map(|id| scene.traffic.keys.get(*id)).collect();
        let mut spread = scene.slices(&activity.attempts, window);
        for key in explained.iter().filter(|key| key.names.resource_id == names.resource_id) {
            subtract(&mut spread, &scene.slices(&key.activity.attempts, window));
        }
        subtract(&mut spread, &of_the_busiest(scene, &keys, window));
        if !crowd {
            for lives in [&activity.creates, &activity.deletes] {
                let mut lives = scene.slices(lives, window);
                subtract(&mut spread, &lives);
                // The median, or objects made just before their storm would put off its finding.
                lives.sort_unstable();
                let usual = lives.get(lives.len() / 2).map_or(0, |lives| lives * UPDATES_A_LIFE);
                subtract(&mut spread, &vec![usual; lives.len()]);
            }
        }
        if scene.lasts(&spread, window, rate, open) {
            found.push((resource_storm(scene, group, &keys), None));
        }
    }
}

fn subtract(slices: &mut [u64], less: &[u64]) {
    slices.iter_mut().zip(less).for_each(|(slice, less)| *slice = slice.saturating_sub(*less));
}

/// In each slice, the writes of its few busiest keys. Hot keys one after another are not a storm over many.
fn of_the_busiest(scene: &Scene<'_>, keys: &[&Key], window: Window) -> Vec<u64> {
    let all: Vec<_> = keys.iter().map(|key| scene.slices(&key.activity.attempts, window)).collect();
    let busiest = |slice: usize| {
        let mut counts: Vec<_> = all.iter().filter_map(|slices| slices.get(slice).copied()).collect();
        counts.sort_unstable();
        counts.iter().rev().take(scene.settings.crowd_keys - 1).sum()
    };
    (0..all.first().map_or(0, Vec::len)).map(busiest).collect()
}

fn resource_storm(scene: &Scene<'_>, group: &Group, keys: &[&Key]) -> Finding {
    let changes = keys.iter().flat_map(|key| scene.changes(key, WINDOW.seconds()));
    let changes = changes.filter(|change| !change.fields.is_empty());
    let fields = main_fields(changes.clone());
    let (pace, bytes) = (scene.pace(&group.activity.writes), scene.pace(&group.activity.bytes));
    let most = |scope: &&Group| scene.pace(&scope.activity.writes).amount() >= pace.amount() * 0.8;
    let home = scopes(scene, &group.names).find(most).unwrap_or(group);
    let writers = scene.writers(changes, &home.names);

    let sum = |meter: fn(&Key) -> &Meter| keys.iter().map(|key| scene.count(meter(key), WINDOW.seconds())).sum::<u64>();
    let diffs = sum(|key| &key.changes.diffs);
    let what = match keys.iter().find_map(|key| key.changes.unreadable) {
        Some(reason) if fields.is_empty() => format!(", and {reason}"),
        _ if fields.is_empty() => String::new(),
        _ if sum(|key| &key.changes.only_timestamps) * 10 >= diffs * 9 => nothing_but(&fields),
        _ => format!(", changing {}", listed(&fields)),
    };
    let summary = format!(
        "{}{} are written {pace} ({}) over many keys{what}{}.",
        objects(&group.names.resource),
        in_namespace(&home.names),
        bytes.as_bytes(),
        by("written", &writers)
    );
    let advice = "One controller is probably looping over all of these objects. Have it write only what has changed.";
    let mut finding = Finding::new(Kind::ResourceStorm, &group.names.resource, summary, advice.to_owned())
        .with_pace("writes", pace)
        .with_pace("bytes", bytes)
        .with(
            "keys_at_least",
            keys.iter().filter(|key| scene.count(&key.activity.attempts, WINDOW.seconds()) > 0).count(),
        )
        .with("main_namespace", home.names.namespace.clone())
        .with("changes_compared", diffs);
    finding.fields = fields;
    finding
        .with_writers(writers)
        .with_rule(Rule::slow_group(&home.names, "update", a_tenth(pace)), scene.pace(&home.activity.enforced))
}

pub(super) fn scopes<'a>(scene: &Scene<'a>, resource: &'a Names) -> impl Iterator<Item = &'a Group> {
    scene.traffic.scopes.values().filter(|scope| scope.names.resource_id == resource.resource_id)
}

fn in_namespace(names: &Names) -> String {
    names.namespace.as_ref().map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default()
}

pub(super) fn a_tenth(pace: Pace) -> u32 {
    match pace {
        Pace::PerSecond(rate) => (rate / 10.0).clamp(1.0, 20.0) as u32,
        Pace::Replayed(_) => 10,
    }
}

/// A namespace that floods by itself gets its own finding, and what is left over is judged as one.
pub(super) fn create_floods(scene: &Scene<'_>, found: &mut Found) {
    let rate = scene.settings.creates_per_second;
    for resource in scene.traffic.resources.values() {
        let whole = &resource.group;
        if scene.count(&whole.activity.creates, WINDOW.seconds()) == 0
            || (scene.churning && is_allocator(&whole.names.resource))
        {
            continue;
        }
        let is_open = |group: &Group| scene.is_open(Kind::CreateFlood, &group.names, None);
        let mut rest = scene.slices(&whole.activity.creates, WINDOW);
        for scope in scopes(scene, &whole.names) {
            let creates = &scope.activity.creates;
            if scene.meter_lasts(creates, WINDOW, rate, is_open(scope)) {
                found.push((create_flood(scene, resource, scope), None));
                subtract(&mut rest, &scene.slices(creates, WINDOW));
            } else if scene.pace(creates).amount() >= scene.pace(&whole.activity.creates).amount() * 0.8 {
                // It is this namespace's flood or nobody's, though the whole may cross the line a second sooner.
                subtract(&mut rest, &scene.slices(creates, WINDOW));
            }
        }
        if scene.lasts(&rest, WINDOW, rate, is_open(whole)) {
            found.push((create_flood(scene, resource, whole), None));
        }
    }
}

fn create_flood(scene: &Scene<'_>, resource: &Resource, Group { names, activity, .. }: &Group) -> Finding {
    let here = |origin: &&Origin| names.namespace.is_none() || origin.namespace == names.namespace;
    let origins: Vec<_> = resource.origins.iter().filter(here).collect();
    let common = |part: fn(&Origin) -> Option<&str>| {
        let commonest = tally(origins.iter().filter_map(|origin| part(origin))).into_iter().next()?;
        (commonest.count as usize * 3 >= origins.len() * 2).then_some(commonest.name)
    };
    let (stem, owner) = (common(|origin| origin.stem.as_deref()), common(|origin| origin.owner.as_deref()));
    let writers = named(origins.iter().map(|origin| origin.creator.as_deref()), scene.users(Action::Create, names));
    let (creates, deletes) = (scene.pace(&activity.creates), scene.pace(&activity.deletes));
    let bytes = scene.pace(&activity.bytes);
    let summary = format!(
        "{}{}{}{} are created {creates} ({}) and {}{}.",
        objects(&names.resource),
        stem.as_ref().map(|stem| format!(" named {stem}*")).unwrap_or_default(),
        owner.as_ref().map(|owner| format!(" owned by {owner}")).unwrap_or_default(),
        in_namespace(names),
        bytes.as_bytes(),
        if deletes.amount() > 0.0 { format!("deleted {deletes}") } else { "none is deleted".to_owned() },
        by("created", &writers)
    );
    let advice = "Stop the creator, then delete what it has left: compaction frees history, not live objects. \
                  A ResourceQuota on their count keeps it from happening again.";
    let mut finding = Finding::new(Kind::CreateFlood, &names.resource, summary, advice.to_owned())
        .with_pace("creates", creates)
        .with_pace("deletes", deletes)
        .with_pace("bytes", bytes)
        .with("name_prefix", stem)
        .with("owner", owner);
    finding.namespace.clone_from(&names.namespace);
    finding
        .with_writers(writers)
        .with_rule(Rule::slow_group(names, "create", a_tenth(creates)), scene.pace(&activity.enforced))
}
