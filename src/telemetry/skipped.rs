//! Counts of what levee skipped or could not read.

use metrics::counter;

use super::metric;

/// Counts what analysis or audit had to skip.
pub(crate) fn dropped(stage: &'static str, count: u64) {
    counter!(metric::DROPPED_TOTAL, "stage" => stage).increment(count);
}

/// Counts something that was forwarded without being understood.
pub(crate) fn unparsed(what: &'static str) {
    counter!(metric::UNPARSED_TOTAL, "what" => what).increment(1);
}
