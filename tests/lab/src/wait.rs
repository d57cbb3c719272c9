//! Waiting for conditions, and for a quiet machine.

use std::time::Duration;

use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

/// Long enough for a crowded machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

static MACHINE: RwLock<()> = RwLock::const_new(());

/// Waits until no test of this binary holds [`together`] or `alone`, and keeps them out while the guard lives.
pub async fn alone() -> RwLockWriteGuard<'static, ()> {
    MACHINE.write().await
}

/// Taken first, and once, by each test that must not run beside one that is [`alone`].
pub async fn together() -> RwLockReadGuard<'static, ()> {
    MACHINE.read().await
}

/// Polls `check` until it gives a value: `wait_for("a finding", async || ...).await`.
pub async fn wait_for<T>(what: &str, check: impl AsyncFnMut() -> Option<T>) -> T {
    wait_for_within(PATIENCE, what, check).await
}

pub async fn wait_until(what: &str, mut check: impl AsyncFnMut() -> bool) {
    wait_for(what, async || check().await.then_some(())).await;
}

pub async fn wait_for_within<T>(limit: Duration, what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        let mut pause = Duration::from_millis(10);
        loop {
            if let Some(value) = check().await {
                return value;
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(200));
        }
    };
    tokio::time::timeout(limit, poll).await.unwrap_or_else(|_| panic!("waited {limit:?} in vain for {what}"))
}
