//! `lease_pile_up`: etcd's own leases are granted far faster than they end.

use serde::Serialize;

use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::flow::Flow;
use crate::analysis::detect::words::{Pace, roughly};
use crate::analysis::meter::{Meter, Window, subtract};

/// An apiserver shares a lease among the objects of a minute, and so holds about sixty.
const MANY_LEASES: f64 = 3000.0;
const WINDOW: Window = Window::FLOOD;

#[derive(Serialize)]
pub(super) struct LeasePileUp {
    grants: Pace,
    mean_ttl_seconds: u64,
    /// How many there will be once they expire as fast as they come.
    leases_expected: u64,
}

impl Detector for LeasePileUp {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let (leases, count) = (&context.traffic.leases, |meter| context.count(meter, WINDOW.seconds()));
        let Some(ttl) = (count(&leases.minutes) * 60).checked_div(count(&leases.grants)).filter(|ttl| *ttl > 0) else {
            return Vec::new();
        };
        let mut kept = context.slices(&leases.grants, WINDOW);
        subtract(&mut kept, &context.slices(&leases.revokes, WINDOW));
        if !context.lasts(&kept, WINDOW, (MANY_LEASES / ttl as f64).max(0.2), context.is_kind_open()) {
            return Vec::new();
        }
        let flow = Flow::of(context, &leases.grants, &Meter::default(), "granted");
        let revokes = context.pace_over(&leases.revokes, context.window(&leases.grants));
        let leases_expected = ((flow.pace.amount() - revokes.amount()) * ttl as f64) as u64;
        let detection = Detection {
            resource: "etcd".into(),
            object: "etcd leases".into(),
            flow: Some(flow),
            ..Detection::default()
        };
        vec![(detection, Self { grants: flow.pace, mean_ttl_seconds: ttl, leases_expected })]
    }

    fn summary(&self, _: &Detection) -> String {
        let (grants, ttl, leases) = (self.grants, roughly(self.mean_ttl_seconds), self.leases_expected);
        format!("etcd leases pile up: one that lasts {ttl} is granted {grants}, which comes to {leases} at a time")
    }

    fn advice(&self, _: &Detection) -> String {
        "etcd keeps every lease in memory, and revokes each through Raft when it expires. Have the client share one \
         lease among many keys. kube-apiserver does, unless --lease-reuse-duration-seconds is set very low."
            .into()
    }
}
