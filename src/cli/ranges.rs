//! `levee ranges`.

use jiff::Timestamp;

use super::client::{self, Ask};
use super::findings;
use super::render::format::{self, count};
use super::render::{Document, Table, blind_spots, bold, caveats, dim, plain};
use crate::cli::error::Failure;
use crate::model::{FindingList, RangeAction, RangeList, RangeSource, RangeView};

const EXAMPLES: &str = "\
Examples:
  levee ranges                       How full each range is, and what changed last
  levee ranges --changes 20
  levee ranges --json | jq '.ranges[] | {name, used, capacity}'";

/// Show how full the Service IP and node port ranges are, and what changed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// How many recent changes to list for each range
    #[arg(long, default_value_t = 5, value_name = "N")]
    changes: usize,
    #[command(flatten)]
    flags: client::Flags,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let found = if args.flags.json { None } else { Some(args.flags.client().get("findings")?) };
    args.flags.show("ranges", |page, reply| write(page, reply, found.as_ref(), args.changes))
}

pub(super) fn write(page: &mut Document, reply: &RangeList, found: Option<&FindingList>, changes: usize) {
    blind_spots(page, &reply.status);
    if reply.ranges.is_empty() && !reply.status.blind.is_empty() {
        page.line(plain("No ranges are known, which may be for the reason above."));
    } else if reply.ranges.is_empty() {
        let why = "No ranges. levee has found no bitmap or ServiceCIDR in this etcd. \
            If the apiserver has its own --etcd-prefix, add that to `prefixes` in levee's configuration.";
        page.paragraph(0, plain(why));
    }
    for range in &reply.ranges {
        page.gap();
        page.line(vec![bold(&range.name), plain(format!("  {}", range.range)), dim(format!("  {}", range.key))]);
        describe(page, range, reply.status.time, changes);
    }
    for finding in found.iter().flat_map(|found| &found.findings).filter(|finding| !finding.ranges.is_empty()) {
        findings::in_full(page, finding, reply.status.time);
    }
    caveats(page, &reply.status);
}

pub(super) fn describe(page: &mut Document, range: &RangeView, now: Timestamp, changes: usize) {
    let share = format::percent(range.used, range.capacity);
    let forecast = range.full_in_seconds.map(|seconds| {
        format!("; full in about {} at this rate", format::duration(seconds.try_into().unwrap_or(i64::MAX)))
    });
    let (used, capacity) = (count(range.used), count(range.capacity));
    page.item("used", format!("{used} of {capacity} {} ({share}){}", range.unit, forecast.unwrap_or_default()));
    page.item("kept as", storage(range));
    if let Some(outer) = &range.within {
        page.item("within", format!("{outer}, which counts the same addresses"));
    }
    if let Some(leaked) = range.leaked.filter(|&leaked| leaked > 0) {
        page.item("leaked", format!("{} that no Service holds", count(leaked)));
    }
    if range.allocations > 0 || range.releases > 0 {
        let (taken, released) = (count(range.allocations), count(range.releases));
        page.item("changes", format!("{taken} taken and {released} given back since levee started"));
    }
    if changes == 0 || range.recent.is_empty() {
        return;
    }
    let mut table = Table::new(&[">AGO", ">REVISION", "CHANGE", "", "SERVICE"]);
    for change in range.recent.iter().take(changes) {
        let action = if change.action == RangeAction::Allocated { "took" } else { "gave back" };
        let owner =
            change.owner.as_ref().map_or_else(|| dim(if range.owners_known { "none" } else { "unknown" }), plain);
        let when = [format::between(change.time, now), change.revision.to_string()].map(plain);
        table.row(when.into_iter().chain([plain(action), bold(&change.item), owner]));
    }
    page.lines.extend(table.lines(12));
}

fn storage(range: &RangeView) -> String {
    if range.source == RangeSource::IpAddresses {
        return "IPAddress objects".into();
    }
    let size = range.value_bytes.map(|bytes| format!(" of {}", format::bytes(bytes))).unwrap_or_default();
    match range.bytes_per_changed_bit {
        _ if range.stale => format!("a stale bitmap{size}: IPAddress objects have replaced it"),
        Some(bytes) => format!("a bitmap{size}; {} written for each changed bit", format::bytes(bytes)),
        None => format!("a bitmap{size}"),
    }
}
