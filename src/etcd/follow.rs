//! Watches the few keys that another apiserver writes too, so that a sidecar sees both sides of a fight.

use std::collections::BTreeMap;

use bytes::Bytes;
use etcd_client::Error;
use tokio::task::JoinHandle;

use super::watch::{next_events, to_write, wait_for_room};
use super::{Etcd, Session};
use crate::analysis::{Analysis, Notice};
use crate::model::{Event, Observation, Write};
use crate::queue::ObservationQueue;

/// No revision is this, so the analysis compares a watch's first event with nothing.
const UNSEEN: i64 = -1;

pub(crate) async fn run(etcd: Etcd, analysis: Analysis, observations: ObservationQueue) {
    let mut wanted = analysis.keys_to_follow();
    let mut watches = BTreeMap::<Bytes, JoinHandle<()>>::new();
    while wanted.changed().await.is_ok() {
        let keys = wanted.borrow_and_update().clone();
        watches.extract_if(.., |key, _| !keys.contains(key)).for_each(|(_, watch)| watch.abort());
        for key in keys {
            let follow = follow(key.clone(), etcd.clone(), analysis.clone(), observations.clone());
            watches.entry(key).or_insert_with(|| tokio::spawn(follow));
        }
    }
}

async fn follow(key: Bytes, etcd: Etcd, analysis: Analysis, observations: ObservationQueue) {
    loop {
        let session = etcd.session().await;
        let error = tokio::select! {
            Err(error) = relay(&key, session.clone(), &observations) => Some(error),
            () = session.lost() => None,
        };
        analysis.notify(Notice::FollowingStopped).await;
        if let Some(error) = error {
            etcd.failed(&session, &error).await;
        }
    }
}

/// Starts from the present each time: a pattern needs consecutive revisions, not every revision.
async fn relay(key: &[u8], mut session: Session, observations: &ObservationQueue) -> Result<(), Error> {
    let mut stream = session.watch.watch(key, None).await?;
    let mut previous = UNSEEN;
    loop {
        let response = next_events(&mut stream).await?;
        if response.compact_revision() > 0 {
            return Err(Error::WatchError("the watch fell behind a compaction".into()));
        }
        for write in response.events().iter().filter_map(to_write) {
            let previous_revision = Some(std::mem::replace(&mut previous, write.revision.unwrap_or(UNSEEN)));
            observations.push(Observation::now(Event::Write(Write { previous_revision, ..write })));
            wait_for_room(observations).await;
        }
    }
}
