//! The objects of one owner or name prefix only pile up (`pile_up`), or keep being replaced (`object_churn`).

use serde::Serialize;

use crate::analysis::detect::blame::{by, named};
use crate::analysis::detect::classify::{WASTED_SECONDS, WASTED_WRITES};
use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::flow::Flow;
use crate::analysis::detect::remedy::{Remedy, SuggestedRule};
use crate::analysis::detect::words::{Pace, clause, counted, objects, roughly};
use crate::analysis::meter::Window;
use crate::analysis::traffic::Family;
use crate::audit::apiserver::Action;
use crate::kube::policy::Role;
use crate::model::{Operation, Severity};

/// Longer than most work that makes a known number of objects.
const PILE_SECONDS: u32 = 210;
const PILE_OBJECTS: u64 = 12;
/// Up to this many, a pile that may be meant is only information.
const MEANT_OBJECTS: u64 = 1000;

#[derive(Serialize)]
pub(super) struct FamilyTrouble {
    creates: Pace,
    bytes: Pace,
    owner: Option<String>,
    name_prefix: Option<String>,
    /// Created and not deleted, or else replaced.
    objects: u64,
    seconds: u64,
    /// Absent if they are being replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    objects_per_day: Option<u64>,
    #[serde(skip)]
    may_be_meant: bool,
}

impl Detector for FamilyTrouble {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let families = context.traffic.families.table.values().filter(|_| !context.replayed);
        let mut found: Vec<_> = families.filter_map(|family| measure(context, family)).collect();
        // One finding for a resource in a namespace: that of its busiest family, with the traffic of all.
        found.sort_by(|a, b| {
            (&a.0.resource, &a.0.namespace)
                .cmp(&(&b.0.resource, &b.0.namespace))
                .then(b.0.weight.total_cmp(&a.0.weight))
        });
        found.dedup_by(|(other, _), (first, _)| {
            let same = (&other.resource, &other.namespace) == (&first.resource, &first.namespace);
            first.flow = first.flow.zip(other.flow).map(|(first, other)| if same { first.plus(other) } else { first });
            same
        });
        found
    }

    fn summary(&self, Detection { object, writers, flow, .. }: &Detection) -> String {
        let Self { creates, objects, .. } = self;
        let (time, by) = (roughly(self.seconds), by("created", writers));
        let all = flow.map(|flow| flow.pace).filter(|all| all.amount() > creates.amount());
        let others = clause(", or with others like them ", &all.map(|all| all.to_string()));
        match self.objects_per_day.map(|count| counted(count, "object")) {
            Some(a_day) => format!(
                "{object} are created {creates}{others} and pile up: {objects} in {time}, which makes {a_day} a day{by}"
            ),
            None => format!(
                "{object} are replaced over and over under new names, {creates}{others}: {objects} in {time}{by}"
            ),
        }
    }

    fn advice(&self, about: &Detection) -> String {
        String::from(match (self.objects_per_day, about.resource.as_str()) {
            (None, _) => {
                "Whatever makes these objects is not satisfied with them, or something deletes them. Compare a new one \
                 with what its creator asked for, and read the Events about it."
            }
            _ if self.may_be_meant => {
                "This is harmless if their creator means to make only so many. Its spec or its log would tell; \
                 past a thousand, levee takes it for a leak."
            }
            (_, "replicasets") => {
                "The Deployment does not recognise its own ReplicaSets, most likely because a mutating webhook edits \
                 their pod template. Have the webhook leave ReplicaSets alone, and edit pods or Deployments instead."
            }
            _ => {
                "The creator does not find what it has made, or never cleans up. Fix that first, then delete what it \
                 has left: compaction frees history, not live objects."
            }
        })
    }
}

fn measure(context: &DetectContext<'_>, family: &Family) -> Option<(Detection, FamilyTrouble)> {
    let (Family { names, latest, .. }, piling) = (family, context.kind == "pile_up");
    let (streak, resource) = (if piling { &family.pile } else { &family.replaced }, names.resource.as_str());
    // A Deployment makes one ReplicaSet for a rollout, so no amount of work explains a dozen in a row.
    let is_revision = matches!(resource, "replicasets" | "controllerrevisions");
    let (count, seconds) = match piling {
        true => (PILE_OBJECTS, if is_revision { WASTED_SECONDS } else { PILE_SECONDS }),
        false => (WASTED_WRITES, WASTED_SECONDS),
    };
    if !streak.holds(context.at, count, seconds)
        || resource == "events"
        || names.role == Role::Allocator
        || latest.is_restored
    {
        return None;
    }
    let whole = context.traffic.resources.get(names.resource_id)?;
    let scope = names.namespace.as_ref().and_then(|it| context.traffic.scope(resource, it)).unwrap_or(&whole.group);
    let is_a_flood =
        context.open.iter().any(|it| it.finding.is("create_flood", resource, names.namespace.as_deref(), None))
            || context
                .slices(&scope.activity.creates, Window::LISTS)
                .iter()
                .all(|it| *it as f64 >= context.settings().creates_per_second * 8.0);
    let mut flow =
        Flow::of(context, &family.creates, &family.bytes, "created").or_slow(context, &family.creates, streak, 1);
    // A CronJob runs once a minute at most.
    let is_scheduled = latest.owner.as_ref().is_some_and(|it| it.starts_with("CronJob/")) && flow.pace.amount() < 0.1;
    if is_a_flood || is_scheduled || (!latest.is_generated && (piling || resource == "pods")) {
        return None;
    }

    let age = context.at.elapsed.as_secs_f64() - streak.since;
    let owner = latest.owner.as_ref().and_then(|owner| context.owner_row(names, owner));
    let wanted = owner.filter(|_| !is_revision).and_then(|owner| owner.changes.meta()?.wanted);
    let left = streak.count.saturating_sub(if piling { family.removed } else { 0 });
    let is_expected = if piling {
        wanted.is_some_and(|wanted| left <= wanted.saturating_mul(2) + PILE_OBJECTS)
            || (whole.strays - family.strays_before.min(whole.strays)) * 2 > left
    } else {
        // An autoscaler takes pods away and brings them back.
        let mut changes = owner.into_iter().flat_map(|owner| owner.changes.places.iter());
        changes.any(|place| {
            place.path == "spec.replicas" && place.streak.last() + age / 2.0 >= context.at.elapsed.as_secs_f64()
        })
    };
    if is_expected {
        return None;
    }
    let is_unsure = latest.owner.is_none() || (resource == "pods" && wanted.is_none());
    let may_be_meant = piling && is_unsure && left < MEANT_OBJECTS;
    flow.kept = if piling { left as f64 / streak.count as f64 } else { 0.0 };
    (flow.age, flow.so_far) = (age, (streak.count, streak.bytes));
    let evidence = FamilyTrouble {
        creates: flow.pace,
        bytes: flow.bytes,
        owner: latest.owner.clone(),
        name_prefix: latest.stem.clone(),
        objects: left,
        seconds: age as u64,
        objects_per_day: flow.cost().map(|cost| cost.objects_per_day).filter(|_| piling),
        may_be_meant,
    };
    let which = match &latest.owner {
        Some(owner) => format!(" owned by {owner}"),
        None => clause(" named ", &latest.stem.as_ref().map(|stem| format!("{stem}*"))),
    };
    let deeds = context.deeds(&family.deeds, if piling { Action::Create } else { Action::Write }, age as u32);
    let rule = SuggestedRule::for_group(names, Operation::Create, flow.pace).filter(|_| !may_be_meant);
    let rule = rule.map(|rule| rule.for_family(latest.owner.as_ref(), latest.stem.as_ref()));
    let detection = Detection {
        object: format!("{}{which}{}", objects(resource), clause(" in namespace ", &names.namespace)),
        flow: Some(flow),
        severity: may_be_meant.then_some(Severity::Info),
        weight: flow.pace.amount(),
        owner: latest.owner.clone(),
        writers: named(family.creators.iter().map(Option::as_deref), deeds),
        remedy: Remedy::slow(rule, context.pace(&scope.activity.enforced)),
        ..Detection::of_group(names)
    };
    Some((detection, evidence))
}
