//! Metrics and logs about levee itself.

/// Counts what analysis or audit had to skip.
pub(crate) fn dropped(stage: &'static str, count: u64) {
    metrics::counter!("levee_dropped_total", "stage" => stage).increment(count);
}
