//! The range series, in Prometheus' text format.

use std::fmt::Write;

use crate::model::RangeView;

type Figure = fn(&RangeView) -> u64;

const SERIES: [(&str, &str, &str, Figure); 4] = [
    ("levee_range_used", "gauge", "Addresses, ports or UID blocks allocated in a range.", |view| view.used),
    ("levee_range_capacity", "gauge", "Addresses, ports or UID blocks that a range holds.", |view| view.capacity),
    ("levee_range_allocations_total", "counter", "Allocations from a range, by any apiserver.", |view| {
        view.allocations
    }),
    ("levee_range_releases_total", "counter", "Releases to a range, by any apiserver.", |view| view.releases),
];

/// Leaves out stale bitmaps, so that no alert fires on one.
pub(crate) fn metrics(views: &[RangeView]) -> String {
    let mut text = String::new();
    let views: Vec<_> = views.iter().filter(|view| !view.stale).collect();
    for (series, kind, help, figure) in SERIES.iter().filter(|_| !views.is_empty()) {
        _ = writeln!(text, "# HELP {series} {help}\n# TYPE {series} {kind}");
        for view in &views {
            // Names are printable already, so these are the only escapes that a label needs.
            let name = view.name.replace('\\', r"\\").replace('"', "\\\"");
            _ = writeln!(text, r#"{series}{{name="{name}",range="{}"}} {}"#, view.range, figure(view));
        }
    }
    text
}
