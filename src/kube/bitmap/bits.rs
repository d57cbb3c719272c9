//! A bitmap's data as it is stored: a big-endian integer without its leading zero bytes, raw or in base64.
//!
//! Its length follows the highest bit, so two of them line up at their ends.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;

use super::error::Error;

/// Large enough to compare at the full speed of `memcmp`.
const CHUNK: usize = 16 << 10;
/// The part of an unequal chunk that is decoded. Like `CHUNK`, whole groups of base64.
const PIECE: usize = 256;
/// How many bytes are decoded at once where the two do not line up.
const BLOCK: usize = 1536;
static ZEROS: [u8; BLOCK / 3 * 4 + 4] = [b'A'; BLOCK / 3 * 4 + 4];

#[derive(Clone, Debug)]
pub(super) enum Bits {
    Raw(Bytes),
    /// Checked only as it is decoded.
    Base64(Bytes),
}

impl Bits {
    pub(super) const EMPTY: Self = Self::Raw(Bytes::new());

    fn stored(&self) -> &[u8] {
        let (Self::Raw(stored) | Self::Base64(stored)) = self;
        stored
    }

    /// In bytes, once decoded.
    pub(super) fn len(&self) -> usize {
        self.len_of_last(self.stored().len())
    }

    /// How many bytes the last `stored` ones decode to.
    fn len_of_last(&self, stored: usize) -> usize {
        match self {
            Self::Raw(_) => stored,
            Self::Base64(_) => (stored / 4 * 3).saturating_sub(self.padding()),
        }
    }

    fn padding(&self) -> usize {
        self.stored().iter().rev().take(2).take_while(|byte| **byte == b'=').count()
    }

    /// Decodes `part`, which ends `behind` stored bytes before the end.
    fn decode<'a>(&self, part: &'a [u8], behind: usize) -> Result<Cow<'a, [u8]>, Error> {
        match self {
            Self::Raw(_) => Ok(Cow::Borrowed(part)),
            Self::Base64(_) if behind > 0 && part.ends_with(b"=") => Err(Error::Base64),
            Self::Base64(_) => STANDARD.decode(part).map(Cow::Owned).map_err(|_| Error::Base64),
        }
    }

    pub(super) fn decoded(&self) -> Result<Cow<'_, [u8]>, Error> {
        self.decode(self.stored(), 0)
    }

    pub(super) fn get(&self, offset: u64) -> bool {
        let byte = || {
            let index = self.len().checked_sub(usize::try_from(offset / 8).ok()? + 1)?;
            match self {
                Self::Raw(bytes) => bytes.get(index).copied(),
                Self::Base64(text) => {
                    let mut group = [0; 3];
                    STANDARD.decode_slice(text.get(index / 3 * 4..)?.get(..4)?, &mut group).ok()?;
                    group.get(index % 3).copied()
                }
            }
        };
        byte().is_some_and(|byte| byte >> (offset % 8) & 1 == 1)
    }

    /// Calls `flipped(offset, is_set_now)` for each bit that differs in `new`, lowest first.
    pub(super) fn diff(&self, new: &Self, flipped: &mut impl FnMut(u64, bool)) -> Result<(), Error> {
        let lined_up = match (self, new) {
            (Self::Raw(_), Self::Raw(_)) => true,
            (Self::Base64(old), Self::Base64(text)) => {
                self.padding() == new.padding() && old.len() % 4 == 0 && text.len() % 4 == 0
            }
            _ => false,
        };
        if !lined_up {
            return self.diff_shifted(new, flipped);
        }

        let shared = self.stored().len().min(new.stored().len());
        let (old_head, old_tail) = self.stored().split_at(self.stored().len() - shared);
        let (new_head, new_tail) = new.stored().split_at(new.stored().len() - shared);
        let mut open = |before: &[u8], after: &[u8], behind: usize| {
            let (before, after) = (self.decode(before, behind)?, new.decode(after, behind)?);
            flips(&before, &after, self.len_of_last(behind), flipped);
            Ok(())
        };
        // Searched forwards, which is the way that memory is read fastest, and then opened from the lowest bit.
        let chunks = old_tail.chunks(CHUNK).zip(new_tail.chunks(CHUNK)).enumerate();
        let unequal: Vec<_> = chunks.filter(|(_, (before, after))| before != after).collect();
        for (chunk, (before, after)) in unequal.into_iter().rev() {
            for (piece, (before, after)) in before.chunks(PIECE).zip(after.chunks(PIECE)).enumerate().rev() {
                if before != after {
                    open(before, after, shared - chunk * CHUNK - piece * PIECE - before.len())?;
                }
            }
        }
        open(old_head, new_head, shared)
    }

    /// When the length changes by one or two bytes, the same bits are other base64, all but the zeros.
    fn diff_shifted(&self, new: &Self, flipped: &mut impl FnMut(u64, bool)) -> Result<(), Error> {
        if [self, new].iter().any(|bits| matches!(bits, Self::Base64(text) if text.len() % 4 != 0)) {
            return Err(Error::Base64);
        }
        for behind in (0..self.len().max(new.len())).step_by(BLOCK) {
            flips(&self.block(behind)?, &new.block(behind)?, behind, flipped);
        }
        Ok(())
    }

    /// Up to `BLOCK` decoded bytes that end `behind` bytes before the end. May be empty if they are all zero.
    fn block(&self, behind: usize) -> Result<Cow<'_, [u8]>, Error> {
        let end = self.len().saturating_sub(behind);
        let start = end.saturating_sub(BLOCK);
        let Self::Base64(text) = self else { return Ok(self.stored().get(start..end).unwrap_or_default().into()) };
        let text_end = end.div_ceil(3) * 4;
        let part = text.get(start / 3 * 4..text_end).unwrap_or_default();
        if ZEROS.starts_with(part) {
            return Ok(Cow::default());
        }
        let groups = self.decode(part, text.len() - text_end)?;
        Ok(groups.get(start % 3..start % 3 + end - start).ok_or(Error::Base64)?.to_vec().into())
    }
}

/// Reports the differences of two byte strings that both end `behind` bytes before the end.
fn flips(before: &[u8], after: &[u8], behind: usize, flipped: &mut impl FnMut(u64, bool)) {
    let (mut before, mut after) = (words(before), words(after));
    for base in (behind as u64 * 8..).step_by(64) {
        let (before, after) = match (before.next(), after.next()) {
            (None, None) => return,
            (before, after) => (before.unwrap_or(0), after.unwrap_or(0)),
        };
        ones(before ^ after).for_each(|bit| flipped(base + u64::from(bit), after >> bit & 1 == 1));
    }
}

/// The offsets of the set bits of decoded data, lowest first.
pub(super) fn offsets(data: &[u8]) -> impl Iterator<Item = u64> {
    words(data).zip((0..).step_by(64)).flat_map(|(word, base)| ones(word).map(move |bit| base + u64::from(bit)))
}

/// Least significant first.
fn words(data: &[u8]) -> impl Iterator<Item = u64> {
    let (head, whole) = data.as_rchunks::<8>();
    let head = (!head.is_empty()).then(|| head.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)));
    whole.iter().rev().map(|word| u64::from_be_bytes(*word)).chain(head)
}

fn ones(mut word: u64) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros())?;
        word &= word - 1;
        Some(bit)
    })
}
