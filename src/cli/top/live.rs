//! Runs the live view. A thread does the asking, so the keys work even while levee is frozen.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::style::Color;
use tokio::signal::unix::{SignalKind, signal};

use super::listing::Selection;
use super::screen::{Refreshed, Screen, View};
use crate::cli::client::{self, Client};
use crate::cli::error::Failure;
use crate::cli::render::colour_allowed;

const REFRESH: Duration = Duration::from_secs(1);

enum ScreenEvent {
    Refresh(Box<Result<Refreshed, client::Error>>),
    Terminal(io::Result<Event>),
    Terminated,
}

pub(super) fn run(mut client: Client, selection: Selection, limit: u16) -> Result<(), Failure> {
    // Before the terminal is taken over, so that advice about an absent levee stays on the screen.
    let view = View::List(selection);
    let first = view.fetch(&mut client, limit)?;
    let screen = Screen::new(client.address(), first);

    let (messages, inbox) = mpsc::channel();
    let (views, wanted) = mpsc::channel();
    forward_sigterm(messages.clone())?;
    let mut terminal = ratatui::try_init()?;
    let typed = messages.clone();
    std::thread::spawn(move || while typed.send(ScreenEvent::Terminal(event::read())).is_ok() {});
    std::thread::spawn(move || refresh(client, view, limit, &wanted, &messages));
    let result = interact(&mut terminal, screen, &inbox, &views);
    ratatui::restore();
    Ok(result?)
}

fn interact(
    terminal: &mut DefaultTerminal,
    mut screen: Screen,
    inbox: &Receiver<ScreenEvent>,
    views: &Sender<View>,
) -> io::Result<()> {
    let colour = colour_allowed();
    loop {
        terminal.draw(|frame| {
            screen.draw(frame);
            if !colour {
                frame.buffer_mut().content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
            }
        })?;
        match inbox.recv() {
            Ok(ScreenEvent::Refresh(data)) => screen.update(*data),
            Ok(ScreenEvent::Terminal(event)) => {
                let Some(key) = event?.as_key_press_event() else { continue };
                let interrupt = key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL);
                if interrupt || key.code == KeyCode::Char('q') {
                    return Ok(());
                }
                let before = screen.view.clone();
                screen.press(key.code);
                if screen.view != before {
                    _ = views.send(screen.view.clone());
                }
            }
            Ok(ScreenEvent::Terminated) | Err(_) => return Ok(()),
        }
    }
}

fn refresh(mut client: Client, mut view: View, limit: u16, wanted: &Receiver<View>, messages: &Sender<ScreenEvent>) {
    loop {
        match wanted.recv_timeout(REFRESH) {
            Ok(next) => view = wanted.try_iter().last().unwrap_or(next),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        _ = messages.send(ScreenEvent::Refresh(Box::new(view.fetch(&mut client, limit))));
    }
}

/// Dying of the signal would leave the terminal in raw mode.
fn forward_sigterm(messages: Sender<ScreenEvent>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut terminate = runtime.block_on(async { signal(SignalKind::terminate()) })?;
    std::thread::spawn(move || {
        runtime.block_on(terminate.recv());
        _ = messages.send(ScreenEvent::Terminated);
    });
    Ok(())
}
