//! The commands in a real terminal.

use std::process::Command;

use lab::Process;
use tempfile::TempDir;

use crate::LEVEE;
use crate::storm::{FIELD, FOUGHT_OVER, HOSTILE_START, MISSING, Storm, WRITERS};

/// A tmux server of our own, with a shell in it.
struct Terminal {
    _server: Process,
    socket: String,
    _dir: TempDir,
}

impl Terminal {
    async fn open(admin: &str) -> Self {
        let dir = lab::scratch();
        let socket = dir.path().join("socket").display().to_string();
        let mut command = Command::new(lab::program("tmux"));
        command.args(["-u", "-D", "-f", "/dev/null", "-S", &socket]);
        command.env("LEVEE", LEVEE).env("LEVEE_ADMIN", admin).env_remove("NO_COLOR");
        let server = Process::spawn(&mut command, &dir.path().join("log"));
        lab::wait_until("tmux", async || std::os::unix::net::UnixStream::connect(&socket).is_ok()).await;
        let terminal = Self { _server: server, socket, _dir: dir };
        terminal.tmux(&["new-session", "-d", "-x", "170", "-y", "60", "sh"]).await;
        terminal
    }

    async fn tmux(&self, arguments: &[&str]) -> String {
        lab::run(lab::program("tmux"), [&["-u", "-S", &self.socket], arguments].concat()).await.success()
    }

    /// Types `keys`, and gives the screen once it shows all of `expected`.
    async fn expect(&self, keys: &[&str], expected: &[&str]) -> String {
        self.tmux(&[&["send-keys"], keys].concat()).await;
        lab::wait_for(&format!("{expected:?} on the screen after {keys:?}"), async || {
            Some(self.tmux(&["capture-pane", "-p", "-J"]).await)
                .filter(|screen| expected.iter().all(|text| screen.contains(text)))
        })
        .await
    }

    async fn has_colour(&self) -> bool {
        let screen = self.tmux(&["capture-pane", "-p", "-e"]).await;
        screen.contains("[31m") || screen.contains("[38;5;")
    }
}

#[tokio::test]
async fn top_is_live_opens_a_key_outlasts_levee_and_gives_the_terminal_back() {
    let mut storm = Storm::raging().await;
    let terminal = Terminal::open(&storm.levee.admin).await;
    let chosen = |screen: String| screen.lines().find(|line| line.starts_with("> ")).unwrap().to_owned();

    for (setting, coloured) in [("", true), ("1", false)] {
        let command =
            format!("clear; NO_COLOR={setting} \"$LEVEE\" explain widgets/shop/blue; echo ended {coloured} $?");
        terminal.expect(&[&command, "Enter"], &[&format!("ended {coloured} 0"), FIELD]).await;
        assert_eq!(terminal.has_colour().await, coloured);
    }
    terminal
        .expect(&["clear; NO_COLOR=1 \"$LEVEE\" top; echo interrupted $?", "Enter"], &["Top keys by writes", "q quit"])
        .await;
    assert!(!terminal.has_colour().await);
    terminal.expect(&["C-c"], &["interrupted 0"]).await;

    let first = terminal
        .expect(&["clear; \"$LEVEE\" top; echo left $?", "Enter"], &["Top keys by writes", HOSTILE_START, "q quit"])
        .await;
    assert!(terminal.has_colour().await);
    assert_ne!(terminal.tmux(&["display-message", "-p", "#{pane_title}"]).await, "taken\n");
    lab::wait_until("the view to update itself", async || terminal.expect(&[], &[]).await != first).await;
    assert!(chosen(first).contains(FOUGHT_OVER));
    terminal.expect(&["Enter"], &["Recent changes", FIELD, WRITERS[0], WRITERS[1]]).await;
    terminal.expect(&["Escape"], &["Top keys by writes"]).await;
    assert!(chosen(terminal.expect(&["m"], &["Top keys by misses", "MISSES/S"]).await).contains(MISSING));
    assert!(chosen(terminal.expect(&["w", "g"], &["Top namespaces by writes", "NAMESPACE"]).await).contains("shop"));
    terminal.expect(&["Enter"], &["Top keys in shop"]).await;
    terminal.expect(&["f"], &["open findings", "[[limits.rule]]"]).await;

    storm.stop_clients().await;
    storm.levee.stop().await;
    terminal.expect(&[], &["Lost levee", FIELD]).await;
    storm.levee.restart().await;
    assert!(!terminal.expect(&[], &["No open findings"]).await.contains("Lost levee"));
    terminal.expect(&["q"], &["left 0"]).await;
    assert_eq!(terminal.tmux(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"]).await, "0 1\n");
}
