//! The result of one check, and how it is printed.

use serde::Serialize;

use crate::cli::render::{Document, alarm, bold, dim, plain, warning};

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(super) enum CheckStatus {
    Ok,
    Unknown,
    Warning,
    Failed,
}

#[derive(Serialize)]
pub(super) struct Check {
    check: &'static str,
    subject: String,
    pub(super) status: CheckStatus,
    summary: String,
    cure: Option<String>,
}

/// A check's name, and the member, file or levee that it looks at. Only `ok` goes without a cure.
#[derive(Clone, Copy)]
pub(super) struct Topic<'a>(pub(super) &'static str, pub(super) &'a str);

impl Topic<'_> {
    pub(super) fn ok(self, summary: impl Into<String>) -> Check {
        Check { cure: None, ..self.says(CheckStatus::Ok, summary, "") }
    }

    pub(super) fn says(self, status: CheckStatus, summary: impl Into<String>, cure: impl Into<String>) -> Check {
        Check { check: self.0, subject: self.1.into(), status, summary: summary.into(), cure: Some(cure.into()) }
    }
}

pub(super) fn write(page: &mut Document, checks: &[Check]) {
    for same in checks.chunk_by(|a, b| a.subject == b.subject) {
        page.heading(&same[0].subject);
        for Check { check, status, summary, cure, .. } in same {
            let label = format!("  {:10}", status.to_string());
            let label = match status {
                CheckStatus::Ok => dim(label),
                CheckStatus::Unknown | CheckStatus::Warning => warning(label),
                CheckStatus::Failed => alarm(label),
            };
            page.wrap(label, &plain(format!("{check}: {summary}")));
            cure.iter().for_each(|cure| page.item("  cure", cure));
        }
    }
    let count = |status: CheckStatus| format!("{} {status}", checks.iter().filter(|it| it.status == status).count());
    let counts = [CheckStatus::Failed, CheckStatus::Warning, CheckStatus::Unknown, CheckStatus::Ok].map(count);
    page.gap();
    page.line(bold(format!("Checks by result: {}.", counts.join(", ").replace(" warning", " with a warning"))));
}
