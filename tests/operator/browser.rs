//! Real Chromium, driven over its DevTools pipe, which needs no driver of a matching version.

use std::cell::RefCell;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use lab::Process;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::Mutex;

pub const TAB: char = '\t';
pub const ENTER: char = '\r';
pub const ESCAPE: char = '\x1b';

/// Another name of 127.0.0.1. A browser withholds from it what it keeps for HTTPS and loopback, such as its clipboard API.
pub const REMOTE_HOST: &str = "levee.test";

const FLAGS: [&str; 11] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP levee.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    _process: Process,
    pipes: Mutex<(pipe::Sender, BufReader<pipe::Receiver>)>,
    session: Option<Value>,
    complaints: RefCell<Vec<Value>>,
    _dir: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let dir = lab::scratch();
        let [commands, replies] = ["commands", "replies"].map(|name| {
            let path = dir.path().join(name);
            rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
            path
        });
        let mut options = pipe::OpenOptions::new();
        options.read_write(true);
        let pipes = (options.open_sender(commands).unwrap(), BufReader::new(options.open_receiver(replies).unwrap()));

        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$0" "$@" 3<commands 4>replies"#]).arg(lab::program("chromium")).args(FLAGS);
        command.arg(format!("--user-data-dir={}/profile", dir.path().display()));
        // Chromium does not start as root with its sandbox on.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        command.current_dir(&dir).env("TMPDIR", dir.path()).env("XDG_CONFIG_HOME", dir.path());
        let process = Process::spawn(&mut command, &dir.path().join("log"));

        let mut browser =
            Self { _process: process, pipes: pipes.into(), session: None, complaints: RefCell::default(), _dir: dir };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"})).await;
        let attach = json!({"targetId": target["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", attach).await["sessionId"].take());
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true})).await;
        for method in ["Runtime.enable", "Log.enable"] {
            browser.call(method, json!({})).await;
        }
        browser
    }

    /// Loads `url` afresh, even if only its fragment differs from the current one.
    pub async fn open(&self, url: &str) {
        for url in ["about:blank", url] {
            self.call("Page.navigate", json!({"url": url})).await;
            lab::wait_until(url, async || self.eval("location.href").await == url).await;
        }
    }

    pub async fn eval(&self, expression: &str) -> Value {
        let mut reply = self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true})).await;
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {reply}");
        reply["result"]["value"].take()
    }

    /// Waits until `expression` is true.
    pub async fn until(&self, expression: &str) {
        lab::wait_until(expression, async || self.eval(expression).await == true).await;
    }

    /// What Ctrl+V puts into a text area.
    pub async fn clipboard(&self) -> Value {
        self.eval("document.body.appendChild(document.createElement('textarea')).focus({preventScroll: true})").await;
        self.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "commands": ["paste"]})).await;
        self.eval("document.body.removeChild(document.activeElement).value").await
    }

    /// The visible text of the first element that `selector` picks, once it has all of `expected`.
    pub async fn expect(&self, selector: &str, expected: &[&str]) -> String {
        lab::wait_for(&format!("{expected:?} in {selector}"), async || {
            let text = self.eval(&format!("document.querySelector({})?.innerText", json!(selector))).await;
            text.as_str().filter(|text| expected.iter().all(|part| text.contains(part))).map(Into::into)
        })
        .await
    }

    pub async fn press(&self, keys: impl IntoIterator<Item = char>) {
        for key in keys {
            let (name, code) = match key {
                TAB => ("Tab".into(), 9),
                ENTER => ("Enter".into(), 13),
                ESCAPE => ("Escape".into(), 27),
                _ => (key.to_string(), 0),
            };
            let text = if key == TAB || key == ESCAPE { String::new() } else { key.to_string() };
            for (action, text) in [("keyDown", text.as_str()), ("keyUp", "")] {
                let event = json!({"type": action, "key": name, "windowsVirtualKeyCode": code, "text": text});
                self.call("Input.dispatchKeyEvent", event).await;
            }
        }
    }

    /// Presses Tab until the focus is on an element with this text.
    pub async fn tab_to(&self, text: &str) {
        for _ in 0..200 {
            self.press([TAB]).await;
            if self.eval("document.activeElement.textContent").await == text {
                return;
            }
        }
        panic!("Tab does not reach {text}");
    }

    pub async fn emulate(&self, width: u32, colour_scheme: &str) {
        let size = json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size).await;
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": colour_scheme}]});
        self.call("Emulation.setEmulatedMedia", media).await;
    }

    /// Exceptions, failed loads, blocked content and console messages so far.
    pub fn complaints(&self) -> Value {
        self.complaints.borrow().clone().into()
    }

    /// Saves the whole page in the folder that `LEVEE_SCREENSHOTS` names, if it is set.
    pub async fn screenshot(&self, name: &str) {
        let Some(folder) = std::env::var_os("LEVEE_SCREENSHOTS") else { return };
        let clip = self.eval("({x: 0, y: 0, scale: 1, width: innerWidth, height: document.body.scrollHeight})").await;
        let shot = self.call("Page.captureScreenshot", json!({"captureBeyondViewport": true, "clip": clip})).await;
        let png = BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
        std::fs::write(std::path::Path::new(&folder).join(format!("{name}.png")), png).unwrap();
    }

    /// Messages are JSON, each ended by a NUL. Those without an id are events.
    async fn call(&self, method: &str, parameters: Value) -> Value {
        let mut request = json!({"id": 1, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        let (commands, replies) = &mut *self.pipes.lock().await;
        commands.write_all(format!("{request}\0").as_bytes()).await.unwrap();
        loop {
            let mut bytes = Vec::new();
            tokio::time::timeout(lab::PATIENCE, replies.read_until(0, &mut bytes)).await.expect(method).unwrap();
            let mut message: Value = serde_json::from_slice(bytes.strip_suffix(b"\0").unwrap()).unwrap();
            match message["method"].as_str() {
                Some("Log.entryAdded" | "Runtime.exceptionThrown" | "Runtime.consoleAPICalled") => {
                    self.complaints.borrow_mut().push(message);
                }
                Some(_) => {}
                None => {
                    assert!(message["error"].is_null(), "{method}: {message}");
                    return message["result"].take();
                }
            }
        }
    }
}
