//! The command line: a file a command.

mod audit;
mod brake;
mod check;
mod client;
mod completions;
mod decode;
mod diff;
mod doctor;
mod error;
mod explain;
mod findings;
pub(crate) mod kubeadm_patch;
mod kubectl;
mod limits;
mod page;
mod ranges;
mod render;
mod report;
mod serve;
mod top;
mod usage;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

pub(crate) use self::error::Failure;

/// A proxy between kube-apiserver and etcd that explains and calms write storms
#[derive(Parser)]
#[command(name = "levee", version, max_term_width = 110, args_override_self = true)]
pub(crate) enum Command {
    Serve(serve::Args),
    Watch(serve::WatchArgs),
    Top(top::Args),
    Findings(findings::Args),
    Ranges(ranges::Args),
    Explain(explain::Args),
    Brake(brake::Args),
    Release(brake::ReleaseArgs),
    Limits(limits::Args),
    Page(page::Args),
    Usage(usage::Args),
    Decode(decode::Args),
    Diff(diff::Args),
    Audit(audit::Args),
    Report(report::Args),
    Doctor(doctor::Args),
    Check(check::Args),
    KubeadmPatch(kubeadm_patch::Args),
    Completions(completions::Args),
}

pub fn main() -> ExitCode {
    let definition = || Command::command().mut_subcommands(kubectl::add_output_flag);
    let matches = definition().get_matches_from(kubectl::command_first(std::env::args_os().collect()));
    let result = match Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()) {
        Command::Serve(args) => serve::run(args),
        Command::Watch(args) => serve::watch(args),
        Command::Top(args) => top::run(args),
        Command::Findings(args) => findings::run(args),
        Command::Ranges(args) => ranges::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Brake(args) => brake::run(args),
        Command::Release(args) => brake::release(args),
        Command::Limits(args) => limits::run(args),
        Command::Page(args) => page::run(args),
        Command::Usage(args) => usage::run(args),
        Command::Decode(args) => decode::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Audit(args) => audit::run(args),
        Command::Report(args) => report::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Check(args) => check::run(args),
        Command::KubeadmPatch(args) => kubeadm_patch::run(args),
        Command::Completions(args) => completions::run(args, definition()),
    };
    result.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
