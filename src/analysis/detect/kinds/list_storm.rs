//! `list_storm`: one prefix is listed again and again. Rules never touch reads, so there is no remedy.

use serde::Serialize;

use crate::analysis::detect::blame::{by, named};
use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::flow::Flow;
use crate::analysis::detect::words::{Pace, objects};
use crate::analysis::meter::Window;
use crate::audit::apiserver::Action;

/// Fewer lists than this in the window are a cache being filled, however large they are.
const REPEATED_LISTS: u64 = 4;

#[derive(Serialize)]
pub(super) struct ListStorm {
    prefix: String,
    lists: Pace,
    bytes: Pace,
    #[serde(skip)]
    apiserver_minor: Option<u32>,
}

impl Detector for ListStorm {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let mut found = Vec::new();
        for listing in context.traffic.listings.values() {
            let open = context.is_open(&listing.names, Some(&listing.prefix));
            let most_bytes = context.settings().list_bytes_per_second.0 as f64;
            let heavy = context.meter_lasts(&listing.bytes, Window::LISTS, most_bytes, open)
                && (open || context.count(&listing.lists, Window::LISTS.seconds()) >= REPEATED_LISTS);
            if heavy || context.meter_lasts(&listing.lists, Window::FLOOD, context.settings().lists_per_second, open) {
                let flow = Flow::of(context, &listing.lists, &listing.bytes, "listed");
                let (lists, bytes) = (flow.pace, flow.bytes);
                let detection = Detection {
                    key: Some(listing.prefix.clone()),
                    flow: Some(flow),
                    weight: bytes.amount(),
                    writers: named(std::iter::empty(), context.deeds(&listing.deeds, Action::List, 60)),
                    ..Detection::of_group(&listing.names)
                };
                let apiserver_minor = context.callers.apiserver_minor();
                found.push((detection, Self { prefix: listing.prefix.clone(), lists, bytes, apiserver_minor }));
            }
        }
        found
    }

    fn summary(&self, about: &Detection) -> String {
        let (objects, flow, by) = (objects(&about.resource), self.bytes.as_bytes(), by("listed", &about.writers));
        format!("{objects} under {} are listed from etcd {}, for {flow}{by}", self.prefix, self.lists)
    }

    fn advice(&self, about: &Detection) -> String {
        let cure = match (about.resource.as_str(), self.apiserver_minor) {
            ("other", _) => "Have the client watch these keys instead.",
            ("events", _) => {
                "Events have no cache in the apiserver, so have the client watch them, or list one namespace."
            }
            (_, Some(34..)) => {
                "This apiserver serves consistent, paged and exact lists from its cache. So the cache is off for this \
                 resource (--watch-cache-sizes), etcd is older than 3.4.31 or 3.5.13, or the client goes to etcd itself."
            }
            (_, Some(_)) => {
                "Have the client watch instead, or list with resourceVersion=0, which the apiserver answers from its cache."
            }
            (_, None) => {
                "Have the client watch instead. Before Kubernetes 1.34 it can also list with resourceVersion=0; from then on \
                 lists come from the apiserver's cache, unless that is off or etcd is older than 3.4.31 or 3.5.13."
            }
        };
        format!("Each of these lists is built whole in etcd's memory. {cure}")
    }
}
