//! Lists the Services or the IPAddresses under a prefix, and then watches them.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use etcd_client::{Error, GetOptions, KvClient, WatchClient, WatchOptions};
use tokio::sync::watch;
use tokio::time::sleep;

use super::feed::{PrefixFeed, has_code, is_gone, object};
use crate::analysis::ranges::{Collection, CollectionList};

const PAGE: i64 = 250;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) struct Mirror {
    pub(super) kv: KvClient,
    pub(super) watch: WatchClient,
    pub(super) feed: PrefixFeed,
    pub(super) collection: Collection,
}

impl Mirror {
    /// Retries by itself, since bitmaps are worth reading also where Services may not be.
    pub(super) async fn run(mut self, mut recent: i64, polled: watch::Receiver<Option<i64>>) {
        let (mut pause, mut warned) = (FIRST_PAUSE, false);
        loop {
            let started = Instant::now();
            let Err(error) = self.follow(recent).await;
            self.interrupted();
            recent = polled.borrow().unwrap_or(recent);
            if has_code(&error, tonic::Code::PermissionDenied) && !std::mem::replace(&mut warned, true) {
                tracing::warn!("levee may not read {}, so what depends on them is shown as unknown", self.path());
            }
            tracing::debug!("stopped following {}: {error}", self.path());
            pause = if started.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
            sleep(pause).await;
        }
    }

    fn interrupted(&self) {
        let collection = self.collection;
        drop(self.feed.ask(move |feed| feed.interrupted(collection)));
    }

    fn path(&self) -> String {
        format!("{}/{}", self.feed.prefix, self.collection.path())
    }

    async fn follow(&mut self, recent: i64) -> Result<Infallible, Error> {
        let (listed, collection) = (self.list_earliest(recent).await?, self.collection);
        let options = WatchOptions::new().with_prefix().with_start_revision(listed + 1);
        let mut stream = self.watch.watch(self.path(), Some(options.with_fragment().with_progress_notify())).await?;
        while let Some(reply) = stream.message().await?.filter(|reply| !reply.canceled()) {
            for kv in reply.events().iter().filter_map(|event| event.kv()) {
                let kv = kv.clone();
                self.feed.ask(move |feed| feed.changed(collection, &object(&kv))).await?;
            }
            if let Some(header) = reply.header().filter(|_| reply.events().is_empty() && !reply.created()) {
                let revision = header.revision();
                self.feed.ask(move |feed| feed.progressed(collection, revision)).await?;
            }
        }
        Err(Error::WatchError("etcd ended the watch".into()))
    }

    /// Lists as of where the last watch ended, if etcd still can, so that the next one misses nothing. Merely to
    /// resume would be wrong after a restore that etcd's revision has since outgrown.
    async fn list_earliest(&mut self, recent: i64) -> Result<i64, Error> {
        let collection = self.collection;
        let known = self.feed.ask(move |feed| feed.through(collection)).await?;
        for at in known.into_iter().chain(Some(recent).filter(|recent| Some(*recent) > known)) {
            match self.list(at).await {
                Err(error) if is_gone(&error) => {}
                listed => return listed,
            }
        }
        self.list(0).await
    }

    /// Zero stands for the present revision.
    async fn list(&mut self, mut at: i64) -> Result<i64, Error> {
        let mut listing = CollectionList::new(self.collection);
        let mut from = self.path().into_bytes();
        // `0` is the character after `/`.
        let end = format!("{}0", self.path().trim_end_matches('/'));
        loop {
            let options = GetOptions::new().with_range(end.clone()).with_limit(PAGE).with_revision(at);
            let page = self.kv.get(from, Some(options)).await?;
            if at == 0 {
                at = page.header().map_or(0, |header| header.revision());
            }
            page.kvs().iter().for_each(|kv| listing.add(&object(kv)));
            match page.kvs().last().filter(|_| page.more() && !listing.is_overfull()) {
                Some(last) => from = [last.key(), b"\0"].concat(),
                None => break,
            }
        }
        self.feed.ask(move |feed| feed.listed(listing, at)).await?;
        Ok(at)
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.interrupted();
    }
}
