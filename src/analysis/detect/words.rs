//! Figures and names as a summary says them.

use std::fmt;

use crate::analysis::traffic::Key;
use crate::kube::fields::names_bookkeeping;
use crate::model::{Finding, Size};

/// How much of something there is. Displayed as how often it happens.
#[derive(Clone, Copy, Debug)]
pub(super) enum Pace {
    PerSecond(f64),
    /// History has no times, and so no rates.
    Replayed(u64),
}

impl fmt::Display for Pace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::PerSecond(rate) if rounded(rate) == 1.0 => f.write_str("once a second"),
            Self::PerSecond(rate) => write!(f, "{} times a second", rounded(rate)),
            Self::Replayed(count) => write!(f, "{count} times in the replayed history"),
        }
    }
}

impl Pace {
    pub(super) fn amount(self) -> f64 {
        match self {
            Self::PerSecond(rate) => rate,
            Self::Replayed(count) => count as f64,
        }
    }

    pub(super) fn as_bytes(self) -> String {
        match self {
            Self::PerSecond(rate) => format!("{}/s", Size(rate as u64)),
            Self::Replayed(bytes) => format!("{} in all", Size(bytes)),
        }
    }
}

impl Finding {
    pub(super) fn with_pace(self, name: &str, pace: Pace) -> Self {
        match pace {
            Pace::PerSecond(rate) => self.with(&format!("{name}_per_second"), (rate * 100.0).round() / 100.0),
            Pace::Replayed(count) => self.with(name, count),
        }
    }
}

fn rounded(number: f64) -> f64 {
    if number < 10.0 { (number * 10.0).round() / 10.0 } else { number.round() }
}

/// `configmaps/default/foo`, as `levee explain` takes it, or the key itself where it is not an object's.
pub(super) fn object(key: &Key) -> String {
    match (&key.names.namespace, &key.names.name) {
        (Some(namespace), Some(name)) => format!("{}/{namespace}/{name}", key.names.resource),
        (None, Some(name)) => format!("{}/{name}", key.names.resource),
        (_, None) => format!("key {}", key.shown),
    }
}

/// The objects of a resource, as the subject of a sentence.
pub(super) fn objects(resource: &str) -> &str {
    if resource == "other" { "keys outside Kubernetes' prefixes" } else { resource }
}

/// `a`, `a and b`, `a, b and 3 more`.
pub(super) fn listed(items: &[String]) -> String {
    match items {
        [] => String::new(),
        [only] => only.clone(),
        [first, second] => format!("{first} and {second}"),
        [first, second, third] => format!("{first}, {second} and {third}"),
        [first, second, rest @ ..] => format!("{first}, {second} and {} more", rest.len()),
    }
}

/// The clause for writes that change nothing of substance.
pub(super) fn nothing_but(fields: &[String]) -> String {
    let what = if fields.iter().all(|field| names_bookkeeping(field)) { "bookkeeping" } else { "time" };
    format!(", and nothing changes but the {what} in {}", listed(fields))
}

pub(super) fn roughly(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        _ => format!("{} h", seconds / 3600),
    }
}
