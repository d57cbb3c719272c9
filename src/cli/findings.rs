//! `levee findings`.

use clap::builder::PossibleValue;
use jiff::Timestamp;
use ratatui::text::Line;

use super::render::format::{self, counted};
use super::render::{Document, alarm, blind_spots, bold, caveats, dim, no_findings, plain, safe};
use super::{client, kubectl};
use crate::cli::error::Failure;
use crate::model::{DailyCost, Finding, FindingList, Severity};

const EXAMPLES: &str = "\
Examples:
  levee findings                     What is wrong now, who does it, and what to do
  levee findings --all               The same for findings that have closed
  levee findings --fail-on warning   For a script: exits with 1 unless all is clear
  levee findings -n shop -o json | jq -r '.findings[].rule // empty'   The suggested rules";

/// Without `--all`, this many closed findings get a line each.
const MAX_RECENT: usize = 10;

/// Say what is wrong and what to do about it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Show every closed finding in full
    #[arg(long)]
    all: bool,
    /// Only findings about this namespace
    #[arg(long, short, value_parser = kubectl::parse_namespace)]
    namespace: Option<String>,
    /// Exit with 1 if a finding of this severity or a graver one is open, or if levee has a blind spot
    #[arg(long, value_name = "SEVERITY", ignore_case = true)]
    fail_on: Option<Severity>,
    #[command(flatten)]
    flags: client::Flags,
}

impl clap::ValueEnum for Severity {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Info, Self::Warning, Self::Critical]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }))
    }
}

pub(crate) fn run(Args { all, namespace, fail_on, flags }: Args) -> Result<(), Failure> {
    let reply = flags.reply("findings", |finding| {
        let own = [&finding["namespace"], &finding["evidence"]["main_namespace"]];
        namespace.as_ref().is_none_or(|name| own.into_iter().any(|own| own == name))
    })?;
    let printed = flags.print(&reply, |page, reply| {
        if let Some(name) = &namespace {
            let note = format!("Only namespace {name}: findings about etcd or many namespaces are left out too.");
            page.paragraph(0, dim(note));
        }
        write(page, reply, all);
    });
    // The verdict comes first, so that a closed pipe cannot hide it.
    fail_on.map_or(Ok(()), |least| verdict(&reply.1, least)).and(printed)
}

fn verdict(reply: &FindingList, least: Severity) -> Result<(), Failure> {
    let grave = reply.findings.iter().filter(|finding| finding.severity >= least).count() as u64;
    Err(Failure::Failed(match reply.status.blind.first() {
        _ if grave > 0 => format!("{} of severity {least} or above", counted(grave, "open finding")),
        Some(spot) => safe(&format!("no all-clear: {}", spot.reason)),
        None if reply.status.database.is_none() => "no all-clear: etcd has not answered levee's own reads yet".into(),
        None => return Ok(()),
    }))
}

pub(super) fn write(page: &mut Document, reply: &FindingList, all: bool) {
    let now = reply.status.time;
    blind_spots(page, &reply.status);
    if reply.findings.is_empty() {
        let (none, watched) = (no_findings(&reply.status), format::between(reply.status.started, now));
        page.line(plain(format!("{none} levee has been watching for {watched}; `levee top` shows the traffic.")));
    } else {
        page.line(bold(counted(reply.findings.len() as u64, "open finding")));
    }
    reply.findings.iter().for_each(|finding| in_full(page, finding, now));

    if !reply.silenced.is_empty() {
        page.heading("Silenced, and still going on");
    }
    reply.silenced.iter().for_each(|finding| in_brief(page, finding, now));
    if !reply.recent.is_empty() {
        page.heading("Earlier");
    }
    for finding in reply.recent.iter().take(if all { usize::MAX } else { MAX_RECENT }) {
        // What was found in history is all that `levee watch --history` has to tell.
        if all || finding.since.is_none() { in_full(page, finding, now) } else { in_brief(page, finding, now) }
    }
    if !all && reply.recent.len() > MAX_RECENT {
        page.line(dim(format!("and {} more: levee findings --all", reply.recent.len() - MAX_RECENT)));
    }
    caveats(page, &reply.status);
    let mut unavailable = reply.status.unavailable.iter().collect::<Vec<_>>();
    unavailable.sort_by_key(|one| &one.reason);
    for same in unavailable.chunk_by(|a, b| a.reason == b.reason) {
        let kinds = same.iter().map(|one| one.kind.as_str()).collect::<Vec<_>>().join(", ");
        page.gap();
        page.paragraph(0, dim(format!("Cannot find {kinds}: {}", same[0].reason)));
    }
}

/// The key, or else the resource and namespace.
pub(super) fn subject(finding: &Finding) -> String {
    match (&finding.key, &finding.namespace) {
        (Some(key), _) => key.clone(),
        (None, Some(namespace)) => format!("{} in {namespace}", finding.resource),
        (None, None) => finding.resource.clone(),
    }
}

fn title(finding: &Finding, now: Timestamp) -> Line<'static> {
    let ago = |time| format::between(time, now);
    let when = match (finding.since, finding.until, finding.unconfirmed_since) {
        (None, ..) => "in replayed history".into(),
        (_, Some(until), _) if finding.silenced => format!("silenced {} ago", ago(until)),
        (Some(since), ..) if finding.silenced => format!("silenced, for {}", ago(since)),
        (Some(since), None, None) if finding.held_back => format!("open for {}, held back", ago(since)),
        (Some(since), None, None) => format!("open for {}", ago(since)),
        (Some(since), None, Some(seen)) => {
            format!("open for {}; unconfirmed for {}, as levee was blind", ago(since), ago(seen))
        }
        (_, Some(until), Some(_)) => format!("last seen {} ago, before levee was blind; over now", ago(until)),
        (Some(since), Some(until), None) => {
            format!("ended {} ago, after {}", ago(until), format::between(since, until))
        }
    };
    let is_open = finding.since.is_some() && finding.until.is_none() && !finding.silenced;
    let kind = if is_open && finding.severity > Severity::Info { alarm(&finding.kind) } else { bold(&finding.kind) };
    Line::from(vec![kind, plain("  "), bold(subject(finding)), dim(format!("  {}, {when}", finding.severity))])
}

pub(super) fn in_brief(page: &mut Document, finding: &Finding, now: Timestamp) {
    page.line(title(finding, now));
    page.paragraph(2, plain(&finding.summary));
}

pub(super) fn in_full(page: &mut Document, finding: &Finding, now: Timestamp) {
    page.gap();
    in_brief(page, finding, now);
    page.items("id", Some(&finding.id).filter(|id| !id.is_empty()));
    page.items("cost", finding.cost.map(cost));
    if finding.local {
        page.items("seen by", ["this levee only: it rests on calls that passed through it"]);
    }
    page.items("fields", &finding.fields);
    let reads = matches!(finding.kind.as_str(), "miss_storm" | "list_storm");
    page.items(if reads { "readers" } else { "writers" }, &finding.writers);
    page.items("ranges", finding.ranges.iter().map(|range| format!("{} {}", range.name, range.range)));
    let rule = finding.rule.as_deref().unwrap_or_default();
    // A step's command gets a line of its own and is never wrapped, so that it can be copied.
    let has_steps = finding.kind.starts_with("etcd_") && finding.todo.starts_with("(1)");
    for (index, part) in finding.todo.split(|c| c == '`' && has_steps).enumerate() {
        match part.trim_start_matches('.').trim() {
            "" => {}
            _ if index % 2 == 1 => page.items("", [format!("    {part}")]),
            prose => page.item(if index == 0 { "to do" } else { "" }, prose),
        }
    }
    if !rule.is_empty() {
        page.gap();
        // No label beside it, so that it can be copied as it stands.
        page.items("", rule.lines());
    }
    if finding.remedy.as_ref().is_some_and(|rule| !rule.include_protected)
        && finding.until.is_none()
        && finding.since.is_some()
        && !finding.held_back
    {
        page.items("or now", [format!("levee brake {}", finding.id)]);
    }
}

fn cost(DailyCost { writes_per_day, history_bytes_per_day, objects_per_day }: DailyCost) -> String {
    let left = match objects_per_day {
        0 => format!("{} of history", format::bytes(history_bytes_per_day)),
        objects => counted(objects, "more object"),
    };
    format!("{} and {left} a day", counted(writes_per_day, "write"))
}
