//! The threads that carry connections. Both legs of a connection stay on one: work stealing would
//! cost a fifth to a half more CPU.

use std::io;
use std::thread::JoinHandle;

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::CancellationToken;

pub(crate) struct Workers {
    threads: Vec<(Handle, JoinHandle<()>)>,
    turn: usize,
    stop: CancellationToken,
}

impl Workers {
    pub(crate) fn start(count: Option<std::num::NonZeroU8>) -> io::Result<Self> {
        // etcd and the apiserver need cores too, and fewer threads handle more calls each time they wake.
        let half_the_cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2).min(8));
        let stop = CancellationToken::new();
        let start = |number| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let (handle, stop) = (runtime.handle().clone(), stop.clone());
            let thread = std::thread::Builder::new().name(format!("proxy-{number}")).spawn(move || {
                runtime.block_on(stop.cancelled());
                // Drops every task without polling it, so no client sees a reset that it would retry.
                runtime.shutdown_background();
            })?;
            Ok((handle, thread))
        };
        let threads =
            (0..count.map_or_else(half_the_cores, |count| count.get().into())).map(start).collect::<io::Result<_>>()?;
        Ok(Self { threads, turn: 0, stop })
    }

    /// Runs a future on each thread.
    pub(crate) fn spawn_on_each<F: Future<Output = ()> + Send + 'static>(&self, future: impl Fn() -> F) {
        self.threads.iter().for_each(|(handle, _)| _ = handle.spawn(future()));
    }

    pub(super) fn spawn(&mut self, connection: impl Future<Output = ()> + Send + 'static) {
        self.turn = (self.turn + 1) % self.threads.len();
        if let Some((handle, _)) = self.threads.get(self.turn) {
            handle.spawn(connection);
        }
    }

    /// Closes every connection. Writes still unanswered are observed as unknown.
    pub(crate) fn stop(self) {
        self.stop.cancel();
        self.threads.into_iter().for_each(|(_, thread)| _ = thread.join());
    }
}
