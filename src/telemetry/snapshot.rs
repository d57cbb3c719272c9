//! The series of keys, ranges and etcd's size. They come from the snapshot at each scrape, so they vanish by themselves.

use std::collections::BTreeSet;

use metrics::{Label, counter, gauge};
use strum::VariantArray;

use super::metric;
use crate::kube::fields::public_path;
use crate::kube::key::{REDACTED, Resource};
use crate::kube::policy::has_private_names;
use crate::model::{Alarm, By, Finding, InForce, KeyStats, Snapshot};

/// For each of writes, bytes and size.
const TOP_KEYS: usize = 10;
/// Below both of these a key gets no series, or a quiet cluster would make new ones at every scrape.
const MIN_WRITES_PER_SECOND: f64 = 1.0;
const MIN_BYTES_PER_SECOND: f64 = 32.0 * 1024.0;
const MAX_LABEL_BYTES: usize = 256;

pub(crate) fn record(snapshot: &Snapshot, key_labels: bool) {
    let subject = |resource: &str, key: &str| {
        [label("resource", resource)].into_iter().chain(key_labels.then(|| label("key", &public_key(resource, key))))
    };
    let is_hot = |key: &&KeyStats| {
        key.rates.writes_per_second >= MIN_WRITES_PER_SECOND || key.rates.bytes_per_second >= MIN_BYTES_PER_SECOND
    };
    let top = |by| snapshot.keys_by(by).into_iter().filter(is_hot).take(TOP_KEYS);
    let hot: Vec<_> = [By::Writes, By::Bytes, By::Size].into_iter().flat_map(top).map(|key| &key.key).collect();
    for (name, by) in [
        (metric::HOT_KEY_WRITES_PER_SECOND, By::Writes),
        (metric::HOT_KEY_BYTES_PER_SECOND, By::Bytes),
        (metric::HOT_KEY_VALUE_BYTES, By::Size),
    ] {
        // The highest last, so that it stands for all keys whose labels come out alike.
        for key in snapshot.keys_by(by).into_iter().rev().filter(|key| hot.contains(&&key.key)) {
            gauge!(name, subject(&key.resource, &key.key).collect::<Vec<_>>())
                .set(by.measure(&key.rates, key.value_bytes));
        }
    }
    for finding in &snapshot.findings {
        let subject = subject(&finding.resource, finding.key.as_deref().unwrap_or_default());
        let mut labels = vec![label("kind", &finding.kind), label("severity", &finding.severity.to_string())];
        labels.extend(subject);
        // The Prometheus operator has its own use for a label called `namespace`.
        let namespace = finding.namespace.as_deref().unwrap_or_default();
        labels.extend([label("topic", finding.details.topic), label("object_namespace", namespace)]);
        gauge!(metric::FINDING, labels.clone()).set(1);
        labels.extend(details(finding, key_labels));
        gauge!(metric::FINDING_INFO, labels).set(1);
    }
    let InForce { brakes, ignored, since, checksum, .. } = &snapshot.in_force;
    if let Some(checksum) = checksum {
        gauge!(metric::RULES_CHECKSUM).set(*checksum);
        gauge!(metric::BRAKES_IGNORED).set(ignored.len() as f64);
    }
    since.keys().for_each(|rule| gauge!(metric::RULE, vec![label("rule", rule)]).set(1));
    for brake in brakes {
        let (mode, automatic) = (brake.rule.mode.unwrap_or_default().to_string(), brake.is_automatic().to_string());
        let labels = vec![label("rule", &brake.rule.name), label("mode", &mode), label("automatic", &automatic)];
        gauge!(metric::BRAKE, labels).set(1);
    }
    if let Some(database) = &snapshot.status.database {
        gauge!(metric::ETCD_DB_BYTES).set(database.bytes as f64);
        gauge!(metric::ETCD_DB_IN_USE_BYTES).set(database.bytes_in_use as f64);
        database.quota_bytes.inspect(|quota| gauge!(metric::ETCD_QUOTA_BYTES).set(*quota as f64));
    }
    if let Some(raised) = &snapshot.space.alarms {
        for alarm in Alarm::VARIANTS {
            gauge!(metric::ETCD_ALARM, "alarm" => <&str>::from(alarm)).set(u8::from(raised.contains(alarm)));
        }
    }
    if let Some(survey) = &snapshot.space.survey {
        for row in &survey.resources {
            gauge!(metric::STORED_BYTES, vec![label("resource", &row.name)]).set(row.live_bytes as f64);
        }
        for row in &survey.namespaces {
            gauge!(metric::NAMESPACE_STORED_BYTES, vec![label("namespace", &row.name)]).set(row.live_bytes as f64);
        }
    }
    // No alert should fire on a stale bitmap.
    for range in snapshot.ranges.iter().filter(|range| !range.stale) {
        let labels = [label("name", &range.name), label("range", &range.range)];
        gauge!(metric::RANGE_USED, labels.iter()).set(range.used as f64);
        gauge!(metric::RANGE_CAPACITY, labels.iter()).set(range.capacity as f64);
        counter!(metric::RANGE_ALLOCATIONS_TOTAL, labels.iter()).absolute(range.allocations);
        counter!(metric::RANGE_RELEASES_TOTAL, labels.iter()).absolute(range.releases);
    }
}

/// What may be public of a finding. These change while it is open, so they stay off the series that alerts fire on.
fn details(finding: &Finding, key_labels: bool) -> impl Iterator<Item = Label> {
    let Finding { resource, details, key, .. } = finding;
    // An owner or a field manager is often named after the object, and an id is a checksum of its key.
    let is_key_shown = key.as_ref().is_none_or(|key| key_labels && public_key(resource, key) == *key);
    let are_names_shown = key_labels && is_key_shown && !has_private_names(resource);
    let owner = details.owner.as_ref().and_then(|owner| owner.split_once('/')).filter(|(kind, _)| is_plain(kind));
    let owner = owner.map(|(kind, name)| {
        let is_private = Resource::OTHER.is(resource) || has_private_names(&(kind.to_lowercase() + "s"));
        format!("{kind}/{}", if are_names_shown && !is_private && is_plain(name) { name } else { REDACTED })
    });
    let fields = finding.fields.iter().map(|path| public_path(resource, path));
    // What follows a slash is a version, or the name of some object.
    let writers = details.managers.iter().filter(|_| are_names_shown).filter_map(|name| name.split('/').next());
    let labels = [
        ("id", if is_key_shown { finding.id.clone() } else { String::new() }),
        ("main_namespace", details.main_namespace.clone().unwrap_or_default()),
        ("owner", owner.unwrap_or_default()),
        ("field", a_few(fields.filter(|path| !path.is_empty()))),
        ("writer", a_few(writers.filter(|name| is_plain(name)))),
        ("remedy", if finding.remedy.is_some() { "brake" } else { "" }.into()),
    ];
    labels.into_iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| label(name, &text))
}

/// Sorted, so that a change of their order makes no new series.
fn a_few<'a>(names: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(BTreeSet::from_iter(names.take(3))).join(", ")
}

/// Whether it can stand in a sentence, and is no address, link or markup.
fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

/// The key without its object's name, if that is private. The namespace stays.
fn public_key(resource: &str, key: &str) -> String {
    let Some((directory, _)) = key.rsplit_once('/').filter(|(_, name)| !name.is_empty()) else { return key.into() };
    // Under a prefix that levee does not know, any part of the path may be the resource.
    let private =
        has_private_names(resource) || Resource::OTHER.is(resource) && directory.split('/').any(has_private_names);
    if private { format!("{directory}/{REDACTED}") } else { key.into() }
}

fn label(name: &'static str, text: &str) -> Label {
    let (kept, cut) = text.split_at(text.floor_char_boundary(MAX_LABEL_BYTES));
    // The exporter takes two backslashes for one that is escaped already.
    Label::new(name, kept.replace('\\', r"\\") + if cut.is_empty() { "" } else { "…" })
}
