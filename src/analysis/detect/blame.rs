//! Which fields change and who changes them, as far as anything shows it.

use std::time::SystemTime;

use super::words::listed;
use crate::analysis::traffic::Names;
use crate::audit::apiserver::{Action, Callers, Query};
use crate::kube::key::Resource;
use crate::model::{Change, FieldCount, UNKNOWN};

const MAX_NAMED: usize = 8;

/// The commonest first.
pub(crate) fn commonest<'a>(names: impl Iterator<Item = &'a str>) -> Vec<FieldCount> {
    let mut counts = hashbrown::HashMap::<_, u32>::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_unstable_by_key(|(name, count)| (std::cmp::Reverse(*count), *name));
    counts.into_iter().take(MAX_NAMED).map(|(name, count)| FieldCount { name: name.to_owned(), count }).collect()
}

pub(crate) fn fields_of<'a>(changes: impl Iterator<Item = &'a Change>) -> Vec<FieldCount> {
    commonest(changes.flat_map(|change| &change.fields).map(|field| field.path.as_str()))
}

/// The fields that change at least a quarter as often as the commonest.
pub(crate) fn main_fields<'a>(changes: impl Iterator<Item = &'a Change>) -> Vec<String> {
    let fields = fields_of(changes);
    let most = fields.first().map_or(0, |field| field.count);
    fields.into_iter().filter(|field| field.count * 4 >= most).map(|field| field.name).collect()
}

pub(crate) fn writers_of<'a>(
    changes: impl Iterator<Item = &'a Change>,
    names: &Names,
    callers: &Callers,
    time: SystemTime,
) -> Vec<String> {
    named(changes.map(|change| change.writer.as_deref()), users(callers, Action::Write, names, time))
}

/// Managers, then users. Where no user is known, writes that show no manager are put down to [`UNKNOWN`].
pub(crate) fn named<'a>(managers: impl Iterator<Item = Option<&'a str>>, users: Vec<String>) -> Vec<String> {
    let managers: Vec<_> = managers.collect();
    let unnamed = managers.iter().filter(|manager| manager.is_none()).count();
    let mut writers: Vec<_> =
        commonest(managers.iter().flatten().copied()).into_iter().map(|manager| manager.name).collect();
    if users.is_empty() && unnamed * 4 >= managers.len() {
        writers.push(UNKNOWN.to_owned());
    }
    writers.extend(users);
    writers
}

pub(super) fn users(callers: &Callers, action: Action, names: &Names, time: SystemTime) -> Vec<String> {
    let (namespace, name) = (names.namespace.as_deref(), names.name.as_deref());
    let query = Query { action, resource: Resource::named(&names.resource), namespace, name };
    callers.who(query, time).iter().take(MAX_NAMED).map(ToString::to_string).collect()
}

/// `; written by a and b`, or nothing if nobody is known.
pub(crate) fn by(verb: &str, writers: &[String]) -> String {
    let spoken = |writer: &String| if writer == UNKNOWN { "an unknown client".to_owned() } else { writer.clone() };
    // A manager is usually named after its user agent, and saying both would make one client sound like two.
    let is_agent = |manager: &String| {
        let agents = [format!(" ({manager})"), format!(" ({manager}/")];
        writers.iter().any(|user| agents.iter().any(|agent| user.contains(agent)))
    };
    if writers.iter().all(|writer| writer == UNKNOWN) {
        return String::new();
    }
    format!(
        "; {verb} by {}",
        listed(&writers.iter().filter(|writer| !is_agent(writer)).map(spoken).collect::<Vec<_>>())
    )
}
