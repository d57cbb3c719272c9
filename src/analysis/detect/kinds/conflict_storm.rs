//! `conflict_storm`: most swaps of one key lose a race.

use serde::Serialize;

use crate::analysis::detect::blame::{by, main_fields};
use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::flow::Flow;
use crate::analysis::detect::open::Cause;
use crate::analysis::detect::remedy::Remedy;
use crate::analysis::detect::words::Pace;
use crate::analysis::meter::Window;
use crate::analysis::traffic::Key;

#[derive(Serialize)]
pub(super) struct ConflictStorm {
    conflicts: Pace,
    writes: Pace,
    wasted_bytes: Pace,
    shield_saves_bytes: Pace,
    shield_would_save_bytes: Pace,
    value_bytes: u64,
}

impl Detector for ConflictStorm {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let measure = |key: &&Key| {
            let flow = Flow::of(context, &key.activity.conflicts, &key.wasted.bytes, "written in vain");
            let pace = |meter| context.pace_over(meter, context.window(&key.activity.conflicts));
            let evidence = Self {
                conflicts: flow.pace,
                writes: pace(&key.activity.writes),
                wasted_bytes: flow.bytes,
                shield_saves_bytes: pace(&key.wasted.shield_saved),
                shield_would_save_bytes: pace(&key.wasted.shield_would_save),
                value_bytes: key.value_bytes,
            };
            let shield_is_off = evidence.shield_would_save_bytes.amount() > evidence.shield_saves_bytes.amount();
            let changes = context.changes(key, Window::FAST.seconds());
            let detection = Detection {
                cause: Cause::Conflicts,
                flow: Some(flow),
                weight: evidence.wasted_bytes.amount(),
                fields: main_fields(changes),
                writers: context.writers(&[key], Window::FAST.seconds(), &[]),
                remedy: if shield_is_off { Remedy::Shield } else { Remedy::None },
                ..Detection::of_key(key)
            };
            (detection, evidence)
        };
        context.loops.contended.iter().map(measure).collect()
    }

    fn summary(&self, Detection { object, writers, .. }: &Detection) -> String {
        let Self { conflicts, writes, shield_saves_bytes: saved, shield_would_save_bytes: would_save, .. } = self;
        let shield = match (saved.amount() > 0.0, would_save.amount() > 0.0) {
            (true, _) => format!(", of which the shield keeps {} out of Raft", saved.as_bytes()),
            (false, true) => format!(", of which the shield would save {}", would_save.as_bytes()),
            (false, false) => String::new(),
        };
        let (wasted, by) = (self.wasted_bytes.as_bytes(), by("written", writers));
        format!(
            "{object} loses a compare-and-swap {conflicts} and is written only {writes}, wasting {wasted}{shield}{by}"
        )
    }

    fn advice(&self, _: &Detection) -> String {
        "Many clients write this one object, and each lost swap is tried again with the whole value. \
         Split the object, or send its changes through one writer."
            .into()
    }
}
