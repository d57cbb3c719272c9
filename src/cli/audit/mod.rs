//! `levee audit`.

pub(super) mod filter;
mod progress;
pub(super) mod records;
pub(super) mod report;
pub(super) mod scan;
pub(super) mod series;
mod tally;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use self::filter::Filter;
use self::scan::Scan;
use self::series::TrafficSeries;
use self::tally::AuditTally;
use super::render::format::counted;
use super::render::{Output, print_json};
use crate::cli::error::Failure;

const EXAMPLES: &str = "\
Examples:
  levee audit /var/log/levee/audit.log*             Summarise a log with its rotated files
  levee audit audit.log --since 15m --outcome refused
  levee audit audit.log --key configmaps/default/foo --records
  levee audit audit.log --address 10.96.0.10 --records   When an address was taken and given back
  levee audit node-*/audit.log* --direct --records       Writes that went round the apiservers
  levee audit audit.log --namespace shop --every 5m      Counts over time
  levee audit audit.log --type finding --records --json | jq .summary";

/// Filter and summarise audit logs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Logs, plain or gzipped, in any order; `-` or none is standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print the matching records instead of a summary
    #[arg(long)]
    records: bool,
    /// How many keys, resources and findings the summary lists
    #[arg(long, default_value_t = 10, value_name = "N")]
    limit: usize,
    /// Add counts over time to the summary, in steps of this length, such as `1m`
    #[arg(long, value_name = "DURATION", value_parser = step, conflicts_with = "records")]
    every: Option<Duration>,
    /// Print JSON: the summary, or with --records one record a line
    #[arg(long)]
    json: bool,
    #[command(flatten, next_help_heading = "Filters")]
    filter: Filter,
}

pub(crate) fn run(mut args: Args) -> Result<(), Failure> {
    args.filter.span.check()?;
    if args.files.is_empty() {
        if io::stdin().is_terminal() {
            return Err(Failure::Usage("name an audit log, or pipe one in: levee audit audit.log*".into()));
        }
        args.files.push("-".into());
    }
    // A progress line would break into records printed to the same terminal.
    let mut scan = Scan::new(args.files, !(args.records && io::stdout().is_terminal()));
    if args.records {
        let mut output = Output::new();
        let live = scan.is_live() && !args.filter.direct;
        scan.run(live, |entry, json, _| {
            if args.filter.admits(entry) {
                if args.json { output.json_line(json) } else { output.line(&records::line(entry)) }?;
                if live {
                    output.flush()?;
                }
            }
            Ok(())
        })?;
        output.flush()?;
        warn_of_unattributed(&args.filter, &scan);
        return scan.result();
    }

    let mut tally = AuditTally::default();
    let mut series = TrafficSeries::new(args.every.unwrap_or(Duration::from_secs(60)));
    scan.run(false, |entry, _, _| {
        if args.filter.admits(entry) {
            tally.add(entry);
            series.add(entry, &args.filter);
        } else if entry.record_type == "gap" && args.filter.span.covers(entry.time) {
            // What was lost might have matched.
            tally.add_gap(entry);
        }
        Ok(())
    })?;
    if scan.records > 0 || scan.result().is_ok() {
        let mut summary = tally.summary(args.limit, scan.records, scan.bad_lines);
        summary.traffic = series.busiest(if series.has_minutes { args.limit } else { 0 });
        summary.over_time = args.every.map(|_| series.steps());
        warn_of_unattributed(&args.filter, &scan);
        if args.json { print_json(&summary) } else { Output::print(|page| report::write(page, &summary)) }?;
    }
    scan.result()
}

fn warn_of_unattributed(filter: &Filter, scan: &Scan) {
    if filter.direct && scan.merge.unattributed > 0 {
        let commits = counted(scan.merge.unattributed, "more commit");
        eprintln!("levee: {commits} may be direct, but some levee's log does not show whether it carried them");
    }
}

fn step(text: &str) -> Result<Duration, &'static str> {
    let step = humantime::parse_duration(text).ok().filter(|step| step.as_secs() > 0 && step.subsec_nanos() == 0);
    step.ok_or("expected whole seconds or more, such as 10s, 1m or 1h")
}
