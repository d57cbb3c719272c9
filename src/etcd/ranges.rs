//! Reads the ranges' keys once, at the start and after each gap. From then on the stream of commits keeps them current.

use std::time::Duration;

use etcd_client::{Error, GetOptions, KeyValue};

use super::client::{Etcd, Session};
use crate::analysis::Analysis;
use crate::analysis::ranges::{BITMAP_PATHS, LoadedRanges, StoredObject, paths};
use crate::config::Live;
use crate::model::KeyRange;

const PAGE: i64 = 250;
/// A bitmap may take a megabyte.
const PAGE_OF_BITMAPS: i64 = 4;
/// Gaps can come one after another, and each load reads every Service.
const MIN_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) async fn run(etcd: Etcd, config: Live, analysis: Analysis) {
    let (mut wanted, mut warned) = (analysis.range_loads(), false);
    while wanted.wait_for(Option::is_some).await.is_ok() {
        let session = etcd.session().await;
        let (Some(at), prefixes) = (*wanted.borrow(), config.borrow().key_map().prefixes().to_vec()) else { continue };
        let loaded = async {
            match load(&session, &prefixes, at, &mut warned).await {
                // Compacted by now.
                Err(Error::GRpcStatus(status)) if status.code() == tonic::Code::OutOfRange => {
                    load(&session, &prefixes, 0, &mut warned).await
                }
                loaded => loaded,
            }
        };
        tokio::select! {
            loaded = loaded => match loaded {
                Ok(loaded) => analysis.ranges_loaded(at, loaded).await,
                Err(error) => etcd.failed(&session, &error).await,
            },
            () = session.lost() => {}
        }
        tokio::time::sleep(MIN_INTERVAL).await;
    }
}

/// Zero for `at` stands for the present revision.
async fn load(
    session: &Session,
    prefixes: &[String],
    mut at: i64,
    warned: &mut bool,
) -> Result<Vec<LoadedRanges>, Error> {
    let mut all = Vec::new();
    for prefix in prefixes {
        let (mut loaded, mut refused) = (LoadedRanges::new(prefix), Vec::new());
        for path in paths() {
            let directory = format!("{prefix}/{path}");
            // A watch is asked first, because a refused read would count towards etcd's alerts.
            if super::scope::may_watch(session, &KeyRange::under(directory.as_bytes())).await? {
                list(session, &directory, &mut at, &mut loaded).await?;
            } else {
                refused.push(path);
            }
        }
        if loaded.finish(at, refused) && !std::mem::replace(warned, true) {
            tracing::warn!("levee may not read {prefix}/services/specs/, so what depends on them is shown as unknown");
        }
        all.push(loaded);
    }
    Ok(all)
}

async fn list(session: &Session, directory: &str, at: &mut i64, loaded: &mut LoadedRanges) -> Result<(), Error> {
    let limit = if BITMAP_PATHS.iter().any(|path| directory.ends_with(path)) { PAGE_OF_BITMAPS } else { PAGE };
    let mut range = KeyRange::under(directory.as_bytes());
    loop {
        let options = GetOptions::new().with_range(range.range_end()).with_limit(limit).with_revision(*at);
        let page = session.kv.clone().get(&*range.start, Some(options)).await?;
        if *at == 0 {
            *at = page.header().map_or(0, |header| header.revision());
        }
        page.kvs().iter().for_each(|kv| loaded.add(&object(kv)));
        let Some(last) = page.kvs().last().filter(|_| page.more() && !loaded.is_overfull(directory)) else {
            return Ok(());
        };
        range.start = [last.key(), b"\0"].concat().into();
    }
}

fn object(kv: &KeyValue) -> StoredObject<'_> {
    StoredObject { key: kv.key(), value: kv.value(), created: kv.create_revision(), revision: kv.mod_revision() }
}
