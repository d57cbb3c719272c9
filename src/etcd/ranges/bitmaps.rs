//! Brings each bitmap up to the revision of a poll: a read for the first value, a short watch for missed writes.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use etcd_client::{Error, GetOptions, KeyValue, WatchOptions};
use tokio::time::{sleep, timeout};

use super::feed::{PrefixFeed, is_gone, object};
use super::survey::PrefixKeys;
use crate::analysis::ranges::BitmapPosition;
use crate::etcd::Session;

/// More than this is not asked of etcd at once, since it gathers a watch's backlog in memory.
const MAX_FETCHED_BYTES: u64 = 128 << 20;
const SILENCE: Duration = Duration::from_secs(10);

/// Time enough for a write that passed through this levee to reach the analysis.
const IN_FLIGHT: Duration = Duration::from_millis(400);
const COMPACTED: &str = "etcd has compacted them";
const REWRITTEN: &str = "etcd's history is not the one that levee saw";

pub(super) struct Poll<'a> {
    pub(super) session: &'a Session,

    pub(super) revision: i64,
    /// That of the poll before.
    pub(super) earlier: Option<i64>,
}

/// A bitmap's key, and what the poll found there.
struct PolledBitmap<'a> {
    feed: &'a PrefixFeed,
    key: Vec<u8>,
    found: Option<&'a KeyValue>,
}

impl PolledBitmap<'_> {
    fn revision(&self) -> i64 {
        self.found.map_or(0, KeyValue::mod_revision)
    }
}

impl Poll<'_> {
    /// Goes through the bitmaps that there are, and those that there were.
    pub(super) async fn catch_up(&self, feed: &PrefixFeed, found: &PrefixKeys) -> Result<(), Error> {
        let known = feed.ask(|feed| feed.bitmap_keys()).await?.into_iter().map(|key| (key, None));
        let all: BTreeMap<_, _> = known.chain(found.bitmaps.iter().map(|kv| (kv.key().to_vec(), Some(kv)))).collect();
        let mut behind = Vec::new();
        for target in all.into_iter().map(|(key, found)| PolledBitmap { feed, key, found }) {
            behind.extend(self.behind(&target).await?.and(Some(target)));
        }
        if !behind.is_empty() {
            sleep(IN_FLIGHT).await;
        }
        for target in behind {
            if let Some(position) = self.behind(&target).await?.filter(|position| position.through == 0) {
                self.seed(&target, position).await?;
            }
            if let Some(position) = self.behind(&target).await?
                && let Err(cause) = self.fill(&target, position).await?
            {
                let (value, through) = (self.value(&target, self.revision).await?, self.revision);
                feed.ask(move |feed| feed.skip(&target.key, value, through, cause)).await?;
            }
        }
        Ok(())
    }

    async fn behind(&self, target: &PolledBitmap<'_>) -> Result<Option<BitmapPosition>, Error> {
        let (key, revision, polled) = (target.key.clone(), target.revision(), self.revision);
        target.feed.ask(move |feed| feed.behind(&key, revision, polled)).await
    }

    /// Reads from before any write that is still to be explained.
    async fn seed(&self, target: &PolledBitmap<'_>, position: BitmapPosition) -> Result<(), Error> {
        let before_waiting = position.waiting.map_or(i64::MAX, |revision| revision - 1);
        let at = self.earlier.unwrap_or(self.revision).min(before_waiting).max(position.revision);
        let (value, at) = match self.value(target, at).await {
            Err(error) if is_gone(&error) => (self.value(target, self.revision).await?, self.revision),
            value => (value?, at),
        };
        let key = target.key.clone();
        target.feed.ask(move |feed| feed.seed(&key, value, at)).await
    }

    /// The inner error says why the missed writes cannot be had.
    async fn fill(
        &self,
        target: &PolledBitmap<'_>,
        position: BitmapPosition,
    ) -> Result<Result<(), &'static str>, Error> {
        let base = match self.get(target, GetOptions::new().with_keys_only().with_revision(position.through)).await {
            Err(error) if is_gone(&error) => return Ok(Err(COMPACTED)),
            base => base?,
        };
        if base.as_ref().map_or(0, KeyValue::mod_revision) != position.revision
            || (1..=position.through).contains(&target.revision())
        {
            return Ok(Err(REWRITTEN));
        }
        let missed = target.found.map_or(0, KeyValue::version) - base.as_ref().map_or(0, KeyValue::version);
        if missed.unsigned_abs().saturating_mul(position.value_bytes) > MAX_FETCHED_BYTES {
            return Ok(Err("there were too many to fetch"));
        }

        let options = WatchOptions::new().with_start_revision(position.through + 1).with_fragment();
        let mut stream = self.session.watch.clone().watch(target.key.clone(), Some(options)).await?;
        let mut after = position.through;
        loop {
            let Ok(reply) = timeout(SILENCE, stream.message()).await else { return Ok(Err("etcd did not send them")) };
            let reply = reply?.ok_or_else(|| Error::WatchError("etcd ended the watch".into()))?;
            if reply.canceled() {
                return Ok(Err(if reply.compact_revision() > 0 { COMPACTED } else { "etcd refused a watch" }));
            }
            for kv in reply.events().iter().filter_map(|event| event.kv()) {
                let next = kv.clone();
                target.feed.ask(move |feed| feed.fill(&object(&next), after)).await?;
                after = kv.mod_revision();
                // Later writes are left to the proxy, which may yet bring them.
                if target.found.map_or(kv.create_revision() == 0, |found| after >= found.mod_revision()) {
                    return Ok(Ok(()));
                }
            }
        }
    }

    async fn value(&self, target: &PolledBitmap<'_>, at: i64) -> Result<Option<(i64, Bytes)>, Error> {
        let found = self.get(target, GetOptions::new().with_revision(at)).await?;
        Ok(found.map(|kv| (kv.mod_revision(), kv.into_key_value().1.into())))
    }

    async fn get(&self, target: &PolledBitmap<'_>, options: GetOptions) -> Result<Option<KeyValue>, Error> {
        Ok(self.session.kv.clone().get(target.key.clone(), Some(options)).await?.take_kvs().pop())
    }
}
