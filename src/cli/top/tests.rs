use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode::{self, Char, Down, End, Enter, Esc, Left};

use super::listing::{RATES, Selection};
use super::screen::{Screen, View};
use crate::admin::api::fixture;
use crate::cli::client::{self, Ask};
use crate::cli::render::tests::printed;
use crate::model::{KeyStats, Snapshot, Source};

impl Ask for Snapshot {
    fn get<T: serde::de::DeserializeOwned>(&mut self, path: &str) -> Result<T, client::Error> {
        Ok(fixture::get_from(self, path))
    }
}

struct ScreenSession(Screen, Snapshot);

impl ScreenSession {
    fn new(mut snapshot: Snapshot) -> Self {
        let data = View::List(Selection::default()).fetch(&mut snapshot, 20).unwrap();
        Self(Screen::new("127.0.0.1:23791".into(), data), snapshot)
    }

    fn press(&mut self, keys: &[KeyCode]) -> &mut Self {
        for key in keys {
            self.0.press(*key);
            self.0.update(self.0.view.fetch(&mut self.1, 20));
        }
        self
    }

    fn drawn(&mut self, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| self.0.draw(frame)).unwrap();
        terminal.backend().to_string()
    }
}

#[test]
fn the_plain_table_has_every_column() {
    let mut snapshot = fixture::snapshot();
    snapshot.keys.push(KeyStats { key: "/idle".into(), writes: 9, value_bytes: 9, ..KeyStats::default() });
    let listing = Selection::default().fetch(&mut snapshot, 20, &RATES).unwrap();
    insta::assert_snapshot!(printed(|page| listing.write(page)));
}

#[test]
fn the_live_view_sorts_groups_and_opens() {
    let mut session = ScreenSession::new(fixture::snapshot());
    let screens = [
        session.drawn(120, 11),
        session.press(&[Left]).drawn(60, 11),
        session.press(&[Char('b'), Char('g'), Char('g')]).drawn(80, 11),
        session.press(&[Down, Enter]).drawn(80, 9),
        session.press(&[Enter]).drawn(80, 14),
        session.press(&[Esc, Esc, End]).drawn(80, 9),
    ];
    insta::assert_snapshot!(screens.join("\n"));
}

#[test]
fn the_choice_stays_on_its_key_when_rows_change_places() {
    let mut session = ScreenSession::new(fixture::snapshot());
    session.press(&[Down]);
    session.1.keys[1].rates.writes_per_second = 100.0;
    session.press(&[KeyCode::Null, Enter]);
    assert_eq!(session.0.view, View::Key("/registry/ranges/serviceips".into()));
}

#[test]
fn a_paused_view_keeps_its_figures() {
    let mut session = ScreenSession::new(fixture::snapshot());
    session.1.keys[1].rates.writes_per_second = 77.7;
    assert!(!session.press(&[Char(' ')]).drawn(80, 12).contains("77.7"));
    assert!(session.press(&[Char(' ')]).drawn(80, 12).contains("77.7"));
}

#[test]
fn every_view_fits_any_terminal() {
    for snapshot in [fixture::snapshot(), fixture::empty(Source::Watch)] {
        let mut session = ScreenSession::new(snapshot);
        for key in [End, Enter, End, Char('f'), End, Esc, Esc, Char('g'), Enter] {
            for (width, height) in [(1, 1), (10, 3), (200, 2)] {
                assert_eq!(session.press(&[key]).drawn(width, height).lines().count(), usize::from(height));
            }
        }
    }
}
