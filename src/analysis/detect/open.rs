//! What detectors know of the findings that are open already.

use crate::analysis::table::Id;
use crate::model::Finding;

/// What a finding explains, so that one cause gives one finding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Cause {
    #[default]
    Other,
    /// A key is written often, and levee cannot say why.
    Rate,
    /// A key's changes show why it is written often.
    Pattern,
    /// A key's writers race each other.
    Conflicts,
    /// Addresses are taken and given back, which writes the allocators' keys.
    Churn,
    /// There is one quota, whichever resource is filling it.
    Quota,
}

pub(crate) struct StillOpen<'a> {
    pub(crate) finding: &'a Finding,
    pub(crate) cause: Cause,
    /// The row of its key in the traffic table, or the rows of its group of keys.
    pub(crate) row: Option<Id>,
    pub(crate) members: &'a [Id],
}

impl StillOpen<'_> {
    /// Whether it is about how often this key is written.
    pub(super) fn explains_writes(&self, key: Id) -> bool {
        (self.row == Some(key) && self.cause != Cause::Other) || self.members.contains(&key)
    }
}
