//! The post-mortem as Markdown. Whatever comes from a log goes in a code span, where it can be no link, tag or mention.

use std::fmt::Write;

use jiff::Timestamp;

use super::story::{Excerpt, ListedRecord, Story, Trouble};
use crate::cli::audit::report::cells;
use crate::cli::render::format::{self, count, counted};
use crate::cli::render::safe;

pub(super) fn write(story: &Story) -> String {
    let mut page = String::from("# What levee recorded\n\n");
    match story.first.zip(story.last) {
        Some((first, last)) => _ = write!(page, "From {} to {}.", format::time(first), format::time(last)),
        None => page.push_str("The logs have no record with a time in this span."),
    }
    if !story.instances.is_empty() {
        _ = write!(page, " From the logs of {}.", codes(&story.instances));
    }
    page.push_str("\n\n## Timeline\n\n");
    list(&mut page, &story.timeline);
    if story.timeline.listed.is_empty() {
        page.push_str("No finding, brake or gap was recorded.\n");
    }
    page.push_str("\n## Troubles\n");
    story.troubles.iter().for_each(|it| trouble(&mut page, it));
    if story.troubles.is_empty() {
        page.push_str("\nNone was recorded.\n");
    } else if story.troubles_not_listed > 0 {
        _ = writeln!(page, "\nAnd {}. Choose a shorter span.", counted(story.troubles_not_listed, "more finding"));
    }
    for (title, excerpt) in
        [("Keys removed together", &story.removals), ("Commits that none of these levees carried", &story.direct)]
    {
        if !excerpt.listed.is_empty() {
            _ = write!(page, "\n## {title}\n\n");
            list(&mut page, excerpt);
        }
    }
    traffic(&mut page, story);
    page.push_str("\n## What is not known\n\n");
    list(&mut page, &story.gaps);
    story.unknown.iter().for_each(|sentence| _ = writeln!(page, "- {sentence}"));
    page
}

fn list(page: &mut String, excerpt: &Excerpt) {
    for ListedRecord { time, instance, text } in &excerpt.listed {
        let instance = instance.as_ref().map(|name| format!(" on {}", code(name))).unwrap_or_default();
        _ = writeln!(page, "- {}{instance}: {}", clock(*time), code(text));
    }
    if excerpt.not_listed > 0 {
        _ = writeln!(page, "- And {} more: see `levee audit --records`.", count(excerpt.not_listed));
    }
}

fn trouble(page: &mut String, it: &Trouble) {
    let place =
        it.namespace.as_ref().map_or(it.resource.clone(), |namespace| format!("{} in {namespace}", it.resource));
    let object = code(it.key.as_ref().unwrap_or(&place));
    _ = write!(page, "\n### {} on {object}\n\n{}\n\n", code(&it.kind), code(&it.summary));
    let start = clock(it.totals.map(|totals| totals.start).or(it.since));
    let end = match it.totals.map(|totals| totals.end).or(it.until) {
        end if it.has_ended => format!("to {}", clock(end)),
        end => format!("to {} or later; the logs do not show its end", clock(end.or(it.since))),
    };
    _ = writeln!(page, "- Time: from {start} {end}");
    _ = writeln!(page, "- Fields: {}\n- Writers: {}", codes(&it.fields), codes(&it.writers));
    let Some(totals) = it.totals else { return page.push_str("- Peak and total cost: not recorded\n") };
    let noun = match &*it.kind {
        "miss_storm" | "list_storm" => "read",
        "watch_storm" => "event",
        _ => "write",
    };
    let (peak, bytes) = (format::rate(totals.peak_per_second), format::bytes(totals.peak_bytes_per_second as u64));
    _ = writeln!(page, "- Peak: {peak} {noun}s and {bytes} a second");
    _ = writeln!(page, "- Total cost: {} and {}", counted(totals.count, noun), format::bytes(totals.bytes));
}

fn traffic(page: &mut String, story: &Story) {
    if story.busiest.is_empty() {
        return;
    }
    page.push_str("\n## Traffic\n\n");
    for row in &story.busiest {
        let namespace = if row.namespace.is_empty() { String::new() } else { format!(" in {}", code(&row.namespace)) };
        let (writes, bytes) = (counted(row.counts.writes, "write"), format::bytes(row.counts.bytes));
        _ = writeln!(page, "- {}{namespace}: {writes}, {bytes}", code(&row.resource));
    }
    let length = format::duration(story.step_seconds);
    _ = writeln!(page, "\n| {length} from | Writes | Committed | Bytes | Conflicts | Limited |");
    page.push_str("|---|--:|--:|--:|--:|--:|\n");
    for step in &story.over_time {
        _ = writeln!(page, "| {} | {} |", format::time(step.time), cells(step.counts).join(" | "));
    }
}

fn clock(time: Option<Timestamp>) -> String {
    time.map_or("an unknown time".into(), format::time)
}

fn codes(names: &[String]) -> String {
    if names.is_empty() { "unknown".into() } else { names.iter().map(|name| code(name)).collect::<Vec<_>>().join(", ") }
}

/// A span ends only at a run of backticks as long as the one that began it.
fn code(text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
    let pad = if text.is_empty() || text.contains('`') { " " } else { "" };
    format!("{fence}{pad}{}{pad}{fence}", safe(text))
}
