//! Whether the apiserver's audit log can name the users behind writes.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::check::CheckStatus::{Failed, Unknown, Warning};
use super::check::{Check, Topic};
use crate::cli::render::format::{between, counted};

/// As much as a levee reads when it starts.
const SAMPLE_BYTES: u64 = 16 << 20;
const STALE_AFTER: SignedDuration = SignedDuration::from_mins(10);
const POLICY: &str = "In the apiserver's --audit-policy-file, log create, update, patch and delete at level Metadata or \
    above, and do not omit the stage ResponseComplete.";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SampledEvent {
    level: Option<String>,
    stage: String,
    verb: String,
    stage_timestamp: Timestamp,
    #[serde(default)]
    user: serde_json::Value,
}

/// The end of a log, back to its last write that names a user.
#[derive(Default)]
pub(super) struct LogSample {
    lines: u64,
    events: u64,
    newest: Option<Timestamp>,
    write_level: Option<String>,
}

pub(super) fn sample(path: PathBuf) -> impl FnOnce() -> io::Result<LogSample> {
    move || {
        // Opening a pipe would block, and reading it would take events from its reader.
        if !fs::metadata(&path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let (mut file, mut end, mut sample) = (File::open(&path)?, Vec::new(), LogSample::default());
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(SAMPLE_BYTES)))?;
        file.take(SAMPLE_BYTES).read_to_end(&mut end)?;
        let end = end.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&end);
        for line in end.rsplit(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty()) {
            sample.lines += 1;
            let Ok(event) = serde_json::from_slice::<SampledEvent>(line) else { continue };
            (sample.events, sample.newest) = (sample.events + 1, sample.newest.max(Some(event.stage_timestamp)));
            let is_write = ["create", "update", "patch", "delete", "deletecollection"].contains(&&*event.verb);
            let is_named = event.user["username"].is_string() && event.level.as_deref() != Some("None");
            if is_write && is_named && event.stage == "ResponseComplete" {
                sample.write_level = Some(event.level.unwrap_or_else(|| "unknown".into()));
                break;
            }
        }
        Ok(sample)
    }
}

pub(super) fn not_given() -> Check {
    let summary = "None is given, so levee can name field managers but no users.";
    let cure = "Give --apiserver-audit-log the file of the apiserver's --audit-log-path.";
    Topic("audit_log", "The apiserver's audit log").says(Unknown, summary, cure)
}

/// `None` if the file was not read in time.
pub(super) fn check(path: &Path, sample: Option<io::Result<LogSample>>) -> Check {
    let subject = format!("The apiserver's audit log {}", path.display());
    let (topic, now) = (Topic("audit_log", &subject), Timestamp::now());
    let point = "Give --apiserver-audit-log the file of the apiserver's --audit-log-path. In a pod, mount its folder.";
    match sample {
        None => topic.says(Unknown, "It could not be read in time.", "Check the disk that holds it."),
        Some(Err(error)) => {
            let is_denied = error.kind() == io::ErrorKind::PermissionDenied;
            let cure =
                if is_denied { "Run levee as the apiserver's user: the log is readable by no other." } else { point };
            topic.says(Failed, format!("levee cannot read the audit log: {error}."), cure)
        }
        Some(Ok(LogSample { lines: 0, .. })) => {
            topic.says(Failed, "The audit log is empty, as it is at level None, so it names no writer.", POLICY)
        }
        Some(Ok(LogSample { newest: None, .. })) => {
            let cure = format!("Start the apiserver with --audit-log-format=json. {point}");
            topic.says(Failed, "Its lines are not audit events in JSON.", cure)
        }
        Some(Ok(LogSample { write_level: None, events, .. })) => {
            let summary = format!(
                "The audit log names no writer: of {} read, none is a finished write.",
                counted(events, "event")
            );
            topic.says(Failed, summary, POLICY)
        }
        Some(Ok(LogSample { newest: Some(newest), .. })) if now.duration_since(newest) > STALE_AFTER => {
            topic.says(Warning, format!("Its last event is {} old.", between(newest, now)), point)
        }
        Some(Ok(LogSample { write_level: Some(level), .. })) => {
            topic.ok(format!("Its last write is logged at level {level:.20}, which names the user."))
        }
    }
}
