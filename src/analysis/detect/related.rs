//! Says which findings follow from others, and keeps their suggested settings from clashing.

use super::context::is_of_kind;
use super::detection::Candidate;
use super::open::Cause;
use super::remedy::Remedy;

pub(super) fn link(candidates: &mut [Candidate]) {
    let causes: Vec<_> = candidates.iter().map(|it| candidates.iter().position(|other| owns(other, it))).collect();
    for (effect, cause) in causes.into_iter().enumerate().filter_map(|(effect, cause)| Some((effect, cause?))) {
        if let Ok([effect, cause]) = candidates.get_disjoint_mut([effect, cause]) {
            let Candidate { finding, detection, .. } = cause;
            effect.finding.caused_by = Some(finding.id.clone());
            let note =
                format!("These writes may follow from those of {}: see {} first. ", detection.object, finding.id);
            effect.finding.todo.insert_str(0, &note);
            effect.finding.advice.insert_str(0, &note);
        }
    }
    // A file cannot have the shield's section twice.
    for Candidate { finding, .. } in
        candidates.iter_mut().filter(|it| matches!(it.detection.remedy, Remedy::Shield)).skip(1)
    {
        finding.todo = finding
            .todo
            .replace(Remedy::Shield.sentence(), " The shield, which another finding suggests, helps here too.");
        (finding.advice, finding.rule) = (finding.todo.clone(), None);
    }
}

/// Whether `cause` is about the writes of the object that owns or triggers those of `effect`.
fn owns(cause: &Candidate, effect: &Candidate) -> bool {
    let (cause, effect) = (&cause.detection, &effect.detection);
    let Some((kind, name)) = effect.owner.as_ref().and_then(|owner| owner.split_once('/')) else { return false };
    cause.cause != Cause::Other
        && effect.flow.is_some()
        && cause.key.as_ref().and_then(|key| key.rsplit('/').next()) == Some(name)
        && (cause.namespace.is_none() || cause.namespace == effect.namespace)
        && (kind.is_empty() || is_of_kind(&cause.resource, kind))
}
