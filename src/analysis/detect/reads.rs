//! `miss_storm` and `list_storm`. Rules never touch reads, so these suggest none.

use std::iter;

use super::blame::{by, named};
use super::words::{object, objects};
use super::{Found, Scene, about_key};
use crate::analysis::meter::Window;
use crate::analysis::traffic::{Key, Listing};
use crate::audit::apiserver::Action;
use crate::model::{Finding, Kind};

/// Fewer lists than this in the window are a cache being filled, however large they are.
const REPEATED_LISTS: u64 = 4;

pub(super) fn detect(scene: &Scene<'_>, found: &mut Found) {
    for key in scene.traffic.keys.values().filter(|key| key.missing && !is_probe(key)) {
        let open = scene.is_open(Kind::MissStorm, &key.names, Some(&key.shown));
        let lasts = |window, rate| scene.meter_lasts(&key.activity.misses, window, rate, open);
        let settings = scene.settings;
        let fast = settings.hot_writes_per_second.max(settings.misses_per_second);
        // A key that is created and deleted in a loop is missing between the two, and that is not the trouble.
        let written = scene.count(&key.activity.writes, Window::FAST.seconds()) > 0;
        if !written && (lasts(Window::FAST, fast) || lasts(Window::SLOW, settings.misses_per_second)) {
            found.push(about_key(miss_storm(scene, key), key));
        }
    }
    for listing in scene.traffic.listings.values() {
        let open = scene.is_open(Kind::ListStorm, &listing.names, Some(&listing.prefix));
        let most_bytes = scene.settings.list_bytes_per_second.0 as f64;
        let heavy = scene.meter_lasts(&listing.bytes, Window::LISTS, most_bytes, open)
            && (open || scene.count(&listing.lists, Window::LISTS.seconds()) >= REPEATED_LISTS);
        if heavy || scene.meter_lasts(&listing.lists, Window::FLOOD, scene.settings.lists_per_second, open) {
            found.push((list_storm(scene, listing), None));
        }
    }
}

/// Health checks and requests for the current revision get keys that are never meant to exist.
fn is_probe(key: &Key) -> bool {
    match key.names.resource.as_str() {
        "other" => matches!(key.shown.as_str(), "compact_rev_key" | "health") || key.shown.ends_with("/health"),
        _ => key.names.name.is_none(),
    }
}

fn miss_storm(scene: &Scene<'_>, key: &Key) -> Finding {
    let pace = scene.pace(&key.activity.misses);
    let readers = named(iter::empty(), scene.users(Action::Miss, &key.names));
    let summary = format!("{} does not exist, and is asked for {pace}{}.", object(key), by("read", &readers));
    let advice = match key.names.resource.as_str() {
        "nodes" => {
            "Most likely this node's kubelet is running but has not registered, or has registered under another \
             name. Look at its log, its --hostname-override and its cloud provider."
        }
        _ => "A client is waiting for this object, or has the wrong name for it. Create it, or correct the client.",
    };
    Finding::new(Kind::MissStorm, &key.names.resource, summary, advice.to_owned())
        .with_pace("misses", pace)
        .with_writers(readers)
}

fn list_storm(scene: &Scene<'_>, listing: &Listing) -> Finding {
    let (lists, bytes) = (scene.pace(&listing.lists), scene.pace(&listing.bytes));
    let listers = named(iter::empty(), scene.users(Action::List, &listing.names));
    let summary = format!(
        "{} under {} are listed from etcd {lists}, for {}{}.",
        objects(&listing.names.resource),
        listing.prefix,
        bytes.as_bytes(),
        by("listed", &listers)
    );
    let advice = "Each of these lists is built in etcd's memory and again in the apiserver's. Have the client watch \
                  instead, or list with resourceVersion=0, which the apiserver answers from its cache.";
    let mut finding = Finding::new(Kind::ListStorm, &listing.names.resource, summary, advice.to_owned())
        .with("prefix", listing.prefix.clone())
        .with_pace("lists", lists)
        .with_pace("bytes", bytes)
        .with_writers(listers);
    finding.namespace.clone_from(&listing.names.namespace);
    finding.key = Some(listing.prefix.clone());
    finding
}
