//! The state of a levee that is running.

use super::check::CheckStatus::{Failed, Unknown, Warning};
use super::check::{Check, Topic};
use crate::cli::client::{self, Ask, Client};
use crate::cli::render::format::{between, counted};
use crate::config::Config;
use crate::config::address::Address;
use crate::kube::key::shell_word;
use crate::model::{BrakePlan, Finding, FindingList, Overview, Severity, Source};

pub(super) struct RunningLevee {
    address: String,
    version: String,
    found: FindingList,
    /// Says which etcd it uses.
    plan: Option<BrakePlan>,
}

pub(super) type LeveeReply = Result<RunningLevee, client::Error>;

pub(super) fn ask(admin: Option<Address>) -> impl FnOnce() -> LeveeReply {
    move || {
        let mut levee = Client::new(admin);
        let version = levee.get::<Overview>("status")?.version;
        Ok(RunningLevee {
            version,
            found: levee.get("findings")?,
            plan: levee.get("brake").ok(),
            address: levee.address(),
        })
    }
}

impl RunningLevee {
    fn other_etcd(&self, config: &Config) -> Option<&BrakePlan> {
        self.plan.as_ref().filter(|plan| config.etcd.iter().all(|member| !plan.etcd.contains(&member.to_string())))
    }
}

pub(super) fn stopped_compaction<'a>(reply: Option<&'a LeveeReply>, config: &Config) -> Option<&'a Finding> {
    let levee = reply?.as_ref().ok().filter(|levee| levee.other_etcd(config).is_none())?;
    levee.found.findings.iter().find(|finding| finding.kind == "compaction_stopped")
}

/// `None` if it did not answer in time.
pub(super) fn checks(reply: Option<LeveeReply>, config: &Config) -> Vec<Check> {
    let topic = Topic("levee", "The running levee");
    let levee = match reply {
        Some(Ok(levee)) => levee,
        None => {
            return vec![topic.says(
                Failed,
                "Its admin port gave no answer in time.",
                "Read its log, and restart it if it stays so.",
            )];
        }
        Some(Err(error)) => {
            let (status, cure) = match error {
                client::Error::Unreachable { .. } => {
                    (Warning, "Start `levee serve` or `levee watch`, or give its --admin.")
                }
                client::Error::Private { .. } => (Unknown, "Use sudo, or run this in levee's pod."),
                _ => (Failed, "Give --admin the address of levee's admin port, which no other program may hold."),
            };
            return vec![topic.says(status, format!("Its state is not known: {error}."), cure)];
        }
    };
    let RunningLevee { address, version, found: FindingList { status, findings, .. }, .. } = &levee;
    let command = if status.source == Source::Proxy { "serve" } else { "watch" };
    let runs = format!("`levee {command}` {version} has run at {address} for {}", between(status.started, status.time));
    let mut checks = Vec::from_iter(levee.other_etcd(config).map(|plan| {
        let cure = format!("To check its etcd instead: `levee doctor {}`.", etcd_flags(plan));
        topic.says(Warning, format!("It uses {}, which was not checked.", plan.etcd.join(", ")), cure)
    }));
    checks.extend(status.blind.is_empty().then(|| topic.ok(format!("{runs}, and has no blind spot."))));
    for spot in &status.blind {
        let (status, cure) = match &*spot.part {
            "own_watch" => (Warning, "This ends with the storm, which `levee findings` names."),
            "config" | "rules" => (Failed, "Mend the file until `levee check FILE` accepts it."),
            "etcd" | "watch" => (Failed, "Mend etcd, or levee's way to it: its log has the cause."),
            "etcd_reads" | "etcd_size" => {
                (Failed, "Give it --etcd-credentials-file, with a user who has the root role.")
            }
            "etcd_quota" => (Failed, "Set etcd_quota_bytes in its configuration file."),
            _ => (Failed, "Its log has the cause. Remove that, and restart levee if it does not recover."),
        };
        checks.push(topic.says(status, format!("{runs}, and is degraded ({}): {}", spot.part, spot.reason), cure));
    }
    let grave = findings.iter().filter(|finding| finding.severity > Severity::Info).count() as u64;
    let summary = format!("It has {} above info.", counted(grave, "open finding"));
    checks.extend((grave > 0).then(|| topic.says(Warning, summary, "`levee findings` says what to do.")));
    checks
}

fn etcd_flags(plan: &BrakePlan) -> String {
    let files = [
        ("cafile", &plan.etcd_cafile),
        ("certfile", &plan.etcd_certfile),
        ("keyfile", &plan.etcd_keyfile),
        ("credentials-file", &plan.etcd_credentials_file),
    ];
    let flag = |(name, path): (&str, &Option<std::path::PathBuf>)| {
        Some(format!(" --etcd-{name}={}", shell_word(&path.as_ref()?.to_string_lossy())))
    };
    format!("--etcd={}{}", shell_word(&plan.etcd.join(",")), files.into_iter().filter_map(flag).collect::<String>())
}
