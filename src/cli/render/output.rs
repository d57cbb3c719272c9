//! Standard output: coloured and wrapped for a terminal, plain for a pipe.

use std::borrow::Cow;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use ratatui::style::{Color, Modifier, Style};
use ratatui::text::Line;
use serde::Serialize;

use super::text::{Document, is_unsafe};

/// Longer lines of prose are hard to read.
const MAX_WIDTH: usize = 110;

pub(crate) struct Output {
    stdout: BufWriter<StdoutLock<'static>>,
    colour: bool,
}

pub(crate) fn colour_allowed() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

impl Output {
    pub(crate) fn new() -> Self {
        Self { stdout: BufWriter::new(io::stdout().lock()), colour: io::stdout().is_terminal() && colour_allowed() }
    }

    /// Prints what `build` puts into a document as wide as the terminal.
    pub(crate) fn print(build: impl FnOnce(&mut Document)) -> io::Result<()> {
        let terminal = io::stdout().is_terminal().then(ratatui::crossterm::terminal::size).and_then(Result::ok);
        let columns = terminal.map(|(columns, _)| usize::from(columns)).filter(|&columns| columns > 0);
        let mut document = Document::new(columns.unwrap_or(MAX_WIDTH).min(MAX_WIDTH));
        build(&mut document);
        let mut output = Self::new();
        document.lines.iter().try_for_each(|line| output.line(line))?;
        output.flush()
    }

    pub(crate) fn line(&mut self, line: &Line<'_>) -> io::Result<()> {
        for span in line {
            match self.colour.then(|| select_graphics(span.style)).filter(|codes| !codes.is_empty()) {
                Some(codes) => write!(self.stdout, "\x1b[{codes}m{}\x1b[0m", span.content)?,
                None => self.stdout.write_all(span.content.as_bytes())?,
            }
        }
        self.stdout.write_all(b"\n")
    }

    pub(crate) fn json_line(&mut self, json: &str) -> io::Result<()> {
        writeln!(self.stdout, "{}", safe_json(json))
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }
}

fn select_graphics(style: Style) -> String {
    let codes = [
        (style.add_modifier.contains(Modifier::BOLD), "1"),
        (style.add_modifier.contains(Modifier::DIM), "2"),
        (style.fg == Some(Color::Red), "31"),
        (style.fg == Some(Color::Yellow), "33"),
    ];
    codes.iter().filter(|(on, _)| *on).map(|(_, code)| *code).collect::<Vec<_>>().join(";")
}

pub(crate) fn print_json(value: &impl Serialize) -> io::Result<()> {
    let mut output = Output::new();
    output.json_line(&serde_json::to_string_pretty(value)?)?;
    output.flush()
}

/// The same JSON value, with the characters escaped that JSON allows raw but a terminal acts on.
fn safe_json(json: &str) -> Cow<'_, str> {
    let escaped = |c: char| c > ' ' && is_unsafe(c);
    if !json.contains(escaped) {
        return Cow::Borrowed(json);
    }
    json.chars().map(|c| if escaped(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}
