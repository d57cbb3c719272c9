//! Gathers what a post-mortem tells, in bounded memory.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::audit::reader::AuditEntry;
use crate::cli::audit::filter::Filter;
use crate::cli::audit::records::describe;
use crate::cli::audit::scan::Scan;
use crate::cli::audit::series::{TimeStep, TrafficSeries};
use crate::cli::render::format::{self, counted};
use crate::model::{MinuteRow, Totals};

const MAX_EVENTS: usize = 300;
const MAX_TROUBLES: usize = 200;
const MAX_LISTED: usize = 30;
const MAX_NAMES: usize = 12;
const MAX_TEXT_BYTES: usize = 2000;

#[derive(Default, Serialize)]
pub(super) struct Story {
    pub(super) first: Option<Timestamp>,
    pub(super) last: Option<Timestamp>,
    pub(super) instances: Vec<String>,
    pub(super) timeline: Excerpt,
    pub(super) troubles: Vec<Trouble>,
    pub(super) troubles_not_listed: u64,
    /// Deletes of ranges, revocations, and the like.
    pub(super) removals: Excerpt,
    /// Commits that none of these levees carried.
    pub(super) direct: Excerpt,
    pub(super) busiest: Vec<MinuteRow>,
    pub(super) step_seconds: i64,
    pub(super) over_time: Vec<TimeStep>,
    pub(super) gaps: Excerpt,
    /// What the logs do not show, in sentences that quote nothing from them.
    pub(super) unknown: Vec<String>,
}

/// The first few of some records.
#[derive(Default, Serialize)]
pub(super) struct Excerpt {
    pub(super) listed: Vec<ListedRecord>,
    pub(super) not_listed: u64,
}

#[derive(Serialize)]
pub(super) struct ListedRecord {
    pub(super) time: Option<Timestamp>,
    pub(super) instance: Option<String>,
    pub(super) text: String,
}

/// A finding from when the first levee opened it until the last one closed it.
#[derive(Default, Serialize)]
pub(super) struct Trouble {
    pub(super) kind: String,
    pub(super) resource: String,
    pub(super) namespace: Option<String>,
    pub(super) key: Option<String>,
    pub(super) summary: String,
    pub(super) fields: Vec<String>,
    pub(super) writers: Vec<String>,
    pub(super) since: Option<Timestamp>,
    pub(super) until: Option<Timestamp>,
    /// Some levee saw it end.
    pub(super) has_ended: bool,
    /// Of the levee that saw most of it.
    pub(super) totals: Option<Totals>,
    #[serde(skip)]
    id: String,
    /// The instances in whose logs it is open.
    #[serde(skip)]
    open_in: BTreeSet<String>,
}

/// What a finding's record has besides an [`AuditEntry`].
#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct FindingFigures {
    id: String,
    totals: Option<Totals>,
}

pub(super) struct StoryBuilder {
    filter: Filter,
    story: Story,
    series: TrafficSeries,
    unknown_outcomes: u64,
    without_time: u64,
    has_users: bool,
}

impl Excerpt {
    fn add(&mut self, entry: &AuditEntry<'_>, max: usize) {
        if self.listed.len() < max {
            let instance = entry.instance.as_deref().map(cut);
            self.listed.push(ListedRecord { time: entry.time, instance, text: cut(&describe(entry)) });
        } else {
            self.not_listed += 1;
        }
    }
}

impl Trouble {
    fn update(&mut self, totals: Option<Totals>) {
        self.totals = self.totals.into_iter().chain(totals).max_by_key(|totals| totals.count);
    }
}

impl StoryBuilder {
    pub(super) fn new(filter: Filter) -> Self {
        let series = TrafficSeries::new(Duration::from_secs(60));
        Self { filter, story: Story::default(), series, unknown_outcomes: 0, without_time: 0, has_users: false }
    }

    /// `place` is the record's time, or else that of the record before it.
    pub(super) fn add(&mut self, entry: &AuditEntry<'_>, json: &str, place: Timestamp) {
        if self.filter.is_of_another_namespace(entry) {
            return;
        }
        // A trouble may begin before the span, and its totals may come after it.
        let is_news = entry.record_type == "finding" && self.add_finding(entry, json, place);
        for (id, totals) in &entry.open {
            if let Some(open) = self.story.troubles.iter_mut().rfind(|it| it.id == *id && !it.open_in.is_empty()) {
                open.update(Some(*totals));
            }
        }
        let time = if entry.record_type == "minute" { entry.since } else { Some(place) };
        if !self.filter.span.covers(time) {
            return;
        }
        let story = &mut self.story;
        story.first = story.first.into_iter().chain(entry.time).min();
        story.last = story.last.max(entry.time);
        self.series.add(entry, &self.filter);
        self.unknown_outcomes += u64::from(entry.record_type == "write" && entry.outcome == "unknown");
        self.without_time += u64::from(entry.record_type == "write" && (entry.time.is_none() || entry.late));
        self.has_users |= entry.user.is_some();
        match &*entry.record_type {
            _ if entry.direct => story.direct.add(entry, MAX_LISTED),
            "write" if entry.range_end.is_some() => story.removals.add(entry, MAX_LISTED),
            "removal" if entry.deleted != Some(0) => story.removals.add(entry, MAX_LISTED),
            "write" | "summary" | "minute" | "carried" | "removal" => {}
            "finding" if !is_news => {}
            "config" if entry.event.as_deref() == Some("loaded") => {}
            other => {
                story.timeline.add(entry, MAX_EVENTS);
                if other == "gap" {
                    story.gaps.add(entry, MAX_LISTED);
                }
            }
        }
    }

    /// True if it is the first to open a trouble, or the first to see it end.
    fn add_finding(&mut self, entry: &AuditEntry<'_>, json: &str, place: Timestamp) -> bool {
        let figures: FindingFigures = serde_json::from_str(json).unwrap_or_default();
        let (is_open, span) = (entry.state.as_deref() == Some("open"), self.filter.span);
        let new = Trouble {
            kind: cut(entry.kind.as_deref().unwrap_or_default()),
            resource: cut(&entry.resource),
            namespace: entry.namespace.as_deref().map(cut),
            key: entry.key.as_deref().map(cut),
            since: entry.since,
            id: cut(&figures.id),
            ..Trouble::default()
        };
        let start = figures.totals.map(|totals| totals.start).or(entry.since).unwrap_or(place);
        let troubles = &mut self.story.troubles;
        let known = troubles.iter().rposition(|it| {
            (&it.kind, &it.resource, &it.namespace, &it.key) == (&new.kind, &new.resource, &new.namespace, &new.key)
                && (!it.has_ended || entry.since <= it.until)
        });
        let index = match known {
            Some(index) => index,
            None if span.until.is_some_and(|until| start >= until) => return false,
            None => {
                troubles.retain(|it| !it.open_in.is_empty() || it.until.is_none() || it.until >= span.since);
                if troubles.len() >= MAX_TROUBLES {
                    self.story.troubles_not_listed += u64::from(is_open);
                    return true;
                }
                troubles.push(new);
                troubles.len() - 1
            }
        };
        let trouble = &mut troubles[index];
        for (names, more) in [(&mut trouble.fields, &entry.fields), (&mut trouble.writers, &entry.writers)] {
            for name in more.iter().map(|name| cut(name)) {
                if names.len() < MAX_NAMES && !names.contains(&name) {
                    names.push(name);
                }
            }
        }
        trouble.update(figures.totals);
        let instance = cut(entry.instance.as_deref().unwrap_or_default());
        let is_end = !is_open && !entry.interrupted && !entry.silenced;
        if is_end || !trouble.has_ended {
            trouble.summary = cut(entry.summary.as_deref().unwrap_or_default());
        }
        if !is_open {
            trouble.open_in.remove(&instance);
            trouble.until = trouble.until.max(entry.until.or(entry.time));
        } else if trouble.open_in.len() < MAX_LISTED {
            trouble.open_in.insert(instance);
        }
        let is_news = known.is_none() || !is_open && !trouble.has_ended;
        trouble.has_ended |= is_end;
        is_news
    }

    pub(super) fn finish(mut self, scan: &Scan) -> Story {
        let since = self.filter.span.since;
        let is_over = |it: &Trouble| it.has_ended || it.open_in.is_empty();
        self.story.troubles.retain(|it| !is_over(it) || it.until.is_none() || it.until >= since);
        self.series.widen_to(MAX_LISTED);
        let count = |number: u64, noun, rest| (number > 0).then(|| format!("{}: {rest}", counted(number, noun)));
        let instances: Vec<_> = scan.merge.instances().map(cut).collect();
        let begins = scan.first.filter(|first| since.is_some_and(|since| since < *first));
        let unattributed = "no levee here is known to have carried them, but one's log is silent on them.";
        let unknown = [
            begins.map(|first| format!("The logs begin only at {}.", format::time(first))),
            count(self.unknown_outcomes, "write", "etcd may or may not have stored them."),
            count(self.without_time, "write", "levee caught up on them later, so their times are not known."),
            count(scan.merge.unattributed, "commit", unattributed),
            count(scan.bad_lines, "line", "torn, or not audit records."),
            count(scan.unread_files, "file", "not read in full."),
            (!self.has_users).then(|| "No write's record names a user. That takes --apiserver-audit-log.".into()),
            instances.is_empty().then(|| {
                "The logs have no starts or stops, so a restart may have lost records without a trace.".into()
            }),
            Some(
                "If a levee's log is missing here, so are its reads and refusals, and its writes may seem direct."
                    .into(),
            ),
            Some("Below level all, ordinary writes are only counted, and direct ones are not listed.".into()),
        ];
        Story {
            instances,
            busiest: self.series.busiest(10),
            step_seconds: self.series.step_seconds,
            over_time: self.series.steps(),
            unknown: unknown.into_iter().flatten().collect(),
            ..self.story
        }
    }
}

fn cut(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into()
}
