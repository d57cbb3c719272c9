//! Styled text. Every span is made here, so no escape sequence in other people's text reaches a terminal.

use std::fmt::Write;

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

/// Where the values of [`Document::item`] start.
const LABEL_WIDTH: usize = 12;

/// Controls, and characters that change the direction of text.
pub(super) fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Leaves backslashes alone, so that what levee has already made printable is not escaped twice.
pub(crate) fn safe(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match is_unsafe(c) {
            true => c.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| _ = write!(out, "\\x{byte:02x}")),
            false => out.push(c),
        }
    }
    out
}

pub(crate) fn plain(text: impl AsRef<str>) -> Span<'static> {
    Span::raw(safe(text.as_ref()))
}

pub(crate) fn bold(text: impl AsRef<str>) -> Span<'static> {
    plain(text).bold()
}

pub(crate) fn dim(text: impl AsRef<str>) -> Span<'static> {
    plain(text).dim()
}

pub(crate) fn warning(text: impl AsRef<str>) -> Span<'static> {
    plain(text).yellow()
}

pub(crate) fn alarm(text: impl AsRef<str>) -> Span<'static> {
    plain(text).red().bold()
}

pub(crate) struct Document {
    pub(crate) lines: Vec<Line<'static>>,
    width: usize,
}

impl Document {
    /// Prose wraps at `width`. A word never breaks, so that keys and field paths can be copied.
    pub(crate) fn new(width: usize) -> Self {
        Self { lines: Vec::new(), width }
    }

    pub(crate) fn line(&mut self, line: impl Into<Line<'static>>) {
        self.lines.push(line.into());
    }

    /// One blank line, however often it is asked for, and none at the top.
    pub(crate) fn gap(&mut self) {
        if self.lines.last().is_some_and(|line| line.width() > 0) {
            self.line(Line::default());
        }
    }

    pub(crate) fn heading(&mut self, text: &str) {
        self.gap();
        self.line(bold(text));
    }

    pub(crate) fn paragraph(&mut self, indent: usize, text: Span<'static>) {
        self.wrap(plain(" ".repeat(indent)), &text);
    }

    pub(crate) fn item(&mut self, label: &str, text: impl AsRef<str>) {
        self.wrap(Self::label(label), &plain(text));
    }

    /// One value a line, unwrapped, under one label.
    pub(crate) fn items(&mut self, label: &str, values: impl IntoIterator<Item = impl AsRef<str>>) {
        for (index, value) in values.into_iter().enumerate() {
            self.line(vec![Self::label(if index == 0 { label } else { "" }), plain(value)]);
        }
    }

    fn label(label: &str) -> Span<'static> {
        dim(format!("  {label:0$}", LABEL_WIDTH - 2))
    }

    pub(crate) fn wrap(&mut self, mut lead: Span<'static>, text: &Span<'static>) {
        let indent = lead.width();
        let mut row = String::new();
        for word in text.content.split(' ') {
            if !row.is_empty() && indent + Span::raw(&row).width() + 1 + Span::raw(word).width() > self.width {
                let lead = std::mem::replace(&mut lead, plain(" ".repeat(indent)));
                self.line(vec![lead, Span::styled(std::mem::take(&mut row), text.style)]);
            }
            row.extend((!row.is_empty()).then_some(' '));
            row.push_str(word);
        }
        self.line(vec![lead, Span::styled(row, text.style)]);
    }
}
