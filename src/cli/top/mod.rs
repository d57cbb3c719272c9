//! `levee top`.

mod listing;
mod live;
mod screen;

use std::io::{self, IsTerminal};

use serde_json::Value;

use self::listing::Selection;
use super::client::{self, Ask};
use super::render::{Output, print_json};
use crate::cli::error::Failure;
use crate::model::MAX_ROWS;

const EXAMPLES: &str = "\
In a terminal the view is live:
  Up, Down, Enter   choose a row and open it        Esc   go back
  w b s c l r m     sort (or Left, Right)           g     change what a row stands for
  f                 findings                        Space pause          q   quit

Examples:
  levee top
  levee top --by bytes --group resource
  levee top --group writer
  levee top --by misses --once
  levee top -n shop -o json | jq -r '.keys[].key'";

/// Show the busiest keys, namespaces, resources or writers: live in a terminal, a table in a pipe
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    selection: Selection,
    /// How many rows [default: 20, or 200 in the live view]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_ROWS as i64))]
    limit: Option<u16>,
    /// Print one table and exit, even in a terminal
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    flags: client::Flags,
}

pub(crate) fn run(Args { selection, limit, once, flags }: Args) -> Result<(), Failure> {
    selection.check()?;
    let mut client = flags.client();
    if flags.json {
        return Ok(print_json(&client.get::<Value>(&selection.path(limit.unwrap_or(20)))?)?);
    }
    let terminal = io::stdout().is_terminal() && io::stdin().is_terminal();
    if terminal && !once && std::env::var_os("TERM").is_none_or(|term| term != "dumb") {
        return live::run(client, selection, limit.unwrap_or(200));
    }
    let listing = selection.fetch(&mut client, limit.unwrap_or(20), &listing::RATES)?;
    Ok(Output::print(|page| listing.write(page))?)
}

#[cfg(test)]
mod tests;
