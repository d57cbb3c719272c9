//! Log lines on stderr, written by their own thread so that a blocked terminal or pipe holds up nothing.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::callsite::Identifier;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use super::pulse::Pulse;

/// One place in the code may log this many lines in a `WINDOW`.
const LINES_PER_WINDOW: u32 = 10;
const WINDOW: Duration = Duration::from_secs(30);

enum LogMessage {
    Line(Vec<u8>),
    Flush(SyncSender<()>),
}

#[derive(Clone)]
pub(crate) struct Log(SyncSender<LogMessage>, Arc<Mutex<Receiver<LogMessage>>>);

impl Log {
    pub(crate) fn install(level: LevelFilter) -> io::Result<Self> {
        let (sender, messages) = mpsc::sync_channel(256);
        let log = Self(sender, Arc::new(Mutex::new(messages)));
        let writer = log.clone();
        tracing_subscriber::registry()
            // Libraries stay silent: their debug lines quote headers, which hold tokens.
            .with(Targets::new().with_target("levee", level))
            .with(Throttle { log: log.clone(), windows: Mutex::default() })
            .with(tracing_subscriber::fmt::layer().with_target(false).with_writer(move || writer.clone()))
            .try_init()
            .map_err(io::Error::other)?;
        Ok(log)
    }

    /// The task that writes the lines.
    pub(crate) fn run(&self, pulse: &Pulse) {
        let messages = self.1.lock();
        while pulse.beat() {
            match messages.recv_timeout(Pulse::INTERVAL) {
                Ok(LogMessage::Line(line)) => _ = io::stderr().write_all(&line),
                Ok(LogMessage::Flush(done)) => _ = done.send(()),
                Err(_) => {}
            }
        }
    }

    pub(crate) fn flush(&self, timeout: Duration) {
        let (done, flushed) = mpsc::sync_channel(1);
        if self.0.try_send(LogMessage::Flush(done)).is_ok() {
            _ = flushed.recv_timeout(timeout);
        }
    }
}

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        _ = self.0.try_send(LogMessage::Line(line.to_vec()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Throttle {
    log: Log,
    windows: Mutex<HashMap<Identifier, (Instant, u32)>>,
}

impl<S: tracing::Subscriber> Layer<S> for Throttle {
    fn event_enabled(&self, event: &tracing::Event<'_>, _: Context<'_, S>) -> bool {
        let now = Instant::now();
        let mut windows = self.windows.lock();
        let (start, lines) = windows.entry(event.metadata().callsite()).or_insert((now, 0));
        if now.duration_since(*start) > WINDOW {
            if let Some(skipped @ 1..) = lines.checked_sub(LINES_PER_WINDOW) {
                _ = self.log.clone().write(format!("({skipped} lines like the next one were left out)\n").as_bytes());
            }
            (*start, *lines) = (now, 0);
        }
        *lines = lines.saturating_add(1);
        *lines <= LINES_PER_WINDOW
    }
}
