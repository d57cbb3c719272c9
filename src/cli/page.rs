//! `levee page`.

use std::io::{self, Write};

use super::client::{self, Ask};
use super::error::Failure;
use super::render::{print_json, safe};
use crate::admin::guard::PageLink;

/// Print a link to the page, for a browser on this machine
///
/// If the page is private, the link holds a secret that opens it until levee stops.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo levee page
  kubectl exec deploy/levee-watch -- levee page && kubectl port-forward deploy/levee-watch 23793")]
pub(crate) struct Args {
    #[command(flatten)]
    flags: client::Flags,
}

pub(crate) fn run(Args { flags }: Args) -> Result<(), Failure> {
    let mut levee = flags.client();
    let link: PageLink = levee.get("link")?;
    match &link.url {
        _ if flags.json => Ok(print_json(&serde_json::json!(link))?),
        Some(url) => Ok(writeln!(io::stdout(), "{}", safe(url))?),
        None => Err(Failure::Failed(format!(
            "this levee has no TCP admin port; forward its socket instead: ssh -L 23791:{} NODE",
            levee.address().trim_start_matches("unix://")
        ))),
    }
}
