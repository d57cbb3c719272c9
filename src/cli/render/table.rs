//! Aligned columns.

use ratatui::text::{Line, Span};

use super::text::{dim, plain};

/// A longer cell pushes the rest of its own row aside instead of widening every row.
const MAX_PADDED: usize = 60;

pub(crate) struct Table {
    right_aligned: Vec<bool>,
    rows: Vec<Vec<Span<'static>>>,
}

impl Table {
    /// A title that starts with `>` makes its column right-aligned.
    pub(crate) fn new(titles: &[&str]) -> Self {
        Self {
            right_aligned: titles.iter().map(|title| title.starts_with('>')).collect(),
            rows: vec![titles.iter().map(|title| dim(title.trim_start_matches('>'))).collect()],
        }
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = Span<'static>>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// The titles, then a line for each row.
    pub(crate) fn lines(self, indent: usize) -> Vec<Line<'static>> {
        let width = |column| self.rows.iter().filter_map(|row| row.get(column)).map(Span::width).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.right_aligned.len()).map(|column| width(column).min(MAX_PADDED)).collect();
        let line = |row: Vec<Span<'static>>| {
            let mut line = Line::default();
            let mut spaces = indent;
            for ((cell, width), &right) in row.into_iter().zip(&widths).zip(&self.right_aligned) {
                let slack = width.saturating_sub(cell.width());
                spaces += if right { slack } else { 0 };
                if cell.width() > 0 {
                    line.extend([plain(" ".repeat(std::mem::take(&mut spaces))), cell]);
                }
                spaces += 2 + if right { 0 } else { slack };
            }
            line
        };
        self.rows.into_iter().map(line).collect()
    }
}
