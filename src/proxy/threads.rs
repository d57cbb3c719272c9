//! The threads that carry connections. Both legs of a connection stay on one: work stealing would
//! cost a fifth to a half more CPU.

use std::future::poll_fn;
use std::io;
use std::thread::JoinHandle;

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::CancellationToken;

use crate::telemetry::Pulse;

pub(crate) struct ProxyThreads {
    threads: Vec<(Handle, Pulse, JoinHandle<()>)>,
    turn: usize,
    stop: CancellationToken,
}

impl ProxyThreads {
    pub(crate) fn start(count: Option<std::num::NonZeroU8>, new_pulse: impl Fn() -> Pulse) -> io::Result<Self> {
        // etcd and the apiserver need cores too, and fewer threads handle more calls each time they wake.
        let half_the_cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2).min(8));
        let stop = CancellationToken::new();
        let start = |number| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let (handle, stop) = (runtime.handle().clone(), stop.clone());
            let pulse = new_pulse();
            handle.spawn(pulse.clone().keep_beating());
            let thread = std::thread::Builder::new().name(format!("proxy-{number}")).spawn(move || {
                runtime.block_on(stop.cancelled());
                // Drops every task without polling it, so no client sees a reset that it would retry.
                runtime.shutdown_background();
            })?;
            Ok((handle, pulse, thread))
        };
        let threads =
            (0..count.map_or_else(half_the_cores, |count| count.get().into())).map(start).collect::<io::Result<_>>()?;
        Ok(Self { threads, turn: 0, stop })
    }

    pub(super) fn spawn(&mut self, connection: impl Future<Output = ()> + Send + 'static) {
        self.turn = (self.turn + 1) % self.threads.len();
        if let Some((handle, pulse, _)) = self.threads.get(self.turn) {
            let (pulse, mut connection) = (pulse.clone(), Box::pin(connection));
            // Behind thousands of handshakes the timer's beat comes late, and a busy thread must not pass for hung.
            handle.spawn(poll_fn(move |cx| {
                pulse.beat();
                connection.as_mut().poll(cx)
            }));
        }
    }

    /// Closes every connection. Writes still unanswered are observed as unknown.
    pub(crate) fn stop(self) {
        self.stop.cancel();
        self.threads.into_iter().for_each(|(.., thread)| _ = thread.join());
    }
}
