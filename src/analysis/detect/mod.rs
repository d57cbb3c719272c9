//! Says what is true now. The tracker decides what opens and closes.
//!
//! To add a kind of finding, write a [`detector::Detector`] in a file under `kinds`, and give it a row in the table there.

pub(super) mod blame;
mod classify;
mod contents;
pub(super) mod context;
pub(super) mod detection;
mod detector;
mod flow;
pub(super) mod kinds;
mod limit;
mod loops;
pub(super) mod open;
mod related;
mod remedy;
mod rollout;
pub(super) mod words;

use self::context::DetectContext;
use self::detection::Candidate;
use self::kinds::{KINDS, Needs};

/// Runs every detector, the gravest kind first.
pub(super) fn run(mut context: DetectContext<'_>) -> Vec<Candidate> {
    context.churning = !context.replayed && kinds::is_churning(&context);
    context.loops = classify::loops(&context);
    let mut candidates = Vec::new();
    for (rank, row) in KINDS.iter().enumerate() {
        if !context.replayed || row.needs == Needs::Commits {
            context.kind = row.name;
            candidates.extend((row.run)(&context, rank, row.alert));
        }
    }
    related::link(&mut candidates);
    candidates
}
