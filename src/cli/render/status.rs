//! What a reader must know before trusting the figures.

use super::format::{count, counted};
use super::text::{Document, warning};
use crate::model::Status;

pub(crate) fn caveats(page: &mut Document, status: &Status) {
    let replay = status.replay.filter(|replay| !replay.done).map(|replay| {
        let [at, last] = [replay.revision, replay.last_revision].map(|revision| count(revision.unsigned_abs()));
        format!("Still replaying history: at revision {at} of {last}.")
    });
    let silent = status.database.is_none().then(|| "etcd has not answered levee's own reads yet.".into());
    let skipped = (status.skipped > 0).then(|| {
        format!("The analysis has had to skip {}, so figures may be low.", counted(status.skipped, "request"))
    });
    for text in [replay, silent, skipped].into_iter().flatten() {
        page.gap();
        page.paragraph(0, warning(text));
    }
}
