//! A child process that never outlives its test.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;

pub use rustix::process::Signal;
use rustix::process::{Pid, Resource, Rlimit, WaitOptions};
use tempfile::TempDir;

/// A folder that goes when it is dropped, unless `LEVEE_LAB_KEEP` is set.
pub fn scratch() -> TempDir {
    let keep = std::env::var_os("LEVEE_LAB_KEEP").is_some();
    tempfile::Builder::new().prefix("levee-lab-").disable_cleanup(keep).tempdir().expect("a temporary folder")
}

pub struct Process {
    name: String,
    pid: u32,
    log: PathBuf,
    children: Mutex<Children>,
}

struct Children {
    child: Child,
    /// Kills the child when its standard input closes, which covers a test that is itself killed.
    reaper: Child,
}

impl Process {
    /// Starts `command`, appending its standard output and error to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        Self::spawn_with_stdout(command.stdout(append(log)), log)
    }

    /// Like [`Process::spawn`], but leaves standard output as `command` has it.
    pub fn spawn_with_stdout(command: &mut Command, log: &Path) -> Self {
        raise_open_file_limit();
        let name = Path::new(command.get_program()).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let child = command.stdin(Stdio::null()).stderr(append(log)).process_group(0).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let reaper = Command::new("sh")
            .args(["-c", r#"read -r _; kill -s KILL -- "-$0""#, &child.id().to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("sh");
        Self { name, pid: child.id(), log: log.into(), children: Mutex::new(Children { child, reaper }) }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        self.assert_running();
        rustix::process::kill_process(self.id(), signal).expect("a signal to our own child");
    }

    /// Sends SIGSTOP, and waits until every thread has stopped.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let stopped = rustix::process::waitpid(Some(self.id()), WaitOptions::UNTRACED).expect("our own child");
        assert!(stopped.is_some_and(|(_, status)| status.stopped()), "{} ended", self.name);
    }

    /// Sends SIGKILL to the process and to any that it started, and waits for its end.
    pub fn kill(&self) {
        let Children { child, reaper } = &mut *self.children.lock().unwrap();
        // Once the child has been waited for, its id may be someone else's.
        if let Ok(None) = child.try_wait() {
            let _ = rustix::process::kill_process_group(self.id(), Signal::KILL);
        }
        let _ = (reaper.kill(), reaper.wait(), child.wait());
    }

    /// `None` while it runs.
    pub fn status(&self) -> Option<ExitStatus> {
        let Children { child, reaper } = &mut *self.children.lock().unwrap();
        let status = child.try_wait().expect("the status of our own child")?;
        let _ = (reaper.kill(), reaper.wait());
        Some(status)
    }

    pub fn assert_running(&self) {
        if let Some(status) = self.status() {
            panic!("{} has ended: {status}", self.name);
        }
    }

    pub async fn exited(&self) -> ExitStatus {
        crate::wait_for(&format!("{} to exit", self.name), async || self.status()).await
    }

    pub fn rss_mib(&self) -> f64 {
        self.memory_mib("VmRSS:")
    }

    pub fn peak_rss_mib(&self) -> f64 {
        self.memory_mib("VmHWM:")
    }

    /// The part of RSS that is the program's file and its libraries.
    pub fn code_mib(&self) -> f64 {
        status_kib(self.worker().unwrap_or(self.pid), "RssFile:") / 1024.0
    }

    /// Time on a CPU so far, over the threads that are alive.
    pub fn cpu_seconds(&self) -> f64 {
        let nanoseconds = self.entries("task").filter_map(|thread| {
            fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
        });
        nanoseconds.sum::<f64>() / 1e9
    }

    pub fn open_files(&self) -> usize {
        self.entries("fd").count()
    }

    /// levee does its work in a child, so every measure of levee covers that too.
    fn worker(&self) -> Option<u32> {
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.pid)).unwrap_or_default();
        let child = children.split_whitespace().last().and_then(|child| child.parse().ok());
        // A benchmark's baseline has a longer name, and may be a release without a worker.
        assert!(child.is_some() || self.name != "levee", "levee has no worker");
        child.filter(|_| self.name.starts_with("levee"))
    }

    /// The code that levee's two processes share counts once.
    fn memory_mib(&self, field: &str) -> f64 {
        let both = |worker| status_kib(worker, field) + status_kib(self.pid, "RssAnon:");
        self.worker().map_or_else(|| status_kib(self.pid, field), both) / 1024.0
    }

    fn entries(&self, folder: &str) -> impl Iterator<Item = std::io::Result<fs::DirEntry>> {
        let list = move |pid| fs::read_dir(format!("/proc/{pid}/{folder}")).expect("a running process");
        self.worker().into_iter().chain([self.pid]).flat_map(list)
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.pid as i32).expect("a child's id is positive")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- the end of {}'s log, {}", self.name, self.log.display());
            for line in &lines[lines.len().saturating_sub(15)..] {
                eprintln!("{line:.300}");
            }
        }
    }
}

fn status_kib(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("a running process");
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    line.and_then(|line| line.split_whitespace().next()?.parse().ok()).expect("a size in /proc")
}

pub(crate) fn append(path: &Path) -> File {
    File::options().create(true).append(true).open(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Tests hold thousands of connections, and children inherit the limit.
fn raise_open_file_limit() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
