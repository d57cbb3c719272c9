//! The summary, for people.

use super::tally::{Row, Summary};
use crate::cli::render::format::{self, count, counted};
use crate::cli::render::{Document, Table, alarm, bold, dim, plain, warning};
use crate::model::{MinuteRow, WriteCounts};

pub(super) fn write(page: &mut Document, summary: &Summary) {
    match summary.first.zip(summary.last) {
        Some((first, last)) => {
            let (from, to, length) = (format::time(first), format::time(last), format::between(first, last));
            page.line(bold(format!("{} from {from} to {to} ({length})", counted(summary.records, "record"))));
        }
        None if summary.records > 0 => {
            page.line(bold(format!("{} from replayed history", counted(summary.records, "record"))))
        }
        None if summary.records_read == 0 => page.line(plain("The log is empty.")),
        None => page.line(plain(format!("No match among {}.", counted(summary.records_read, "record")))),
    }
    totals(page, summary);
    findings(page, summary);
    rules(page, summary);
    let name = |row: &MinuteRow| format!("{} {}", row.resource, row.namespace).trim_end().to_owned();
    let traffic = summary.traffic.iter().map(|row| (name(row), row.counts, None));
    table(page, "ALL WRITES, BY RESOURCE AND NAMESPACE", traffic);
    table(page, "FROM", summary.over_time.iter().flatten().map(|step| (format::time(step.time), step.counts, None)));
    if !summary.keys.is_empty() {
        table(page, "RESOURCE", summary.resources.iter().map(|row| (row.resource.clone(), row.counts, None)));
        let keys = summary.keys.iter().map(|row| (row.key.clone().unwrap_or_default(), row.counts, Some(row)));
        table(page, "KEY", keys);
        page.gap();
        if summary.undercount > 0 {
            let short = counted(summary.undercount, "write");
            let text = format!("There are too many keys to count exactly: a row may be {short} short.");
            page.paragraph(0, warning(text + " A filter narrows them down."));
        }
        page.paragraph(0, dim("Unless levee ran with --audit-level all, the log holds only notable writes."));
    }
}

fn totals(page: &mut Document, summary: &Summary) {
    let totals = summary.totals;
    if totals.writes > 0 {
        let outcomes: Vec<_> =
            summary.outcomes.iter().map(|(name, total)| format!("{} {name}", count(*total))).collect();
        page.item("writes", format!("{}: {}", count(totals.writes), outcomes.join(", ")));
        page.item("written", format::bytes(totals.bytes));
    }
    if totals.limited > 0 {
        page.item("limited", format!("{} delayed or refused by a rule, or would have been", count(totals.limited)));
    }
    if summary.allocated > 0 || summary.released > 0 {
        page.item("ranges", format!("{} taken, {} given back", count(summary.allocated), count(summary.released)));
    }
    if summary.removals > 0 {
        let (keys, calls) = (counted(summary.removed_keys, "key"), counted(summary.removals, "removal"));
        page.item("removed", format!("{keys}, in {calls} by range or lease"));
    }
    if summary.direct > 0 {
        let commits = counted(summary.direct, "commit");
        page.item("direct", format!("{commits} that none of these levees carried: see --direct --records"));
    }
    if summary.gaps > 0 {
        let (lost, gaps) = (counted(summary.lost_records, "record"), counted(summary.gaps, "gap"));
        page.item("lost", format!("at least {lost}, in {gaps}"));
    }
    if summary.records_of_unknown_type > 0 {
        let records = counted(summary.records_of_unknown_type, "record");
        page.item("left out", format!("{records} of a type that this levee does not know"));
    }
    if summary.bad_lines > 0 {
        page.item("skipped", counted(summary.bad_lines, "bad line"));
    }
}

fn findings(page: &mut Document, summary: &Summary) {
    for finding in &summary.findings {
        page.gap();
        let (kind, event) = match &*finding.state {
            "closed" => (bold(&finding.kind), if finding.silenced { "silenced" } else { "closed" }),
            _ => (alarm(&finding.kind), "opened"),
        };
        let subject = finding.key.as_ref().unwrap_or(&finding.resource);
        let time = finding.time.map_or("in replayed history".into(), format::time);
        page.line(vec![kind, plain(format!("  {subject}")), dim(format!("  {event} {time}"))]);
        page.paragraph(2, plain(&finding.summary));
    }
    if summary.findings_not_listed > 0 {
        page.gap();
        let more = counted(summary.findings_not_listed, "earlier finding");
        page.line(dim(format!("And {more}: see --type finding --records.")));
    }
}

fn rules(page: &mut Document, summary: &Summary) {
    let mut table = Table::new(&[">DELAYED", ">REFUSED", "MODE", "RULE"]);
    for rule in &summary.rules {
        table.row([count(rule.delayed), count(rule.refused), rule.mode.clone(), rule.rule.clone()].map(plain));
    }
    add_unless_empty(page, table);
    if let Some(writes @ 1..) = summary.limited_by_unknown_rule {
        let writes = counted(writes, "limited write");
        page.paragraph(0, warning(format!("This leaves out {writes} in records that do not list every rule.")));
    }
}

/// Each of the `rows` has a name, counts, and maybe a [`Row`] whose fields and writers go below it.
fn table<'a>(page: &mut Document, title: &str, rows: impl Iterator<Item = (String, WriteCounts, Option<&'a Row>)>) {
    let mut table = Table::new(&[">WRITES", ">COMMITTED", ">BYTES", ">CONFLICTS", ">LIMITED", title]);
    for (name, counts, details) in rows {
        table.row(cells(counts).into_iter().chain([name]).map(plain));
        for (label, names) in details.into_iter().flat_map(|row| [("changes", &row.fields), ("by", &row.writers)]) {
            let names = Vec::from(names.clone());
            if !names.is_empty() {
                table.row([""; 5].map(plain).into_iter().chain([dim(format!("  {label} {}", names.join(", ")))]));
            }
        }
    }
    add_unless_empty(page, table);
}

pub(crate) fn cells(WriteCounts { writes, committed, bytes, conflicts, limited }: WriteCounts) -> [String; 5] {
    [count(writes), count(committed), format::bytes(bytes), count(conflicts), count(limited)]
}

fn add_unless_empty(page: &mut Document, table: Table) {
    let lines = table.lines(0);
    if lines.len() > 1 {
        page.gap();
        page.lines.extend(lines);
    }
}
