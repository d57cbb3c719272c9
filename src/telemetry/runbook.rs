//! The runbook that alerts link to. It is part of the manual and tells nothing about the cluster, so it is public.

const MANUAL: &str = include_str!("../../docs/metrics.md");

/// The introduction and the entry for `alert=NAME`, or every entry if none has that name.
pub(crate) fn runbook(query: Option<&str>) -> String {
    let whole = MANUAL.rsplit("\n## ").next().unwrap_or_default();
    let (alert, mut parts) = (query.and_then(|query| query.strip_prefix("alert=")), whole.split("\n### "));
    match (parts.next(), parts.find(|entry| entry.lines().next() == alert)) {
        (Some(introduction), Some(entry)) => format!("{entry}\n{introduction}"),
        _ => whole.into(),
    }
}
