//! The `[audit]` section.

use serde::de::{Deserializer, Error};
use serde::{Deserialize, Serialize};

use crate::model::Size;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AuditSettings {
    /// The log is rotated before it would pass this size.
    #[serde(deserialize_with = "file_size")]
    pub(crate) max_size: Size,
    /// How many rotated files are kept beside the current one.
    #[serde(deserialize_with = "backup_count")]
    pub(crate) max_backups: u32,
}

impl Default for AuditSettings {
    fn default() -> Self {
        Self { max_size: Size(100 << 20), max_backups: 4 }
    }
}

fn file_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Size, D::Error> {
    let size = Size::deserialize(deserializer)?;
    if size.0 < 4096 { Err(Error::custom(r#"expected at least "4KiB""#)) } else { Ok(size) }
}

fn backup_count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let count = u32::try_from(i64::deserialize(deserializer)?).ok().filter(|count| (1..=1000).contains(count));
    count.ok_or_else(|| Error::custom("expected a number from 1 to 1000"))
}
