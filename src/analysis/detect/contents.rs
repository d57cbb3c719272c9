//! What etcd's database is made of, in words, and the steps that free it.

use serde::Serialize;

use super::blame::by;
use super::detection::Detection;
use super::open::Cause;
use super::words::{clause, objects};
use crate::analysis::space::Space;
use crate::kube::key::{Resource, shell_word};
use crate::kube::policy::{self, Protection};
use crate::model::{Holder, PageSplit, Severity, Size};

pub(super) const COMPACT: &str = r#"etcdctl compact --physical --command-timeout=5m $(etcdctl endpoint status -w fields | awk '/"Revision"/ {print $3; exit}')"#;

#[derive(Serialize)]
pub(super) struct DatabaseContents {
    pub(super) db_bytes: u64,
    pub(super) db_bytes_in_use: u64,
    pub(super) quota_bytes: Option<u64>,
    compacted_revision: Option<i64>,
    /// As the survey found them.
    pages: Option<PageSplit>,
    /// Of the larger of live data and history.
    holder: Option<Holder>,
}

impl DatabaseContents {
    pub(super) fn of(space: &Space) -> Self {
        let (etcd, survey) = (&space.etcd, space.survey());
        let holder = survey
            .and_then(|it| if it.pages.live >= it.pages.history { &it.most_live } else { &it.most_history }.clone());
        Self {
            db_bytes: etcd.db_bytes,
            db_bytes_in_use: etcd.db_bytes_in_use,
            quota_bytes: etcd.quota_bytes,
            compacted_revision: etcd.compacted(),
            pages: survey.map(|survey| survey.pages),
            holder: holder.filter(|_| etcd.db_bytes_in_use > etcd.db_bytes / 2),
        }
    }

    pub(super) fn detection(&self, severity: Severity) -> Detection {
        let Holder { resource, namespace, owner, writers, .. } =
            self.holder.clone().unwrap_or_else(|| Holder { resource: "other".into(), ..Holder::default() });
        Detection {
            resource,
            namespace,
            owner,
            writers,
            cause: Cause::Quota,
            severity: Some(severity),
            ..Detection::default()
        }
    }

    pub(super) fn is_mostly_free(&self) -> bool {
        self.db_bytes_in_use <= self.db_bytes / 2
    }

    /// A clause that says what holds the space.
    pub(super) fn describe(&self) -> String {
        let free = Size(self.db_bytes.saturating_sub(self.db_bytes_in_use));
        let Some(PageSplit { live, history, .. }) = self.pages.filter(|_| !self.is_mostly_free()) else {
            return format!("{} is in use and {free} is free pages", Size(self.db_bytes_in_use));
        };
        let since = self.db_bytes_in_use.saturating_sub(live + history);
        let since =
            (since > self.db_bytes / 20).then(|| format!("{} more has been written since the survey", Size(since)));
        let never = if self.compacted_revision == Some(0) { " that has never been compacted" } else { "" };
        let parts =
            format!("about {} is live data, {} is history{never} and {free} is free pages", Size(live), Size(history));
        let whose = self.holder.as_ref().map(|holder| {
            let what = match &holder.key {
                Some(key) => key.clone(),
                None => {
                    let count = if holder.objects == 1 { "one of the".into() } else { holder.objects.to_string() };
                    format!("{count} {}{}", objects(&holder.resource), clause(" in namespace ", &holder.namespace))
                }
            };
            let (part, owner) =
                (if live >= history { "live data" } else { "history" }, clause(", owned by ", &holder.owner));
            format!("{} of the {part} belongs to {what}{owner}{}", Size(holder.bytes), by("written", &holder.writers))
        });
        parts + &clause(", and ", &since) + &clause("; ", &whose)
    }

    /// What must be done before a defragmentation frees enough. Commands are in backticks.
    pub(super) fn steps_to_free_pages(&self) -> Vec<String> {
        let compact = format!("Compact, which drops all history: `{COMPACT}`.");
        let prefix = self
            .holder
            .as_ref()
            .filter(|holder| may_go_whole(holder))
            .and_then(|it| it.prefix.as_ref())
            .filter(|it| !it.contains(['\\', '`']));
        let delete = match (self.pages.map(|pages| pages.is_mostly_live()), prefix) {
            (Some(false), _) if self.holder.is_some() => "Stop the writer, if it is still at work.".into(),
            (Some(false), _) => "Find the writer of the history with levee usage --snapshot, and stop it.".into(),
            (Some(true), Some(prefix)) => format!(
                "Stop the writer, and delete the objects that are not needed. If kubectl is refused and all of them can \
                 go, save a snapshot and delete them in etcd, which skips finalizers: `etcdctl del --prefix {}`.",
                shell_word(prefix)
            ),
            (Some(true), None) => {
                "Stop the writer, and delete what is not needed: levee usage lists the largest.".into()
            }
            _ => "See what holds the space with levee usage. If it is live data, delete what is not needed.".into(),
        };
        vec![delete, compact]
    }
}

/// Whether the cluster itself could do without every one of these objects.
fn may_go_whole(holder: &Holder) -> bool {
    let resource = Resource::named(&holder.resource);
    let is_apart = match &holder.namespace {
        Some(name) => !name.starts_with("kube-") && !name.starts_with("openshift") && name != "default",
        None => resource.group.is_some_and(|group| !group.ends_with("k8s.io") && !group.ends_with("openshift.io")),
    };
    resource.is("events") || is_apart && policy::of(resource).0 == Protection::None
}

pub(super) fn defragment() -> String {
    "Defragment, which stalls each member in turn: `etcdctl defrag --cluster --command-timeout=5m`.".into()
}

pub(super) fn numbered(steps: &[String]) -> String {
    let number = |(index, step)| format!("({}) {step}", index + 1);
    steps.iter().enumerate().map(number).collect::<Vec<_>>().join(" ")
}
