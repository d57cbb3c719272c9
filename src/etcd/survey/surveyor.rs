//! Finds what holds the space at little cost to a sick etcd.
//!
//! etcd counts a range of keys from memory, but must read its file for each value. So the survey cuts the keys into
//! ranges with exact counts, and takes each to be like the few keys before it. It keeps cutting the range that may
//! hold the most, and has an answer whenever its budget ends.

use std::ops::Range;
use std::time::Duration;

use etcd_client::{Error, GetOptions, GetResponse};
use tokio::time::{Instant, sleep};

use crate::etcd::client::{Etcd, Session};
use crate::etcd::scan::{NUL_KEY, REST_FACTOR, prefix_end};
use crate::kube::fields;
use crate::kube::key::KeyMap;
use crate::model::{EtcdStatus, SpaceSurvey};
use crate::usage::estimate::{SampledKey, WeightedSample, directory_lengths, estimate};

/// etcd is slow if a read of one key through its leader takes this long.
const SLOW: Duration = Duration::from_millis(500);
const MAX_REQUESTS: u32 = 1000;
/// Time spent waiting for etcd's answers.
const MAX_WORK: Duration = Duration::from_secs(8);
/// One more sample of the largest values still leaves the total under 16 MiB.
const MAX_BYTES: u64 = 10 << 20;
const SAMPLE_KEYS: i64 = 4;
/// Keys that nothing is known about could be large, so each weighs this much more than its sample.
const UNREAD_BYTES: f64 = 4096.0;
/// A range that may hold less than this share of the database is left whole.
const NEGLIGIBLE: f64 = 0.005;

/// A range of keys that have been counted but not read. Its sample is the keys just before it.
struct Stratum {
    sample: Range<usize>,
    end: Vec<u8>,
    count: u64,
    /// They are known to start with this many bytes of the sample's last key.
    shared: usize,
}

pub(super) struct SpaceSurveyor<'a> {
    session: Session,
    key_map: &'a KeyMap,
    is_slow: &'a dyn Fn() -> bool,
    revision: i64,
    compacted: i64,
    sampled: Vec<SampledKey>,
    strata: Vec<Stratum>,
    pub(super) requests: u32,
    bytes_read: u64,
    worked: Duration,
    checked: Instant,
}

impl<'a> SpaceSurveyor<'a> {
    pub(super) fn new(session: Session, key_map: &'a KeyMap, is_slow: &'a dyn Fn() -> bool) -> Self {
        let (revision, compacted, sampled, strata, requests, bytes_read, worked) = Default::default();
        let checked = Instant::now();
        Self { session, key_map, is_slow, revision, compacted, sampled, strata, requests, bytes_read, worked, checked }
    }

    pub(super) async fn survey(&mut self, etcd: &Etcd) -> Result<SpaceSurvey, Error> {
        self.wait_until_quick().await?;
        let status @ EtcdStatus { db_bytes, db_bytes_in_use, .. } = &etcd.0.cluster.borrow().clone();
        let time = jiff::Timestamp::now();
        self.compacted = status.compacted().unwrap_or(0);
        // etcd counts a whole range even to give its first key, so the first cuts are made blind: one for each letter.
        let mut cuts = vec![NUL_KEY.to_vec(), vec![0xff; 64]];
        for prefix in self.key_map.prefixes() {
            let [start, end] = ["/", "0"].map(|last| format!("{prefix}{last}").into_bytes());
            if self.get(&start, &end, GetOptions::new().with_count_only()).await?.count() > 0 {
                cuts.extend(('b'..='z').map(|letter| format!("{prefix}/{letter}").into_bytes()).chain([start, end]));
            }
        }
        cuts.sort();
        for (start, end) in cuts.iter().zip(cuts.iter().skip(1)) {
            self.sample(start, end, 1, 0).await?;
        }
        while self.requests < MAX_REQUESTS && self.worked < MAX_WORK && self.bytes_read < MAX_BYTES {
            let weights = self.strata.iter().map(|stratum| self.weight(stratum)).enumerate();
            let heaviest = weights.max_by(|a, b| a.1.total_cmp(&b.1));
            let Some((index, _)) = heaviest.filter(|it| it.1 > *db_bytes_in_use as f64 * NEGLIGIBLE) else { break };
            let stratum = self.strata.swap_remove(index);
            self.cut(stratum).await?;
        }
        let read = self.sampled.iter().map(|sample| WeightedSample { sample, objects: 1.0, shared: usize::MAX });
        let unread = self.strata.iter().flat_map(|Stratum { sample, count, shared, .. }| {
            let objects = *count as f64 / sample.len() as f64;
            self.sampled[sample.clone()].iter().map(move |sample| WeightedSample { sample, objects, shared: *shared })
        });
        let survey = estimate(read.chain(unread), self.key_map, *db_bytes, *db_bytes_in_use);
        let Self { revision, requests, bytes_read, .. } = *self;
        Ok(SpaceSurvey { time, revision, requests, bytes_read, ..survey })
    }

    fn last_key(&self, stratum: &Stratum) -> &[u8] {
        &self.sampled[stratum.sample.end - 1].key
    }

    /// The heaviest stratum is cut next. One that may hold several resources comes before all others.
    fn weight(&self, stratum: &Stratum) -> f64 {
        if stratum.shared < directory_lengths(self.key_map, self.last_key(stratum))[0] {
            return f64::INFINITY;
        }
        let bytes: f64 = self.sampled[stratum.sample.clone()].iter().map(|it| it.bytes as f64 + it.history).sum();
        stratum.count as f64 * (bytes / stratum.sample.len() as f64 + UNREAD_BYTES)
    }

    /// Cuts after the keys that are most like the sample, and samples the rest.
    async fn cut(&mut self, stratum: Stratum) -> Result<(), Error> {
        let key = self.last_key(&stratum).to_vec();
        let start = [&key[..], b"\0"].concat();
        let cut_at = |length: usize| match key.get(..length) {
            Some(prefix) => prefix_end(prefix).filter(|end| *end < stratum.end).unwrap_or_else(|| stratum.end.clone()),
            None => start.clone(),
        };
        let (mut shared, mut length) = (stratum.shared, directory_lengths(self.key_map, &key)[0]);
        if shared >= length {
            // Searches for the shortest start of `key` that not all of them have. Mostly it is the first guess.
            let mut guess = shared + 1;
            length = key.len() + 1;
            while shared + 1 < length {
                let count = self.get(&start, &cut_at(guess), GetOptions::new().with_count_only()).await?.count();
                *(if count as u64 == stratum.count { &mut shared } else { &mut length }) = guess;
                guess = shared.midpoint(length);
            }
        }
        let (end, is_small) = (cut_at(length), self.sampled[stratum.sample.end - 1].bytes < 32 << 10);
        let after = self.sample(&end, &stratum.end, if is_small { SAMPLE_KEYS } else { 1 }, shared).await?;
        if let Some((prefix, count @ 1..)) = key.get(..length).zip(stratum.count.checked_sub(after)) {
            let unlike = self.sampled[stratum.sample.clone()].iter().filter(|it| !it.key.starts_with(prefix)).count();
            let sample = stratum.sample.start + unlike..stratum.sample.end;
            self.strata.push(Stratum { sample, end, count, shared: length });
        }
        Ok(())
    }

    /// Reads the first keys of a range, makes a stratum of the rest, and says how many there are in all.
    async fn sample(&mut self, start: &[u8], end: &[u8], limit: i64, shared: usize) -> Result<u64, Error> {
        if start >= end {
            return Ok(0);
        }
        let options = GetOptions::new().with_limit(limit);
        let reply =
            self.get(start, end, if self.bytes_read < MAX_BYTES { options } else { options.with_keys_only() }).await?;
        let first = self.sampled.len();
        for pair in reply.kvs() {
            let (bytes, created, modified) = (pair.value().len() as u64, pair.create_revision(), pair.mod_revision());
            // As if its writes were spread evenly over its life.
            let kept = (modified - created.max(self.compacted)).max(0) as f64 / (modified - created).max(1) as f64;
            let history = (pair.version() - 1) as f64 * kept * bytes as f64;
            let meta = fields::meta(pair.value()).unwrap_or_default();
            self.bytes_read += pair.key().len() as u64 + bytes;
            self.sampled.push(SampledKey { key: pair.key().to_vec(), bytes, history, meta });
        }
        let (sample, all) = (first..self.sampled.len(), reply.count() as u64);
        if let count @ 1.. = all.saturating_sub(sample.len() as u64)
            && !sample.is_empty()
        {
            self.strata.push(Stratum { sample, end: end.to_vec(), count, shared });
        }
        Ok(all)
    }

    async fn get(&mut self, start: &[u8], end: &[u8], options: GetOptions) -> Result<GetResponse, Error> {
        if self.checked.elapsed() >= Duration::from_secs(1) {
            self.wait_until_quick().await?;
        }
        let (options, began) =
            (options.with_range(end).with_serializable().with_revision(self.revision), Instant::now());
        let reply = self.session.kv.get(start, Some(options)).await?;
        let worked = began.elapsed();
        (self.requests, self.worked) = (self.requests + 1, self.worked + worked);
        if self.revision == 0 {
            self.revision = reply.header().map_or(0, |header| header.revision());
        }
        sleep(worked * REST_FACTOR).await;
        Ok(reply)
    }

    async fn wait_until_quick(&mut self) -> Result<(), Error> {
        loop {
            if !(self.is_slow)() {
                let began = Instant::now();
                self.session.kv.get(NUL_KEY, Some(GetOptions::new().with_count_only())).await?;
                if began.elapsed() < SLOW {
                    self.checked = Instant::now();
                    return Ok(());
                }
            }
            sleep(Duration::from_secs(5)).await;
        }
    }
}
