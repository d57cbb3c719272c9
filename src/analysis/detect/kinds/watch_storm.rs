//! `watch_storm`: many watches on etcd multiply the writes of a resource.

use serde::Serialize;

use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::flow::Flow;
use crate::analysis::detect::words::Pace;
use crate::analysis::meter::Window;
use crate::analysis::traffic::ResourceTraffic;

/// An apiserver needs one watch for each version of a resource that it serves.
const MANY_WATCHES: u64 = 6;

#[derive(Serialize)]
pub(super) struct WatchStorm {
    /// Events for each commit.
    watches: u64,
    watch_bytes: Pace,
    written_bytes: Pace,
}

impl Detector for WatchStorm {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let measure = |ResourceTraffic { group, watch_events, watch_bytes, .. }: &ResourceTraffic| {
            let (open, most) =
                (context.is_open(&group.names, None), context.settings().watch_bytes_per_second.0 as f64);
            context.meter_lasts(watch_bytes, Window::LISTS, most, open).then_some(())?;
            let count = |meter| context.count(meter, Window::LISTS.seconds());
            let commits = count(&group.activity.writes);
            let watches = (count(watch_events) + commits / 2).checked_div(commits).filter(|it| *it >= MANY_WATCHES)?;
            let flow = Flow::of(context, watch_events, watch_bytes, "sent to a watch");
            let written_bytes = context.pace_over(&group.activity.bytes, context.window(watch_events));
            let detection =
                Detection { flow: Some(flow), weight: flow.bytes.amount(), ..Detection::of_group(&group.names) };
            Some((detection, Self { watches, watch_bytes: flow.bytes, written_bytes }))
        };
        context.traffic.resources.values().filter_map(measure).collect()
    }

    fn summary(&self, Detection { object, .. }: &Detection) -> String {
        let (watches, written, sent) = (self.watches, self.written_bytes.as_bytes(), self.watch_bytes.as_bytes());
        format!("About {watches} watches on {object} turn {written} of writes into {sent} out of etcd")
    }

    fn advice(&self, about: &Detection) -> String {
        String::from(match about.resource.as_str() {
            "other" => {
                "etcd sends each write once for every watch. Have the clients share a watch, or watch fewer keys."
            }
            "events" => {
                "Events have no watch cache, so each client's watch is one on etcd. Have fewer clients watch them."
            }
            _ => {
                "These watches bypass the apiserver's cache. Check that --watch-cache and --watch-cache-sizes leave it on \
                 for this resource, and have clients give a resourceVersion, such as 0, when they start a watch."
            }
        })
    }
}
