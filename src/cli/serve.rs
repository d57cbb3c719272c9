//! `levee serve` and `levee watch`.

use super::error::Failure;
use crate::analysis::kind_names;
use crate::app;
use crate::config::flags::{ProxyFlags, SettingFlags};
use crate::config::loader::Loader;
use crate::model::Source;

/// Run the proxy: point kube-apiserver's --etcd-servers at it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  levee serve --etcd http://127.0.0.1:2379
  levee serve --config levee.toml --listen unix:///run/levee/etcd.sock --fail-open")]
pub(crate) struct Args {
    #[command(flatten)]
    proxy: ProxyFlags,
    #[command(flatten)]
    flags: SettingFlags,
}

/// Run the same analysis from an etcd watch, outside the data path
#[derive(clap::Args)]
#[command(after_help = "Examples:
  levee watch --etcd http://127.0.0.1:2379
  levee watch --history --audit-level all --audit-log incident.jsonl")]
pub(crate) struct WatchArgs {
    /// First replay the revisions that etcd still holds
    #[arg(long, env = "LEVEE_HISTORY", value_parser = clap::builder::BoolishValueParser::new())]
    history: bool,
    #[command(flatten)]
    flags: SettingFlags,
}

pub(crate) fn run(Args { proxy, mut flags }: Args) -> Result<(), Failure> {
    flags.proxy = proxy;
    Ok(app::run(Loader { flags, role: Source::Proxy, kinds: kind_names() }, false)?)
}

pub(crate) fn watch(WatchArgs { history, flags }: WatchArgs) -> Result<(), Failure> {
    Ok(app::run(Loader { flags, role: Source::Watch, kinds: kind_names() }, history)?)
}

impl From<app::Error> for Failure {
    fn from(error: app::Error) -> Self {
        match error {
            app::Error::Settings(why) => Self::Usage(why),
            app::Error::Start(why) => Self::Failed(why),
        }
    }
}
