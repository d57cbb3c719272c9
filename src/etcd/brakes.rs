//! The keys of brakes. Each sidecar follows them, and only `levee brake` and `levee release` write them.

use std::convert::Infallible;
use std::time::Duration;

use etcd_client::{Client, Error, GetOptions, KeyValue, PutOptions, WatchOptions};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::client::{self, Etcd, STAND_DOWN, Session};
use super::scope;
use crate::config::Live;
use crate::model::KeyRange;

/// Only this many keys under the prefix are read.
const MAX_KEYS: i64 = 256;
/// An expired token is refused too, until the reader of commits has logged in again.
const MAX_REFUSALS: u32 = 4;
const PAUSE: Duration = Duration::from_millis(100);
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq)]
pub(crate) struct BrakeKey {
    pub(crate) key: Vec<u8>,
    pub(crate) value: Vec<u8>,
    /// Zero for none.
    pub(crate) lease: i64,
}

/// The keys under the prefix, or why they are not read.
pub(crate) type BrakeKeys = Result<Vec<BrakeKey>, String>;

/// While etcd is away, the last keys stay: each brake still ends at its own time.
pub(crate) async fn follow(etcd: Etcd, mut config: Live, keys: watch::Sender<BrakeKeys>) {
    let mut refusals = 0;
    loop {
        let settings = config.borrow_and_update().brakes.clone();
        let run = async {
            if !settings.enabled {
                _ = keys.send_replace(Err("brakes.enabled is false".into()));
                return std::future::pending().await;
            }
            let session = etcd.session().await;
            tokio::select! {
                // The reader of commits meets the same errors, and replaces the session.
                Err(error) = watch(&session, &settings.prefix, &keys, &mut refusals) => {
                    tracing::debug!("the watch on brakes failed: {}", client::describe(&error));
                    refusals = if client::is_about_auth(&error) { refusals + 1 } else { 0 };
                    if refusals > MAX_REFUSALS {
                        _ = keys.send_replace(Err(format!("etcd does not let levee read {}", settings.prefix)));
                    }
                    sleep(if refusals > MAX_REFUSALS { STAND_DOWN } else { PAUSE * 5 }).await;
                }
                () = session.lost() => {}
            }
        };
        tokio::select! {
            () = run => {}
            true = async { config.wait_for(|config| config.brakes != settings).await.is_ok() } => {}
        }
    }
}

async fn watch(
    session: &Session,
    prefix: &str,
    keys: &watch::Sender<BrakeKeys>,
    refusals: &mut u32,
) -> Result<Infallible, Error> {
    // A watch is asked first, because a refused read would count towards etcd's alerts.
    if !scope::may_watch(session, &KeyRange::under(prefix.as_bytes())).await? {
        return Err(Error::WatchError("permission denied".into()));
    }
    let mut events = session.watch.clone().watch(prefix, Some(WatchOptions::new().with_prefix())).await?;
    // The first message says that the watch has begun, so no change can fall between it and the list.
    while events.message().await?.is_some_and(|message| !message.canceled()) {
        // Takes in what else has come, so that a storm under the prefix costs few lists.
        _ = timeout(PAUSE, async { while events.message().await.is_ok_and(|message| message.is_some()) {} }).await;
        let list = session.kv.clone().get(prefix, Some(listing())).await?;
        *refusals = 0;
        _ = keys.send_replace(Ok(list.kvs().iter().map(BrakeKey::from).collect()));
    }
    Err(Error::WatchError("etcd ended the watch".into()))
}

fn listing() -> GetOptions {
    GetOptions::new().with_prefix().with_limit(MAX_KEYS)
}

impl From<&KeyValue> for BrakeKey {
    fn from(kv: &KeyValue) -> Self {
        Self { key: kv.key().into(), value: kv.value().into(), lease: kv.lease() }
    }
}

/// A command's connection to etcd. Errors are in words.
pub(crate) struct BrakeWriter(Client);

impl BrakeWriter {
    /// Takes the first member that can serve a read of `prefix`, and gives what it read.
    pub(crate) async fn open(etcd: &Etcd, prefix: &str) -> Result<(Self, Vec<BrakeKey>), String> {
        let mut failures = Vec::new();
        for member in &etcd.0.members.all {
            let open = async {
                let (mut client, _) = etcd.login(client::connect(member).await?).await?;
                let keys = client.get(prefix, Some(listing())).await?.kvs().iter().map(BrakeKey::from).collect();
                Ok((Self(client), keys))
            };
            match in_time(open).await {
                Ok(opened) => return Ok(opened),
                Err(why) => failures.push(format!("{}: {why}", member.endpoint)),
            }
        }
        Err(failures.join("; "))
    }

    pub(crate) async fn put(&mut self, key: &str, value: String, seconds: i64) -> Result<(), String> {
        let lease = in_time(self.0.lease_grant(seconds, None)).await?.id();
        let put = in_time(self.0.put(key, value, Some(PutOptions::new().with_lease(lease)))).await;
        if put.is_err() {
            self.revoke(lease).await;
        }
        put.map(drop)
    }

    pub(crate) async fn delete(&mut self, key: &[u8]) -> Result<(), String> {
        in_time(self.0.delete(key, None)).await.map(drop)
    }

    /// A lease that is left runs out by itself, so a failure does not matter.
    pub(crate) async fn revoke(&mut self, lease: i64) {
        _ = in_time(self.0.lease_revoke(lease)).await;
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, String> {
    let result = timeout(TIMEOUT, call).await.map_err(|_| format!("no answer within {} s", TIMEOUT.as_secs()))?;
    result.map_err(|error| client::describe(&error))
}
