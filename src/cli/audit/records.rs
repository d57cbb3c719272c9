//! One record on one line, for people.

use ratatui::text::Line;

use crate::audit::reader::{AuditEntry, RuleEntry};
use crate::cli::render::format::{self, counted};
use crate::cli::render::{alarm, dim, plain, warning};

pub(super) fn line(entry: &AuditEntry<'_>) -> Line<'static> {
    let text = |text: &Option<String>| text.clone().unwrap_or_default();
    let subject = entry.key.as_deref().unwrap_or(&entry.resource);
    let outcome = if entry.outcome == "committed" { plain } else { warning }(format!("{:9}", entry.outcome));
    let (what, status, rest) = match &*entry.record_type {
        "write" => (&*entry.operation, outcome, [vec![subject.to_owned()], write_details(entry)].concat()),
        "summary" => {
            let writes = format!("{}, {}", counted(entry.count, "more write"), format::bytes(entry.bytes));
            ("summary", outcome, vec![subject.into(), writes])
        }
        "finding" => {
            let state = alarm(format!("{:9}", if entry.silenced { "silenced".into() } else { text(&entry.state) }));
            ("finding", state, vec![subject.into(), format!("{}: {}", text(&entry.kind), text(&entry.summary))])
        }
        "config" => {
            let details = entry.error.clone().unwrap_or_else(|| format!("mode {}", text(&entry.mode)));
            ("config", plain(format!("{:9}", text(&entry.event))), vec![details])
        }
        "rule" | "brake" => (
            &*entry.record_type,
            plain(format!("{:9}", text(&entry.event))),
            vec![text(&entry.name), text(&entry.note)],
        ),
        "gap" => {
            let lost = if entry.count == 0 { "an unknown number".into() } else { counted(entry.count, "record") };
            ("gap", alarm("lost     "), vec![format!("{lost}: {}", text(&entry.reason))])
        }
        other => (other, plain(""), vec![subject.into()]),
    };
    let time = dim(entry.time.map_or_else(|| format!("{:24}", "replayed"), |time| format!("{time:.3}")));
    Line::from(vec![time, plain(format!("  {what:7}  ")), status, plain("  "), plain(rest.join("  "))])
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
        (entry.operation != "delete").then(|| format::bytes(entry.value_bytes)),
        list("took", &entry.allocated, entry.allocated_total),
        list("gave back", &entry.released, entry.released_total),
        list("changed", &entry.fields, None),
        entry.writer.as_ref().map(|writer| format!("by {writer}")),
        rules.map(|all| all.into_iter().map(rule).collect::<Vec<_>>().join("; ")),
        entry.note.as_ref().map(|note| format!("({note})")),
    ];
    details.into_iter().flatten().collect()
}
