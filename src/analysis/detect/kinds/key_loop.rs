//! A key is written in vain or too often, or a few keys of one resource are in the same way.

use serde::Serialize;

use crate::analysis::detect::blame::by;
use crate::analysis::detect::context::{DetectContext, Loop, Pattern};
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::loops::{self, LoopSum};
use crate::analysis::detect::open::Cause;
use crate::analysis::detect::remedy::{Remedy, SuggestedRule};
use crate::analysis::detect::words::{Pace, listed, object, texts};
use crate::kube::fields::Unreadable;
use crate::kube::key::shell_word;
use crate::model::Size;

#[derive(Serialize)]
pub(super) struct KeyLoop {
    writes: Pace,
    bytes: Pace,
    /// Of several keys, the largest.
    value_bytes: u64,
    encoding: Option<&'static str>,
    revision: Option<i64>,
    changes_compared: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    conflicts: Option<Pace>,
    /// If there are several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    keys: Vec<String>,
    /// If those are all in one.
    #[serde(skip_serializing_if = "Option::is_none")]
    main_namespace: Option<String>,
    #[serde(skip)]
    pattern: Pattern,
    #[serde(skip)]
    is_heartbeat: bool,
    #[serde(skip)]
    unreadable: Option<Unreadable>,
}

impl Detector for KeyLoop {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let is_mine =
            |group: &&Vec<Loop>| group.len() < context.settings().crowd_keys && group[0].kind() == context.kind;
        let (single, several): (Vec<_>, Vec<_>) =
            context.loops.groups.iter().filter(is_mine).partition(|it| it.len() == 1);
        // A resource has one finding of a kind, even if its keys waste writes on different fields.
        let mut by_resource = std::collections::BTreeMap::<_, Vec<_>>::new();
        several.into_iter().flatten().for_each(|it| by_resource.entry(it.key.names.resource_id).or_default().push(it));
        let groups = single.into_iter().map(|group| group.iter().collect()).chain(by_resource.into_values());
        groups.filter_map(|group| measure(context, group)).collect()
    }

    fn summary(&self, Detection { object, fields, writers, .. }: &Detection) -> String {
        let what = loops::effect(self.pattern, fields, self.unreadable);
        let (size, flow, by) = (Size(self.value_bytes), self.bytes.as_bytes(), by("written", writers));
        match self.keys.len() {
            0 => format!("{object} ({size}) is written {} ({flow}){what}{by}", self.writes),
            _ => format!("{object} (up to {size} each) are together written {} ({flow}){what}{by}", self.writes),
        }
    }

    fn advice(&self, about: &Detection) -> String {
        if self.is_heartbeat && self.pattern != Pattern::Fight {
            return "This is a heartbeat or a leader's lock, which needs renewing only every few seconds. Check its holder's \
                retry period, and that no two clients share one identity."
                .into();
        }
        loops::cure(self.pattern, &about.resource).map(String::from).unwrap_or_else(|| {
            let key = about.key.as_deref().unwrap_or_default();
            let (dashes, key) = (if key.starts_with('-') { "-- " } else { "" }, shell_word(key));
            format!("Find out why the writer loops; to see its latest changes, run `levee explain {dashes}{key}`.")
        })
    }
}

fn measure(context: &DetectContext<'_>, mut group: Vec<&Loop<'_>>) -> Option<(Detection, KeyLoop)> {
    group.sort_by_key(|it| &it.key.shown);
    let LoopSum { flow, fields, writers, seconds } = loops::sum(context, &group)?;
    let Loop { key, pattern, .. } = **group.first()?;
    // What is left of a larger finding that has ended is no new one.
    let is_open = group.iter().any(|it| context.open.iter().any(|open| open.explains_writes(it.key.id)));
    if !is_open && flow.latest.0 == 0 && group.iter().all(|it| it.streak.is_some()) {
        return None;
    }
    let activity = &key.activity;
    let mut evidence = KeyLoop {
        writes: flow.pace,
        bytes: flow.bytes,
        value_bytes: group.iter().map(|it| it.key.stored_bytes).max()?,
        encoding: key.changes.encoding,
        revision: group.iter().filter_map(|it| it.key.revision).max(),
        changes_compared: group
            .iter()
            .map(|it| it.streak.map_or(context.count(&it.key.changes.diffs, seconds), |it| it.count))
            .sum(),
        conflicts: None,
        keys: Vec::new(),
        main_namespace: None,
        pattern,
        is_heartbeat: key.is_heartbeat(),
        unreadable: key.changes.unreadable,
    };
    let subject = if group.len() == 1 {
        let conflicts = context.pace_over(&activity.conflicts, context.window(&activity.writes));
        evidence.conflicts = (context.count(&activity.conflicts, seconds) > 0).then_some(conflicts);
        Detection {
            cause: if pattern == Pattern::HotKey { Cause::Rate } else { Cause::Pattern },
            remedy: Remedy::slow(
                SuggestedRule::for_loop(group.first()?, &fields, flow.pace),
                context.pace(&activity.enforced),
            ),
            ..Detection::of_key(key)
        }
    } else {
        evidence.keys = texts(group.iter().map(|it| &it.key.shown));
        let namespace = &key.names.namespace;
        evidence.main_namespace =
            namespace.clone().filter(|_| group.iter().all(|it| it.key.names.namespace == *namespace));
        Detection {
            resource: key.names.resource.clone(),
            object: listed(&texts(group.iter().map(|it| object(it.key)))),
            main_namespace: evidence.main_namespace.clone(),
            members: group.iter().map(|it| it.key.id).collect(),
            remedy: Remedy::for_each_key(context, &group, &fields),
            ..Detection::default()
        }
    };
    Some((Detection { flow: Some(flow), weight: flow.bytes.amount(), fields, writers, ..subject }, evidence))
}
