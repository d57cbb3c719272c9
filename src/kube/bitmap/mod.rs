//! RangeAllocation: the bitmap in which Kubernetes keeps Service IPs and node ports, and OpenShift its UIDs.

mod bits;
mod error;
mod range;
#[cfg(test)]
pub(crate) mod samples;
mod stored;
#[cfg(test)]
mod tests;

use bytes::Bytes;

use self::bits::Bits;
pub(crate) use self::error::Error;
pub(crate) use self::range::{Item, Range};
pub(crate) use self::stored::KIND;

/// How many items of each direction [`Changes`] names.
pub(crate) const MAX_NAMED: usize = 256;

/// Shares the stored value's memory.
#[derive(Clone, Debug)]
pub(crate) struct Bitmap {
    pub(crate) range: Range,
    bits: Bits,
}

/// What one write took and gave back, ascending.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Changes {
    pub(crate) allocated: Named,
    pub(crate) released: Named,
}

/// The first [`MAX_NAMED`] of `total` items.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Named {
    pub(crate) items: Vec<Item>,
    pub(crate) total: u64,
}

impl Changes {
    pub(crate) fn one(item: Item, allocated: bool) -> Self {
        let mut changes = Self::default();
        changes.add(item, allocated);
        changes
    }

    pub(crate) fn add(&mut self, item: Item, allocated: bool) {
        let named = if allocated { &mut self.allocated } else { &mut self.released };
        named.total += 1;
        if named.items.len() < MAX_NAMED {
            named.items.push(item);
        }
    }
}

impl Bitmap {
    pub(crate) fn empty(range: Range) -> Self {
        Self { range, bits: Bits::EMPTY }
    }

    /// Checks the whole value.
    pub(crate) fn read(value: &Bytes) -> Result<Self, Error> {
        let (range, bits) = stored::parse(value)?;
        bits.decoded()?;
        Self::within_range(range, bits)
    }

    /// Costs the same for any size of value as the apiserver writes them, and so leaves base64 unchecked.
    fn open(value: &Bytes) -> Result<Self, Error> {
        let skimmed = stored::skim(value).and_then(|(range, bits)| Self::within_range(range, bits).ok());
        skimmed.map_or_else(|| stored::parse(value).and_then(|(range, bits)| Self::within_range(range, bits)), Ok)
    }

    fn within_range(range: Range, bits: Bits) -> Result<Self, Error> {
        let excess = (bits.len() as u64).saturating_sub(range.size().div_ceil(8)) as usize;
        if excess > 0 && bits.decoded()?.iter().take(excess).any(|byte| *byte != 0) {
            return Err(Error::Oversized(range.to_string()));
        }
        Ok(Self { range, bits })
    }

    pub(crate) fn contains(&self, item: Item) -> bool {
        self.range.offset(item).is_some_and(|offset| self.bits.get(offset))
    }

    /// Calls `read` with the allocated offsets, ascending.
    pub(crate) fn with_offsets<T>(&self, read: impl FnOnce(&mut dyn Iterator<Item = u64>) -> T) -> T {
        // Every bitmap outside this module was checked whole, or differs from such a one in checked parts.
        read(&mut bits::offsets(&self.bits.decoded().unwrap_or_default()))
    }

    /// Reads the bitmap in `value`, and calls `note(notes, item, is_allocated_now)` for each difference from this one.
    /// Allocations ascend, and so do releases. It costs little more than comparing the two values.
    pub(crate) fn followed_by<T: Default>(
        &self,
        value: &Bytes,
        mut note: impl FnMut(&mut T, Item, bool),
    ) -> Result<(Self, T), Error> {
        let mut compare = |new: Self| {
            let mut notes = T::default();
            self.diff(&new, |item, allocated| note(&mut notes, item, allocated))?;
            Ok((new, notes))
        };
        Self::open(value).and_then(&mut compare).or_else(|_| compare(Self::read(value)?))
    }

    pub(crate) fn release_all(&self) -> Changes {
        let mut changes = Changes::default();
        self.with_offsets(|offsets| offsets.for_each(|offset| changes.add(self.range.item(offset), false)));
        changes
    }

    fn diff(&self, new: &Self, mut changed: impl FnMut(Item, bool)) -> Result<(), Error> {
        if self.range == new.range {
            return self.bits.diff(&new.bits, &mut |offset, set| changed(new.range.item(offset), set));
        }
        // The same offset is another item now.
        for (from, other, allocated) in [(self, new, false), (new, self, true)] {
            let data = from.bits.decoded()?;
            let items = bits::offsets(&data).map(|offset| from.range.item(offset));
            items.filter(|item| !other.contains(*item)).for_each(|item| changed(item, allocated));
        }
        Ok(())
    }
}

/// What changed between two stored values. Parts that are equal in both are compared and no more.
pub(crate) fn changes(old: &Bytes, new: &Bytes) -> Result<Changes, Error> {
    let from = |old: Bitmap| old.followed_by(new, Changes::add).map(|(_, changes)| changes);
    Bitmap::open(old).and_then(from).or_else(|_| from(Bitmap::read(old)?))
}

/// Whether `new` allocates one item and does nothing else, as neither a release nor most repairs do.
pub(crate) fn takes_one(old: &Bytes, new: &Bytes) -> bool {
    let (Ok(old), Ok(new)) = (Bitmap::open(old), Bitmap::open(new)) else { return false };
    let (mut taken, mut given_back) = (0_u64, 0_u64);
    let mut count = |_, set| *(if set { &mut taken } else { &mut given_back }) += 1;
    old.range == new.range && old.bits.diff(&new.bits, &mut count).is_ok() && (taken, given_back) == (1, 0)
}
