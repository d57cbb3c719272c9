//! Reads every key once for `levee usage`, slowly enough to leave an overloaded etcd alone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use etcd_client::{Client, Error, GetOptions};
use tokio::time::{sleep, timeout};

use super::client::{self, Etcd};
use super::members::Member;
use super::status::{self, MemberStatus};
use crate::model::{Database, PageSplit, Usage};
use crate::usage::UsageLedger;

const PAGE_BYTES: usize = 1 << 20;
const MAX_PAGE_KEYS: usize = 100;
/// etcd counts the whole range for each page, so one with more keys than this is narrowed.
const MAX_RANGE_KEYS: i64 = 5000;
/// After each page etcd rests this many times as long as it worked.
pub(super) const REST_FACTOR: u32 = 3;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_FAILURES: u32 = 4;
/// The first key; and as the end of a range, none.
pub(super) const NUL_KEY: &[u8] = b"\0";

pub(crate) enum ScanEvent {
    Read { keys: u64, of: u64, revision: i64 },
    Compacted { revision: i64 },
}

/// The first key after all that start with `prefix`.
pub(super) fn prefix_end(prefix: &[u8]) -> Option<Vec<u8>> {
    let (last, rest) = prefix.get(..=prefix.iter().rposition(|byte| *byte < 0xff)?)?.split_last()?;
    Some([rest, &[last + 1]].concat())
}

pub(crate) async fn usage(
    etcd: &Etcd,
    mut ledger: UsageLedger,
    bytes_per_second: u64,
    mut report: impl FnMut(ScanEvent),
) -> Result<Usage, String> {
    let (mut member, mut client) = open(etcd, 0).await?;
    let (mut start, mut limit, mut total, mut failures) = (NUL_KEY.to_vec(), 4, None, 0);
    // Prefixes of `start`, each longer than the one before. The last bounds the range being read.
    let mut prefixes: Vec<Vec<u8>> = Vec::new();
    let (mut revision, mut revisions) = (0, Vec::new());
    loop {
        let end = prefixes.last().and_then(|prefix| prefix_end(prefix));
        // A serializable read needs no leader, and adds nothing to Raft.
        let options = GetOptions::new().with_serializable().with_revision(revision).with_limit(limit as i64);
        let options = options.with_range(end.as_deref().unwrap_or(NUL_KEY));
        let (mut kv, began) = (client.kv_client().max_decoding_message_size(usize::MAX), Instant::now());
        let page = match timeout(PAGE_TIMEOUT, kv.get(start.clone(), Some(options))).await {
            Ok(Ok(page)) => page,
            Ok(Err(error)) if revision > 0 && client::describe(&error).contains("has been compacted") => {
                report(ScanEvent::Compacted { revision: std::mem::take(&mut revision) });
                continue;
            }
            Ok(Err(error)) if failures == MAX_FAILURES || total.is_none() && client::is_about_auth(&error) => {
                return Err(explain(&member, &error));
            }
            Err(_) if failures == MAX_FAILURES => return Err(format!("etcd at {} does not answer", member.endpoint)),
            _ => {
                sleep(Duration::from_secs(1 << failures)).await;
                (failures, limit) = (failures + 1, 1);
                (member, client) = open(etcd, member.position + 1).await.unwrap_or((member, client));
                continue;
            }
        };
        let worked = began.elapsed();
        failures = 0;
        if revision == 0 {
            revision = page.header().map_or(0, |header| header.revision());
            revisions.push(revision);
        }
        page.kvs().iter().for_each(|pair| ledger.add_live(pair.key(), pair.value()));
        report(ScanEvent::Read { keys: ledger.keys_read, of: *total.get_or_insert(page.count() as u64), revision });
        match (page.kvs().first().zip(page.kvs().last()).filter(|_| page.more()), end) {
            (Some((first, last)), _) => {
                start = [last.key(), b"\0"].concat();
                let shared = first.key().iter().zip(last.key()).take_while(|(a, b)| a == b).count();
                let known = prefixes.last().map_or(0, Vec::len);
                if page.count() > MAX_RANGE_KEYS && shared > known && limit > 1 {
                    prefixes.extend(last.key().get(..(known + shared).div_ceil(2)).map(<[u8]>::to_vec));
                }
            }
            (None, Some(end)) => {
                prefixes.retain(|prefix| end.starts_with(prefix));
                start = end;
            }
            (None, None) => break,
        }
        let sizes = page.kvs().iter().map(|pair| pair.key().len() + pair.value().len());
        limit = (PAGE_BYTES / sizes.clone().max().unwrap_or(1).max(1)).clamp(1, MAX_PAGE_KEYS.min(limit * 2));
        let paced = Duration::from_secs_f64(sizes.sum::<usize>() as f64 / bytes_per_second as f64);
        sleep(paced.saturating_sub(worked).max(worked * REST_FACTOR)).await;
    }

    let said = match timeout(CONNECT_TIMEOUT, client.status()).await {
        Ok(Ok(reply)) => Some(MemberStatus::from_reply(&reply)),
        _ => MemberStatus::from_metrics(&member).await,
    };
    let (figures, extras) =
        (said.and_then(|said| said.figures), status::read_extras(&member).await.unwrap_or_default());
    let (revision, live_pages) = (revisions.remove(0), ledger.live_pages);
    Ok(Usage {
        revision,
        continued_at: revisions,
        compacted_revision: extras.compacted_revision,
        database: figures.as_ref().map(|etcd| Database {
            revision: etcd.revision,
            bytes: etcd.db_bytes,
            bytes_in_use: etcd.db_bytes_in_use,
            quota_bytes: etcd.quota_bytes.or(extras.quota_bytes),
        }),
        pages: figures.as_ref().map(|etcd| PageSplit::new(etcd.db_bytes, etcd.db_bytes_in_use, live_pages)),
        alarms: figures.map(|etcd| etcd.alarms).unwrap_or_default(),
        ..ledger.finish(false)
    })
}

/// The first member that answers, starting at this position.
async fn open(etcd: &Etcd, first: usize) -> Result<(Arc<Member>, Client), String> {
    let (all, mut failures) = (&etcd.0.members.all, Vec::new());
    for member in all.iter().cycle().skip(first).take(all.len()) {
        let login = async {
            let channel = client::connect(member).await?;
            client::refuses_reads(channel.clone(), None).await?;
            etcd.login(channel).await
        };
        failures.push(match timeout(CONNECT_TIMEOUT, login).await {
            Ok(Ok((client, _))) => return Ok((member.clone(), client)),
            Ok(Err(error)) => match member.tls_refusal().await {
                Some(refusal) => format!("etcd at {} refuses the client certificate ({refusal})", member.endpoint),
                None => explain(member, &error),
            },
            Err(_) => format!("etcd at {} does not answer", member.endpoint),
        });
    }
    Err(failures.join("; "))
}

fn explain(member: &Member, error: &Error) -> String {
    let hint =
        if client::is_about_auth(error) { "; give --etcd-credentials-file a user who may read every key" } else { "" };
    format!("cannot read etcd at {}: {}{hint}", member.endpoint, client::describe(error))
}
