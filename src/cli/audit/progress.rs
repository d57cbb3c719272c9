//! Progress on stderr: one line that rewrites itself on a terminal, and an occasional line elsewhere.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use crate::cli::render::format;

pub(super) struct Progress {
    total_bytes: Option<u64>,
    terminal: bool,
    due: Option<Instant>,
    on_screen: bool,
}

impl Progress {
    pub(super) fn new(total_bytes: Option<u64>, wanted: bool) -> Self {
        let mut progress = Self { total_bytes, terminal: io::stderr().is_terminal(), due: None, on_screen: false };
        progress.due = wanted.then(|| Instant::now() + progress.interval());
        progress
    }

    fn interval(&self) -> Duration {
        Duration::from_millis(if self.terminal { 250 } else { 5000 })
    }

    pub(super) fn show(&mut self, bytes: u64, records: u64) {
        if self.due.is_none_or(|due| Instant::now() < due) {
            return;
        }
        self.due = Some(Instant::now() + self.interval());
        let share = self.total_bytes.map_or_else(String::new, |total| {
            format!(" of {} ({}%)", format::bytes(total), (bytes * 100 / total.max(1)).min(100))
        });
        let text = format!("read {}{share}, {}", format::bytes(bytes), format::counted(records, "record"));
        if self.terminal {
            _ = write!(io::stderr(), "\r\x1b[K{text}");
            self.on_screen = true;
        } else {
            self.say(&text);
        }
    }

    pub(super) fn say(&mut self, message: &str) {
        self.erase();
        _ = writeln!(io::stderr(), "levee: {message}");
    }

    pub(super) fn erase(&mut self) {
        if std::mem::take(&mut self.on_screen) {
            _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
