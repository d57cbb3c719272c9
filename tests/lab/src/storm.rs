//! Clients that repeat a request as fast as the apiserver answers.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::task::JoinSet;

use crate::{Reply, User};

/// A loop ends by itself after this long, should nobody stop it.
const LONGEST: Duration = Duration::from_secs(180);

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub succeeded: u64,
    pub failed: u64,
    pub last_error: String,
    pub slowest: Duration,
}

pub struct Storm {
    tally: Arc<Mutex<Tally>>,
    stop: Arc<AtomicBool>,
    loops: JoinSet<()>,
}

impl Storm {
    /// `writers` loops that share `requests` turns. `request` gets the number of the turn.
    pub fn start<F>(writers: usize, requests: u64, request: impl Fn(u64) -> F + Clone + Send + 'static) -> Self
    where
        F: Future<Output = Reply> + Send,
    {
        let mut storm = Self { tally: Arc::default(), stop: Arc::default(), loops: JoinSet::new() };
        let (turns, end) = (Arc::new(AtomicU64::new(0)), Instant::now() + LONGEST);
        for _ in 0..writers {
            let (tally, stop, turns, request) =
                (storm.tally.clone(), storm.stop.clone(), turns.clone(), request.clone());
            storm.loops.spawn(async move {
                loop {
                    let (turn, started) = (turns.fetch_add(1, Ordering::Relaxed), Instant::now());
                    if turn >= requests || started > end || stop.load(Ordering::Relaxed) {
                        return;
                    }
                    let reply = request(turn).await;
                    tally.lock().unwrap().add(reply, started.elapsed());
                }
            });
        }
        storm
    }

    /// Loops that each set an annotation of the object at `path` to a value that it never had, always of one length.
    pub fn patching(user: &User, path: &str, writers: usize, requests: u64) -> Self {
        let (user, path) = (user.clone(), path.to_owned());
        Self::start(writers, requests, move |_| {
            let (user, path, value) = (user.clone(), path.clone(), format!("{:016x}", fastrand::u64(..)));
            async move { user.patch(&path, &json!({"metadata": {"annotations": {"turn": value}}})).await }
        })
    }

    pub fn tally(&self) -> Tally {
        self.tally.lock().unwrap().clone()
    }

    /// Lets the requests under way finish.
    pub async fn stop(self) -> Tally {
        self.stop.store(true, Ordering::Relaxed);
        self.finish().await
    }

    pub async fn finish(self) -> Tally {
        self.loops.join_all().await;
        self.tally.lock().unwrap().clone()
    }
}

impl Tally {
    fn add(&mut self, reply: Reply, took: Duration) {
        self.slowest = self.slowest.max(took);
        if reply.is_ok() {
            self.succeeded += 1;
        } else {
            (self.failed, self.last_error) = (self.failed + 1, reply.text);
        }
    }
}
