//! The rows of `top`, for both the live view and the plain table.

use ratatui::style::Stylize;
use ratatui::text::Line;

use crate::cli::client::{self, Ask};
use crate::cli::error::Failure;
use crate::cli::kubectl;
use crate::cli::render::format::{self, rate};
use crate::cli::render::{Document, Table, alarm, blind_spots, caveats, dim, list_share, plain};
use crate::model::{
    By, GroupStats, KeyList, KeyRow, NamespaceList, RATE_SECONDS, Rates, ResourceList, Source, Status, WriterList,
};

const TREND_STEPS: usize = 12;
pub(super) const RATES: [By; 5] = [By::Writes, By::Conflicts, By::Limited, By::Reads, By::Misses];
const OF_COMMITS: [By; 3] = [By::Writes, By::Bytes, By::Size];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Grouping {
    #[default]
    Key,
    Namespace,
    Resource,
    Writer,
}

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub(super) struct Selection {
    /// What to sort by
    #[arg(long, visible_alias = "sort", value_enum, default_value_t)]
    pub(super) by: By,
    /// What a row stands for
    #[arg(long, value_enum, default_value_t)]
    pub(super) group: Grouping,
    /// Only keys in this namespace
    #[arg(long, short, value_parser = kubectl::parse_namespace)]
    pub(super) namespace: Option<String>,
    /// Only keys of this resource
    #[arg(long)]
    pub(super) resource: Option<String>,
}

pub(super) struct TopList {
    pub(super) selection: Selection,
    pub(super) rows: Vec<TopRow>,
    pub(super) share: Option<f64>,
    status: Status,
}

pub(super) struct TopRow {
    pub(super) name: String,
    rates: Rates,
    value_bytes: u64,
    writes: u64,
    history: Vec<f32>,
    findings: Vec<String>,
}

impl Selection {
    pub(super) fn check(&self) -> Result<(), Failure> {
        if self.group != Grouping::Key && (self.namespace.is_some() || self.resource.is_some()) {
            return Err(Failure::Usage("--namespace and --resource choose keys, so they need --group key".into()));
        }
        if self.group == Grouping::Writer && !OF_COMMITS.contains(&self.by) {
            return Err(Failure::Usage(
                "only commits have a writer, so --group writer needs --by writes, bytes or size".into(),
            ));
        }
        Ok(())
    }

    pub(super) fn path(&self, limit: u16) -> String {
        // The live view can come to writers from any order.
        let by = if self.group == Grouping::Writer && !OF_COMMITS.contains(&self.by) { By::Writes } else { self.by };
        let (by, limit) = (by.to_string(), limit.to_string());
        let query = [
            ("by", Some(&by)),
            ("limit", Some(&limit)),
            ("namespace", self.namespace.as_ref()),
            ("resource", self.resource.as_ref()),
        ];
        let route = self.group.to_string() + "s";
        client::path(&route, query.into_iter().filter_map(|(name, value)| Some((name, value?.as_str()))))
    }

    /// Leaves out the rows that have nothing in `columns`, nor in the column that they are sorted by.
    pub(super) fn fetch(&self, levee: &mut impl Ask, limit: u16, columns: &[By]) -> Result<TopList, client::Error> {
        fn rows<T: Into<TopRow>>(rows: Vec<T>) -> Vec<TopRow> {
            rows.into_iter().map(Into::into).collect()
        }
        let path = self.path(limit);
        let (mut rows, share, status) = match self.group {
            Grouping::Key => levee.get(&path).map(|reply: KeyList| (rows(reply.keys), reply.share, reply.status)),
            Grouping::Namespace => {
                levee.get(&path).map(|reply: NamespaceList| (rows(reply.namespaces), reply.share, reply.status))
            }
            Grouping::Resource => {
                levee.get(&path).map(|reply: ResourceList| (rows(reply.resources), reply.share, reply.status))
            }
            Grouping::Writer => {
                levee.get(&path).map(|reply: WriterList| (rows(reply.writers), reply.share, reply.status))
            }
        }?;
        // A replayed write has no rate.
        let by_count = status.replay.is_some() && OF_COMMITS.contains(&self.by);
        rows.retain(|row| {
            let has = |column: &By| column.measure(&row.rates, row.value_bytes) > 0.0;
            has(&self.by) || columns.iter().any(has) || by_count && row.writes > 0
        });
        Ok(TopList { selection: self.clone(), rows, share, status })
    }
}

impl TopList {
    pub(super) fn write(&self, page: &mut Document) {
        blind_spots(page, &self.status);
        page.lines.extend(self.table(usize::MAX, false));
        list_share(page, self.share);
        caveats(page, &self.status);
    }

    /// The titles, then a line a row. In a narrow terminal, columns make way for the names.
    pub(super) fn table(&self, width: usize, trends: bool) -> Vec<Line<'static>> {
        let by = self.selection.by;
        let always = OF_COMMITS;
        let rare = [By::Conflicts, By::Limited, By::Reads, By::Misses];
        let shown = |column: &By| match width {
            _ if *column == by => true,
            ..70 => false,
            _ if self.selection.group == Grouping::Writer => always.contains(column),
            70..130 => always.contains(column),
            _ => always.contains(column) || self.status.source == Source::Proxy,
        };
        let columns: Vec<_> = always.into_iter().chain(rare).filter(shown).collect();
        // A replayed write has no rate, so only the count shows it.
        let seen = self.status.replay.is_some();
        let trends = trends && width >= 100 && matches!(self.selection.group, Grouping::Key | Grouping::Resource);

        let name = self.selection.group.to_string().to_uppercase();
        let mut titles: Vec<_> = columns.iter().map(|&column| title(column)).collect();
        titles.extend([seen.then_some(">SEEN"), trends.then_some(">LAST 2 MIN"), Some(&name)].into_iter().flatten());
        let mut table = Table::new(&titles);
        for row in &self.rows {
            let mut cells: Vec<_> = columns.iter().map(|&column| self.cell(row, column)).collect();
            cells.extend(seen.then(|| plain(format::count(row.writes))));
            cells.extend(trends.then(|| plain(format::sparkline(&row.history, TREND_STEPS))));
            table.row(cells.into_iter().chain([plain(&row.name)]));
        }
        let mut lines = table.lines(0);
        for (line, row) in lines.iter_mut().skip(1).zip(&self.rows) {
            line.extend(row.findings.iter().map(|kind| alarm(format!("  {}", kind))));
        }
        if self.rows.is_empty() {
            lines.push(dim(format!("No such traffic here in the last {RATE_SECONDS} s.")).into());
        }
        lines
    }

    fn cell(&self, row: &TopRow, column: By) -> ratatui::text::Span<'static> {
        let value = column.measure(&row.rates, row.value_bytes);
        let text = match column {
            // A watch sees only commits.
            By::Conflicts | By::Limited | By::Reads | By::Misses if self.status.source == Source::Watch => "?".into(),
            By::Bytes | By::Size if value > 0.0 => format::bytes(value as u64),
            _ => rate(value),
        };
        match value {
            ..=0.0 => dim(text),
            _ if column == self.selection.by => plain(text).bold(),
            _ => plain(text),
        }
    }
}

fn title(column: By) -> &'static str {
    match column {
        By::Writes => ">WRITES/S",
        By::Bytes => ">BYTES/S",
        By::Size => ">SIZE",
        By::Conflicts => ">CONFLICTS/S",
        By::Limited => ">LIMITED/S",
        By::Reads => ">READS/S",
        By::Misses => ">MISSES/S",
    }
}

impl From<KeyRow> for TopRow {
    fn from(KeyRow { key, rates, value_bytes, writes, history, findings, .. }: KeyRow) -> Self {
        Self { name: key, rates, value_bytes, writes, history, findings }
    }
}

impl From<GroupStats> for TopRow {
    fn from(GroupStats { name, rates, value_bytes, writes, history, .. }: GroupStats) -> Self {
        Self { name, rates, value_bytes, writes, history, findings: Vec::new() }
    }
}
