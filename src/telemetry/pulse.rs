//! How a background task shows that it is running.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

#[derive(Clone, Default)]
pub(crate) struct Pulse {
    beaten: Arc<AtomicBool>,
    replaced: Arc<AtomicBool>,
}

impl Pulse {
    /// A task that waits for work wakes this often to beat.
    pub(crate) const INTERVAL: Duration = Duration::from_secs(1);

    /// False once the task has been replaced for hanging. It must then return and change nothing more.
    pub(crate) fn beat(&self) -> bool {
        self.beaten.store(true, Ordering::Relaxed);
        !self.replaced.load(Ordering::Relaxed)
    }

    /// Beats for as long as the runtime that polls it gets round to its timers.
    pub(crate) async fn keep_beating(self) {
        while self.beat() {
            tokio::time::sleep(Self::INTERVAL / 2).await;
        }
    }

    /// Whether it has beaten since the last call.
    pub(crate) fn take_beat(&self) -> bool {
        self.beaten.swap(false, Ordering::Relaxed)
    }

    pub(crate) fn replace(&self) {
        self.replaced.store(true, Ordering::Relaxed);
    }
}
