//! What `resource_storm` and the findings about single keys both say of a loop.

use super::blame::{commonest, named};
use super::context::{DetectContext, Loop, Pattern};
use super::flow::Flow;
use super::words::{changing, listed, nothing_but};
use crate::analysis::traffic::Key;
use crate::audit::apiserver::Action;
use crate::kube::fields::Unreadable;
use crate::kube::key::Resource;
use crate::model::Operation::{Create, Delete};
use crate::model::UNKNOWN;

/// The sum of some keys' loops.
pub(super) struct LoopSum {
    pub(super) flow: Flow,
    pub(super) fields: Vec<String>,
    pub(super) writers: Vec<String>,
    pub(super) seconds: u32,
}

pub(super) fn sum(context: &DetectContext<'_>, loops: &[&Loop<'_>]) -> Option<LoopSum> {
    let (first, keys): (_, Vec<_>) = (loops.first()?, loops.iter().map(|it| it.key).collect());
    let flow = |Loop { key, streak, pattern, .. }: &&Loop<'_>| {
        let flow = Flow::of_writes(context, &key.activity);
        match streak {
            // Each create has its delete.
            Some(streak) if *pattern == Pattern::Recreated => flow.or_slow(context, &key.activity.writes, streak, 2),
            Some(streak) => flow.or_slow(context, &key.activity.writes, streak, 1),
            None => flow,
        }
    };
    let fields = match loops {
        [only] => only.fields.clone(),
        _ => commonest(loops.iter().flat_map(|it| &it.fields).map(String::as_str))
            .into_iter()
            .map(|it| it.name)
            .collect(),
    };
    let seconds = loops.iter().map(|it| it.seconds).max()?;
    let mut writers = match first.pattern {
        // A bystander who writes other fields is no party to a fight.
        Pattern::Fight => context.writers(&keys, seconds, &fields),
        Pattern::Recreated => replacers(context, &keys, seconds),
        _ => context.writers(&keys, seconds, &[]),
    };
    // An identical write leaves no trace of its manager, which is no sign of a second client.
    if first.pattern == Pattern::IdenticalWrites && writers.len() > 1 {
        writers.retain(|writer| writer != UNKNOWN);
    }
    Some(LoopSum { flow: loops.iter().map(flow).reduce(Flow::plus)?, fields, writers, seconds })
}

/// Those who create and delete, and not those who update each new copy.
fn replacers(context: &DetectContext<'_>, keys: &[&Key], seconds: u32) -> Vec<String> {
    let changes = keys.iter().flat_map(|key| context.changes(key, seconds));
    let deeds = keys.iter().flat_map(|key| context.deeds(&key.deeds, Action::Write, seconds));
    named(
        changes.filter(|change| matches!(change.operation, Create | Delete)).map(|change| change.writer.as_deref()),
        deeds.filter(|deed| deed.action != Action::Write),
    )
}

/// The clause that says what the writes do.
pub(super) fn effect(pattern: Pattern, fields: &[String], unreadable: Option<Unreadable>) -> String {
    match pattern {
        Pattern::OrderOnly => format!(", and only the order of {} changes", listed(fields)),
        Pattern::TimestampOnly if !fields.is_empty() => nothing_but(fields),
        Pattern::IdenticalWrites => ", and nothing changes: the rewrites are identical".into(),
        Pattern::Fight => format!(", with {} going back to earlier values again and again", listed(fields)),
        Pattern::Recreated => ", being replaced over and over: deleted, and created again under the same name".into(),
        Pattern::HotKey | Pattern::TimestampOnly => changing(fields, unreadable),
    }
}

/// What cures a pattern. Keys under no known prefix are not written through an apiserver.
pub(super) fn cure(pattern: Pattern, resource: &str) -> Option<&'static str> {
    Some(match (pattern, Resource::OTHER.is(resource)) {
        (Pattern::HotKey, _) => return None,
        (Pattern::Fight, _) => {
            "Two writers disagree about this field, or one keeps undoing itself. Give the field one owner, or have \
             the other ignore it."
        }
        (Pattern::Recreated, _) => {
            "One client deletes what another wants to exist, or one replaces it where it could update it. Settle whether \
             it should exist, and change the side that is wrong."
        }
        (_, true) => {
            "etcd keeps a revision for every put. Have the client compare first, and put only what has changed."
        }
        (Pattern::OrderOnly, _) => {
            "The writer probably builds this list from a map. Have it sort the list, and the writes become no-ops \
             that the apiserver drops."
        }
        (Pattern::TimestampOnly, _) => {
            "A controller that stamps the time on every pass wakes itself with its own write. Have it set the time \
             only when something else has changed."
        }
        (Pattern::IdenticalWrites, _) => {
            "The apiserver drops a write that changes nothing, unless the request differs from the stored object in a \
             way that is not stored. Have the client leave out empty maps and lists, such as `labels: {}`."
        }
    })
}
