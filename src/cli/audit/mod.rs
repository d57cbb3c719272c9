//! `levee audit`.

mod filter;
mod records;
mod report;
mod scan;
mod tally;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use self::filter::Filter;
use self::scan::Scan;
use self::tally::AuditTally;
use super::render::{Output, print_json};
use crate::cli::error::Failure;

const EXAMPLES: &str = "\
Examples:
  levee audit /var/log/levee/audit.log*             Summarise a log with its rotated files
  levee audit audit.log --since 15m --outcome refused
  levee audit audit.log --key configmaps/default/foo --records
  levee audit audit.log --address 10.96.0.10 --records   When an address was taken and given back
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
    /// Print JSON: the summary, or with --records one record a line
    #[arg(long)]
    json: bool,
    #[command(flatten, next_help_heading = "Filters")]
    filter: Filter,
}

pub(crate) fn run(mut args: Args) -> Result<(), Failure> {
    args.filter.check()?;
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
        scan.run(|entry, json, live| {
            if args.filter.admits(entry) {
                if args.json { output.json_line(json) } else { output.line(&records::line(entry)) }?;
                if live {
                    output.flush()?;
                }
            }
            Ok(())
        })?;
        output.flush()?;
        return scan.verdict();
    }

    let mut tally = AuditTally::default();
    scan.run(|entry, _, _| {
        if args.filter.admits(entry) {
            tally.add(entry);
        } else if entry.record_type == "gap" && args.filter.covers(entry.time) {
            // What was lost might have matched.
            tally.add_gap(entry);
        }
        Ok(())
    })?;
    if scan.records > 0 || scan.verdict().is_ok() {
        let summary = tally.summary(args.limit, scan.records, scan.bad_lines);
        if args.json { print_json(&summary) } else { Output::print(|page| report::write(page, &summary)) }?;
    }
    scan.verdict()
}
