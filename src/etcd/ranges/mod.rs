//! Reads what the ranges need and levee's own traffic does not show.
//!
//! Bitmaps are large, and a watch would send each a second time. So their revisions are polled, and only the
//! writes that went past this levee are fetched. Services and IPAddresses are small, and are watched.

mod bitmaps;
mod mirror;
mod survey;

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use etcd_client::{Error, KeyValue};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::mirror::Mirror;
use self::survey::{Found, Group, Surveyor};
use super::{Etcd, Session};
use crate::analysis::ranges::{Collection, Feed, Object};
use crate::config::Live;

/// Time enough for a write that passed through this levee to reach the analysis.
const IN_FLIGHT: Duration = Duration::from_millis(400);

pub(crate) async fn run(etcd: Etcd, config: Live, feed: Feed) {
    let mut reader = Reader { config, feed, cluster_id: None, polled: watch::Sender::new(None) };
    loop {
        let session = etcd.session().await;
        tokio::select! {
            Err(error) = reader.follow(&session) => etcd.failed(&session, &error).await,
            () = session.lost() => {}
        }
    }
}

struct Reader {
    config: Live,
    feed: Feed,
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

impl Reader {
    async fn follow(&mut self, session: &Session) -> Result<Infallible, Error> {
        let mut surveyor = Surveyor::new(session.kv.clone());
        let mut reading: HashMap<String, Reading> = HashMap::new();
        loop {
            let config = self.config.borrow().clone();
            let known = self.feed.revision().max(self.polled.borrow().unwrap_or(0));
            let keys = config.key_map();
            let survey = surveyor.survey(keys.prefixes()).await?;
            // The read is linearizable, so it cannot be behind anything that was known before it began.
            if survey.revision < known || self.cluster_id.is_some_and(|id| id != survey.cluster_id) {
                reading.clear();
                self.feed.restored();
                self.polled.send_replace(None);
            }
            self.cluster_id = Some(survey.cluster_id);
            self.feed.polled(keys.prefixes());
            reading.retain(|prefix, _| keys.prefixes().contains(prefix));

            for found in &survey.prefixes {
                let reading = reading.entry(found.prefix.clone()).or_default();
                self.read_objects(session, found, survey.revision, reading).await?;
            }
            let earlier = *self.polled.borrow();
            let poll = bitmaps::Poll { session, feed: &self.feed, revision: survey.revision, earlier };
            if survey.prefixes.iter().map(|found| poll.count_behind(found)).sum::<usize>() > 0 {
                sleep(IN_FLIGHT).await;
                for found in &survey.prefixes {
                    poll.catch_up(found).await?;
                }
            }
            self.polled.send_replace(Some(survey.revision));
            sleep(config.ranges.poll_interval.0).await;
        }
    }

    async fn read_objects(
        &self,
        session: &Session,
        found: &Found,
        at: i64,
        reading: &mut Reading,
    ) -> Result<(), Error> {
        let Found { prefix, bitmaps, cidrs, events } = found;
        let changed = |read: &Option<_>, keys| match read {
            Some(read) => *read != revisions(keys),
            None => !keys.is_empty() || !bitmaps.is_empty(),
        };
        if changed(&reading.cidrs, cidrs) {
            let objects = Group::Cidrs.read(session, prefix, cidrs, at).await?;
            self.feed.service_cidrs(prefix, objects.iter().map(object));
            reading.cidrs = Some(revisions(cidrs));
        }
        if !cidrs.is_empty() && changed(&reading.events, events) {
            let objects = Group::Events.read(session, prefix, events, at).await?;
            self.feed.events(prefix, objects.iter().map(object));
            reading.events = Some(revisions(events));
        }

        let start = |collection| {
            let (kv, watch, feed) = (session.kv.clone(), session.watch.clone(), self.feed.clone());
            let mirror = Mirror { kv, watch, feed, prefix: prefix.clone(), collection };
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

/// A delete event has no create revision, which is how an [`Object`] tells of one too.
fn object(kv: &KeyValue) -> Object<'_> {
    Object { key: kv.key(), value: kv.value(), created: kv.create_revision(), revision: kv.mod_revision() }
}

fn has_code(error: &Error, code: tonic::Code) -> bool {
    matches!(error, Error::GRpcStatus(status) if status.code() == code)
}

/// A read at a revision that was compacted, or that a restore took away.
fn is_gone(error: &Error) -> bool {
    has_code(error, tonic::Code::OutOfRange)
}
