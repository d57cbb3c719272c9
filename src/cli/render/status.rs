//! What a reader must know before trusting the figures.

use super::format::{between, count, counted, time};
use super::text::{Document, alarm, dim, warning};
use crate::model::Status;

/// Goes first on every page.
pub(crate) fn blind_spots(page: &mut Document, status: &Status) {
    for spot in &status.blind {
        let (since, ago) = (time(spot.since), between(spot.since, status.time));
        page.paragraph(0, alarm(format!("Since {since} ({ago} ago): {}", spot.reason)));
    }
    page.gap();
}

/// What stands in place of open findings.
pub(crate) fn no_findings(status: &Status) -> &'static str {
    if status.blind.is_empty() {
        "No open findings."
    } else {
        "No finding is open, but that is no all-clear: see above."
    }
}

/// Says so if a list leaves out a part of the traffic.
pub(crate) fn list_share(page: &mut Document, share: Option<f64>) {
    if let Some(share) = share.filter(|share| *share < 0.995) {
        page.paragraph(0, dim(format!("These rows cover {:.0}% of the traffic that this levee sees.", share * 100.0)));
    }
}

pub(crate) fn caveats(page: &mut Document, status: &Status) {
    let replay = status.replay.filter(|replay| !replay.done).map(|replay| {
        let [at, last] = [replay.revision, replay.last_revision].map(|revision| count(revision.unsigned_abs()));
        format!("Still replaying history: at revision {at} of {last}.")
    });
    let silent = status.database.is_none().then(|| "etcd has not answered levee's own reads yet.".into());
    let skipped = (status.skipped > 0).then(|| {
        format!("The analysis has had to skip {}, so figures may be low.", counted(status.skipped, "request"))
    });
    let share = status
        .share_of_commits
        .filter(|share| *share < 0.9)
        .map(|share| format!("The figures cover only about {:.0}% of etcd's recent commits.", share * 100.0));
    let carried = status.share_carried.filter(|share| *share < 0.9).map(|share| {
        format!(
            "Reads, conflicts, limited writes and users are this levee's own. It carried about {:.0}% of the commits.",
            share * 100.0
        )
    });
    for text in [replay, silent, skipped, share, carried].into_iter().flatten() {
        page.gap();
        page.paragraph(0, warning(text));
    }
}
