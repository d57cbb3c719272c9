//! What `levee usage` reports. Bytes are those of values, but in [`PageSplit`]. All text is safe to show.

use serde::Serialize;

use super::snapshot::{Database, FieldCount};
use super::space::{Alarm, PageSplit, UsageRow};

#[derive(Debug, Default, Serialize)]
pub(crate) struct Usage {
    /// The heaviest first.
    pub(crate) rows: Vec<UsageRow>,
    pub(crate) more_rows: u64,
    pub(crate) objects: u64,
    pub(crate) live_bytes: u64,
    pub(crate) history_bytes: Option<u64>,
    pub(crate) revision: i64,
    /// The revisions at which a scan went on, after compaction had taken the one before.
    pub(crate) continued_at: Vec<i64>,
    /// Zero if etcd has never been compacted.
    pub(crate) compacted_revision: Option<i64>,
    pub(crate) alarms: Vec<Alarm>,
    pub(crate) database: Option<Database>,
    pub(crate) pages: Option<PageSplit>,
    pub(crate) largest: Vec<UsageRow>,
    pub(crate) owners: Vec<UsageRow>,
    /// Only a file shows these.
    pub(crate) most_revisions: Option<Vec<RewrittenKey>>,
}

#[derive(Debug, Serialize)]
pub(crate) struct RewrittenKey {
    pub(crate) key: String,
    pub(crate) revisions: u64,
    pub(crate) history_bytes: u64,
    /// How many of its latest changes `fields` and `writers` come from.
    pub(crate) compared: u32,
    pub(crate) fields: Vec<FieldCount>,
    pub(crate) writers: Vec<String>,
    /// Why some changes have no fields, as a clause.
    pub(crate) note: Option<String>,
}
