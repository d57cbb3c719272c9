//! Watches over one connection to etcd: notices if it stops carrying bytes, and fits its window to the traffic.
//!
//! The client's keepalive cannot notice, because levee answers its pings. levee probes with SETTINGS frames: etcd
//! must acknowledge them, does so even while it defragments, and does not ration them as it does pings.
//!
//! A stream moves at most one window in each round trip, but a stalled stream costs a window of memory. So the window
//! is small, and grows only while a stream asks for more, by the round trip that the acknowledgements show.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};
use std::task::Context;
use std::time::Duration;

use h2::client::Connection;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::stalls::{MAX_STALLED_BYTES, Stalls};
use super::windows::{BUSY_REPLY_WINDOW, MAX_REPLY_WINDOW, REPLY_WINDOW};
use crate::net::CoalescingWriter;

const TICK: Duration = Duration::from_secs(5);
/// The probe goes out after the first, so it has 15 s. kube-apiserver gives up after 40 s of silence in all.
const MAX_SILENT_TICKS: u32 = 4;
/// The speed that a window should allow, in bytes a second.
const TARGET_RATE: f64 = 250e6;
/// Widening sends this many frames, each when the one before is acknowledged, and goes by the shortest round trip.
const RESIZE_FRAMES: u8 = 8;
/// The first few only measure, because a busy machine makes a single round trip look long.
const MEASURING_FRAMES: u8 = 3;

pub(super) struct LinkMonitor {
    stalls: Arc<Stalls>,
    ticks: Interval,
    silent_ticks: u32,
    /// The largest window that a stream has asked for since the last tick, and in the period before.
    wanted: Arc<AtomicU32>,
    wanted_before: u32,
    /// The window never exceeds this.
    ceiling: u32,
    busy_slot: Option<OwnedSemaphorePermit>,
    window: u32,
    frames_left: u8,
    last_sent: Option<Instant>,
    round_trip: Option<Duration>,
}

impl LinkMonitor {
    pub(super) fn new(wanted: Arc<AtomicU32>, stalls: Arc<Stalls>) -> Self {
        static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
        // An idle apiserver has some sixty connections. Ticking on whole seconds, they share a few wake-ups.
        let mut ticks = interval_at(*EPOCH + Duration::from_secs(EPOCH.elapsed().as_secs()) + TICK, TICK);
        // A pause of levee itself counts as one tick, so it is not taken for etcd's silence.
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            stalls,
            ticks,
            silent_ticks: 0,
            wanted,
            wanted_before: 0,
            ceiling: REPLY_WINDOW,
            busy_slot: None,
            window: REPLY_WINDOW,
            frames_left: 0,
            last_sent: None,
            round_trip: None,
        }
    }

    /// Call this after each poll of the connection. It fails once the connection is dead.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        connection: &mut Connection<CoalescingWriter>,
        socket: &CoalescingWriter,
    ) -> io::Result<()> {
        while self.ticks.poll_tick(cx).is_ready() {
            self.wanted_before = self.wanted.swap(0, Ordering::Relaxed);
            self.silent_ticks = if socket.take_heard() { 0 } else { self.silent_ticks + 1 };
            if self.silent_ticks >= MAX_SILENT_TICKS {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "it has carried nothing for 20 s"));
            }
            if self.silent_ticks > 0 {
                send_settings(cx, connection, self.window);
            }
        }
        self.resize(cx, connection);
        Ok(())
    }

    fn resize(&mut self, cx: &Context<'_>, connection: &mut Connection<CoalescingWriter>) {
        let wanted = self.wanted.load(Ordering::Relaxed).max(self.wanted_before);
        // Wide windows must not bring clients that are merely slow to the bound on stalled calls.
        let allowed = if self.stalls.bytes() < MAX_STALLED_BYTES / 2 { MAX_REPLY_WINDOW } else { BUSY_REPLY_WINDOW };
        let is_watch = wanted == BUSY_REPLY_WINDOW;
        self.busy_slot = if is_watch { self.busy_slot.take().or_else(|| self.stalls.busy_slot()) } else { None };
        let ceiling =
            if is_watch && self.busy_slot.is_none() { REPLY_WINDOW } else { wanted.clamp(REPLY_WINDOW, allowed) };
        if std::mem::replace(&mut self.ceiling, ceiling) != ceiling {
            self.frames_left = if ceiling > BUSY_REPLY_WINDOW { RESIZE_FRAMES } else { 1 };
            (self.last_sent, self.round_trip) = (None, None);
        }
        if self.frames_left == 0 {
            return;
        }
        // If the frame goes out, the previous one has just been acknowledged.
        let round_trip = self.last_sent.map(|sent| sent.elapsed().min(self.round_trip.unwrap_or(Duration::MAX)));
        let trusted = round_trip.filter(|_| self.frames_left <= RESIZE_FRAMES - MEASURING_FRAMES);
        let needed = trusted.unwrap_or_default().as_secs_f64() * TARGET_RATE;
        let window = (needed as u32).max(BUSY_REPLY_WINDOW).min(ceiling);
        if send_settings(cx, connection, window) {
            (self.window, self.round_trip, self.last_sent) = (window, round_trip, Some(Instant::now()));
            self.frames_left -= 1;
        }
    }
}

/// Does nothing and returns false while the previous SETTINGS frame is unacknowledged.
fn send_settings(cx: &Context<'_>, connection: &mut Connection<CoalescingWriter>, window: u32) -> bool {
    // h2 sends the frame only when it is polled again.
    connection.set_initial_window_size(window).inspect(|()| cx.waker().wake_by_ref()).is_ok()
}
