//! Which records `levee audit` looks at.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use strum::VariantArray;

use crate::audit::reader::AuditEntry;
use crate::cli::error::Failure;
use crate::kube::key::{Resource, storage_path};
use crate::kube::names::{names_key, names_resource};
use crate::model::Outcome;

#[derive(clap::Args)]
pub(super) struct Filter {
    /// From this time on: `15m` (ago), `2026-03-01T03:00:00+01:00`, or `2026-03-01 03:00` (UTC)
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_time(text, Timestamp::now()))]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_time(text, Timestamp::now()))]
    until: Option<Timestamp>,
    /// An etcd key, a prefix that ends in `/` or `*`, or RESOURCE/[NAMESPACE/]NAME; may be repeated
    #[arg(long)]
    key: Vec<String>,
    /// Resources, as kubectl spells them
    #[arg(long, value_delimiter = ',')]
    resource: Vec<String>,
    /// Writes that ended so
    #[arg(long, value_delimiter = ',', value_parser = Outcome::VARIANTS.iter().map(<&str>::from).collect::<Vec<_>>())]
    outcome: Vec<String>,
    /// Writes that a levee carried (proxy), or saw on a watch. In several sidecars' logs, proxy gives each write once
    #[arg(long, value_parser = ["proxy", "watch"])]
    source: Option<String>,
    /// Records of these types
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    #[arg(value_parser = ["write", "summary", "finding", "config", "gap"])]
    types: Vec<String>,
    /// Writes that took or gave back this address or port
    #[arg(long, value_delimiter = ',')]
    address: Vec<String>,
}

impl Filter {
    pub(super) fn check(&self) -> Result<(), Failure> {
        match self.since.zip(self.until) {
            Some((since, until)) if since >= until => {
                Err(Failure::Usage(format!("--since ({since:.0}) must be earlier than --until ({until:.0})")))
            }
            _ => Ok(()),
        }
    }

    /// A replayed record has no time, so any bound leaves it out.
    pub(super) fn covers(&self, time: Option<Timestamp>) -> bool {
        self.since.is_none_or(|since| time >= Some(since))
            && self.until.is_none_or(|until| time.is_some_and(|time| time < until))
    }

    pub(super) fn admits(&self, entry: &AuditEntry<'_>) -> bool {
        self.covers(entry.time)
            && any(&self.types, |wanted| wanted == entry.record_type)
            && self.source.as_ref().is_none_or(|wanted| *wanted == entry.source)
            && any(&self.outcome, |wanted| wanted == entry.outcome)
            && any(&self.resource, |wanted| names_resource(wanted, &entry.resource))
            && any(&self.address, |wanted| entry.allocated.iter().chain(&entry.released).any(|one| one == wanted))
            && any(&self.key, |wanted| entry.key.as_ref().is_some_and(|key| is_key(wanted, key, &entry.resource)))
    }
}

/// A filter that was not given admits everything.
fn any(wanted: &[String], test: impl Fn(&str) -> bool) -> bool {
    wanted.is_empty() || wanted.iter().any(|wanted| test(wanted))
}

fn is_key(wanted: &str, key: &str, resource: &str) -> bool {
    let Some(prefix) = wanted.strip_suffix('*').or(wanted.ends_with('/').then_some(wanted)) else {
        return names_key(wanted, key, resource);
    };
    // `configmaps/default/web-*` names a head of the key, if any.
    key.starts_with(prefix)
        || prefix.split_once('/').is_some_and(|(typed, path)| {
            let stored = storage_path(Resource::named(resource));
            names_resource(typed, resource)
                && key.split_once(&format!("/{stored}/")).is_some_and(|(_, rest)| rest.starts_with(path))
        })
}

fn parse_time(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    let text = text.trim();
    let ago = || now.checked_sub(humantime::parse_duration(text.trim_end_matches(" ago")).ok()?).ok();
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse().ok()?).ok();
    text.parse().ok().or_else(in_utc).or_else(ago).ok_or_else(|| {
        "expected how long ago (15m, 2h), or a time such as 2026-03-01T03:00:00Z or \"2026-03-01 03:00\" (UTC)".into()
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn times_are_read_as_people_write_them() {
        let now = "2026-03-01T03:15:00Z".parse().unwrap();
        for text in ["15m", "15min ago", "2026-03-01T03:00:00Z", "2026-03-01T04:00:00+01:00", "2026-03-01 03:00"] {
            assert_eq!(parse_time(text, now).unwrap().to_string(), "2026-03-01T03:00:00Z", "{text}");
        }
        assert_eq!(parse_time("2026-03-01", now).unwrap().to_string(), "2026-03-01T00:00:00Z");
        for text in ["", "15", "01/03/2026", "999999999y"] {
            assert!(parse_time(text, now).is_err(), "{text}");
        }
    }

    #[test]
    fn a_prefix_may_be_spelled_either_way() {
        let matches = |wanted| is_key(wanted, "/registry/services/specs/shop/web-1", "services");
        assert!(
            ["/registry/services/", "/registry/services/specs/sh*", "svc/shop/", "services/shop/web-*"].map(matches)
                == [true; 4]
        );
        assert!(["/registry/services", "svc/web-*", "pods/shop/", "services/shop/web"].map(matches) == [false; 4]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_printed_time_is_read_back(second in 0..4_000_000_000i64, noise in r"[0-9TZ:+ smhy-]{0,24}") {
            let time = Timestamp::from_second(second).unwrap();
            prop_assert_eq!(parse_time(&crate::cli::render::format::time(time), time), Ok(time));
            _ = parse_time(&noise, time);
        }
    }
}
