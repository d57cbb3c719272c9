//! A range as `/api/v1/ranges` shows it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Where the cluster keeps a range's allocations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) enum RangeSource {
    #[default]
    Bitmap,
    IpAddresses,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct RangeView {
    /// `serviceips`, `servicenodeports`, `scc-uid`, or a ServiceCIDR's name, which its two families share.
    pub(crate) name: String,
    pub(crate) range: String,
    pub(crate) source: RangeSource,
    pub(crate) used: u64,
    pub(crate) capacity: u64,
    /// A bitmap that IPAddress objects have replaced.
    pub(crate) stale: bool,
    /// The etcd key of the bitmap or the ServiceCIDR.
    pub(crate) key: String,
    /// What is counted: `addresses`, `ports` or `UID blocks`.
    pub(crate) unit: String,
    /// The name of a ServiceCIDR that covers this one, and so counts the same addresses.
    pub(crate) within: Option<String>,
    /// Since levee started, like `releases`.
    pub(crate) allocations: u64,
    pub(crate) releases: u64,
    /// The size of a bitmap's stored value.
    pub(crate) value_bytes: Option<u64>,
    /// Over the bitmap writes that levee compared.
    pub(crate) bytes_per_changed_bit: Option<u64>,
    /// At the recent rate of growth; absent unless it is half full and growing.
    pub(crate) full_in_seconds: Option<u64>,
    /// Allocations that no Service has held for the grace period; absent where that is unknown.
    pub(crate) leaked: Option<u64>,
    /// False where Services are encrypted or unreadable, or own nothing in this kind of range.
    pub(crate) owners_known: bool,
    pub(crate) map: RangeMap,
    /// Newest first.
    pub(crate) recent: Vec<RangeChange>,
}

/// The range cut into at most 256 equal cells, lowest first. The last may be smaller.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct RangeMap {
    /// The first address, port or block of the first cell.
    pub(crate) first: String,
    pub(crate) last: String,
    pub(crate) cell_size: u64,
    /// How many are allocated in each cell.
    pub(crate) cells: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) enum RangeAction {
    Allocated,
    Released,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) struct RangeChange {
    /// When levee saw it.
    #[cfg_attr(test, ts(type = "string"))]
    pub(crate) time: Timestamp,
    pub(crate) revision: i64,
    pub(crate) action: RangeAction,
    /// An address, a port or a block of UIDs.
    pub(crate) item: String,
    /// The Service, as `namespace/name`. Absent: none if `owners_known`, else unknown.
    pub(crate) owner: Option<String>,
    /// Its place in [`RangeMap::cells`].
    pub(crate) cell: usize,
}
