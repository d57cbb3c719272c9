//! Metrics and logs. Per-key, finding and range series come from the analysis snapshot instead.

pub(crate) mod log;
mod process;
mod traffic;

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{BuildError, Matcher, PrometheusBuilder, PrometheusHandle};

pub(crate) use self::traffic::Traffic;
use crate::observation::Source;

const COUNTERS: [(&str, &str); 11] = [
    ("levee_writes_total", "Writes of a key, by what became of them."),
    ("levee_write_bytes_total", "Bytes of committed values."),
    ("levee_reads_total", "Gets and lists that etcd answered."),
    ("levee_read_bytes_total", "Bytes of replies to gets and lists."),
    ("levee_limit_decisions_total", "Writes that a rule delayed or refused, or in observe mode would have."),
    ("levee_shield_writes_total", "Doomed swaps that the shield kept out of Raft, or in observe mode would have."),
    ("levee_shield_bytes_total", "Bytes that the shield kept out of Raft, or in observe mode would have."),
    ("levee_dropped_total", "What analysis, audit or the limiter had to skip."),
    ("levee_unparsed_total", "Requests and values that were forwarded without being understood."),
    ("levee_config_reloads_total", "Attempts to reload the configuration file."),
    ("levee_connections_total", "Client connections accepted."),
];

const GAUGES: [(&str, &str); 10] = [
    ("levee_build_info", "Always 1; the labels give the version, and serve or watch."),
    ("levee_config_ok", "1 if the configuration file, as last read, is the one in force."),
    ("levee_degraded", "1 while levee runs without this part."),
    ("levee_upstream_up", "1 if this etcd member answers."),
    ("levee_connections", "Open client connections."),
    ("levee_streams", "Open gRPC calls, watches included."),
    ("levee_held_writes", "Writes that a rule is holding."),
    ("levee_etcd_db_bytes", "Size of etcd's database file, on the member where it is largest."),
    ("levee_etcd_db_in_use_bytes", "The part of that file that is not free pages."),
    ("levee_etcd_quota_bytes", "The size at which etcd stops taking writes; absent if unknown."),
];

const HISTOGRAMS: [(&str, &str); 3] = [
    ("levee_value_size_bytes", "Sizes of committed values."),
    ("levee_request_duration_seconds", "Time from a KV request's arrival to the end of its reply, holds included."),
    ("levee_held_seconds", "Time for which a rule held a write."),
];

const SIZE_BUCKETS: [f64; 9] = [256., 1024., 4096., 16384., 65536., 262144., 524288., 1048576., 1572864.];
const TIME_BUCKETS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 10.];

#[derive(Clone)]
pub(crate) struct Metrics(PrometheusHandle);

impl Metrics {
    pub(crate) fn install(role: Source) -> Result<Self, BuildError> {
        let handle = PrometheusBuilder::new()
            .set_buckets_for_metric(Matcher::Suffix("_bytes".into()), &SIZE_BUCKETS)?
            .set_buckets_for_metric(Matcher::Suffix("_seconds".into()), &TIME_BUCKETS)?
            .install_recorder()?;
        COUNTERS.into_iter().for_each(|(name, help)| describe_counter!(name, help));
        GAUGES.into_iter().for_each(|(name, help)| describe_gauge!(name, help));
        HISTOGRAMS.into_iter().for_each(|(name, help)| describe_histogram!(name, help));

        let mode = if role == Source::Proxy { "serve" } else { "watch" };
        gauge!("levee_build_info", "version" => env!("CARGO_PKG_VERSION"), "mode" => mode).set(1);
        // `increase` misses the first step of a counter that was not there at zero.
        ["value", "event", "analysis", "audit", "limit"].into_iter().for_each(|stage| dropped(stage, 0));
        for what in ["request", "oversized_request", "reply", "value"] {
            counter!("levee_unparsed_total", "what" => what).increment(0);
        }
        for result in ["ok", "failed"] {
            counter!("levee_config_reloads_total", "result" => result).increment(0);
        }
        Ok(Self(handle))
    }

    pub(crate) fn render(&self) -> String {
        self.0.render() + &process::render().unwrap_or_default()
    }

    /// Histograms keep every sample until this or a scrape folds them into buckets.
    pub(crate) fn upkeep(&self) {
        self.0.run_upkeep();
    }
}

/// Counts what analysis or audit had to skip.
pub(crate) fn dropped(stage: &'static str, count: u64) {
    counter!("levee_dropped_total", "stage" => stage).increment(count);
}

/// Counts something that was forwarded without being understood.
pub(crate) fn unparsed(what: &'static str) {
    counter!("levee_unparsed_total", "what" => what).increment(1);
}

pub(crate) fn degraded(part: &'static str, degraded: bool) {
    gauge!("levee_degraded", "part" => part).set(u8::from(degraded));
}
