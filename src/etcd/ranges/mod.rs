//! Reads what the ranges need and levee's own traffic does not show.
//!
//! Bitmaps are large, and a watch would send each a second time. So their revisions are polled, and only the
//! writes that went past this levee are fetched. Services and IPAddresses are small, and are watched.

mod bitmaps;
mod feed;
mod mirror;
mod survey;

use std::collections::HashMap;
use std::convert::Infallible;

use etcd_client::{Error, KeyValue};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::feed::{PrefixFeed, object, restarted};
use self::mirror::Mirror;
use self::survey::{KeyGroup, PrefixKeys, Surveyor};
use super::{Etcd, Session};
use crate::analysis::Analysis;
use crate::analysis::ranges::Collection;
use crate::config::Live;

pub(crate) async fn run(etcd: Etcd, config: Live, analysis: Analysis) {
    let mut reader = RangeReader { config, analysis, cluster_id: None, polled: watch::Sender::new(None) };
    loop {
        let session = etcd.session().await;
        tokio::select! {
            Err(error) = reader.follow(&session) => etcd.failed(&session, &error).await,
            () = session.lost() => {}
        }
    }
}

struct RangeReader {
    config: Live,
    analysis: Analysis,
    cluster_id: Option<u64>,
    /// The revision of the last poll that was acted on.
    polled: watch::Sender<Option<i64>>,
}

/// What is being read under one prefix, for as long as one session lasts.
#[derive(Default)]
struct Reading {
    cidrs: Option<Vec<(Vec<u8>, i64)>>,
    events: Option<Vec<(Vec<u8>, i64)>>,
    services: Option<JoinSet<()>>,
    addresses: Option<JoinSet<()>>,
}

impl RangeReader {
    async fn follow(&mut self, session: &Session) -> Result<Infallible, Error> {
        let ranges = self.analysis.ranges().await;
        let mut surveyor = Surveyor::new(session.kv.clone());
        let mut reading: HashMap<String, Reading> = HashMap::new();
        loop {
            let config = self.config.borrow().clone();
            let known = ranges.ask(|ranges, _| ranges.revision()).await.ok_or_else(restarted)?;
            let known = known.max(self.polled.borrow().unwrap_or(0));
            let keys = config.key_map();
            let survey = surveyor.survey(keys.prefixes()).await?;
            // The read is linearizable, so it cannot be behind anything that was known before it began.
            if survey.revision < known || self.cluster_id.is_some_and(|id| id != survey.cluster_id) {
                reading.clear();
                ranges.ask(|ranges, moment| ranges.restored(moment)).await;
                self.polled.send_replace(None);
            }
            self.cluster_id = Some(survey.cluster_id);
            let prefixes = keys.prefixes().to_vec();
            drop(ranges.ask(move |ranges, moment| ranges.polled(&prefixes, moment)));
            reading.retain(|prefix, _| keys.prefixes().contains(prefix));

            for found in &survey.prefixes {
                let reading = reading.entry(found.prefix.clone()).or_default();
                let feed = PrefixFeed { ranges: ranges.clone(), prefix: found.prefix.clone() };
                self.read_objects(session, &feed, found, survey.revision, reading).await?;
            }
            let earlier = *self.polled.borrow();
            let poll = bitmaps::Poll { session, revision: survey.revision, earlier };
            for found in &survey.prefixes {
                poll.catch_up(&PrefixFeed { ranges: ranges.clone(), prefix: found.prefix.clone() }, found).await?;
            }
            self.polled.send_replace(Some(survey.revision));
            sleep(config.ranges.poll_interval.0).await;
        }
    }

    async fn read_objects(
        &self,
        session: &Session,
        feed: &PrefixFeed,
        found: &PrefixKeys,
        at: i64,
        reading: &mut Reading,
    ) -> Result<(), Error> {
        let PrefixKeys { prefix, bitmaps, cidrs, events } = found;
        let changed = |read: &Option<_>, keys| match read {
            Some(read) => *read != revisions(keys),
            None => !keys.is_empty() || !bitmaps.is_empty(),
        };
        if changed(&reading.cidrs, cidrs) {
            let objects = KeyGroup::Cidrs.read(session, prefix, cidrs, at).await?;
            feed.ask(move |feed| feed.service_cidrs(objects.iter().map(object))).await?;
            reading.cidrs = Some(revisions(cidrs));
        }
        if !cidrs.is_empty() && changed(&reading.events, events) {
            let objects = KeyGroup::Events.read(session, prefix, events, at).await?;
            feed.ask(move |feed| feed.events(objects.iter().map(object))).await?;
            reading.events = Some(revisions(events));
        }

        let start = |collection| {
            let (kv, watch, feed) = (session.kv.clone(), session.watch.clone(), feed.clone());
            let mirror = Mirror { kv, watch, feed, collection };
            let from = self.polled.borrow().unwrap_or(at);
            JoinSet::from_iter([mirror.run(from, self.polled.subscribe())])
        };
        if !cidrs.is_empty() {
            reading.addresses.get_or_insert_with(|| start(Collection::IpAddresses));
        }
        let is_for_services = |bitmap: &KeyValue| bitmap.key().starts_with(format!("{prefix}/ranges/").as_bytes());
        if !cidrs.is_empty() || bitmaps.iter().any(is_for_services) {
            reading.services.get_or_insert_with(|| start(Collection::Services));
        }
        Ok(())
    }
}

fn revisions(keys: &[KeyValue]) -> Vec<(Vec<u8>, i64)> {
    keys.iter().map(|kv| (kv.key().to_vec(), kv.mod_revision())).collect()
}
