//! One key is written too often: `fight`, `order_only`, `timestamp_only`, or else `hot_key`.

use serde::Serialize;

use crate::analysis::detect::blame::by;
use crate::analysis::detect::context::{DetectContext, Loop, Pattern};
use crate::analysis::detect::detection::{Cause, Detection};
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::flow::Flow;
use crate::analysis::detect::remedy::{Remedy, SuggestedRule};
use crate::analysis::detect::words::{Pace, changing, listed, nothing_but};
use crate::analysis::traffic::Key;
use crate::kube::fields::Unreadable;
use crate::kube::key::shell_word;
use crate::model::{Change, Size};

#[derive(Serialize)]
pub(super) struct KeyLoop {
    writes: Pace,
    bytes: Pace,
    value_bytes: u64,
    encoding: Option<&'static str>,
    revision: Option<i64>,
    changes_compared: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    conflicts: Option<Pace>,
    #[serde(skip)]
    pattern: Pattern,
    #[serde(skip)]
    unreadable: Option<Unreadable>,
}

impl Detector for KeyLoop {
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let of_this_kind = context.loops.keys.iter().filter(|(_, found)| <&str>::from(found.pattern) == context.kind);
        of_this_kind.map(|(key, found)| measure(context, key, found.clone())).collect()
    }

    fn summary(&self, Detection { object, fields, writers, .. }: &Detection) -> String {
        let what = match self.pattern {
            Pattern::OrderOnly => format!(", and only the order of {} changes", listed(fields)),
            Pattern::TimestampOnly => nothing_but(fields),
            Pattern::Fight => format!(", with {} going back to earlier values again and again", listed(fields)),
            Pattern::HotKey => changing(fields, self.unreadable),
        };
        let (size, flow) = (Size(self.value_bytes), self.bytes.as_bytes());
        format!("{object} ({size}) is written {} ({flow}){what}{}", self.writes, by("written", writers))
    }

    fn advice(&self, about: &Detection) -> String {
        String::from(match self.pattern {
            Pattern::OrderOnly => {
                "The writer probably builds this list from a map. Have it sort the list, and the writes become no-ops \
                 that the apiserver drops."
            }
            Pattern::TimestampOnly => {
                "A controller that stamps the time on every pass wakes itself with its own write. Have it set the time \
                 only when something else has changed."
            }
            Pattern::Fight => {
                "Two writers disagree about this field, or one keeps undoing itself. Give the field one owner, or have \
                 the other ignore it."
            }
            Pattern::HotKey => {
                let key = about.key.as_deref().unwrap_or_default();
                let (dashes, key) = (if key.starts_with('-') { "-- " } else { "" }, shell_word(key));
                return format!(
                    "Find out why the writer loops; to see its latest changes, run `levee explain {dashes}{key}`."
                );
            }
        })
    }
}

fn measure(
    context: &DetectContext<'_>,
    key: &Key,
    Loop { pattern, fields, seconds, .. }: Loop,
) -> (Detection, KeyLoop) {
    let activity = &key.activity;
    let flow = Flow::of_writes(context, activity);
    let evidence = KeyLoop {
        writes: flow.pace,
        bytes: flow.bytes,
        value_bytes: key.value_bytes,
        encoding: key.changes.encoding,
        revision: key.revision,
        changes_compared: context.count(&key.changes.diffs, seconds),
        conflicts: (context.count(&activity.conflicts, seconds) > 0)
            .then(|| context.pace_over(&activity.conflicts, context.window(&activity.writes))),
        pattern,
        unreadable: key.changes.unreadable,
    };
    // A bystander who writes other fields is no party to a fight.
    let relevant =
        |change: &&Change| pattern != Pattern::Fight || change.fields.iter().any(|f| fields.contains(&f.path));
    let detection = Detection {
        cause: if pattern == Pattern::HotKey { Cause::Rate } else { Cause::Pattern },
        flow: Some(flow),
        weight: evidence.bytes.amount(),
        writers: context.writers(context.changes(key, seconds).filter(relevant), &key.names),
        remedy: Remedy::slow(SuggestedRule::for_key(key, evidence.writes), context.pace(&activity.enforced)),
        fields,
        ..Detection::of_key(key)
    };
    (detection, evidence)
}
