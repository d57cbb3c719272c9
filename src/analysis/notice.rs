//! What levee's own reads of etcd have to say besides events.

use crate::model::{KeyRange, KeySet};

#[derive(Clone, Debug)]
pub(crate) enum Notice {
    /// etcd is at `revision`, and levee may watch `scope`. A stream that has not begun begins after `start`.
    Polled {
        scope: KeySet,
        start: i64,
        revision: i64,
    },
    Disconnected,
    /// etcd can send nothing up to this revision. That is no loss where a replay begins.
    Compacted {
        through: i64,
        is_loss: bool,
    },
    Restored {
        reason: String,
    },
    /// levee's own watch brings too many bytes, most of them from this range.
    TooHeavy(KeyRange),
    /// The commits up to this revision happened while levee was away.
    CatchingUp {
        last_revision: i64,
    },
    ReplayBegins {
        first_revision: i64,
        last_revision: i64,
    },
    ReplayEnds,
}
