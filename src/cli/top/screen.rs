//! The live view's state, what each key does to it, and how it is drawn. No I/O.

use clap::ValueEnum;
use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Wrap};

use super::listing::{Grouping, Selection, TopList};
use crate::cli::client::{self, Ask};
use crate::cli::render::{
    Document, alarm, blind_spots, bold, caveats, dim, format, list_share, no_findings, plain, warning,
};
use crate::cli::{explain, findings};
use crate::model::{By, Explanation, FindingList, Overview, Source};

const MAX_FINDINGS_ON_TOP: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum View {
    List(Selection),
    Key(String),
    Findings,
}

/// One refresh.
pub(super) struct Refreshed {
    view: View,
    overview: Overview,
    findings: FindingList,
    body: ViewBody,
}

enum ViewBody {
    List(Box<TopList>),
    Key(Box<Explanation>),
    Findings,
}

pub(super) struct Screen {
    pub(super) view: View,
    pub(super) paused: bool,
    address: String,
    data: Refreshed,
    /// Why the last refresh failed.
    lost: Option<String>,
    /// The views to go back to, each with the row that was chosen.
    trail: Vec<(View, Option<String>)>,
    /// By name, so that the choice stays on its row as rows change places. None is the first row.
    chosen: Option<String>,
    scroll: usize,
    page_height: usize,
}

impl View {
    pub(super) fn fetch(&self, levee: &mut impl Ask, limit: u16) -> Result<Refreshed, client::Error> {
        let body = match self {
            Self::List(selection) => ViewBody::List(Box::new(selection.fetch(levee, limit, &[])?)),
            Self::Key(key) => ViewBody::Key(levee.get(&client::path("key", [("key", key.as_str())]))?),
            Self::Findings => ViewBody::Findings,
        };
        Ok(Refreshed { view: self.clone(), overview: levee.get("status")?, findings: levee.get("findings")?, body })
    }
}

impl Screen {
    pub(super) fn new(address: String, data: Refreshed) -> Self {
        let view = data.view.clone();
        Self {
            view,
            paused: false,
            address,
            data,
            lost: None,
            trail: Vec::new(),
            chosen: None,
            scroll: 0,
            page_height: 1,
        }
    }

    pub(super) fn update(&mut self, refresh: Result<Refreshed, client::Error>) {
        self.lost = refresh.as_ref().err().map(ToString::to_string);
        // Even while paused, a view that was just opened needs its first figures.
        if let Some(data) =
            refresh.ok().filter(|data| data.view == self.view && (!self.paused || self.data.view != self.view))
        {
            self.data = data;
        }
    }

    pub(super) fn press(&mut self, key: KeyCode) {
        let page = self.page_height as isize;
        match key {
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.step(-page),
            KeyCode::PageDown => self.step(page),
            KeyCode::Home => self.step(isize::MIN),
            KeyCode::End => self.step(isize::MAX),
            KeyCode::Char(' ' | 'p') => self.paused = !self.paused,
            KeyCode::Char('f') if self.view != View::Findings => self.open(View::Findings),
            KeyCode::Enter => self.open_chosen(),
            KeyCode::Esc | KeyCode::Backspace | KeyCode::Char('f') => {
                if let Some((view, chosen)) = self.trail.pop() {
                    (self.view, self.chosen, self.scroll) = (view, chosen, 0);
                }
            }
            key => self.reorder(key),
        }
    }

    fn reorder(&mut self, key: KeyCode) {
        let View::List(selection) = &mut self.view else { return };
        match key {
            KeyCode::Right => selection.by = next(selection.by, 1),
            KeyCode::Left => selection.by = next(selection.by, By::value_variants().len() - 1),
            KeyCode::Tab | KeyCode::Char('g') => {
                *selection = Selection { by: selection.by, group: next(selection.group, 1), ..Selection::default() };
            }
            KeyCode::Char(letter) => match By::value_variants().iter().find(|by| by.to_string().starts_with(letter)) {
                Some(by) => selection.by = *by,
                None => return,
            },
            _ => return,
        }
        (self.chosen, self.scroll) = (None, 0);
    }

    fn listing(&self) -> Option<&TopList> {
        match &self.data.body {
            ViewBody::List(listing) if matches!(self.view, View::List(_)) => Some(listing),
            _ => None,
        }
    }

    fn position(&self, listing: &TopList) -> usize {
        listing.rows.iter().position(|row| Some(&row.name) == self.chosen.as_ref()).unwrap_or(0)
    }

    fn step(&mut self, rows: isize) {
        match self.listing() {
            Some(listing) => {
                let position = self.position(listing).saturating_add_signed(rows);
                self.chosen = listing.rows.get(position).or(listing.rows.last()).map(|row| row.name.clone());
            }
            None => self.scroll = self.scroll.saturating_add_signed(rows),
        }
    }

    fn open_chosen(&mut self) {
        let Some(listing) = self.listing() else { return };
        let Some(name) = listing.rows.get(self.position(listing)).map(|row| row.name.clone()) else { return };
        let keys = Selection { by: listing.selection.by, ..Selection::default() };
        self.open(match listing.selection.group {
            Grouping::Key => View::Key(name),
            Grouping::Writer => return,
            Grouping::Namespace => View::List(Selection { namespace: Some(name), ..keys }),
            Grouping::Resource => View::List(Selection { resource: Some(name), ..keys }),
        });
    }

    fn open(&mut self, view: View) {
        self.trail.push((std::mem::replace(&mut self.view, view), self.chosen.take()));
        self.scroll = 0;
    }

    pub(super) fn draw(&mut self, frame: &mut Frame<'_>) {
        let header = self.header(frame.area().width.into());
        let heights = [Constraint::Length(header.len() as u16), Constraint::Fill(1), Constraint::Length(1)];
        let [top, middle, bottom] = Layout::vertical(heights).areas(frame.area());
        self.page_height = usize::from(middle.height).saturating_sub(1).max(1);
        frame.render_widget(Paragraph::new(header), top);
        frame.render_widget(self.body(middle), middle);
        let help = match self.view {
            View::List(_) => "q quit  ↑↓ Enter open  Esc back  ←→ sort  g group  f findings  Space pause",
            _ => "q quit  ↑↓ scroll  Esc back  Space pause",
        };
        frame.render_widget(Line::from(dim(help)), bottom);
    }

    fn header(&self, width: usize) -> Vec<Line<'static>> {
        let Overview { status, total, .. } = &self.data.overview;
        let command = if status.source == Source::Watch { "watch" } else { "serve" };
        let (writes, bytes) =
            (format::rate(total.rates.writes_per_second), format::bytes(total.rates.bytes_per_second as u64));
        let mut lines = vec![Line::from(vec![
            bold(format!("levee {command}")),
            dim(format!(" at {}, {} UTC  ", self.address, status.time.strftime("%H:%M:%S"))),
            plain(format!("{writes} writes/s, {bytes}/s")),
            warning(if self.paused { "  paused" } else { "" }),
        ])];
        lines.extend(
            self.lost.iter().map(|cause| alarm(format!("Lost levee; these figures are old. Retrying: {cause}")).into()),
        );
        if let View::List(selection) = &self.view {
            let mut blind = Document::new(width);
            blind_spots(&mut blind, status);
            lines.extend(blind.lines.into_iter().filter(|line| line.width() > 0));
            let open = &self.data.findings.findings;
            lines.extend(open.iter().take(MAX_FINDINGS_ON_TOP).map(|finding| {
                let subject = format!(" {}", findings::subject(finding));
                Line::from(vec![alarm(&finding.kind), plain(subject), dim(format!("  {}", finding.summary))])
            }));
            match open.len() {
                0 => lines.push(dim(no_findings(status)).into()),
                count if count > MAX_FINDINGS_ON_TOP => {
                    lines.push(dim(format!("and {} more: press f", count - MAX_FINDINGS_ON_TOP)).into())
                }
                _ => {}
            }
            let mut notes = Document::new(width);
            caveats(&mut notes, status);
            list_share(&mut notes, self.listing().and_then(|listing| listing.share));
            lines.extend(notes.lines.into_iter().filter(|line| line.width() > 0));
            let within =
                [&selection.resource, &selection.namespace].into_iter().flatten().map(|name| format!(" in {name}"));
            let what = format!("{}s{} by {}", selection.group, within.collect::<String>(), selection.by);
            lines.extend([Line::default(), bold(format!("Top {what}")).into()]);
        } else {
            lines.push(Line::default());
        }
        lines
    }

    fn body(&mut self, area: Rect) -> Paragraph<'static> {
        let width = usize::from(area.width);
        let mut page = Document::new(width);
        match &self.data.body {
            _ if self.data.view != self.view => page.line(dim("Asking levee…")),
            ViewBody::List(listing) => {
                let position = self.position(listing);
                self.scroll = self.scroll.clamp((position + 1).saturating_sub(self.page_height), position);
                let mut lines = listing.table(width.saturating_sub(2), true);
                for (index, line) in lines.iter_mut().enumerate() {
                    let chosen = index == position + 1 && !listing.rows.is_empty();
                    line.spans.insert(0, plain(if chosen { "> " } else { "  " }));
                    *line = if chosen { std::mem::take(line).reversed() } else { std::mem::take(line) };
                }
                lines.drain(1..=self.scroll);
                return Paragraph::new(lines);
            }
            ViewBody::Key(key) => explain::write(&mut page, key, explain::DEFAULT_CHANGES * 3),
            ViewBody::Findings => findings::write(&mut page, &self.data.findings, false),
        }
        let rows: usize = page.lines.iter().map(|line| line.width().div_ceil(width.max(1)).max(1)).sum();
        // Wrapping at words may take more rows than that, so the end can come up to mid-screen.
        self.scroll = self.scroll.min(rows.saturating_sub(self.page_height / 2));
        Paragraph::new(page.lines).wrap(Wrap { trim: false }).scroll((self.scroll.try_into().unwrap_or(u16::MAX), 0))
    }
}

fn next<T: ValueEnum + PartialEq + Copy>(current: T, steps: usize) -> T {
    T::value_variants().iter().cycle().skip_while(|value| **value != current).nth(steps).copied().unwrap_or(current)
}
