//! `resource_storm`: many objects of one resource are updated too often.

use serde::Serialize;

use crate::analysis::detect::blame::{by, main_fields};
use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::flow::Flow;
use crate::analysis::detect::remedy::{Remedy, SuggestedRule};
use crate::analysis::detect::words::{Pace, changing, clause, nothing_but, objects};
use crate::analysis::meter::{Meter, Window, subtract};
use crate::analysis::traffic::{Group, Key, ResourceTraffic};
use crate::kube::fields::Unreadable;
use crate::kube::policy::Role;
use crate::model::Operation;

const WINDOW: Window = Window::FLOOD;
/// A pod is bound, started and made ready by updates, and they belong to its creation, not to a storm.
const UPDATES_A_LIFE: u64 = 5;

#[derive(Serialize)]
pub(super) struct ResourceStorm {
    writes: Pace,
    bytes: Pace,
    keys_at_least: usize,
    main_namespace: Option<String>,
    changes_compared: u64,
    #[serde(skip)]
    only_timestamps: bool,
    #[serde(skip)]
    unreadable: Option<Unreadable>,
}

impl Detector for ResourceStorm {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let (crowds, reported, mut found) = (&context.loops.crowds, &context.loops.explained, Vec::new());
        for ResourceTraffic { group, .. } in context.traffic.resources.values() {
            let Group { names, activity, .. } = group;
            let crowd = crowds.contains_key(&names.resource_id);
            // A crowd of hot keys replaces their own findings, so it must open as soon as those would.
            let prompt = crowds.get(&names.resource_id).is_some_and(|hot| *hot || context.replayed);
            let window = if prompt { Window::FAST } else { WINDOW };
            if !crowd && matches!(names.role, Role::Heartbeat | Role::Allocator) {
                continue;
            }
            let settings = context.settings();
            let rate = if crowd { settings.loop_writes_per_second / 2.0 } else { settings.resource_updates_per_second };
            let open = context.is_open(names, None);
            if !context.meter_lasts(&activity.attempts, window, rate, open) {
                continue;
            }
            let unexplained = |key: &&Key| key.names.resource_id == names.resource_id && !reported.contains(&key.id);
            let keys: Vec<_> = context.traffic.keys.values().filter(unexplained).collect();
            let explained: Vec<_> = reported.iter().filter_map(|id| context.traffic.keys.get(*id)).collect();
            let mut spread = context.slices(&activity.attempts, window);
            for key in explained.iter().filter(|key| key.names.resource_id == names.resource_id) {
                subtract(&mut spread, &context.slices(&key.activity.attempts, window));
            }
            subtract(&mut spread, &of_the_busiest(context, &keys, window));
            if !crowd {
                for lives in [&activity.creates, &activity.deletes] {
                    let mut lives = context.slices(lives, window);
                    subtract(&mut spread, &lives);
                    // The median, so that one burst of creates just before a storm does not delay its finding.
                    lives.sort_unstable();
                    let usual = lives.get(lives.len() / 2).map_or(0, |lives| lives * UPDATES_A_LIFE);
                    subtract(&mut spread, &vec![usual; lives.len()]);
                }
            }
            if context.lasts(&spread, window, rate, open) {
                found.push(measure(context, group, &keys));
            }
        }
        found
    }

    fn summary(&self, Detection { resource, fields, writers, .. }: &Detection) -> String {
        let what = if self.only_timestamps && !fields.is_empty() {
            nothing_but(fields)
        } else {
            changing(fields, self.unreadable)
        };
        let (objects, place) = (objects(resource), clause(" in namespace ", &self.main_namespace));
        let (flow, by) = (self.bytes.as_bytes(), by("written", writers));
        format!("{objects}{place} are written {} ({flow}) over many keys{what}{by}", self.writes)
    }

    fn advice(&self, _: &Detection) -> String {
        "One controller is probably looping over all of these objects. Have it write only what has changed.".into()
    }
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

fn measure<'a>(context: &DetectContext<'a>, group: &'a Group, keys: &[&Key]) -> (Detection, ResourceStorm) {
    let changes = keys.iter().flat_map(|key| context.changes(key, WINDOW.seconds()));
    let changes = changes.filter(|change| !change.fields.is_empty());
    let home = context.main_scope(group, |scope| context.pace(&scope.activity.writes).amount());
    let counts = |meter: fn(&Key) -> &Meter| keys.iter().map(move |key| context.count(meter(key), WINDOW.seconds()));
    let changes_compared = counts(|key| &key.changes.diffs).sum();
    let flow = Flow::of_writes(context, &group.activity);
    let evidence = ResourceStorm {
        writes: flow.pace,
        bytes: flow.bytes,
        keys_at_least: counts(|key| &key.activity.attempts).filter(|count| *count > 0).count(),
        main_namespace: home.names.namespace.clone(),
        changes_compared,
        only_timestamps: counts(|key| &key.changes.only_timestamps).sum::<u64>() * 10 >= changes_compared * 9,
        unreadable: keys.iter().find_map(|key| key.changes.unreadable),
    };
    let rule = SuggestedRule::for_group(&home.names, Operation::Update, evidence.writes);
    let detection = Detection {
        main_namespace: home.names.namespace.clone(),
        flow: Some(flow),
        weight: evidence.bytes.amount(),
        fields: main_fields(changes.clone()),
        writers: context.writers(changes, &home.names),
        remedy: Remedy::slow(rule, context.pace(&home.activity.enforced)),
        ..Detection::of_group(&group.names)
    };
    (detection, evidence)
}
