//! `quota_forecast`: when etcd will be full, of what, and by whose doing.

use serde_json::json;

use super::Scene;
use super::advice::Rule;
use super::blame::{by, named};
use super::floods::{a_tenth, scopes};
use super::words::{Pace, objects, roughly};
use crate::analysis::meter::{Meter, Moment, Window};
use crate::analysis::traffic::{Group, Resource};
use crate::audit::apiserver::Action;
use crate::model::{EtcdStatus, Finding, Kind, Size};

/// With this little time left, there is none to see whether the growth is only a rollout.
const URGENT_SECONDS: f64 = 120.0;
/// kube-apiserver compacts every five minutes, up to the revision of the time before.
const HISTORY_SECONDS: u32 = 600;
const COMPACTION_BYTES: u64 = 1 << 20;
const MEASURED_SECONDS: u32 = 30;

/// Follows the part of the database that is in use. Free pages are filled before the file grows.
#[derive(Debug, Default)]
pub(in crate::analysis) struct Forecast {
    cluster: EtcdStatus,
    grown: Meter,
    shrunk: Meter,
    compacted: Option<u32>,
}

/// Bytes written lately, by what they become.
struct Split {
    live: u64,
    history: u64,
    unsorted: u64,
}

impl Split {
    fn of(scene: &Scene<'_>) -> Self {
        let count = |meter| scene.count(meter, MEASURED_SECONDS);
        let (data, written) = (&scene.traffic.live_data, count(&scene.traffic.total.group.activity.bytes));
        let (live, unsorted) = (count(&data.added).saturating_sub(count(&data.removed)), count(&data.unsorted));
        Self { live, unsorted, history: written.saturating_sub(live + unsorted) }
    }

    fn share(&self, part: u64) -> Option<f64> {
        Some(self.live + self.history + self.unsorted).filter(|all| *all > 0).map(|all| part as f64 / all as f64)
    }
}

impl Forecast {
    pub(in crate::analysis) fn sample(&mut self, at: Moment, cluster: &EtcdStatus) {
        let (before, after) = (self.cluster.db_bytes_in_use, cluster.db_bytes_in_use);
        if cluster.id != self.cluster.id || before == 0 {
            *self = Self::default();
        } else if after > before {
            self.grown.add(at, after - before);
        } else if after < before {
            self.shrunk.add(at, before - after);
        }
        let now = at.second();
        if self.shrunk.so_far(now, 10) >= self.grown.so_far(now, 10) + COMPACTION_BYTES {
            self.compacted = Some(now);
        }
        self.cluster = cluster.clone();
    }

    pub(in crate::analysis) fn detect(&self, scene: &Scene<'_>) -> Option<Finding> {
        let quota = self.cluster.quota_bytes?;
        if self.cluster.troubled && self.cluster.db_bytes >= quota - quota / 50 {
            return Some(self.describe(scene, quota, None));
        }
        let room = quota.saturating_sub(self.cluster.db_bytes_in_use).max(1) as f64;
        let mut horizon = scene.settings.quota_horizon.0.as_secs_f64();
        if self.compacted.is_some_and(|second| scene.now < second + HISTORY_SECONDS * 3 / 2) {
            // Compaction takes history away again, so only live data can fill etcd in the longer run.
            let split = Split::of(scene);
            let lasting = 1.0 - split.share(split.history).unwrap_or(0.0);
            horizon = (horizon * lasting).max(horizon.min(HISTORY_SECONDS.into()));
        }
        let open = scene.book.is_open(Kind::QuotaForecast, "", None, None);
        let lasts = |window, seconds: f64| {
            let (grown, shrunk) = (scene.slices(&self.grown, window), scene.slices(&self.shrunk, window));
            let net: Vec<_> = grown.iter().zip(shrunk).map(|(grown, shrunk)| grown.saturating_sub(shrunk)).collect();
            scene.lasts(&net, window, room / seconds, open)
        };
        let slow = lasts(Window::FLOOD, horizon);
        let seconds = if slow && !lasts(Window::FAST, horizon.min(URGENT_SECONDS)) { MEASURED_SECONDS } else { 10 };
        let net = |seconds| self.grown.sum(scene.now, seconds).saturating_sub(self.shrunk.sum(scene.now, seconds));
        // Just after a compaction the longer measure shows no growth.
        let rate = [seconds, 10].into_iter().map(|seconds| net(seconds) / u64::from(seconds)).find(|rate| *rate > 0)?;
        (slow || lasts(Window::FAST, horizon.min(URGENT_SECONDS))).then(|| self.describe(scene, quota, Some(rate)))
    }

    /// Without a `rate` of growth, etcd is full already.
    fn describe(&self, scene: &Scene<'_>, quota: u64, rate: Option<u64>) -> Finding {
        let EtcdStatus { db_bytes, db_bytes_in_use: in_use, .. } = self.cluster;
        let seconds_left = rate.map_or(0, |rate| quota.saturating_sub(in_use) / rate);
        let split = Split::of(scene);
        let bytes = |resource: &Resource| scene.count(&resource.group.activity.bytes, MEASURED_SECONDS);
        let mut heaviest: Vec<_> = scene.traffic.resources.values().filter(|resource| bytes(resource) > 0).collect();
        heaviest.sort_by_key(|resource| std::cmp::Reverse(bytes(resource)));
        let percent = |part| split.share(part).map_or(0, |share| (share * 100.0).round() as u64);
        let mostly_live = split.live >= split.history;
        let writers = heaviest.first().map(|resource| writers(scene, resource, mostly_live)).unwrap_or_default();

        let state = match rate {
            Some(rate) => format!(
                "etcd will be full in about {} ({} of {} in use, growing by {}/s)",
                roughly(seconds_left),
                Size(in_use),
                Size(quota),
                Size(rate)
            ),
            None => {
                format!("etcd is full ({} on disk, {} in use, quota {})", Size(db_bytes), Size(in_use), Size(quota))
            }
        };
        let cause = heaviest.first().map_or(", and levee sees no writes that explain it".to_owned(), |resource| {
            format!(
                ": of the bytes written, {}% are new live data, {}% become history, and {}% go to {}{}",
                percent(split.live),
                percent(split.history),
                percent(bytes(resource)).min(100),
                objects(&resource.group.names.resource),
                by("written", &writers)
            )
        });
        let advice = match (rate, mostly_live) {
            (None, _) => {
                "etcd takes no more writes. Delete what is not needed, compact, defragment each member, and then \
                 run `etcdctl alarm disarm`."
            }
            (_, true) => "Compaction will not free this. Stop the writer and delete its objects, or raise the quota.",
            (_, false) => "Compaction frees history, so compact sooner or more often, and stop the writer.",
        };
        let by_resource = heaviest.iter().take(5).map(|resource| {
            json!({ "resource": resource.group.names.resource, "bytes_per_second": resource.group.activity.bytes.rate(scene.now) })
        });
        let resource = heaviest.first().map_or("other", |resource| &resource.group.names.resource);
        let culprit = heaviest.first().map(|resource| culprit(scene, &resource.group));
        let rule = culprit.and_then(|group| slow(scene, group, mostly_live));
        let limited = culprit.map_or(Pace::PerSecond(0.0), |group| scene.pace(&group.activity.enforced));
        Finding::new(Kind::QuotaForecast, resource, format!("{state}{cause}."), advice.to_owned())
            .with("seconds_until_full", seconds_left)
            .with("quota_bytes", quota)
            .with("db_bytes", db_bytes)
            .with("db_bytes_in_use", in_use)
            .with("growth_bytes_per_second", rate)
            .with("live_data_percent", percent(split.live))
            .with("history_percent", percent(split.history))
            .with("resources", by_resource.collect::<Vec<_>>())
            .with_writers(writers)
            .with_rule(rule.filter(|_| rate.is_some()), limited)
    }
}

/// The namespace that takes most of a resource's bytes, or else the whole.
fn culprit<'a>(scene: &Scene<'a>, whole: &'a Group) -> &'a Group {
    let bytes = |group: &Group| scene.count(&group.activity.bytes, MEASURED_SECONDS);
    scopes(scene, &whole.names).find(|scope| bytes(scope) * 5 >= bytes(whole) * 4).unwrap_or(whole)
}

fn slow(scene: &Scene<'_>, Group { names, activity, .. }: &Group, mostly_live: bool) -> Option<Rule> {
    // Values that grow are live data too.
    let creating = mostly_live && scene.count(&activity.creates, MEASURED_SECONDS) > 0;
    let (operation, meter) = if creating { ("create", &activity.creates) } else { ("update", &activity.writes) };
    Rule::slow_group(names, operation, a_tenth(scene.pace(meter)))
}

/// Those who create the resource's objects, or else those who write its heaviest key.
fn writers(scene: &Scene<'_>, resource: &Resource, creating: bool) -> Vec<String> {
    let Resource { group, origins, .. } = resource;
    if creating && !origins.is_empty() && scene.count(&group.activity.creates, MEASURED_SECONDS) > 0 {
        return named(
            origins.iter().map(|origin| origin.creator.as_deref()),
            scene.users(Action::Create, &group.names),
        );
    }
    let keys = scene.traffic.keys.values().filter(|key| key.names.resource_id == group.names.resource_id);
    let heaviest = keys.max_by_key(|key| scene.count(&key.activity.bytes, MEASURED_SECONDS));
    scene.writers(heaviest.into_iter().flat_map(|key| scene.changes(key, MEASURED_SECONDS)), &group.names)
}
