//! What the members' answers mean together: one cluster, levee's rights, space and compaction.

use super::check::CheckStatus::{Failed, Unknown, Warning};
use super::check::{Check, Topic};
use super::member::NEEDS_ROOT;
use crate::cli::render::format::{bytes, counted, duration, percent};
use crate::config::Config;
use crate::etcd::probe::{HistoryAge, MemberProbe, ReadRights};
use crate::model::{EtcdStatus, Finding, NEARLY_FULL, Severity};

/// The threshold of the shipped alert.
const TOO_FULL: f64 = 0.8;
/// So few revisions do no harm, whether or not anything compacts them.
const FEW_REVISIONS: u64 = 1000;
/// kube-apiserver keeps ten minutes of history at most. Some clusters compact only hourly.
const OVERDUE_SECONDS: u64 = 20 * 60;
const STOPPED_SECONDS: u64 = 3 * 3600;
const DEFRAGMENT: &str = "`etcdctl defrag --cluster --command-timeout=5m`";

type NamedProbe = (String, MemberProbe);

/// `stopped` is a running levee's finding that compaction has stopped.
pub(super) fn checks(members: &[NamedProbe], config: &Config, stopped: Option<&Finding>) -> Vec<Check> {
    let topic = |check| Topic(check, "The cluster");
    let unknown = |check| match members {
        [] => topic(check).says(Unknown, "No member answers.", "Mend the members above."),
        _ => topic(check).says(Unknown, "No member tells levee its size.", NEEDS_ROOT),
    };
    let mut checks = Vec::from_iter((config.etcd.len() > 1).then(|| same_cluster(topic("cluster"), members, config)));
    checks.push(if members.is_empty() { unknown("rights") } else { rights(topic("rights"), members) });

    let known = || members.iter().filter_map(|(name, probe)| Some((name, probe, probe.figures.as_ref()?)));
    let quota = |etcd: &EtcdStatus| etcd.quota_bytes.or(config.etcd_quota_bytes.map(|size| size.0));
    // Each member has a quota of its own, and the first to reach it stops them all.
    let fullness = |etcd: &EtcdStatus| (quota(etcd).map(|quota| etcd.db_bytes * 1000 / quota.max(1)), etcd.db_bytes);
    let fullest = known().max_by_key(|(.., etcd)| fullness(etcd));
    checks.push(
        fullest.map_or_else(|| unknown("space"), |(name, _, etcd)| space(topic("space"), name, etcd, quota(etcd))),
    );
    let quotas = fullest.and_then(|(.., etcd)| etcd.quota_bytes).zip(config.etcd_quota_bytes);
    checks.extend(quotas.filter(|(real, given)| *real != given.0).map(|(real, given)| {
        let summary = format!("--etcd-quota-bytes is {}, but etcd's quota is {}.", bytes(given.0), bytes(real));
        topic("space").says(Warning, summary, "Leave out --etcd-quota-bytes: levee believes it over etcd.")
    }));

    let best = known().max_by_key(|(_, probe, etcd)| (probe.history_age.is_some(), etcd.compacted()));
    checks.push(match (stopped, best) {
        (Some(found), _) => {
            let status = if found.severity > Severity::Info { Failed } else { Warning };
            topic("compaction").says(
                status,
                format!("Compaction has stopped: {}.", found.summary.trim_end_matches('.')),
                &found.todo,
            )
        }
        (None, Some((_, probe, etcd))) => compaction(topic("compaction"), etcd, probe.history_age, quota(etcd)),
        (None, None) => unknown("compaction"),
    });
    checks
}

fn same_cluster(topic: Topic<'_>, members: &[NamedProbe], config: &Config) -> Check {
    let ids = members.iter().filter_map(|(name, probe)| Some((name, probe.figures.as_ref()?.id)));
    let ids: Vec<_> = ids.filter(|(_, id)| *id != 0).collect();
    if ids.iter().any(|(_, id)| *id != ids[0].1) {
        let each: Vec<_> = ids.iter().map(|(name, id)| format!("{name} is in {id:x}")).collect();
        let cure =
            "Give --etcd the members of one cluster only. A second etcd, as for Events, needs a levee of its own.";
        topic.says(Failed, format!("The members belong to different clusters: {}.", each.join(", ")), cure)
    } else if ids.len() < config.etcd.len() {
        let cure = if members.len() < config.etcd.len() { "Mend the members above." } else { NEEDS_ROOT };
        topic.says(Unknown, "Not every member says which cluster it is in.", cure)
    } else {
        topic.ok(format!("All {} members are in one cluster.", ids.len()))
    }
}

fn rights(topic: Topic<'_>, members: &[NamedProbe]) -> Check {
    let grant = "Give --etcd-credentials-file a user who may read every key, with the right password; or grant that \
        to the user named as levee's certificate is: `etcdctl role grant-permission ROLE read '' --from-key`.";
    match members.iter().find_map(|(_, probe)| Some((probe.rights.as_ref()?, probe.wants_password))) {
        None => topic.says(Unknown, "No member served a read in time.", "Mend the members above."),
        Some((ReadRights::Refused(why), _)) => {
            topic.says(Failed, format!("etcd's auth is on, and it does not let levee read: {why}."), grant)
        }
        Some((_, true)) => topic.says(
            Warning,
            "levee may read with its password, but etcd refuses a client that sends none, as kube-apiserver does.",
            "Before kube-apiserver uses this levee, give the user named as levee's certificate is the apiserver's rights.",
        ),
        Some((ReadRights::Prefix(prefix), _)) => {
            topic.says(Warning, format!("levee may read under {prefix}, but not every key, so it may miss writes and brakes."), grant)
        }
        Some((ReadRights::Everything, _)) => topic.ok("levee may read every key. Writing was not tried."),
    }
}

fn space(topic: Topic<'_>, member: &str, etcd: &EtcdStatus, quota: Option<u64>) -> Check {
    let size =
        format!("The database of {member} takes {}, with {} in use", bytes(etcd.db_bytes), bytes(etcd.db_bytes_in_use));
    let Some(quota) = quota else {
        let cure = "Set --etcd-quota-bytes to etcd's --quota-backend-bytes, which is 2GiB by default.";
        return topic.says(Unknown, format!("{size}, but etcd does not give its quota."), cure);
    };
    let summary = format!("{size}: {} of its quota of {}.", percent(etcd.db_bytes, quota), bytes(quota));
    let cure = match etcd.db_bytes_in_use <= etcd.db_bytes / 2 {
        true => format!("Most of it is free pages, so run {DEFRAGMENT}."),
        false => format!(
            "`levee usage` says what holds the space. Stop the writer, delete what is not needed, run `etcdctl compact \
             REVISION` with the latest revision (now {}), and then {DEFRAGMENT}. Or raise etcd's --quota-backend-bytes.",
            etcd.revision
        ),
    };
    match etcd.db_bytes as f64 / quota as f64 {
        ..NEARLY_FULL => topic.ok(summary),
        ..TOO_FULL => topic.says(Warning, summary, cure),
        _ => topic.says(Failed, summary, cure),
    }
}

fn compaction(topic: Topic<'_>, etcd: &EtcdStatus, age: Option<HistoryAge>, quota: Option<u64>) -> Check {
    let watch = "A levee that has run for 15 minutes finds `compaction_stopped` if nothing compacts.";
    let Some(compacted) = etcd.compacted() else {
        return topic.says(Unknown, "Neither etcd's metrics nor compact_rev_key say how far it is compacted.", watch);
    };
    let kept = (etcd.revision - compacted).max(0).unsigned_abs();
    let state = if compacted == 0 {
        "has never been compacted".into()
    } else {
        format!("is compacted up to revision {compacted}")
    };
    let span = age.map(|it| {
        format!(", which go back {} {}", if it.is_exact { "about" } else { "at least" }, duration(it.seconds as i64))
    });
    let summary = format!("etcd {state}, and keeps {}{}.", counted(kept, "revision"), span.unwrap_or_default());
    let cure = format!(
        "kube-apiserver compacts every five minutes: check its --etcd-compaction-interval, and its log for \"compact \
         failed\". To compact once: `etcdctl compact {}`.",
        etcd.revision
    );
    let is_large = quota.is_some_and(|quota| etcd.db_bytes_in_use >= quota / 4);
    let status = |is_certain: bool| if is_certain && is_large { Failed } else { Warning };
    match age {
        Some(HistoryAge { seconds: seconds @ OVERDUE_SECONDS.., .. }) => topic.says(
            status(seconds >= STOPPED_SECONDS),
            format!("Compaction has stopped, or is rare: {summary}"),
            cure,
        ),
        Some(HistoryAge { is_exact: true, .. }) => topic.ok(summary),
        _ if kept < FEW_REVISIONS => topic.ok(summary),
        None if compacted == 0 => topic.says(status(true), summary, cure),
        _ => topic.says(Unknown, format!("{summary} One look cannot tell whether compaction goes on."), watch),
    }
}
