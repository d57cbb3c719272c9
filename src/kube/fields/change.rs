//! The result of a comparison.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) enum ChangeKind {
    Added,
    Removed,
    Changed,
    /// A list holds the same items in another order.
    Reordered,
}

/// Stands for a value or a place. Keyed anew in each process, and never to be written out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint(pub(super) u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FieldChange {
    /// Safe to show. `[*]` stands for a key that is not, so two changes can have one path.
    pub(crate) path: String,
    /// Tells apart changes that have one path.
    pub(crate) place: Fingerprint,
    pub(crate) kind: ChangeKind,
    pub(crate) timestamp: bool,
    pub(crate) bookkeeping: bool,
    pub(crate) digits: Digits,
    /// An absent field has a fingerprint too, always the same one.
    pub(crate) old: Fingerprint,
    pub(crate) new: Fingerprint,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Diff {
    /// At most 32. Bookkeeping is here only when nothing else changed.
    pub(crate) changes: Vec<FieldChange>,
    /// How many more changes there were.
    pub(crate) omitted: usize,
    /// There is a change, and each one, omitted or not, is of a timestamp.
    pub(crate) only_timestamps: bool,
    /// A list was reordered, and nothing else but timestamps changed.
    pub(crate) only_order: bool,
    /// The field manager that made the change, where managedFields shows it. Safe to show.
    pub(crate) writer: Option<String>,
    /// If no entry's time moved, `writer` only owns the changed field. This is then when it last wrote.
    pub(crate) writer_stamped: Option<jiff::Timestamp>,
}

/// Whether two values differ only in their digits, as those of a count do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Digits {
    NotOnly,
    Only,
    /// They hold one number each, and those are one apart.
    Step,
}
