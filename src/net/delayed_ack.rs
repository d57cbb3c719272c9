//! Answers grpc-go's bandwidth probes late, along with other bytes.
//!
//! etcd and the apiserver send this PING whenever they get data and have none unanswered. Answered at once, it
//! nearly doubles the writes that levee makes to sockets. A late answer looks like a longer network path, so the
//! peer widens its windows. Other pings, and an answer that h2 writes behind another frame, are not kept back.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

use crate::wire::frames::FrameTracker;

/// A PING frame with the ACK flag and the probe's fixed payload.
pub(super) const PROBE_ACK: &[u8] = &[0, 0, 8, 6, 1, 0, 0, 0, 0, 2, 4, 16, 16, 9, 14, 7, 7];
/// After this long and this many bytes, the answer goes with the next that are sent. With fewer bytes the peer would
/// not widen its windows, and would only probe again.
pub(super) const DELAY: Duration = Duration::from_millis(20);
pub(super) const TELLING_BYTES: usize = 32 << 10;
/// After this long, it goes in any case.
pub(super) const MAX_DELAY: Duration = Duration::from_secs(1);

pub(super) struct DelayedAck {
    frames: FrameTracker,
    due: Option<Pin<Box<Sleep>>>,
    /// Since the probe.
    sent_bytes: usize,
}

impl DelayedAck {
    pub(super) fn new(bytes_before_first_frame: usize) -> Self {
        Self { frames: FrameTracker::new(bytes_before_first_frame), due: None, sent_bytes: 0 }
    }

    /// Says whether the next bytes to be sent start with [`PROBE_ACK`], which is then kept back.
    pub(super) fn hold_back(&mut self, next: &[u8]) -> bool {
        let hold = self.due.is_none() && self.frames.at_boundary() && next.starts_with(PROBE_ACK);
        if hold {
            (self.due, self.sent_bytes) = (Some(Box::pin(sleep(MAX_DELAY))), 0);
        }
        hold
    }

    /// Must be told of all other bytes that are sent.
    pub(super) fn follow(&mut self, sent: &[u8]) {
        self.frames.pass(sent);
        self.sent_bytes = self.sent_bytes.saturating_add(sent.len());
    }

    /// Says whether [`PROBE_ACK`] must be sent now.
    pub(super) fn take_if_due(&mut self, cx: &mut Context<'_>, is_sending: bool) -> bool {
        let may_join = is_sending && self.sent_bytes >= TELLING_BYTES;
        let mut is_due = |due: &mut Pin<Box<Sleep>>| {
            may_join && due.deadline() - (MAX_DELAY - DELAY) <= Instant::now() || due.as_mut().poll(cx).is_ready()
        };
        self.due.take_if(|due| is_due(due) && self.frames.at_boundary()).is_some()
    }
}
