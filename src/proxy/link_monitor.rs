//! Notices that a connection to etcd has stopped carrying bytes, as when a firewall forgets it.
//!
//! The client's keepalive cannot, because levee answers its pings. levee probes with a SETTINGS frame that changes
//! nothing: etcd must acknowledge it, does so even while it defragments, and does not ration it as it does pings.

use std::io;
use std::task::Context;
use std::time::Duration;

use h2::client::Connection;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::windows::REPLY_WINDOW;
use crate::net::CoalescingWriter;

const TICK: Duration = Duration::from_secs(5);
/// The probe goes out after the first, so it has 15 s. kube-apiserver gives up after 40 s of silence in all.
const MAX_SILENT_TICKS: u32 = 4;

pub(super) struct LinkMonitor {
    ticks: Interval,
    silent_ticks: u32,
}

impl LinkMonitor {
    pub(super) fn new() -> Self {
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        // A pause of levee itself counts as one tick, so it is not taken for etcd's silence.
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { ticks, silent_ticks: 0 }
    }

    /// Call this after each poll of the connection. It fails once the connection is dead.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        connection: &mut Connection<CoalescingWriter>,
        socket: &CoalescingWriter,
    ) -> io::Result<()> {
        while self.ticks.poll_tick(cx).is_ready() {
            self.silent_ticks = if socket.take_heard() { 0 } else { self.silent_ticks + 1 };
            if self.silent_ticks >= MAX_SILENT_TICKS {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "it has carried nothing for 20 s"));
            }
            if self.silent_ticks > 0 {
                send_settings(cx, connection, REPLY_WINDOW);
            }
        }
        Ok(())
    }
}

/// Does nothing and returns false while the previous SETTINGS frame is unacknowledged.
fn send_settings(cx: &Context<'_>, connection: &mut Connection<CoalescingWriter>, window: u32) -> bool {
    // h2 sends the frame only when it is polled again.
    connection.set_initial_window_size(window).inspect(|()| cx.waker().wake_by_ref()).is_ok()
}
