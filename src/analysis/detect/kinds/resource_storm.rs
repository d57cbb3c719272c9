//! Many objects of one resource are updated: again and again (`resource_storm`), or each once (`single_pass`).

use serde::Serialize;

use crate::analysis::detect::blame::{by, main_fields, named};
use crate::analysis::detect::context::{DetectContext, Loop, Pattern};
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::flow::Flow;
use crate::analysis::detect::loops::{self, LoopSum};
use crate::analysis::detect::remedy::{Remedy, SuggestedRule};
use crate::analysis::detect::words::{Pace, clause, objects};
use crate::analysis::meter::{Meter, Window, subtract};
use crate::analysis::traffic::{Group, Key, ResourceTraffic};
use crate::audit::apiserver::Action;
use crate::kube::fields::Unreadable;
use crate::kube::key::{Resource, printable};
use crate::kube::policy::Role;
use crate::model::{Operation, Severity};

const WINDOW: Window = Window::FLOOD;
/// A pod is bound, started and made ready by updates, and they belong to its creation, not to a storm.
const UPDATES_A_LIFE: u64 = 5;
/// This many wasteful keys may be only a sample of those that there are.
const SAMPLE: usize = 32;

#[derive(Serialize)]
pub(super) struct ResourceStorm {
    writes: Pace,
    bytes: Pace,
    keys_at_least: usize,
    main_namespace: Option<String>,
    changes_compared: u64,
    /// Of keys under no known prefix.
    #[serde(skip_serializing_if = "Option::is_none")]
    prefix: Option<String>,
    #[serde(skip)]
    pattern: Pattern,
    #[serde(skip)]
    is_single_pass: bool,
    #[serde(skip)]
    unreadable: Option<Unreadable>,
}

impl Detector for ResourceStorm {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let mut found = Vec::new();
        for resource in context.traffic.resources.values() {
            let (group, id) = (&resource.group, resource.group.names.resource_id);
            let is_crowd =
                |it: &&Vec<Loop>| it.len() >= context.settings().crowd_keys && it[0].key.names.resource_id == id;
            let wasteful: Vec<_> = context.loops.groups.iter().filter(is_crowd).flatten().collect();
            let is_single_pass = !context.loops.crowds.contains_key(&id) && context.is_single_pass(resource);
            let wanted = is_single_pass == (context.kind == "single_pass");
            if let Some(keys) = wanted.then(|| in_a_storm(context, resource)).flatten() {
                found.push(measure(context, group, &keys, None, is_single_pass));
            } else if let Some(mut sum) = loops::sum(context, &wasteful).filter(|_| context.kind != "single_pass") {
                let keys: Vec<_> = wasteful.iter().map(|it| it.key).collect();
                let is_written = |key: &&Key| key.names.resource_id == id && key.activity.writes.total > 2;
                if keys.len() >= SAMPLE
                    && keys.len() * 10 >= context.traffic.keys.values().filter(is_written).count() * 9
                {
                    let all = Flow::of_writes(context, &group.activity);
                    sum.flow = if all.pace.amount() > sum.flow.pace.amount() { all } else { sum.flow };
                }
                found.push(measure(context, group, &keys, Some((wasteful[0].pattern, sum)), false));
            }
        }
        found
    }

    fn summary(&self, Detection { object, fields, writers, .. }: &Detection) -> String {
        let what = loops::effect(self.pattern, fields, self.unreadable);
        let (flow, by) = (self.bytes.as_bytes(), by("written", writers));
        let spread = if self.is_single_pass { "in one pass, each once so far" } else { "over many keys" };
        format!("{object} are written {} ({flow}) {spread}{what}{by}", self.writes)
    }

    fn advice(&self, about: &Detection) -> String {
        String::from(match loops::cure(self.pattern, &about.resource) {
            _ if self.is_single_pass => {
                "This looks like planned work, such as a key rotation or a storage migration, which ends by itself. \
                 If the same objects are written a second time, levee reports a resource_storm."
            }
            _ if about.resource == "events" => {
                "Something keeps reporting the same thing. `kubectl get events` shows what: fix that."
            }
            _ if about.resource == "leases" => {
                "These Leases are renewed far more often than they need. Check their holders' retry period."
            }
            Some(cure) => cure,
            None if Resource::OTHER.is(&about.resource) => {
                "Find the client that owns these keys, and have it put them less often."
            }
            None => {
                "One controller is probably looping over all of these objects. Have it write only what has changed."
            }
        })
    }
}

/// If the resource is written too often apart from its keys with a finding, the rows that it has left.
fn in_a_storm<'a>(context: &DetectContext<'a>, resource: &ResourceTraffic) -> Option<Vec<&'a Key>> {
    let (Group { names, activity, .. }, reported) = (&resource.group, &context.loops.explained);
    let crowd = context.loops.crowds.get(&names.resource_id);
    // A crowd of hot keys replaces their own findings, so it must open as soon as those would.
    let window = if crowd.is_some_and(|hot| *hot || context.replayed) { Window::FAST } else { WINDOW };
    let settings = context.settings();
    let rate = if crowd.is_some() { settings.loop_rate() / 2.0 } else { settings.resource_updates_per_second };
    let open = context.is_open(names, None);
    let by_design = crowd.is_none() && matches!(names.role, Role::Heartbeat | Role::Allocator);
    if by_design || !context.meter_lasts(&activity.attempts, window, rate, open) {
        return None;
    }
    let own = context.traffic.keys.values().filter(|key| key.names.resource_id == names.resource_id);
    let (explained, keys): (Vec<_>, Vec<_>) = own.partition(|key| reported.contains(&key.id));
    let compared = keys.iter().filter(|key| key.changes.diffs.total > 0);
    if crowd.is_none() && compared.clone().filter(|key| key.is_node_heartbeat()).count() * 5 > compared.count() * 4 {
        return None;
    }
    let mut spread = context.slices(&activity.attempts, window);
    explained.iter().for_each(|key| subtract(&mut spread, &context.slices(&key.activity.attempts, window)));
    subtract(&mut spread, &of_the_busiest(context, &keys, window));
    for lives in [&activity.creates, &activity.deletes].into_iter().filter(|_| crowd.is_none()) {
        let mut lives = context.slices(lives, window);
        subtract(&mut spread, &lives);
        // The median, so that one burst of creates just before a storm does not delay its finding.
        lives.sort_unstable();
        let usual = lives.get(lives.len() / 2).map_or(0, |lives| lives * UPDATES_A_LIFE);
        subtract(&mut spread, &vec![usual; lives.len()]);
    }
    context.lasts(&spread, window, rate, open).then_some(keys)
}

/// In each slice, the writes of its few busiest keys. Hot keys one after another are not a storm over many.
fn of_the_busiest(context: &DetectContext<'_>, keys: &[&Key], window: Window) -> Vec<u64> {
    let all: Vec<_> = keys.iter().map(|key| context.slices(&key.activity.attempts, window)).collect();
    let busiest = |slice: usize| {
        let mut counts: Vec<_> = all.iter().filter_map(|slices| slices.get(slice).copied()).collect();
        counts.sort_unstable();
        counts.iter().rev().take(context.settings().crowd_keys - 1).sum()
    };
    (0..all.first().map_or(0, Vec::len)).map(busiest).collect()
}

/// The deepest directory that holds four fifths of these keys' writes.
fn main_prefix<'k>(context: &DetectContext<'_>, keys: &[&'k Key]) -> Option<&'k str> {
    let writes = |key: &&Key| context.count(&key.activity.attempts, WINDOW.seconds());
    let (busiest, all) = (keys.iter().copied().max_by_key(writes)?, keys.iter().map(writes).sum::<u64>());
    let name = str::from_utf8(busiest.exact.as_ref()?).ok()?;
    let prefixes = name.rmatch_indices(['/', ':', '.', '-', '_']).filter_map(|(end, _)| name.get(..=end));
    prefixes.filter(|prefix| prefix.len() > 1).take(16).find(|prefix| {
        let is_under = |key: &&&Key| key.exact.as_ref().is_some_and(|key| key.starts_with(prefix.as_bytes()));
        keys.iter().filter(is_under).map(writes).sum::<u64>() * 5 >= all * 4
    })
}

/// `waste` is given if the storm is known by what its writes do, and not by their rate.
fn measure<'a>(
    context: &DetectContext<'a>,
    group: &'a Group,
    keys: &[&Key],
    waste: Option<(Pattern, LoopSum)>,
    is_single_pass: bool,
) -> (Detection, ResourceStorm) {
    let seconds = waste.as_ref().map_or(WINDOW.seconds(), |(_, sum)| sum.seconds);
    let changes = keys.iter().flat_map(|key| context.changes(key, seconds));
    let in_home = |scope: &&Group| keys.iter().all(|key| key.names.namespace == scope.names.namespace);
    let home = match waste {
        Some(_) => context.scopes(&group.names).find(in_home).unwrap_or(group),
        None => context.main_scope(group, |scope| context.count(&scope.activity.writes, 30) as f64),
    };
    let counts = |meter: fn(&Key) -> &Meter| keys.iter().map(move |key| context.count(meter(key), seconds));
    let changes_compared: u64 = counts(|key| &key.changes.diffs).sum();
    let keys_at_least =
        if waste.is_some() { keys.len() } else { counts(|key| &key.activity.attempts).filter(|it| *it > 0).count() };
    let (pattern, LoopSum { flow, fields, writers, .. }) = waste.unwrap_or_else(|| {
        let mostly = |meter| changes_compared > 0 && counts(meter).sum::<u64>() * 10 >= changes_compared * 9;
        let pattern = match () {
            () if mostly(|key| &key.changes.identical) => Pattern::IdenticalWrites,
            () if mostly(|key| &key.changes.only_timestamps) => Pattern::TimestampOnly,
            () => Pattern::HotKey,
        };
        let changes = changes.filter(|change| !change.fields.is_empty());
        let writers = named(changes.clone().map(|it| it.writer.as_deref()), context.users(Action::Write, home));
        (
            pattern,
            LoopSum { flow: Flow::of_writes(context, &group.activity), fields: main_fields(changes), writers, seconds },
        )
    });
    let prefix = Resource::OTHER.is(&group.names.resource).then(|| main_prefix(context, keys)).flatten();
    let evidence = ResourceStorm {
        writes: flow.pace,
        bytes: flow.bytes,
        keys_at_least,
        main_namespace: home.names.namespace.clone(),
        changes_compared,
        prefix: prefix.map(|prefix| printable(prefix.as_bytes()).into_owned()),
        pattern,
        is_single_pass,
        unreadable: keys.iter().find_map(|key| key.changes.unreadable),
    };
    let rule = match prefix {
        Some(prefix) => SuggestedRule::for_prefix(&home.names, prefix, flow.pace),
        None => SuggestedRule::for_group(&home.names, Operation::Update, flow.pace)
            .map(|rule| rule.aimed_at(pattern, &fields)),
    };
    let in_namespace = || objects(&group.names.resource).to_owned() + &clause(" in namespace ", &home.names.namespace);
    let detection = Detection {
        object: evidence.prefix.as_ref().map_or_else(in_namespace, |prefix| format!("keys under {prefix}")),
        main_namespace: home.names.namespace.clone(),
        flow: Some(flow),
        severity: is_single_pass.then_some(Severity::Info),
        weight: flow.bytes.amount(),
        remedy: if is_single_pass { Remedy::None } else { Remedy::slow(rule, context.pace(&home.activity.enforced)) },
        fields,
        writers,
        ..Detection::of_group(&group.names)
    };
    (detection, evidence)
}
