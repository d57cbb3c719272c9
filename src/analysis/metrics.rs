//! The series that name keys. They come from the snapshot at each scrape, so they vanish by themselves.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::model::{By, KeyStats, Snapshot};

/// For each of writes, bytes and size.
const TOP_KEYS: usize = 10;
/// Below both of these a key gets no series, or a quiet cluster would make new ones at every scrape.
const MIN_WRITES_PER_SECOND: f64 = 1.0;
const MIN_BYTES_PER_SECOND: f64 = 32.0 * 1024.0;
const MAX_LABEL_BYTES: usize = 256;

pub(super) fn render(snapshot: &Snapshot, key_labels: bool) -> String {
    let labels = |resource: &str, key: &str| match key_labels {
        true => format!("resource=\"{}\",key=\"{}\"", label(resource), label(key)),
        false => format!("resource=\"{}\"", label(resource)),
    };
    let is_hot = |key: &&KeyStats| {
        key.rates.writes_per_second >= MIN_WRITES_PER_SECOND || key.rates.bytes_per_second >= MIN_BYTES_PER_SECOND
    };
    let top = |by| snapshot.keys_by(by).into_iter().filter(is_hot).take(TOP_KEYS);
    let hot: Vec<_> = [By::Writes, By::Bytes, By::Size].into_iter().flat_map(top).collect();

    let mut text = String::new();
    for (name, help, by) in [
        ("levee_hot_key_writes_per_second", "Committed writes to one of the busiest keys, over 10 s.", By::Writes),
        ("levee_hot_key_bytes_per_second", "Bytes committed to one of the busiest keys, over 10 s.", By::Bytes),
        ("levee_hot_key_value_bytes", "Size of the last value of one of the busiest keys.", By::Size),
    ] {
        let series = hot.iter().map(|key| (labels(&key.resource, &key.key), by.measure(&key.rates, key.value_bytes)));
        gauge(&mut text, name, help, series);
    }
    let findings = snapshot.findings.iter().map(|finding| {
        let subject = labels(&finding.resource, finding.key.as_deref().unwrap_or_default());
        (format!("kind=\"{}\",{subject}", finding.kind.name()), 1.0)
    });
    gauge(&mut text, "levee_finding", "1 while this finding is open.", findings);
    text
}

/// Series whose labels come out alike are merged into the highest, since a repeat would fail the whole scrape.
fn gauge(text: &mut String, name: &str, help: &str, series: impl Iterator<Item = (String, f64)>) {
    let mut merged = BTreeMap::new();
    for (labels, value) in series {
        merged.entry(labels).and_modify(|highest: &mut f64| *highest = highest.max(value)).or_insert(value);
    }
    _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} gauge");
    for (labels, value) in merged {
        _ = writeln!(text, "{name}{{{labels}}} {value}");
    }
}

fn label(text: &str) -> String {
    let (kept, cut) = text.split_at(text.floor_char_boundary(MAX_LABEL_BYTES));
    kept.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n") + if cut.is_empty() { "" } else { "…" }
}
