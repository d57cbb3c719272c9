//! Which keys etcd lets levee watch: all of them, or those of one tenant.

use etcd_client::{Error, WatchOptions};

use super::client::{self, Session};
use crate::analysis::ranges::paths;
use crate::model::{KeyRange, KeySet};

/// Fails if there are none.
pub(super) async fn find(session: &Session, prefixes: &[String]) -> Result<KeySet, Error> {
    let Some(refusal) = try_watch(session, &KeyRange::ALL).await? else {
        return Ok([KeyRange::ALL].into_iter().collect());
    };
    let under = |prefix: &str, path: &str| KeyRange::under(format!("{prefix}/{path}").as_bytes());
    let mut allowed = Vec::new();
    // A role may have a whole prefix, or only what the ranges need.
    for prefix in prefixes {
        for range in std::iter::once("").chain(paths()).map(|path| under(prefix, path)) {
            if !allowed.iter().any(|wider: &KeyRange| wider.contains(&range.start))
                && may_watch(session, &range).await?
            {
                allowed.push(range);
            }
        }
    }
    if allowed.is_empty() { Err(refusal) } else { Ok(allowed.into_iter().collect()) }
}

pub(super) async fn may_watch(session: &Session, range: &KeyRange) -> Result<bool, Error> {
    Ok(try_watch(session, range).await?.is_none())
}

/// etcd's refusal, if levee lacks the right. A refused watch, unlike a refused read, does not count towards etcd's alerts.
async fn try_watch(session: &Session, range: &KeyRange) -> Result<Option<Error>, Error> {
    let options = WatchOptions::new().with_range(range.range_end());
    let response = session.watch.clone().watch(&*range.start, Some(options)).await?.message().await?;
    let response = response.ok_or_else(|| Error::WatchError("etcd ended the watch".into()))?;
    match response.canceled().then(|| Error::WatchError(response.cancel_reason().into())) {
        Some(error) if !client::is_about_auth(&error) => Err(error),
        refusal => Ok(refusal),
    }
}
