//! `miss_storm`: a key that does not exist keeps being asked for. Rules never touch reads, so there is no remedy.

use serde::Serialize;

use crate::analysis::detect::blame::{by, named};
use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::flow::Flow;
use crate::analysis::detect::words::Pace;
use crate::analysis::meter::{Meter, Window};
use crate::analysis::traffic::Key;
use crate::audit::apiserver::Action;
use crate::kube::policy::COMPACTION_KEY;

#[derive(Serialize)]
pub(super) struct MissStorm {
    misses: Pace,
}

impl Detector for MissStorm {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let mut found = Vec::new();
        for key in context.traffic.keys.values().filter(|key| key.missing && !is_probe(key)) {
            let open = context.is_open(&key.names, Some(&key.shown));
            let lasts = |window, rate| context.meter_lasts(&key.activity.misses, window, rate, open);
            let settings = context.settings();
            let fast = settings.hot_writes_per_second.max(settings.misses_per_second);
            // A key that is created and deleted in a loop is missing between the two, and that is not the trouble.
            let written = context.count(&key.activity.writes, Window::FAST.seconds()) > 0;
            if !written && (lasts(Window::FAST, fast) || lasts(Window::SLOW, settings.misses_per_second)) {
                let flow = Flow::of(context, &key.activity.misses, &Meter::default(), "asked for in vain");
                let misses = flow.pace;
                let writers = named(std::iter::empty(), context.deeds(&key.deeds, Action::Miss, 60));
                found.push((
                    Detection { weight: misses.amount(), flow: Some(flow), writers, ..Detection::of_key(key) },
                    Self { misses },
                ));
            }
        }
        found
    }

    fn summary(&self, about: &Detection) -> String {
        format!("{} does not exist, and is asked for {}{}", about.object, self.misses, by("read", &about.writers))
    }

    fn advice(&self, about: &Detection) -> String {
        String::from(match about.resource.as_str() {
            "nodes" => {
                "Most likely this node's kubelet is running but has not registered, or has registered under another \
             name. Look at its log, its --hostname-override and its cloud provider."
            }
            _ => "A client is waiting for this object, or has the wrong name for it. Create it, or correct the client.",
        })
    }
}

/// Health checks and requests for the current revision get keys that are never meant to exist.
fn is_probe(key: &Key) -> bool {
    match key.names.resource.as_str() {
        "other" => matches!(key.shown.as_str(), COMPACTION_KEY | "health") || key.shown.ends_with("/health"),
        _ => key.names.name.is_none(),
    }
}
