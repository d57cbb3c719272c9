//! Which records `levee audit` looks at.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use strum::VariantArray;

use crate::audit::reader::AuditEntry;
use crate::cli::error::Failure;
use crate::kube::key::{DEFAULT_PREFIXES, KeyMap, Resource, from_printable, storage_path};
use crate::kube::names::{full_resource, names_key, names_resource};
use crate::model::{KeyRange, MinuteRow, Operation, Outcome};

#[derive(Clone, Copy, Default, clap::Args)]
pub(crate) struct TimeSpan {
    /// From this time on: `15m` (ago), `2026-03-01T03:00:00+01:00`, or `2026-03-01 03:00` (UTC)
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_time(text, Timestamp::now()))]
    pub(crate) since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_time(text, Timestamp::now()))]
    pub(crate) until: Option<Timestamp>,
}

#[derive(Default, clap::Args)]
pub(crate) struct Filter {
    #[command(flatten)]
    pub(crate) span: TimeSpan,
    /// An etcd key, a prefix that ends in `/` or `*`, or RESOURCE/[NAMESPACE/]NAME; may be repeated
    #[arg(long)]
    key: Vec<String>,
    /// Resources, as kubectl spells them
    #[arg(long, value_delimiter = ',')]
    resource: Vec<String>,
    /// Records about objects in these namespaces
    #[arg(long, short = 'n', value_delimiter = ',')]
    namespace: Vec<String>,
    /// A field manager, user, user agent or pod; may be repeated
    #[arg(long, alias = "user")]
    writer: Vec<String>,
    /// Writes of these sorts
    #[arg(long, value_delimiter = ',', value_parser = Operation::VARIANTS.iter().map(<&str>::from).collect::<Vec<_>>())]
    operation: Vec<String>,
    /// Commits that no levee carried, lease expiry aside. Needs every sidecar's log, at level `all`
    #[arg(long)]
    pub(crate) direct: bool,
    /// Writes that ended so
    #[arg(long, value_delimiter = ',', value_parser = Outcome::VARIANTS.iter().map(<&str>::from).collect::<Vec<_>>())]
    outcome: Vec<String>,
    /// Writes that a levee carried (proxy), or saw on a watch
    #[arg(long, value_parser = ["proxy", "watch"])]
    source: Option<String>,
    /// Records of these types
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    #[arg(value_parser = ["write", "summary", "minute", "removal", "finding", "brake", "rule", "config", "gap", "start", "stop"])]
    types: Vec<String>,
    /// Writes that took or gave back this address or port
    #[arg(long, value_delimiter = ',')]
    address: Vec<String>,
}

impl TimeSpan {
    pub(crate) fn check(&self) -> Result<(), Failure> {
        match self.since.zip(self.until) {
            Some((since, until)) if since >= until => {
                Err(Failure::Usage(format!("--since ({since:.0}) must be earlier than --until ({until:.0})")))
            }
            _ => Ok(()),
        }
    }

    /// A replayed record has no time, so any bound leaves it out.
    pub(crate) fn covers(&self, time: Option<Timestamp>) -> bool {
        self.since.is_none_or(|since| time >= Some(since))
            && self.until.is_none_or(|until| time.is_some_and(|time| time < until))
    }
}

impl Filter {
    pub(crate) fn during(span: TimeSpan, namespace: Option<String>) -> Self {
        Self { span, namespace: namespace.into_iter().collect(), ..Self::default() }
    }

    /// A record about no namespace, such as a gap, may matter in every one.
    pub(crate) fn is_of_another_namespace(&self, entry: &AuditEntry<'_>) -> bool {
        let Some(wanted) = self.namespace.first() else { return false };
        if matches!(&*entry.record_type, "write" | "summary" | "removal") {
            return !self.admits_subject(entry);
        }
        let of_brake = || KeyMap::default().parse(entry.target.as_ref()?.as_bytes()).namespace;
        namespace_of(entry).or_else(of_brake).is_some_and(|own| own != wanted)
    }

    pub(crate) fn admits(&self, entry: &AuditEntry<'_>) -> bool {
        let is_minute = entry.record_type == "minute";
        let operation = if entry.record_type == "removal" { "delete" } else { &entry.operation };
        self.span.covers(if is_minute { entry.since } else { entry.time })
            && any(&self.types, |wanted| wanted == entry.record_type)
            && self.source.as_ref().is_none_or(|wanted| *wanted == entry.source)
            && (entry.direct || !self.direct)
            && any(&self.outcome, |wanted| wanted == entry.outcome)
            && any(&self.operation, |wanted| wanted == operation)
            && any(&self.writer, |wanted| is_writer(wanted, entry))
            && any(&self.address, |wanted| entry.allocated.iter().chain(&entry.released).any(|one| one == wanted))
            && if is_minute {
                self.key.is_empty() && entry.rows.iter().any(|row| self.admits_row(row))
            } else {
                self.admits_subject(entry)
            }
    }

    pub(crate) fn admits_row(&self, row: &MinuteRow) -> bool {
        any(&self.resource, |wanted| names_resource(wanted, &row.resource))
            && any(&self.namespace, |wanted| *wanted == row.namespace)
    }

    fn admits_subject(&self, entry: &AuditEntry<'_>) -> bool {
        let Some(key) = entry.key.as_deref() else {
            return self.admits_one(None, &entry.resource, namespace_of(entry));
        };
        if let Some(end) = entry.range_end.as_deref() {
            return self.admits_range(&KeyRange::new(&from_printable(key), &from_printable(end)), &entry.resource);
        }
        match entry.last_key.as_deref() {
            Some(last) if entry.deleted > Some(entry.keys.len() as u64) => {
                let end = [from_printable(last), vec![0]].concat();
                self.admits_range(&KeyRange::new(&from_printable(key), &end), "")
            }
            Some(_) => entry.keys.iter().any(|key| self.admits_range(&KeyRange::new(&from_printable(key), b""), "")),
            None => self.admits_one(Some(key), &entry.resource, namespace_of(entry)),
        }
    }

    fn admits_one(&self, key: Option<&str>, resource: &str, namespace: Option<&str>) -> bool {
        any(&self.resource, |wanted| names_resource(wanted, resource))
            && any(&self.namespace, |wanted| Some(wanted) == namespace)
            && any(&self.key, |wanted| key.is_some_and(|key| is_key(wanted, key, resource)))
    }

    /// Whether `range` may hold a key that is wanted. `resource` is that of its first key, if that is known.
    fn admits_range(&self, range: &KeyRange, resource: &str) -> bool {
        let start = String::from_utf8_lossy(&range.start);
        // The log does not say which prefixes levee knew, so any head of the range's first key may be one.
        let heads = start.match_indices('/').take(3).map(|(at, _)| &start[..at]).chain([&*start]);
        let known = DEFAULT_PREFIXES.into_iter().any(|prefix| start.starts_with(&format!("{prefix}/")));
        let prefixes: Vec<_> = heads.filter(|head| !known && !head.is_empty()).chain(DEFAULT_PREFIXES).collect();
        let first = KeyMap::default().parse(&range.start);
        let seen = [resource.to_owned(), first.resource.to_string()];
        let holds = |wanted: &str| {
            let prefix = as_prefix(wanted);
            let lowest = from_printable(prefix.unwrap_or(wanted));
            range.contains(&lowest) || prefix.is_some() && range.start.starts_with(&lowest)
        };
        let holds_typed = |typed: &str, path: &str| {
            let stored = storage_path(Resource::named(&full_resource(typed, seen.iter().map(String::as_str))));
            prefixes.iter().any(|prefix| holds(&format!("{prefix}/{stored}/{path}")))
        };
        // Each resource has its own stretch of keys for a namespace, so a range that leaves its resource may hold any.
        let folder = format!("{}/{}", first.prefix, storage_path(first.resource));
        let is_wide = range.contains(format!("{folder}0").as_bytes())
            || first.resource == Resource::OTHER && range.contains(&[&range.start, &b"~"[..]].concat());
        any(&self.resource, |wanted| names_resource(wanted, resource) || holds_typed(wanted, ""))
            && any(&self.namespace, |wanted| is_wide || holds(&format!("{folder}/{wanted}/")))
            && any(&self.key, |wanted| {
                holds(wanted)
                    || wanted.split_once('/').is_some_and(|(typed, path)| !typed.is_empty() && holds_typed(typed, path))
            })
    }
}

pub(crate) fn namespace_of<'a>(entry: &'a AuditEntry<'_>) -> Option<&'a str> {
    entry.namespace.as_deref().or(entry.evidence.main_namespace.as_deref()).or_else(|| {
        let folder = format!("/{}/", storage_path(Resource::named(&entry.resource)));
        Some(entry.key.as_deref()?.split_once(&folder)?.1.split_once('/')?.0)
    })
}

/// A user agent is also named by its program, and a finding's `user (user agent)` by its user.
fn is_writer(wanted: &str, entry: &AuditEntry<'_>) -> bool {
    let names = [&entry.writer, &entry.user, &entry.user_agent, &entry.pod].into_iter().flatten().chain(&entry.writers);
    let mut rests = names.filter_map(|name| name.strip_prefix(wanted));
    rests.any(|rest| rest.is_empty() || rest.starts_with('/') || rest.starts_with(" ("))
}

/// A filter that was not given admits everything.
fn any(wanted: &[String], test: impl Fn(&str) -> bool) -> bool {
    wanted.is_empty() || wanted.iter().any(|wanted| test(wanted))
}

fn as_prefix(wanted: &str) -> Option<&str> {
    wanted.strip_suffix('*').or(wanted.ends_with('/').then_some(wanted))
}

fn is_key(wanted: &str, key: &str, resource: &str) -> bool {
    let Some(prefix) = as_prefix(wanted) else { return names_key(wanted, key, resource) };
    // `configmaps/default/web-*` is a prefix of the part of the key after its resource.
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
