//! What a member says of itself: in its Status or, where it denies levee that, in its metrics.

use std::time::Duration;

use etcd_client::StatusResponse;
use http_body_util::{BodyExt, Full, Limited};

use super::members::{self, Member, Protocol};
use super::roster::{EtcdVersion, MemberState};
use crate::model::EtcdStatus;

const METRICS_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct MemberStatus {
    pub(super) state: MemberState,
    pub(super) version: Option<EtcdVersion>,
    pub(super) figures: Option<EtcdStatus>,
}

impl MemberStatus {
    pub(super) const UNKNOWN: Self = Self { state: MemberState::Unknown, version: None, figures: None };

    pub(super) fn from_reply(status: &StatusResponse) -> Self {
        let figures = EtcdStatus {
            id: status.header().map_or(0, |header| header.cluster_id()),
            revision: status.header().map_or(0, |header| header.revision()),
            idle_entries: status.header().map(|header| status.raft_applied_index() as i64 - header.revision()),
            db_bytes: status.db_size().try_into().unwrap_or(0),
            db_bytes_in_use: status.raft_used_db_size().try_into().unwrap_or(0),
            troubled: !status.errors().is_empty(),
            ..EtcdStatus::default()
        };
        let state = state(status.is_learner(), status.leader() != 0);
        Self { state, version: EtcdVersion::parse(status.version()), figures: Some(figures) }
    }

    pub(super) async fn from_metrics(member: &Member) -> Option<Self> {
        let text = scrape(member).await?;
        let has_leader = sample(&text, "etcd_server_has_leader ")? == 1;
        let figures = EtcdStatus {
            revision: sample(&text, "etcd_debugging_mvcc_current_revision ").unwrap_or(0) as i64,
            db_bytes: sample(&text, "etcd_mvcc_db_total_size_in_bytes ")?,
            db_bytes_in_use: sample(&text, "etcd_mvcc_db_total_size_in_use_in_bytes ")?,
            troubled: !has_leader,
            ..EtcdStatus::default()
        };
        let version = after(&text, "etcd_server_version{server_version=\"").and_then(|rest| rest.split('"').next());
        let state = state(sample(&text, "etcd_server_is_learner ") == Some(1), has_leader);
        Some(Self { state, version: version.and_then(EtcdVersion::parse), figures: Some(figures) })
    }
}

/// Before 3.6, only etcd's metrics give its quota.
pub(super) async fn read_quota(member: &Member) -> Option<u64> {
    sample(&scrape(member).await?, "etcd_server_quota_backend_bytes ").filter(|bytes| *bytes > 0)
}

fn state(is_learner: bool, has_leader: bool) -> MemberState {
    match (is_learner, has_leader) {
        (true, _) => MemberState::Learner,
        (false, true) => MemberState::HasLeader,
        (false, false) => MemberState::NoLeader,
    }
}

async fn scrape(member: &Member) -> Option<String> {
    let request = http::Request::get("/metrics").header(http::header::HOST, "localhost").body(Full::default()).ok()?;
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
