//! `levee report`.

mod markdown;
mod story;

use std::io::{self, Write};
use std::path::PathBuf;

use self::story::StoryBuilder;
use super::audit::filter::{Filter, TimeSpan};
use super::audit::scan::Scan;
use super::render::print_json;
use crate::cli::error::Failure;

/// Write a post-mortem in Markdown from audit logs
#[derive(clap::Args)]
#[command(after_help = "Example:
  levee report node-*/audit.jsonl* --since '2026-03-01 02:00' --until '2026-03-01 05:00' >post-mortem.md")]
pub(crate) struct Args {
    /// The logs of every levee, plain or gzipped, in any order; `-` is standard input
    #[arg(value_name = "LOG", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    span: TimeSpan,
    /// Leave out what is about other namespaces
    #[arg(long, short, value_parser = super::kubectl::parse_namespace)]
    namespace: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    args.span.check()?;
    let mut builder = StoryBuilder::new(Filter::during(args.span, args.namespace));
    let mut scan = Scan::new(args.files, true);
    scan.run(false, |entry, json, time| {
        builder.add(entry, json, time);
        Ok(())
    })?;
    if scan.records > 0 || scan.result().is_ok() {
        let story = builder.finish(&scan);
        if args.json { print_json(&story) } else { io::stdout().write_all(markdown::write(&story).as_bytes()) }?;
    }
    scan.result()
}
