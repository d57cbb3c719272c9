//! Estimates what holds the space from a sample of keys, each of which stands for some others.

use std::collections::BTreeMap;

use super::ledger::{NO_NAMESPACE, disk_bytes};
use crate::kube::fields::Meta;
use crate::kube::key::{KeyMap, MAX_KEY_BYTES, printable, printable_cut, shown};
use crate::model::{Holder, PageSplit, SpaceSurvey, UsageRow};

/// Each is a metric series.
const MAX_RESOURCES: usize = 100;
const MAX_NAMESPACES: usize = 20;
/// The resource of keys that the survey counted, but had no time to tell apart.
const UNKNOWN_RESOURCE: &str = "(unknown)";

pub(crate) struct SampledKey {
    pub(crate) key: Vec<u8>,
    pub(crate) bytes: u64,
    /// A guess at the bytes of its older revisions.
    pub(crate) history: f64,
    pub(crate) meta: Meta,
}

/// `objects` keys that are assumed to be like `sample`, and are known to start with its first `shared` bytes.
pub(crate) struct WeightedSample<'a> {
    pub(crate) sample: &'a SampledKey,
    pub(crate) objects: f64,
    pub(crate) shared: usize,
}

/// How many of a key's first bytes give its resource, and how many its namespace too. Zero outside the known prefixes.
pub(crate) fn directory_lengths(key_map: &KeyMap, key: &[u8]) -> [usize; 2] {
    let parts = key_map.parse(key);
    let Some(name) = parts.name else {
        // A stray key under a prefix says nothing about the keys after its own directory.
        let under = key_map.prefixes().iter().find_map(|it| key.strip_prefix(it.as_bytes())?.strip_prefix(b"/"));
        let directory = |rest: &[u8]| key.len() - rest.len() + memchr::memchr(b'/', rest).unwrap_or(rest.len()) + 1;
        return [under.map_or(0, directory); 2];
    };
    let namespace = key.len() - name.len();
    [namespace - parts.namespace.map_or(0, |name| name.len() + 1), namespace]
}

struct Portion<'a> {
    sample: &'a SampledKey,
    objects: f64,
    resource: String,
    namespace: Option<String>,
    lengths: [usize; 2],
}

pub(crate) fn estimate<'a>(
    samples: impl Iterator<Item = WeightedSample<'a>>,
    key_map: &KeyMap,
    db_bytes: u64,
    in_use: u64,
) -> SpaceSurvey {
    let portion = |WeightedSample { sample, objects, shared }: WeightedSample<'a>| {
        let (parts, lengths) = (key_map.parse(&sample.key), directory_lengths(key_map, &sample.key));
        let resource = if shared >= lengths[0] { parts.resource.to_string() } else { UNKNOWN_RESOURCE.into() };
        let namespace = printable_cut(parts.namespace.unwrap_or(NO_NAMESPACE).as_bytes(), MAX_KEY_BYTES);
        Portion { sample, objects, resource, namespace: (shared >= lengths[1]).then(|| namespace.into()), lengths }
    };
    let all: Vec<_> = samples.map(portion).collect();
    let all: Vec<_> = all.iter().collect();
    let on_disk = total(&all, |it| disk_bytes(it.key.len() as u64, it.bytes) as f64);
    let pages = PageSplit::new(db_bytes, in_use, on_disk as u64);
    let (live, history) = (|it: &SampledKey| it.bytes as f64, |it: &SampledKey| it.history);
    let row = |(name, group): (String, Vec<&Portion<'_>>)| UsageRow {
        name,
        objects: total(&group, |_| 1.0).round() as u64,
        live_bytes: total(&group, live).round() as u64,
        history_bytes: None,
    };
    let explains_history = |holder: &Holder| (pages.history / 4..pages.history * 2).contains(&holder.bytes);
    SpaceSurvey {
        pages,
        resources: UsageRow::heaviest(groups(&all, |it| [it.resource.clone()]).map(row), MAX_RESOURCES),
        namespaces: UsageRow::heaviest(groups(&all, |it| it.namespace.clone()).map(row), MAX_NAMESPACES),
        most_live: holder(&all, live),
        most_history: holder(&all, history).filter(explains_history),
        ..SpaceSurvey::default()
    }
}

fn total(portions: &[&Portion<'_>], amount: impl Fn(&SampledKey) -> f64) -> f64 {
    portions.iter().map(|it| it.objects * amount(it.sample)).sum()
}

fn groups<'a, N: IntoIterator<Item = String>>(
    portions: &[&'a Portion<'a>],
    names: fn(&Portion<'_>) -> N,
) -> impl Iterator<Item = (String, Vec<&'a Portion<'a>>)> + use<'a, N> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for portion in portions {
        names(portion).into_iter().for_each(|name| groups.entry(name).or_default().push(*portion));
    }
    groups.into_iter()
}

fn holder<'a>(all: &[&'a Portion<'a>], amount: fn(&SampledKey) -> f64) -> Option<Holder> {
    let resources = groups(all, |it| [it.resource.clone()]).filter(|(name, _)| name != UNKNOWN_RESOURCE);
    let (resource, whole) = resources.max_by(|a, b| total(&a.1, amount).total_cmp(&total(&b.1, amount)))?;
    let (namespace, scope) = groups(&whole, |it| it.namespace.clone().filter(|name| name != NO_NAMESPACE))
        .find(|(_, part)| total(part, amount) > total(&whole, amount) / 2.0)
        .map_or((None, whole.clone()), |(name, part)| (Some(name), part));
    let (bytes, first) = (total(&scope, amount), scope.first()?);
    let most = |(name, part): (String, Vec<&Portion<'_>>)| (total(&part, amount) > bytes / 2.0).then_some(name);
    let prefix = first.sample.key.get(..first.lengths[usize::from(namespace.is_some())]).map(printable);
    Some(Holder {
        prefix: prefix.filter(|prefix| resource != "other" && prefix.ends_with('/')).map(String::from),
        resource,
        namespace,
        objects: total(&scope, |_| 1.0).round() as u64,
        bytes: bytes as u64,
        key: scope.iter().find(|it| amount(it.sample) > bytes / 2.0).map(|it| shown(&it.sample.key)),
        owner: groups(&scope, |it| it.sample.meta.owner.clone()).find_map(most),
        writers: groups(&scope, |it| managers(&it.sample.meta)).filter_map(most).collect(),
    })
}

fn managers(meta: &Meta) -> std::collections::BTreeSet<String> {
    meta.managers.iter().map(|manager| manager.name.clone()).collect()
}
