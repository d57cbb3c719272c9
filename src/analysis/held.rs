//! Whether a finding's culprit is still trying, behind a rule or a brake.

use super::detect::detection::Detection;
use super::meter::Moment;
use super::traffic::{Activity, Traffic};

/// Longer than a slow rule leaves between two writes.
const HELD_SECONDS: u32 = 15;

pub(super) fn is_held_back(traffic: &Traffic, about: &Detection, at: Moment) -> bool {
    let is_held = |activity: &Activity| activity.enforced.sum(at.second(), HELD_SECONDS) > 0;
    // Rules act on writes alone.
    if about.flow.is_none_or(|flow| flow.cost().is_none()) {
        return false;
    }
    if about.row.is_some() || !about.members.is_empty() {
        let mut keys = about.row.iter().chain(&about.members).filter_map(|id| traffic.keys.get(*id));
        return keys.any(|key| is_held(&key.activity));
    }

    let group = match about.namespace.as_ref().or(about.main_namespace.as_ref()) {
        Some(namespace) => traffic.scope(&about.resource, namespace),
        None => traffic.resources.values().map(|it| &it.group).find(|it| it.names.resource == about.resource),
    };
    group.is_some_and(|group| is_held(&group.activity))
}
