//! Metrics, logs, and levee's own health.

mod health;
pub(crate) mod log;
pub(crate) mod metric;
mod process;
mod pulse;
mod rules;
mod runbook;
mod skipped;
pub(crate) mod snapshot;
mod traffic;

use metrics::{counter, gauge};
use metrics_exporter_prometheus::{BuildError, Matcher, PrometheusBuilder, PrometheusHandle};

pub(crate) use self::health::{blind, blind_spots, degraded};
pub(crate) use self::pulse::Pulse;
pub(crate) use self::rules::{count_decision, declare_rules, in_force, rule_effects, set_in_force};
pub(crate) use self::runbook::runbook;
pub(crate) use self::skipped::{dropped, unparsed};
pub(crate) use self::traffic::TrafficCounters;
use crate::model::{Snapshot, Source};

const SIZE_BUCKETS: [f64; 9] = [256., 1024., 4096., 16384., 65536., 262144., 524288., 1048576., 1572864.];

#[derive(Clone)]
pub(crate) struct Metrics(PrometheusHandle);

impl Metrics {
    pub(crate) fn install(role: Source) -> Result<Self, BuildError> {
        let handle = PrometheusBuilder::new()
            .set_buckets_for_metric(Matcher::Suffix("_bytes".into()), &SIZE_BUCKETS)?
            .set_buckets_for_metric(Matcher::Suffix("_seconds".into()), &rules::TIME_BUCKETS)?
            .install_recorder()?;
        metric::describe();
        let mode = if role == Source::Proxy { "serve" } else { "watch" };
        gauge!(metric::BUILD_INFO, "version" => env!("CARGO_PKG_VERSION"), "mode" => mode).set(1);
        // `increase` misses the first step of a counter that was not there at zero.
        ["value", "event", "analysis", "audit", "limit"].into_iter().for_each(|stage| dropped(stage, 0));
        for what in ["request", "oversized_request", "reply", "value", "watch"] {
            counter!(metric::UNPARSED_TOTAL, "what" => what).increment(0);
        }
        for result in ["ok", "failed"] {
            counter!(metric::CONFIG_RELOADS_TOTAL, "result" => result).increment(0);
        }
        Ok(Self(handle))
    }

    pub(crate) fn render(&self, snapshot: &Snapshot, key_labels: bool) -> String {
        let mut held = String::new();
        let present = render_once(|| {
            process::record();
            snapshot::record(snapshot, key_labels);
            held = rules::record();
        }) + &held;
        // The exporter's counters are whole numbers, so CPU seconds are set as a gauge.
        self.0.render() + &present.replace("_seconds_total gauge\n", "_seconds_total counter\n")
    }

    /// Histograms keep every sample until this or a scrape folds them into buckets.
    pub(crate) fn upkeep(&self) {
        self.0.run_upkeep();
    }
}

/// Renders what `record` sets, on a recorder that is then thrown away.
pub(crate) fn render_once(record: impl FnOnce()) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || (metric::describe(), record()));
    recorder.handle().render()
}
