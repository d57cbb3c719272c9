//! `levee completions`.

use std::io::{self, Write};

use crate::cli::error::Failure;

const EXAMPLES: &str = "\
Examples:
  source <(levee completions bash)
  levee completions zsh > \"${fpath[1]}/_levee\"
  levee completions fish > ~/.config/fish/completions/levee.fish";

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    shell: clap_complete::Shell,
}

pub(crate) fn run(args: Args, mut command: clap::Command) -> Result<(), Failure> {
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "levee", &mut script);
    Ok(io::stdout().lock().write_all(&script)?)
}
