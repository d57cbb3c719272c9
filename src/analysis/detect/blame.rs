//! Which fields change and who changes them, as far as anything shows it.

use std::time::SystemTime;

use super::Scene;
use super::words::listed;
use crate::analysis::traffic::{Key, Names};
use crate::audit::apiserver::{Action, Callers, Query};
use crate::kube::key::Resource;
use crate::model::{Change, FieldCount, UNKNOWN};

const MAX_NAMED: usize = 8;

/// The commonest first.
pub(super) fn tally<'a>(names: impl Iterator<Item = &'a str>) -> Vec<FieldCount> {
    let mut counts = hashbrown::HashMap::<_, u32>::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_unstable_by_key(|(name, count)| (std::cmp::Reverse(*count), *name));
    counts.into_iter().take(MAX_NAMED).map(|(name, count)| FieldCount { name: name.to_owned(), count }).collect()
}

pub(in crate::analysis) fn fields_of<'a>(changes: impl Iterator<Item = &'a Change>) -> Vec<FieldCount> {
    tally(changes.flat_map(|change| &change.fields).map(|field| field.path.as_str()))
}

/// The fields that change at least a quarter as often as the commonest.
pub(super) fn main_fields<'a>(changes: impl Iterator<Item = &'a Change>) -> Vec<String> {
    let fields = fields_of(changes);
    let most = fields.first().map_or(0, |field| field.count);
    fields.into_iter().filter(|field| field.count * 4 >= most).map(|field| field.name).collect()
}

pub(in crate::analysis) fn writers_of<'a>(
    changes: impl Iterator<Item = &'a Change>,
    names: &Names,
    callers: &Callers,
    time: SystemTime,
) -> Vec<String> {
    named(changes.map(|change| change.writer.as_deref()), users(callers, Action::Write, names, time))
}

/// Managers, then users. Where no user is known, writes that show no manager are put down to [`UNKNOWN`].
pub(super) fn named<'a>(managers: impl Iterator<Item = Option<&'a str>>, users: Vec<String>) -> Vec<String> {
    let managers: Vec<_> = managers.collect();
    let unsigned = managers.iter().filter(|manager| manager.is_none()).count();
    let mut writers: Vec<_> = tally(managers.iter().flatten().copied()).into_iter().map(|tally| tally.name).collect();
    if users.is_empty() && unsigned * 4 >= managers.len() {
        writers.push(UNKNOWN.to_owned());
    }
    writers.extend(users);
    writers
}

fn users(callers: &Callers, action: Action, names: &Names, time: SystemTime) -> Vec<String> {
    let (namespace, name) = (names.namespace.as_deref(), names.name.as_deref());
    let query = Query { action, resource: Resource::named(&names.resource), namespace, name };
    callers.who(query, time).iter().take(MAX_NAMED).map(ToString::to_string).collect()
}

pub(super) fn refused_service_creators(callers: &Callers, time: SystemTime) -> Vec<String> {
    let services = Names { resource: "services".to_owned(), ..Names::default() };
    named(std::iter::empty(), users(callers, Action::RefusedCreate, &services, time))
}

/// `; written by a and b`, or nothing if nobody is known.
pub(super) fn by(verb: &str, writers: &[String]) -> String {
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

impl Scene<'_> {
    /// The key's changes in the last `seconds`.
    pub(super) fn changes<'a>(&self, key: &'a Key, seconds: u32) -> impl Iterator<Item = &'a Change> + Clone + use<'a> {
        let (replayed, since) = (self.replayed, self.now.saturating_sub(seconds));
        let wanted = move |second: u32, change: &Change| if replayed { change.time.is_none() } else { second >= since };
        key.changes.recent.iter().filter(move |(second, change)| wanted(*second, change)).map(|(_, change)| &**change)
    }

    /// Who the apiserver's audit log shows doing this lately, which says nothing about replayed history.
    pub(super) fn users(&self, action: Action, names: &Names) -> Vec<String> {
        if self.replayed { Vec::new() } else { users(self.callers, action, names, self.time) }
    }

    pub(super) fn writers<'a>(&self, changes: impl Iterator<Item = &'a Change>, names: &Names) -> Vec<String> {
        named(changes.map(|change| change.writer.as_deref()), self.users(Action::Write, names))
    }
}
