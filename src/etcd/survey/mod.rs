//! Decides when to survey what holds etcd's space, and follows how far etcd has been compacted.

mod surveyor;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{Error, GetOptions};
use tokio::time::{Instant, sleep, timeout};

use self::surveyor::SpaceSurveyor;
use super::client::{self, Etcd};
use crate::config::Live;
use crate::kube::policy::COMPACTION_KEY;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const MAX_JITTER_MS: u64 = 10_000;
const RETRY_AFTER: Duration = Duration::from_secs(300);
const COMPACTION_POLL: Duration = Duration::from_secs(30);

/// Runs for ever. `is_slow` is the analysis's view of etcd.
pub(crate) async fn run(etcd: Etcd, config: Live, is_slow: impl Fn() -> bool) {
    tokio::join!(survey_when_due(&etcd, &config, &is_slow), follow_compaction(&etcd));
}

async fn survey_when_due(etcd: &Etcd, config: &Live, is_slow: &dyn Fn() -> bool) {
    // When the last survey ended, and the last one of a nearly full etcd.
    let (mut last, mut last_full) = (None, None);
    loop {
        sleep(SECOND).await;
        let (settings, key_map) = (config.borrow().survey.clone(), config.borrow().key_map());
        let interval = settings.interval.map_or(HOUR, |interval| interval.0);
        let is_past = |last: Option<Instant>, time: Duration| last.is_none_or(|last| last.elapsed() >= time);
        if !settings.enabled || is_past(last, interval * 2) {
            etcd.0.cluster.send_if_modified(|cluster| cluster.survey.take().is_some());
        }
        let is_full = etcd.0.cluster.borrow().is_nearly_full();
        let is_due = settings.interval.is_some() && is_past(last, interval) || is_full && is_past(last_full, HOUR);
        if !settings.enabled || !is_due || etcd.0.cluster.borrow().db_bytes == 0 {
            continue;
        }
        // Without jitter all sidecars would survey at once, since they see the same figures.
        sleep(Duration::from_millis(std::hash::RandomState::new().hash_one(0) % MAX_JITTER_MS)).await;
        let session = etcd.session().await;
        let mut surveyor = SpaceSurveyor::new(session.clone(), &key_map, is_slow);
        let surveyed = tokio::select! {
            surveyed = surveyor.survey(etcd) => surveyed,
            () = session.lost() => Err(Error::EndpointError("the member does not answer".into())),
        };
        match surveyed {
            Ok(survey) => {
                last = Some(Instant::now());
                last_full = if is_full { last } else { last_full };
                etcd.0.cluster.send_modify(|cluster| cluster.survey = Some(Arc::new(survey)));
            }
            Err(error) => {
                tracing::warn!("the survey of etcd's space failed: {}", client::describe(&error));
                etcd.failed(&session, &error).await;
                sleep(if surveyor.requests > 1 { RETRY_AFTER.min(interval) } else { SECOND * 10 }).await;
            }
        }
    }
}

/// Where etcd has no metrics, the apiservers' own record says how far it has been compacted.
async fn follow_compaction(etcd: &Etcd) {
    loop {
        _ = etcd.cluster().wait_for(|etcd| etcd.db_bytes > 0 && etcd.compacted_revision.is_none()).await;
        let mut session = etcd.session().await;
        let read = session.kv.get(COMPACTION_KEY, Some(GetOptions::new().with_serializable()));
        match timeout(COMPACTION_POLL, read).await {
            Ok(Ok(reply)) => {
                let revision = reply.kvs().first().and_then(|pair| pair.value_str().ok()?.parse().ok());
                etcd.0.cluster.send_modify(|cluster| cluster.apiservers_compacted = revision);
            }
            // A user who may read the objects need not be allowed this key.
            Ok(Err(error)) if client::is_about_auth(&error) => sleep(HOUR).await,
            Ok(Err(error)) => etcd.failed(&session, &error).await,
            Err(_) => {}
        }
        sleep(COMPACTION_POLL).await;
    }
}
