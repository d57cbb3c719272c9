//! `etcd_slow`: small calls keep waiting for seconds. It says whether the traffic can explain that.

use serde::Serialize;

use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::words::{Pace, counted};
use crate::model::{Severity, Size};

const WINDOW_SECONDS: u64 = 120;
/// Of the window. One election costs less.
const STALLED_SECONDS: f64 = 6.0;
/// Stalls that come further apart than this are each a finding of their own.
const QUIET_SECONDS: u64 = 60;
/// A healthy etcd on a modest disk takes several times this.
const MANY_WRITES: f64 = 300.0;
const MANY_BYTES: f64 = (4 << 20) as f64;

#[derive(Serialize)]
pub(super) struct EtcdSlow {
    stalls: usize,
    stalled_seconds: u64,
    longest_call_seconds: f64,
    slow_calls: u64,
    unanswered_calls: u64,
    /// Attempts to write, and the bytes written, listed and sent on watches, over the last minute.
    writes: Pace,
    bytes: Pace,
    traffic_may_be_the_cause: bool,
}

impl Detector for EtcdSlow {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let (traffic, now) = (context.traffic, context.at.elapsed.as_secs());
        let stalls: Vec<_> =
            traffic.stalls.0.iter().filter(|stall| stall.to.as_secs() + WINDOW_SECONDS > now).collect();
        let stalled: f64 = stalls.iter().map(|stall| stall.to.saturating_sub(stall.from).as_secs_f64()).sum();
        if stalled < STALLED_SECONDS || stalls.first().is_none_or(|last| last.to.as_secs() + QUIET_SECONDS < now) {
            return Vec::new();
        }
        let (all, pace) =
            (&traffic.total.group.activity, |meter| context.pace_over(meter, context.at.second().clamp(1, 60)));
        let lists = traffic.listings.values().map(|listing| &listing.bytes);
        let read = lists.chain(traffic.resources.values().map(|resource| &resource.watch_bytes));
        let (writes, bytes) =
            (pace(&all.attempts).plus(pace(&all.conflicts)), read.map(pace).fold(pace(&all.bytes), Pace::plus));
        let evidence = Self {
            stalls: stalls.len(),
            stalled_seconds: stalled.round() as u64,
            longest_call_seconds: stalls
                .iter()
                .map(|stall| (stall.longest_call.as_secs_f64() * 10.0).round() / 10.0)
                .fold(0.0, f64::max),
            slow_calls: stalls.iter().map(|stall| stall.calls).sum(),
            unanswered_calls: stalls.iter().map(|stall| stall.unanswered).sum(),
            writes,
            bytes,
            traffic_may_be_the_cause: writes.amount() >= MANY_WRITES || bytes.amount() >= MANY_BYTES,
        };
        // A leader that cannot renew its Lease for ten seconds steps down.
        let severity = Some(if evidence.longest_call_seconds >= 10.0 { Severity::Critical } else { Severity::Warning });
        vec![(Detection { resource: "etcd".into(), severity, ..Detection::default() }, evidence)]
    }

    fn summary(&self, _: &Detection) -> String {
        let Self { stalled_seconds, longest_call_seconds, slow_calls, unanswered_calls, .. } = self;
        let verdict = if self.traffic_may_be_the_cause { "may be the cause" } else { "is not the cause" };
        format!(
            "etcd stalled for {stalled_seconds} s of the last two minutes, with calls waiting up to \
             {longest_call_seconds} s and {unanswered_calls} of {slow_calls} timing out; traffic, at {} and {} a second, {verdict}",
            counted(self.writes.amount().round() as u64, "write"),
            Size(self.bytes.amount() as u64)
        )
    }

    fn advice(&self, _: &Detection) -> String {
        String::from(if self.traffic_may_be_the_cause {
            "Deal with the other findings first, or see `levee top --by bytes`. If etcd stays slow with less traffic, \
             look at its disk: etcd_disk_wal_fsync_duration_seconds."
        } else {
            "No rule would help. Look at etcd's disk (etcd_disk_wal_fsync_duration_seconds), at the CPU and memory of \
             its machine, at the network between its members, and at whether a defragmentation or backup runs then."
        })
    }
}
