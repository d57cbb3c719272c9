//! `levee explain`.

use jiff::Timestamp;

use super::kubectl::ObjectName;
use super::render::format::{self, count, counted, rate};
use super::render::{Document, Table, blind_spots, bold, caveats, dim, no_findings, plain};
use super::{client, findings, ranges};
use crate::cli::error::Failure;
use crate::kube::fields::ChangeKind;
use crate::model::{Change, Explanation, HISTORY_STEP_SECONDS, HISTORY_STEPS, KeyActivity, UNKNOWN};

const EXAMPLES: &str = "\
Examples:
  levee explain configmaps/default/foo
  levee explain configmap foo -n shop
  levee explain node/10.0.0.11
  levee explain /registry/ranges/serviceips
  levee explain cm/default/foo -o json | jq .changes";

pub(super) const DEFAULT_CHANGES: usize = 8;
const MAX_FIELDS: usize = 6;

/// Say what a key is, how fast it changes, what changes, and who does it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("target", |arg| arg.required(true).value_name("KEY")))]
pub(crate) struct Args {
    #[command(flatten)]
    object: ObjectName,
    /// How many recent changes to list
    #[arg(long, default_value_t = DEFAULT_CHANGES, value_name = "N")]
    changes: usize,
    #[command(flatten)]
    flags: client::Flags,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let key = args.object.spelled(&mut args.flags.client())?.unwrap_or_default();
    args.flags.show(&client::path("key", [("key", key.as_str())]), |page, reply| write(page, reply, args.changes))
}

pub(super) fn write(page: &mut Document, key: &Explanation, changes: usize) {
    let now = key.status.time;
    blind_spots(page, &key.status);
    page.line(bold(&key.key));
    page.paragraph(2, plain(&key.about));
    page.gap();
    match &key.activity {
        Some(activity) => {
            traffic(page, activity);
            if key.ranges.is_empty() {
                causes(page, activity);
            }
        }
        None if key.ranges.is_empty() => {
            let why = "levee has no figures for this key. It keeps them for the busiest keys, \
                so this one is quieter than those, or does not exist.";
            page.paragraph(2, plain(why));
            page.items("similar", &key.similar);
        }
        None => {}
    }
    for range in &key.ranges {
        page.gap();
        page.item("range", &range.range);
        ranges::describe(page, range, now, changes);
    }

    key.findings.iter().for_each(|finding| findings::in_full(page, finding, now));
    if key.tracked && key.findings.is_empty() {
        page.gap();
        page.line(plain(if key.status.blind.is_empty() {
            "No finding is open for this key."
        } else {
            no_findings(&key.status)
        }));
    }
    for finding in key.silenced.iter().chain(key.recent.iter().take(3).map(|finding| &**finding)) {
        page.gap();
        findings::in_brief(page, finding, now);
    }
    if let Some(activity) = key.activity.as_ref().filter(|_| key.ranges.is_empty()) {
        recent_changes(page, activity.changes.iter().take(changes).map(|change| &**change), now);
    }
    page.heading("To look further");
    key.commands.iter().for_each(|command| page.line(plain(format!("  {command}"))));
    caveats(page, &key.status);
}

fn traffic(page: &mut Document, activity: &KeyActivity) {
    let rates = activity.rates;
    let (now, volume) = (rate(rates.writes_per_second), format::bytes(rates.bytes_per_second as u64));
    let followed = if activity.followed { ", other apiservers' too" } else { "" };
    match activity.writes {
        0 => page.item("writes", "none seen"),
        seen => page.item("writes", format!("{now} a second, {volume}/s; {} seen{followed}", count(seen))),
    }
    let peak = activity.history.iter().copied().fold(0.0, f32::max);
    if peak > 0.0 && activity.history.len() > 1 {
        let span = format::duration(activity.history.len() as i64 * i64::from(HISTORY_STEP_SECONDS));
        let bars = format::sparkline(&activity.history, HISTORY_STEPS);
        page.item("history", format!("{bars} over {span}, at most {} a second", rate(peak.into())));
    }
    if activity.value_bytes > 0 {
        let encoding = activity.encoding.as_ref().filter(|name| *name != UNKNOWN).map(|name| format!(", {name}"));
        page.item("size", format::bytes(activity.value_bytes) + &encoding.unwrap_or_default());
    }
    for (label, per_second, meaning) in [
        ("conflicts", rates.conflicts_per_second, " lose a race with another write"),
        ("limited", rates.limited_per_second, " go over a rule's limit"),
        ("reads", rates.reads_per_second, ""),
        ("misses", rates.misses_per_second, " find that the key does not exist"),
    ] {
        if per_second > 0.0 {
            page.item(label, format!("{} a second{meaning}", rate(per_second)));
        }
    }
}

fn causes(page: &mut Document, activity: &KeyActivity) {
    let compared = counted(activity.changes.len() as u64, "recent write");
    let fields = activity.fields.iter().take(MAX_FIELDS);
    page.items("changes", fields.map(|field| format!("{}  (in {} of {compared})", field.name, field.count)));
    if activity.fields.is_empty() && activity.writes > 0 {
        let why = activity.changes.iter().find_map(|change| change.note.as_ref());
        page.item("changes", why.map_or(UNKNOWN.into(), |why| format!("{UNKNOWN}: {why}")));
    }
    page.items("writers", &activity.writers);
    if activity.writers.is_empty() && activity.writes > 0 {
        page.item("writers", "unknown; with --apiserver-audit-log, levee can name the users");
    }
}

fn recent_changes<'a>(page: &mut Document, changes: impl ExactSizeIterator<Item = &'a Change>, now: Timestamp) {
    if changes.len() == 0 {
        return;
    }
    let mut table = Table::new(&[">AGO", ">REVISION", ">SIZE", "WRITER", "CHANGE"]);
    for change in changes {
        let fields: Vec<_> =
            change.fields.iter().map(|field| format!("{} {}", verb(field.change), field.path)).collect();
        let what = match &change.note {
            _ if !fields.is_empty() => plain(format::some_of(&fields, (fields.len() + change.more_fields) as u64, 2)),
            Some(note) => dim(format!("{}: {note}", change.operation)),
            None => plain(change.operation.to_string()),
        };
        table.row([
            change.time.map_or_else(|| dim("replayed"), |time| plain(format::between(time, now))),
            plain(change.revision.to_string()),
            plain(format::bytes(change.value_bytes)),
            change.writer.as_ref().map_or_else(|| dim(UNKNOWN), plain),
            what,
        ]);
    }
    page.heading("Recent changes");
    page.lines.extend(table.lines(2));
}

fn verb(kind: ChangeKind) -> &'static str {
    match kind {
        ChangeKind::Added => "added",
        ChangeKind::Removed => "removed",
        ChangeKind::Changed => "changed",
        ChangeKind::Reordered => "reordered",
    }
}
