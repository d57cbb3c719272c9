//! `levee doctor`.

mod audit_log;
mod certificates;
mod check;
mod cluster;
mod member;
mod running;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};

use self::check::CheckStatus::{Failed, Unknown, Warning};
use self::check::{Check, Topic};
use super::error::Failure;
use super::render::format::counted;
use super::render::{Output, print_json};
use crate::analysis::kind_names;
use crate::config::Config;
use crate::config::flags::{ProxyFlags, SettingFlags};
use crate::config::loader::Loader;
use crate::etcd::Etcd;
use crate::etcd::members::Members;
use crate::etcd::probe::{DEADLINE, MemberProbe};
use crate::kube::key::printable;
use crate::limit::explain;
use crate::model::Source;
use crate::net::tls;

/// Check etcd, and levee's way to it, with the flags of `serve`; changes nothing
#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if a check fails. Warnings and unknowns do not count.

Examples:
  levee doctor --etcd http://127.0.0.1:2379
  levee doctor --config /etc/levee/levee.toml -o json | jq '.checks[] | select(.status != \"ok\")'")]
pub(crate) struct Args {
    #[command(flatten)]
    proxy: ProxyFlags,
    #[command(flatten)]
    flags: SettingFlags,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(Args { proxy, mut flags, json }: Args) -> Result<(), Failure> {
    flags.proxy = proxy;
    let loader = Loader { flags, role: Source::Watch, kinds: kind_names() };
    let config = loader.load(&loader.read()).map_err(|error| Failure::Usage(error.to_string()))?;
    let role = if loader.flags.proxy.listen.is_some() { Source::Proxy } else { super::check::role(&config) };
    config.validate(role).map_err(|error| Failure::Usage(error.to_string()))?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let checks = runtime.block_on(tokio::task::LocalSet::new().run_until(examine(Arc::new(config))));
    // A thread may still wait for a name server, a disk or a frozen levee.
    runtime.shutdown_background();

    let failed = checks.iter().filter(|check| check.status == Failed).count() as u64;
    let printed = match json {
        true => print_json(&json!({"ok": failed == 0, "checks": checks})),
        false => Output::print(|page| check::write(page, &checks)),
    };
    if failed > 0 { Err(Failure::Failed(format!("{} failed", counted(failed, "check")))) } else { Ok(printed?) }
}

async fn examine(config: Arc<Config>) -> Vec<Check> {
    let mut checks = settings(&config);
    let tls = tls::towards_etcd(&config).map(|tls| tls.map(Arc::new));
    checks.extend(certificates::of_files(&config, &tls));

    // Everything that can hang runs at once.
    let deadline = Instant::now() + DEADLINE + Duration::from_millis(500);
    let levee = spawn_blocking(running::ask(config.admin.clone()));
    let read_log = |path: &std::path::PathBuf| spawn_blocking(audit_log::sample(path.clone()));
    let logs: Vec<_> = config.apiserver_audit_log.iter().map(read_log).collect();
    let probes = config.etcd.iter().map(|endpoint| {
        let probe = || MemberProbe::of(endpoint.clone(), tls.clone().ok().flatten(), config.clone());
        (endpoint.to_string(), (tls.is_ok() || !endpoint.tls).then(|| tokio::task::spawn_local(probe())))
    });

    let mut answered = Vec::new();
    for (name, probe) in probes.collect::<Vec<_>>() {
        let probe = if let Some(probe) = probe { probe.await.ok() } else { None };
        let Some(probe) = probe else {
            checks.push(Topic("member", &name).says(Unknown, "It was not tried.", "Mend the files above."));
            continue;
        };
        checks.extend(member::checks(&name, &probe, &config));
        answered.extend(probe.unreached.is_none().then_some((name, probe)));
    }
    let levee = timeout_at(deadline, levee).await.ok().and_then(Result::ok);
    checks.extend(cluster::checks(&answered, &config, running::stopped_compaction(levee.as_ref(), &config)));
    for (path, log) in config.apiserver_audit_log.iter().zip(logs) {
        checks.push(audit_log::check(path, timeout_at(deadline, log).await.ok().and_then(Result::ok)));
    }
    checks.extend(config.apiserver_audit_log.is_empty().then(audit_log::not_given));
    checks.extend(running::checks(levee, &config));
    checks
}

fn settings(config: &Config) -> Vec<Check> {
    let (topic, keys) = (Topic("settings", "Settings and files"), config.key_map());
    let mut checks = vec![match config.validate(Source::Proxy) {
        Ok(()) => topic.ok("They are valid."),
        Err(unmet) => topic.says(
            Warning,
            format!("They suit `levee watch`, but `levee serve` would refuse them. {unmet}."),
            "For `levee serve`, add the flags of its listener, such as --listen unix:///run/levee/etcd.sock.",
        ),
    }];
    for rule in &config.limits.rule {
        let name = printable(rule.name.as_bytes());
        let warn =
            |why| topic.says(Warning, format!("Rule \"{name}\": {why}."), "`levee check FILE` explains each rule.");
        checks.extend(explain::warnings(rule, &keys).into_iter().map(warn));
    }
    let credentials =
        Etcd::new(Arc::new(Members::new(&[], None)), config.etcd_credentials_file.clone()).check_credentials();
    let cure = "Give a file that this user can read, with one line of user:password.";
    checks.extend(credentials.err().map(|why| topic.says(Failed, format!("{why}."), cure)));
    checks
}
