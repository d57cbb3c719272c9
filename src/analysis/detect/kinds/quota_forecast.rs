//! `quota_forecast`: when etcd will be full, of what, and by whose doing.

use serde::Serialize;

use super::create_flood::{self, PLANNED_SECONDS};
use crate::analysis::detect::blame::{by, named};
use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::open::Cause;
use crate::analysis::detect::remedy::{Remedy, SuggestedRule};
use crate::analysis::detect::words::{objects, roughly};
use crate::analysis::meter::Window;
use crate::analysis::traffic::{Group, ResourceTraffic};
use crate::audit::apiserver::Action;
use crate::model::{Alarm, Operation, Severity, Size};

/// With this little time left, there is none to see whether the growth is only a rollout.
const URGENT_SECONDS: f64 = 120.0;
const MEASURED_SECONDS: u32 = 30;

#[derive(Serialize)]
pub(super) struct QuotaForecast {
    seconds_until_full: u64,
    quota_bytes: u64,
    db_bytes: u64,
    db_bytes_in_use: u64,
    /// Absent if etcd is full already.
    growth_bytes_per_second: Option<u64>,
    live_data_percent: u64,
    history_percent: u64,
    /// The heaviest first.
    resources: Vec<ResourceBytes>,
    #[serde(skip)]
    heaviest_percent: u64,
    #[serde(skip)]
    may_be_planned: bool,
}

#[derive(Serialize)]
struct ResourceBytes {
    resource: String,
    bytes_per_second: f64,
}

impl Detector for QuotaForecast {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        forecast(context).into_iter().collect()
    }

    fn summary(&self, Detection { resource, writers, .. }: &Detection) -> String {
        let [on_disk, in_use, quota] = [self.db_bytes, self.db_bytes_in_use, self.quota_bytes].map(Size);
        let left = roughly(self.seconds_until_full);
        let state = match self.growth_bytes_per_second.map(Size) {
            Some(rate) => {
                format!("etcd will be full in about {left} ({in_use} of {quota} in use, growing by {rate}/s)")
            }
            None => format!("etcd is full ({on_disk} on disk, {in_use} in use, quota {quota})"),
        };
        if self.resources.is_empty() {
            return state + ", and levee sees no writes that explain it";
        }
        let Self { live_data_percent: live, history_percent: history, heaviest_percent: share, .. } = self;
        let (objects, by) = (objects(resource), by("written", writers));
        format!(
            "{state}: of the bytes written, {live}% are new live data, {history}% become history, and {share}% go to \
             {objects}{by}"
        )
    }

    fn advice(&self, _: &Detection) -> String {
        String::from(match (self.growth_bytes_per_second, self.live_data_percent >= self.history_percent) {
            (None, _) => "etcd takes no more writes. The finding etcd_alarm has the steps that end this.",
            (_, true) if self.may_be_planned => {
                "This may be a restore or other planned work, which ends by itself, but etcd may be full first. If its \
                 data will not fit, raise the quota: --quota-backend-bytes."
            }
            (_, false) if self.may_be_planned => {
                "This looks like planned work, such as a key rotation, which ends by itself. Compaction frees the \
                 history that it leaves, so compact now and again until it has ended, or raise the quota."
            }
            (_, true) => "Compaction will not free this. Stop the writer and delete its objects, or raise the quota.",
            (_, false) => "Compaction frees history, so compact sooner or more often, and stop the writer.",
        })
    }
}

/// Bytes written lately, by what they become.
struct WrittenBytes {
    live: u64,
    history: u64,
    unsorted: u64,
}

impl WrittenBytes {
    fn of(context: &DetectContext<'_>) -> Self {
        let count = |meter| context.count(meter, MEASURED_SECONDS);
        let (data, written) = (&context.traffic.live_data, count(&context.traffic.total.group.activity.bytes));
        let (live, unsorted) = (count(&data.added).saturating_sub(count(&data.removed)), count(&data.unsorted));
        Self { live, unsorted, history: written.saturating_sub(live + unsorted) }
    }

    fn share(&self, part: u64) -> Option<f64> {
        Some(self.live + self.history + self.unsorted).filter(|all| *all > 0).map(|all| part as f64 / all as f64)
    }
}

fn forecast(context: &DetectContext<'_>) -> Option<(Detection, QuotaForecast)> {
    let space = context.space;
    let quota = space.etcd.quota_bytes.filter(|_| space.etcd.db_bytes > 0)?;
    if space.etcd.alarms.contains(&Alarm::NoSpace) && space.etcd.db_bytes >= quota - quota / 50 {
        return Some(measure(context, quota, None));
    }
    let room = quota.saturating_sub(space.etcd.db_bytes_in_use).max(1) as f64;
    let mut horizon = context.settings().quota_horizon.0.as_secs_f64();
    let net = |seconds| {
        space.grown.sum(context.at.second(), seconds).saturating_sub(space.shrunk.sum(context.at.second(), seconds))
    };
    let rate = net(MEASURED_SECONDS) / u64::from(MEASURED_SECONDS);
    if let Some(seconds) = space.history_grows_for(context.at.second(), rate) {
        // Compaction takes history away again, so only live data can fill etcd in the longer run.
        let split = WrittenBytes::of(context);
        let lasting = split.share(split.live + split.unsorted).unwrap_or(0.0);
        horizon = (horizon * lasting).max(horizon.min(seconds.max(URGENT_SECONDS)));
    }
    let lasts = |window, seconds: f64| {
        let (grown, shrunk) = (context.slices(&space.grown, window), context.slices(&space.shrunk, window));
        let net: Vec<_> = grown.iter().zip(shrunk).map(|(grown, shrunk)| grown.saturating_sub(shrunk)).collect();
        context.lasts(&net, window, room / seconds, context.is_kind_open())
    };
    let (slow, urgent) = (lasts(Window::FLOOD, horizon), lasts(Window::FAST, horizon.min(URGENT_SECONDS)));
    let seconds = if slow && !urgent { MEASURED_SECONDS } else { 10 };
    // Just after a compaction the longer measure shows no growth.
    let rate = [seconds, 10].into_iter().map(|seconds| net(seconds) / u64::from(seconds)).find(|rate| *rate > 0)?;
    (slow || urgent).then(|| measure(context, quota, Some(rate)))
}

/// Without a `rate` of growth, etcd is full already.
fn measure(context: &DetectContext<'_>, quota_bytes: u64, rate: Option<u64>) -> (Detection, QuotaForecast) {
    let (etcd, split) = (&context.space.etcd, WrittenBytes::of(context));
    let bytes = |group: &Group| context.count(&group.activity.bytes, MEASURED_SECONDS);
    let mut heaviest: Vec<_> = context.traffic.resources.values().filter(|it| bytes(&it.group) > 0).collect();
    heaviest.sort_by_key(|resource| std::cmp::Reverse(bytes(&resource.group)));
    let percent = |part| split.share(part).map_or(0, |share| (share * 100.0).round() as u64);
    let rows = heaviest.iter().take(5).map(|resource| ResourceBytes {
        resource: resource.group.names.resource.clone(),
        bytes_per_second: resource.group.activity.bytes.rate(context.at.second()),
    });
    let mut evidence = QuotaForecast {
        seconds_until_full: rate.map_or(0, |rate| quota_bytes.saturating_sub(etcd.db_bytes_in_use) / rate),
        quota_bytes,
        db_bytes: etcd.db_bytes,
        db_bytes_in_use: etcd.db_bytes_in_use,
        growth_bytes_per_second: rate,
        live_data_percent: percent(split.live),
        history_percent: percent(split.history),
        resources: rows.collect(),
        heaviest_percent: heaviest.first().map_or(0, |resource| percent(bytes(&resource.group)).min(100)),
        may_be_planned: false,
    };
    let mut detection = Detection {
        resource: "other".into(),
        cause: Cause::Quota,
        severity: Some(Severity::Critical),
        ..Detection::default()
    };
    if let Some(resource) = heaviest.first() {
        let group @ Group { names, activity, .. } = context.main_scope(&resource.group, |group| bytes(group) as f64);
        // Live data also comes from values that grow, with no create at all.
        let creating = split.live >= split.history && context.count(&activity.creates, MEASURED_SECONDS) > 0;
        let (operation, meter) =
            if creating { (Operation::Create, &activity.creates) } else { (Operation::Update, &activity.writes) };
        let flood = creating.then(|| create_flood::measure(context, resource, group).0);
        evidence.may_be_planned = may_be_planned(context, resource, flood.as_ref());
        if !evidence.may_be_planned {
            let rule = SuggestedRule::for_group(names, operation, context.pace(meter)).filter(|_| rate.is_some());
            detection.remedy = Remedy::slow(rule, context.pace(&activity.enforced));
        }
        (detection.main_namespace, detection.owner) = (names.namespace.clone(), flood.and_then(|flood| flood.owner));
        detection.resource.clone_from(&names.resource);
        detection.writers = writers(context, resource, split.live >= split.history);
    }
    (detection, evidence)
}

/// Whether most of the resource's bytes come from what may be a restore, or from one pass over its objects.
fn may_be_planned(context: &DetectContext<'_>, resource: &ResourceTraffic, flood: Option<&Detection>) -> bool {
    let Group { names, activity, .. } = &resource.group;
    let loops = context.loops.explained.iter().filter_map(|id| context.traffic.keys.get(*id));
    let loops = loops.filter(|key| key.names.resource_id == names.resource_id);
    let in_loops: u64 = loops.map(|key| context.count(&key.activity.bytes, MEASURED_SECONDS)).sum();
    let mut floods = context.open.iter().map(|open| open.finding).filter(|it| it.kind == "create_flood");
    let is_restore = flood.is_some_and(|flood| flood.severity == Some(Severity::Info))
        && context.open_for(names) < PLANNED_SECONDS
        && !floods.any(|it| it.resource == names.resource && it.severity > Severity::Info);
    let count = |meter| context.count(meter, MEASURED_SECONDS);
    let is_single_pass = context.is_single_pass(resource) && count(&activity.creates) * 4 < count(&activity.writes);
    in_loops * 2 < count(&activity.bytes) && (is_restore || is_single_pass)
}

/// Those who create the resource's objects, or else those who write its heaviest key.
fn writers(context: &DetectContext<'_>, resource: &ResourceTraffic, creating: bool) -> Vec<String> {
    let ResourceTraffic { group, origins, .. } = resource;
    if creating && !origins.is_empty() && context.count(&group.activity.creates, MEASURED_SECONDS) > 0 {
        return named(origins.iter().map(|origin| origin.creator.as_deref()), context.users(Action::Create, group));
    }
    let keys = context.traffic.keys.values().filter(|key| key.names.resource_id == group.names.resource_id);
    let heaviest = keys.max_by_key(|key| context.count(&key.activity.bytes, MEASURED_SECONDS));
    let changes = heaviest.into_iter().flat_map(|key| context.changes(key, MEASURED_SECONDS));
    named(changes.map(|change| change.writer.as_deref()), context.users(Action::Write, group))
}
