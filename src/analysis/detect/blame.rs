//! Which fields change and who changes them, as far as anything shows it.

use std::collections::BTreeSet;

use super::words::listed;
use crate::analysis::traffic::Deed;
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

/// By the number of changes that have them. The items of a list can share a path.
pub(crate) fn fields_of<'a>(changes: impl Iterator<Item = &'a Change>) -> Vec<FieldCount> {
    let paths = |change: &'a Change| change.fields.iter().map(|field| field.path.as_str()).collect::<BTreeSet<_>>();
    commonest(changes.flat_map(paths))
}

/// The fields that change at least a quarter as often as the commonest.
pub(crate) fn main_fields<'a>(changes: impl Iterator<Item = &'a Change>) -> Vec<String> {
    let fields = fields_of(changes);
    let most = fields.first().map_or(0, |field| field.count);
    fields.into_iter().filter(|field| field.count * 4 >= most).map(|field| field.name).collect()
}

/// Those with a real part in what was done: at least a tenth of the busiest one's.
pub(crate) fn main_names<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let names = commonest(names);
    let most = names.first().map_or(0, |name| name.count);
    names.into_iter().filter(|name| name.count * 10 > most).map(|name| name.name).collect()
}

/// Managers, then users. If a quarter of the writes show neither, [`UNKNOWN`] stands between them.
pub(crate) fn named<'a>(
    managers: impl Iterator<Item = Option<&'a str>>,
    deeds: impl Iterator<Item = &'a Deed>,
) -> Vec<String> {
    let (managers, deeds): (Vec<_>, Vec<_>) = (managers.collect(), deeds.collect());
    let users: Vec<_> = deeds.iter().filter_map(|deed| Some(deed.caller.as_ref()?.to_string())).collect();
    let (unnamed, all) = match users.len() {
        0 => (managers.iter().filter(|manager| manager.is_none()).count(), managers.len()),
        _ => (deeds.iter().filter(|deed| deed.caller.is_none() && !deed.has_manager).count(), deeds.len()),
    };
    // Among many writes that nobody is named for, the few that have a name are not the trouble.
    let stand_out = |names: Vec<&str>| {
        let mut names = main_names(names.into_iter().chain(std::iter::repeat_n("", unnamed)));
        names.retain(|name| !name.is_empty());
        names
    };
    let mut writers = stand_out(managers.iter().flatten().copied().collect());
    writers.extend((unnamed * 4 >= all).then(|| UNKNOWN.to_owned()));
    writers.extend(stand_out(users.iter().map(String::as_str).collect()));
    writers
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
