//! What a member says of itself: in its Status or, where it denies levee that, in its metrics.

use std::time::Duration;

use etcd_client::StatusResponse;
use http_body_util::{BodyExt, Full, Limited};
use strum::VariantArray;

use super::members::{self, Member, Protocol};
use super::roster::{EtcdVersion, MemberState};
use crate::model::{Alarm, EtcdStatus};

const METRICS_TIMEOUT: Duration = Duration::from_secs(2);
const DEFAULT_QUOTA: u64 = 2 << 30;

pub(super) struct MemberStatus {
    pub(super) state: MemberState,
    pub(super) version: Option<EtcdVersion>,
    pub(super) figures: Option<EtcdStatus>,
}

impl MemberStatus {
    pub(super) const UNKNOWN: Self = Self { state: MemberState::Unknown, version: None, figures: None };

    pub(super) fn from_reply(status: &StatusResponse) -> Self {
        let version = EtcdVersion::parse(status.version());
        let figures = EtcdStatus {
            id: status.header().map_or(0, |header| header.cluster_id()),
            revision: status.header().map_or(0, |header| header.revision()),
            idle_entries: status.header().map(|header| status.raft_applied_index() as i64 - header.revision()),
            db_bytes: status.db_size().try_into().unwrap_or(0),
            db_bytes_in_use: status.raft_used_db_size().try_into().unwrap_or(0),
            troubled: !status.errors().is_empty(),
            alarms: alarms_in(&status.errors().concat()),
            quota_bytes: quota_in_status(status.db_size_quota(), version),
            ..EtcdStatus::default()
        };
        let state = state(status.is_learner(), status.leader() != 0);
        Self { state, version, figures: Some(figures) }
    }

    pub(super) async fn from_metrics(member: &Member) -> Option<Self> {
        let text = get(member, "/metrics").await?;
        let has_leader = sample(&text, "etcd_server_has_leader ")? == 1;
        // No metric shows an alarm.
        let alarms = alarms_in(&get(member, "/health?serializable=true").await.unwrap_or_default());
        let figures = EtcdStatus {
            revision: sample(&text, "etcd_debugging_mvcc_current_revision ").unwrap_or(0) as i64,
            db_bytes: sample(&text, "etcd_mvcc_db_total_size_in_bytes ")?,
            db_bytes_in_use: sample(&text, "etcd_mvcc_db_total_size_in_use_in_bytes ")?,
            troubled: !has_leader || !alarms.is_empty(),
            alarms,
            ..EtcdStatus::default()
        };
        let version = after(&text, "etcd_server_version{server_version=\"").and_then(|rest| rest.split('"').next());
        let state = state(sample(&text, "etcd_server_is_learner ") == Some(1), has_leader);
        Some(Self { state, version: version.and_then(EtcdVersion::parse), figures: Some(figures) })
    }
}

/// What only etcd's metrics give. From 3.6, Status has the quota too.
#[derive(Clone, Copy, Default)]
pub(super) struct StatusExtras {
    pub(super) quota_bytes: Option<u64>,
    pub(super) compacted_revision: Option<i64>,
}

pub(super) async fn read_extras(member: &Member) -> Option<StatusExtras> {
    let text = get(member, "/metrics").await?;
    Some(StatusExtras {
        quota_bytes: Some(sample(&text, "etcd_server_quota_backend_bytes ")?).filter(|bytes| *bytes > 0),
        compacted_revision: sample(&text, "etcd_debugging_mvcc_compact_revision ").map(|revision| revision as i64),
    })
}

/// Before 3.6 there is no such field, and up to 3.6.5 the default shows as zero. A negative quota is none.
fn quota_in_status(field: i64, version: Option<EtcdVersion>) -> Option<u64> {
    match field {
        0 => (version >= Some(EtcdVersion([3, 6, 0]))).then_some(DEFAULT_QUOTA),
        bytes => bytes.try_into().ok(),
    }
}

fn alarms_in(text: &str) -> Vec<Alarm> {
    Alarm::VARIANTS.iter().copied().filter(|alarm| text.contains(<&str>::from(alarm))).collect()
}

fn state(is_learner: bool, has_leader: bool) -> MemberState {
    match (is_learner, has_leader) {
        (true, _) => MemberState::Learner,
        (false, true) => MemberState::HasLeader,
        (false, false) => MemberState::NoLeader,
    }
}

async fn get(member: &Member, path: &str) -> Option<String> {
    let request = http::Request::get(path).header(http::header::HOST, "localhost").body(Full::default()).ok()?;
    let fetch = async {
        let response = members::fetch(member.dial(Protocol::Http1).await.ok()?, request).await.ok()?;
        String::from_utf8(Limited::new(response.into_body(), 8 << 20).collect().await.ok()?.to_bytes().into()).ok()
    };
    tokio::time::timeout(METRICS_TIMEOUT, fetch).await.ok()?
}

fn after<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(start))
}

fn sample(text: &str, start: &str) -> Option<u64> {
    after(text, start)?.parse::<f64>().ok().map(|value| value as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn status_gives_the_quota_from_3_6() {
        let quotas = [(0, "3.5.30"), (0, "3.6.5"), (4096, "3.6.6"), (-1, "3.6.6")];
        let quotas = quotas.map(|(field, version)| quota_in_status(field, EtcdVersion::parse(version)));
        assert_eq!(quotas, [None, Some(2 << 30), Some(4096), None]);
    }
}
