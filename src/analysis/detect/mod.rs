//! The detectors: each looks at the tables and says what is true now. The book decides what opens and closes.

mod advice;
mod blame;
mod floods;
mod patterns;
mod quota;
mod reads;
mod rollout;
mod sizes;
mod words;

use std::time::SystemTime;

pub(super) use self::blame::{fields_of, writers_of};
pub(super) use self::quota::Forecast;
use self::words::Pace;
use super::book::Book;
use super::meter::{Meter, Window};
use super::table::Id;
use super::traffic::{Key, Names, Traffic};
use crate::audit::apiserver::Callers;
use crate::config::findings::FindingSettings;
use crate::model::{Finding, Kind, RATE_SECONDS, RangeView};

/// What the detectors look at.
pub(super) struct Scene<'a> {
    pub(super) now: u32,
    pub(super) time: SystemTime,
    /// Judge the replayed writes, by their number, and not the live ones, by their rate.
    pub(super) replayed: bool,
    pub(super) traffic: &'a Traffic,
    pub(super) settings: &'a FindingSettings,
    pub(super) callers: &'a Callers,
    pub(super) book: &'a Book,
    pub(super) ranges: &'a [RangeView],
    /// A `range_churn` finding already explains the allocator's writes.
    pub(super) churning: bool,
}

/// Findings, each with the row of its key if it has one.
pub(super) type Found = Vec<(Finding, Option<Id>)>;

pub(super) fn run(scene: &Scene<'_>) -> Found {
    let mut found = Found::new();
    let crowds = patterns::detect(scene, &mut found);
    floods::resource_storms(scene, &crowds, &mut found);
    floods::create_floods(scene, &mut found);
    sizes::detect(scene, &mut found);
    reads::detect(scene, &mut found);
    if scene.replayed {
        let counted = |finding: &&mut Finding| !matches!(finding.kind, Kind::LargeValue | Kind::GrowingValue);
        for finding in found.iter_mut().map(|(finding, _)| finding).filter(counted) {
            let said = finding.summary.strip_suffix('.').unwrap_or(&finding.summary);
            finding.summary = format!("{said}; etcd keeps no times, so this may be normal traffic.");
        }
    }
    found
}

pub(super) fn blame_refused_services(finding: &mut Finding, callers: &Callers, time: SystemTime) {
    if finding.kind == Kind::RangeChurn {
        finding.writers = blame::refused_service_creators(callers, time);
    }
}

impl Scene<'_> {
    fn count(&self, meter: &Meter, seconds: u32) -> u64 {
        if self.replayed { meter.untimed } else { meter.sum(self.now, seconds) }
    }

    fn pace(&self, meter: &Meter) -> Pace {
        if self.replayed {
            return Pace::Replayed(meter.untimed);
        }
        // A slow loop needs longer to show its rate, and a new one has not had all of that time.
        let age = meter.age(self.now, 3 * RATE_SECONDS);
        let slow = meter.sum(self.now, RATE_SECONDS) < 20 && age > 2 * RATE_SECONDS;
        let seconds = if slow { 3 * RATE_SECONDS } else { age.clamp(1, RATE_SECONDS) };
        Pace::PerSecond(meter.sum(self.now, seconds) as f64 / f64::from(seconds))
    }

    fn slices(&self, meter: &Meter, window: Window) -> Vec<u64> {
        if self.replayed { vec![meter.untimed] } else { meter.slices(self.now, window) }
    }

    /// Whether `rate` has lasted through the window. What is `open` already needs only half of it, lately.
    fn lasts(&self, slices: &[u64], window: Window, rate: f64, open: bool) -> bool {
        let latest = RATE_SECONDS.div_ceil(window.slice_seconds);
        let sum = slices.iter().take(latest as usize).sum::<u64>() as f64;
        if self.replayed {
            sum >= rate * f64::from(window.replayed_seconds)
        } else if open {
            sum >= rate / 2.0 * f64::from(latest * window.slice_seconds)
        } else {
            window.is_filled(slices, rate)
        }
    }

    fn meter_lasts(&self, meter: &Meter, window: Window, rate: f64, open: bool) -> bool {
        self.count(meter, window.seconds()) > 0 && self.lasts(&self.slices(meter, window), window, rate, open)
    }

    fn is_open(&self, kind: Kind, names: &Names, key: Option<&str>) -> bool {
        !self.replayed && self.book.is_open(kind, &names.resource, names.namespace.as_deref(), key)
    }
}

/// Renewed on a timer by design, so that only a high rate on one key is news.
pub(super) fn is_heartbeat(key: &Key) -> bool {
    let old_leader_lock = || key.changes.places.iter().any(|place| place.path.contains(LEADER_ANNOTATION));
    is_lease(&key.names.resource) || key.changes.holds_lease || old_leader_lock()
}

const LEADER_ANNOTATION: &str = "control-plane.alpha.kubernetes.io/leader";

fn is_lease(resource: &str) -> bool {
    matches!(resource, "leases" | "leasecandidates" | "masterleases" | "peerserverleases")
}

/// Written once for each Service or namespace that comes or goes.
pub(super) fn is_allocator(resource: &str) -> bool {
    matches!(resource, "ranges" | "ipaddresses") || resource.split('.').next() == Some("rangeallocations")
}

fn about_key(mut finding: Finding, key: &Key) -> (Finding, Option<Id>) {
    finding.namespace.clone_from(&key.names.namespace);
    finding.key = Some(key.shown.clone());
    (finding, Some(key.id))
}
