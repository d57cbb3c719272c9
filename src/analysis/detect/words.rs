//! Figures and names as a summary says them.

use std::fmt;

use crate::analysis::traffic::Key;
use crate::kube::fields::{Unreadable, names_bookkeeping};
use crate::model::{Size, Totals};

/// How much of something there is. Displayed as how often it happens.
#[derive(Clone, Copy, Debug, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Pace {
    PerSecond(f64),
    /// History has no times, and so no rates.
    #[serde(untagged)]
    Replayed(u64),
}

impl fmt::Display for Pace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::PerSecond(rate) if rounded(rate) == 1.0 => f.write_str("once a second"),
            Self::PerSecond(rate) if rate > 0.0 && rate < 0.35 => {
                write!(f, "every {}", roughly((1.0 / rate).round() as u64))
            }
            Self::PerSecond(rate) => write!(f, "{} times a second", rounded(rate)),
            Self::Replayed(count) => write!(f, "{} in the replayed history", counted(count, "time")),
        }
    }
}

impl Pace {
    pub(crate) fn amount(self) -> f64 {
        match self {
            Self::PerSecond(rate) => rate,
            Self::Replayed(count) => count as f64,
        }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Replayed(one), Self::Replayed(other)) => Self::Replayed(one + other),
            _ => Self::PerSecond(self.amount() + other.amount()),
        }
    }

    pub(crate) fn as_bytes(self) -> String {
        match self {
            Self::PerSecond(rate) => format!("{}/s", Size(rate as u64)),
            Self::Replayed(bytes) => format!("{} in all", Size(bytes)),
        }
    }
}

fn rounded(number: f64) -> f64 {
    if number < 10.0 { (number * 10.0).round() / 10.0 } else { number.round() }
}

/// `1 write`, `2 writes`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `configmaps/default/foo`, as `levee explain` takes it, or the key itself where it is not an object's.
pub(crate) fn object(key: &Key) -> String {
    match (&key.names.namespace, &key.names.name) {
        (Some(namespace), Some(name)) => format!("{}/{namespace}/{name}", key.names.resource),
        (None, Some(name)) => format!("{}/{name}", key.names.resource),
        (_, None) => format!("key {}", key.shown),
    }
}

/// The objects of a resource, as the subject of a sentence.
pub(crate) fn objects(resource: &str) -> &str {
    if resource == "other" { "keys outside the known prefixes" } else { resource }
}

/// `a`, `a and b`, `a, b and c`. Of a `total` over eight, the rest are counted: `and 12 more`.
pub(crate) fn list(items: &[String], total: usize) -> String {
    let mut shown: Vec<_> = items.iter().take(8).cloned().collect();
    shown.extend(Some(total - shown.len()).filter(|more| *more > 0).map(|more| format!("{more} more")));
    match shown.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => shown.concat(),
    }
}

/// As [`list`], but shorter, for field paths and writers.
pub(crate) fn listed(items: &[String]) -> String {
    list(if items.len() > 3 { &items[..2] } else { items }, items.len())
}

/// The first 64, for evidence.
pub(crate) fn texts(items: impl IntoIterator<Item = impl fmt::Display>) -> Vec<String> {
    items.into_iter().take(64).map(|item| item.to_string()).collect()
}

/// `lead` and `text`, or nothing if there is no text.
pub(crate) fn clause(lead: &str, text: &Option<String>) -> String {
    text.as_ref().map(|text| format!("{lead}{text}")).unwrap_or_default()
}

/// The clause for the fields that change, or for why they are not known.
pub(crate) fn changing(fields: &[String], unreadable: Option<Unreadable>) -> String {
    match unreadable {
        _ if !fields.is_empty() => format!(", changing {}", listed(fields)),
        Some(reason) => format!(", and {reason}"),
        None => String::new(),
    }
}

/// The clause for writes that change nothing of substance.
pub(crate) fn nothing_but(fields: &[String]) -> String {
    let what = if fields.iter().all(|field| names_bookkeeping(field)) { "bookkeeping" } else { "time" };
    format!(", and nothing changes but the {what} in {}", listed(fields))
}

/// The summary of a trouble that is over, without its fields and writers.
pub(crate) fn in_the_past(subject: &str, verb: &str, totals: &Totals) -> String {
    let Totals { start, end, count, .. } = totals;
    let (peak, flow) = (Pace::PerSecond(totals.peak_per_second), Pace::PerSecond(totals.peak_bytes_per_second));
    let [bytes, flow] = [Size(totals.bytes).to_string(), flow.as_bytes()]
        .map(|text| if totals.bytes > 0 { format!(" ({text})") } else { String::new() });
    let times = counted(*count, "time");
    format!("{subject}: {verb} {times}{bytes} from {start:.0} to {end:.0}, and at the peak {peak}{flow}")
}

pub(crate) fn roughly(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} minutes", seconds / 60),
        7200..172_800 => format!("{} hours", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}
