//! `create_flood`: objects keep being created.

use serde::Serialize;

use crate::analysis::detect::blame::{by, commonest, named};
use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::flow::Flow;
use crate::analysis::detect::remedy::{Remedy, SuggestedRule};
use crate::analysis::detect::words::{Pace, clause, objects};
use crate::analysis::meter::{Window, subtract};
use crate::analysis::traffic::{Group, Origin, ResourceTraffic};
use crate::audit::apiserver::Action;
use crate::kube::policy::Role;
use crate::model::{Operation, Severity};

const WINDOW: Window = Window::FLOOD;
/// How long creates may pass for a restore.
pub(super) const PLANNED_SECONDS: i64 = 1800;

#[derive(Serialize)]
pub(super) struct CreateFlood {
    creates: Pace,
    deletes: Pace,
    bytes: Pace,
    name_prefix: Option<String>,
    owner: Option<String>,
    #[serde(skip)]
    may_be_planned: bool,
}

impl Detector for CreateFlood {
    /// A namespace that floods by itself gets its own finding, and what is left over is judged as one.
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let mut found = Vec::new();
        let rate = context.settings().creates_per_second;
        for resource in context.traffic.resources.values() {
            let whole = &resource.group;
            if context.count(&whole.activity.creates, WINDOW.seconds()) == 0
                || (context.churning && whole.names.role == Role::Allocator)
            {
                continue;
            }
            let is_open = |group: &Group| context.is_open(&group.names, None);
            let mut rest = context.slices(&whole.activity.creates, WINDOW);
            for scope in context.scopes(&whole.names) {
                let creates = &scope.activity.creates;
                let floods = context.meter_lasts(creates, WINDOW, rate, is_open(scope));
                found.extend(floods.then(|| measure(context, resource, scope)));
                // Wait for the main namespace's own finding, even if the whole resource reaches the rate a second sooner.
                if floods || context.pace(creates).amount() >= context.pace(&whole.activity.creates).amount() * 0.8 {
                    subtract(&mut rest, &context.slices(creates, WINDOW));
                }
            }
            if context.lasts(&rest, WINDOW, rate, is_open(whole)) {
                found.push(measure(context, resource, whole));
            }
        }
        found
    }

    fn summary(&self, Detection { resource, namespace, writers, .. }: &Detection) -> String {
        let named = clause(" named ", &self.name_prefix.as_ref().map(|prefix| format!("{prefix}*")));
        let which = named + &clause(" owned by ", &self.owner) + &clause(" in namespace ", namespace);
        let deleted =
            if self.deletes.amount() > 0.0 { format!("deleted {}", self.deletes) } else { "none is deleted".into() };
        let (flow, by) = (self.bytes.as_bytes(), by("created", writers));
        format!("{}{which} are created {} ({flow}) and {deleted}{by}", objects(resource), self.creates)
    }

    fn advice(&self, about: &Detection) -> String {
        String::from(match about.resource.as_str() {
            _ if self.may_be_planned => {
                "Nothing shows that a program makes these objects up, so this may be a restore or an import, which ends \
                 by itself. Whoever runs the creator can tell. If it lasts half an hour, levee takes it for a flood."
            }
            "events" => "Events expire by themselves, after the apiserver's --event-ttl. Fix what they keep reporting.",
            _ if self.deletes.amount() >= self.creates.amount() * 0.8 => {
                "These objects do not last, but each leaves history and wakes every watcher. Have the creator reuse them."
            }
            _ if about.namespace.is_none() => {
                "Stop the creator, then delete what it has left: compaction frees history, not live data."
            }
            _ => {
                "Stop the creator, then delete what it has left: compaction frees history, not live data. \
                 A ResourceQuota on their count keeps it from happening again."
            }
        })
    }
}

pub(super) fn measure(
    context: &DetectContext<'_>,
    resource: &ResourceTraffic,
    group: &Group,
) -> (Detection, CreateFlood) {
    let Group { names, activity, .. } = group;
    let here = |origin: &&Origin| names.namespace.is_none() || origin.namespace == names.namespace;
    let origins: Vec<_> = resource.origins.iter().filter(here).collect();
    let common = |part: fn(&Origin) -> Option<&str>| {
        let first = commonest(origins.iter().filter_map(|origin| part(origin))).into_iter().next()?;
        (first.count as usize * 3 >= origins.len() * 2).then_some(first.name)
    };
    let mut flow = Flow::of(context, &activity.creates, &activity.bytes, "created");
    let deletes = context.pace_over(&activity.deletes, context.window(&activity.creates));
    flow.kept = (1.0 - deletes.amount() / flow.pace.amount()).max(0.0);
    let mostly = |is: fn(&Origin) -> bool| origins.iter().filter(|origin| is(origin)).count() * 2 > origins.len();
    let name_prefix = common(|origin| origin.stem.as_deref());
    // A restore copies names that people chose, and goes from namespace to namespace.
    let is_made_up = mostly(|origin| origin.is_generated)
        || (name_prefix.is_some() && names.namespace.is_some())
        || flow.kept < 0.5
        || names.resource == "events";
    let may_be_planned =
        (!is_made_up || mostly(|origin| origin.is_restored)) && context.open_for(names) < PLANNED_SECONDS;
    let evidence = CreateFlood {
        may_be_planned,
        creates: flow.pace,
        deletes,
        bytes: flow.bytes,
        name_prefix,
        owner: common(|origin| origin.owner.as_deref()),
    };
    let rule = SuggestedRule::for_group(names, Operation::Create, evidence.creates)
        .map(|rule| rule.for_family(evidence.owner.as_ref(), evidence.name_prefix.as_ref()));
    let detection = Detection {
        flow: Some(flow),
        weight: evidence.bytes.amount(),
        writers: named(origins.iter().map(|origin| origin.creator.as_deref()), context.users(Action::Create, group)),
        remedy: if may_be_planned { Remedy::None } else { Remedy::slow(rule, context.pace(&activity.enforced)) },
        severity: may_be_planned.then_some(Severity::Info),
        owner: evidence
            .owner
            .clone()
            .or_else(|| Some(format!("/{}", evidence.name_prefix.as_ref()?.strip_suffix('.')?))),
        ..Detection::of_group(names)
    };
    (detection, evidence)
}
