//! Names what each write in replayed history took and gave back. History says nothing of the present state.

use std::collections::BTreeMap;

use super::tracked::Tracked;
use crate::kube::bitmap::{Bitmap, Changes, Item};
use crate::kube::key::KeyParts;
use crate::model::{Operation, Write, WriteRecord};

const MAX_BITMAPS: usize = 16;

#[derive(Default)]
pub(crate) struct ReplayedBitmaps {
    latest: BTreeMap<Vec<u8>, Bitmap>,
    revision: i64,
}

impl ReplayedBitmaps {
    /// Takes every write, in order. Gives the record of one whose allocations are known.
    pub(crate) fn take(&mut self, write: &Write, parts: &KeyParts<'_>) -> Option<WriteRecord> {
        let revision = write.revision?;
        if revision > std::mem::replace(&mut self.revision, revision) + 1 {
            self.latest.clear();
        }
        let (range, changes) = match Tracked::of(parts)? {
            Tracked::Bitmap => self.bitmap(write).map(|(bitmap, changes)| (Some(bitmap.range), changes))?,
            Tracked::Address(ip) if write.operation != Operation::Update => {
                (None, Changes::one(Item::Ip(ip), write.operation != Operation::Delete))
            }
            _ => return None,
        };
        Some(super::journal::with_changes(WriteRecord::new(write, parts.resource), range, changes))
    }

    fn bitmap(&mut self, write: &Write) -> Option<(Bitmap, Changes)> {
        let old = self.latest.remove(&*write.key);
        if write.operation == Operation::Delete {
            return old.map(|old| (old.clone(), old.release_all()));
        }
        let value = write.value.as_ref()?;
        let known = old.is_some() || write.operation == Operation::Create;
        let old = old.or_else(|| Bitmap::read(value).ok().map(|first| Bitmap::empty(first.range)))?;
        let (new, changes) = old.followed_by(value, Changes::add).ok()?;
        if self.latest.len() < MAX_BITMAPS {
            self.latest.insert(write.key.to_vec(), new.clone());
        }
        known.then_some((new, changes))
    }
}
