//! One record on one line, for people.

use ratatui::text::{Line, Span};

use crate::audit::reader::{AuditEntry, RuleEntry};
use crate::cli::render::format::{self, counted};
use crate::cli::render::{alarm, dim, plain, warning};

pub(super) fn line(entry: &AuditEntry<'_>) -> Line<'static> {
    let (what, status, rest) = parts(entry);
    let time = dim(entry.time.map_or_else(|| format!("{:24}", "replayed"), |time| format!("{time:.3}")));
    Line::from(vec![time, plain(format!("  {what:7}  ")), status, plain("  "), plain(rest.join("  "))])
}

/// As [`line`], without the time and the columns.
pub(crate) fn describe(entry: &AuditEntry<'_>) -> String {
    let (what, status, rest) = parts(entry);
    format!("{what} {}", status.content).trim_end().to_owned() + ": " + &rest.join("; ")
}

/// The columns: what the record is, its state padded to one width, and the details.
fn parts<'a>(entry: &'a AuditEntry<'_>) -> (&'a str, Span<'static>, Vec<String>) {
    let text = |text: &Option<String>| text.clone().unwrap_or_default();
    let subject = entry.key.as_deref().unwrap_or(&entry.resource);
    let outcome = if entry.outcome == "committed" { plain } else { warning }(format!("{:9}", entry.outcome));
    let blank = plain(" ".repeat(9));
    match &*entry.record_type {
        "write" => (&*entry.operation, outcome, [vec![subject.to_owned()], write_details(entry)].concat()),
        "summary" => {
            let writes = format!("{}, {}", counted(entry.count, "more write"), format::bytes(entry.bytes));
            ("summary", outcome, vec![subject.into(), writes])
        }
        "finding" => {
            let state = match (entry.silenced, entry.interrupted) {
                (true, _) => "silenced".into(),
                (_, true) => "cut off".into(),
                _ => text(&entry.state),
            };
            let summary = format!("{}: {}", text(&entry.kind), text(&entry.summary));
            ("finding", alarm(format!("{state:9}")), vec![subject.into(), summary])
        }
        "config" => {
            let details = entry.error.clone().unwrap_or_else(|| format!("mode {}", text(&entry.mode)));
            ("config", plain(format!("{:9}", text(&entry.event))), vec![details])
        }
        "gap" => {
            let lost = if entry.count == 0 { "an unknown number".into() } else { counted(entry.count, "record") };
            ("gap", alarm("lost     "), vec![format!("{lost}: {}", text(&entry.reason))])
        }
        "removal" => {
            let deleted = entry.deleted.map_or("an unknown number of keys".into(), |keys| counted(keys, "key"));
            let lease = entry.lease.as_ref().map(|lease| format!("lease {lease} revoked"));
            let keys = (!entry.keys.is_empty()).then(|| format::some_of(&entry.keys, entry.deleted.unwrap_or(0), 4));
            ("removal", outcome, [lease, Some(deleted), keys].into_iter().flatten().collect())
        }
        "minute" => {
            let writes = entry.rows.iter().fold(0, |sum, row| row.counts.writes.saturating_add(sum));
            ("minute", blank, vec![counted(writes, "write")])
        }
        "carried" => ("carried", blank, vec![format!("revision {}", entry.revision.unwrap_or(0))]),
        other @ ("start" | "stop") => (other, blank, vec![format!("levee on {}", text(&entry.instance))]),
        other @ ("brake" | "rule") => {
            let until = entry.until.map(|until| format!("until {}", format::time(until)));
            let by = entry.by.as_ref().map(|by| format!("by {by}"));
            let details = [entry.name.clone(), entry.target.clone(), until, by, entry.note.clone()];
            (other, warning(format!("{:9}", text(&entry.event))), details.into_iter().flatten().collect())
        }
        other => (other, plain(""), vec![subject.into()]),
    }
}

fn write_details(entry: &AuditEntry<'_>) -> Vec<String> {
    let list = |label: &str, listed: &[String], total: Option<u64>| {
        let total = total.unwrap_or(listed.len() as u64);
        (total > 0).then(|| format!("{label} {}", format::some_of(listed, total, 8)))
    };
    let rule = |RuleEntry { rule, mode, decision, delayed_ms, .. }| {
        let delay = delayed_ms.map(|delay| format!(", {delay} ms")).unwrap_or_default();
        let observed = if mode == "observe" { " (observed only)" } else { "" };
        format!("rule {rule}{}{delay}{observed}", if decision == "refused" { " refused" } else { "" })
    };
    let (mode, delayed_ms) = (entry.mode.clone().unwrap_or_default(), entry.delayed_ms);
    let gravest = entry.rule.clone().map(|rule| vec![RuleEntry { rule, mode, delayed_ms, ..RuleEntry::default() }]);
    let rules = entry.limits.clone().filter(|all| !all.is_empty()).or(gravest);
    let details = [
        // Logs from before there were instances keep the lines that they have always had.
        entry.range_end.as_ref().filter(|_| entry.instance.is_some()).map(|end| format!("range up to {end}")),
        entry.deleted.map(|keys| format!("removed {}", counted(keys, "key"))),
        (entry.operation != "delete").then(|| format::bytes(entry.value_bytes)),
        list("took", &entry.allocated, entry.allocated_total),
        list("gave back", &entry.released, entry.released_total),
        list("changed", &entry.fields, None),
        entry.writer.as_ref().map(|writer| format!("by {writer}")),
        entry.user.as_ref().map(|user| format!("user {user}")),
        entry.pod.as_ref().map(|pod| format!("pod {pod}")),
        entry.direct.then(|| "DIRECT: none of these levees carried it".into()),
        rules.map(|all| all.into_iter().map(rule).collect::<Vec<_>>().join("; ")),
        entry.note.as_ref().map(|note| format!("({note})")),
    ];
    details.into_iter().flatten().collect()
}
