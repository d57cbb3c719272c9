//! Reads bbolt's file format: pages that form a B+tree for each bucket. Data pages have no checksum, so every offset,
//! page number and key order is checked.

use std::io;
use std::ops::ControlFlow;

const MAGIC: u32 = 0xED0C_DAED;
const HEADER: usize = 16;
const ELEMENT: usize = 16;
const META: usize = HEADER + 64;
const BRANCH: u16 = 1;
const LEAF: u16 = 2;
const MAX_DEPTH: usize = 32;
/// A leaf holds a few values, and etcd's are a few megabytes at most.
const MAX_PAGE_BYTES: u64 = 128 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot read it: {0}")]
    Io(#[from] io::Error),
    #[error("this is not an etcd snapshot or database: {0}")]
    Foreign(&'static str),
    #[error("the file is cut short: it has {has} bytes, and should have at least {needs}")]
    Cut { has: u64, needs: u64 },
    #[error("the file is damaged, or was copied while etcd wrote to it: {0}")]
    Torn(&'static str),
    #[error("the file changed while it was read: stop etcd, or use `etcdctl snapshot save`")]
    Changed,
}

/// Fills a buffer from an offset in the file.
pub(crate) type ReadAt<'a> = &'a (dyn Fn(&mut [u8], u64) -> io::Result<()> + Sync);

/// Takes a row's key, its value, and its share of its page's bytes.
type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8], u64) -> Result<ControlFlow<()>, Error>;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct MetaPage {
    transaction: u64,
    page_size: u64,
    pages: u64,
    root: u64,
}

impl MetaPage {
    /// The file has two meta pages, and the one with the later transaction holds.
    pub(super) fn read(read: ReadAt<'_>, length: u64) -> Result<Self, Error> {
        let page_at = |offset: u64| {
            let mut page = [0; META];
            read(&mut page[..length.saturating_sub(offset).min(META as u64) as usize], offset).map(|()| page)
        };
        let start = page_at(0)?;
        let mut found = Vec::from_iter(Self::parse(&start));
        // Only a sound first page says where the second is.
        for size in (9..=16).map(|power| 1 << power).filter(|size| *size < length) {
            if found.first().is_none_or(|first| first.page_size == size) {
                found.extend(Self::parse(&page_at(size)?).filter(|second| second.page_size == size));
            }
        }
        found.into_iter().max_by_key(|meta| meta.transaction).ok_or(match start {
            _ if length == 0 => Error::Foreign("it is empty"),
            [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
                Error::Foreign("it is compressed, so unpack it first")
            }
            _ if number::<4>(&start, HEADER).ok() != Some(MAGIC.into()) => Error::Foreign("it has no bbolt header"),
            _ if length < META as u64 => Error::Cut { has: length, needs: META as u64 },
            _ => Error::Torn("neither header has the right checksum"),
        })
    }

    fn parse(page: &[u8; META]) -> Option<Self> {
        let (small, large) = (|at| number::<4>(page, HEADER + at).ok(), |at| number::<8>(page, HEADER + at).ok());
        let fnv = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        let checksum = page[HEADER..META - 8].iter().fold(0xcbf2_9ce4_8422_2325, fnv);
        let meta = Self { page_size: small(8)?, root: large(16)?, pages: large(40)?, transaction: large(48)? };
        ((small(0)?, small(4)?, large(56)?) == (MAGIC.into(), 2, checksum) && meta.page_size >= 512).then_some(meta)
    }

    /// A member's file is longer, because it is allocated ahead.
    pub(super) fn bytes(self) -> u64 {
        self.pages.saturating_mul(self.page_size)
    }
}

/// One pass over the file, in which no page may be met twice.
pub(super) struct BoltReader<'a> {
    read: ReadAt<'a>,
    meta: MetaPage,
    seen: Vec<bool>,
    /// The key of the row before, which must be greater.
    previous: Option<Vec<u8>>,
    /// Neighbours are mostly of one size, so guessing it saves a second read.
    usual_bytes: u64,
    /// The size of the pages met so far. etcd stores no list of free pages, so only a walk finds those in use.
    pub(super) bytes_in_use: u64,
}

impl<'a> BoltReader<'a> {
    /// The file must have [`MetaPage::bytes`].
    pub(super) fn new(read: ReadAt<'a>, meta: MetaPage) -> Self {
        let seen = vec![false; meta.pages as usize];
        Self { read, meta, seen, previous: None, usual_bytes: meta.page_size, bytes_in_use: 2 * meta.page_size }
    }

    /// Each bucket's name, and what [`Self::rows`] takes.
    pub(super) fn buckets(&mut self) -> Result<Vec<[Vec<u8>; 2]>, Error> {
        let mut buckets = Vec::new();
        self.rows(&self.meta.root.to_le_bytes(), &mut |name, bucket, _| {
            buckets.push([name.to_vec(), bucket.to_vec()]);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(buckets)
    }

    /// Visits a bucket's rows, the last first.
    pub(super) fn rows(&mut self, bucket: &[u8], visit: Visit<'_>) -> Result<(), Error> {
        self.previous = None;
        match number::<8>(bucket, 0)? {
            // A small bucket has its only page inline.
            0 => self.walk(bucket.get(16..).unwrap_or_default(), 0, visit).map(drop),
            root => self.page(root, Vec::new()).and_then(|page| self.walk(&page, 0, visit)).map(drop),
        }
    }

    fn page(&mut self, id: u64, mut page: Vec<u8>) -> Result<Vec<u8>, Error> {
        if !(2..self.meta.pages).contains(&id) {
            return Err(Error::Torn("a page lies outside the database"));
        }
        let offset = id * self.meta.page_size;
        let guess = self.usual_bytes.min(self.meta.bytes() - offset) as usize;
        page.resize(guess, 0);
        (self.read)(&mut page, offset)?;
        let count = number::<4>(&page, 12)? + 1;
        let bytes = count.saturating_mul(self.meta.page_size);
        let seen = self.seen.get_mut(id as usize..(id + count) as usize).filter(|_| bytes <= MAX_PAGE_BYTES);
        match seen {
            Some(seen) if number::<8>(&page, 0)? == id && !seen.contains(&true) => seen.fill(true),
            _ => return Err(Error::Torn("a page is not the one that belongs there")),
        }
        page.resize(bytes as usize, 0);
        if let Some(rest) = page.get_mut(guess..).filter(|rest| !rest.is_empty()) {
            (self.read)(rest, offset + guess as u64)?;
        }
        (self.usual_bytes, self.bytes_in_use) = (bytes, self.bytes_in_use + bytes);
        Ok(page)
    }

    fn walk(&mut self, page: &[u8], depth: usize, visit: Visit<'_>) -> Result<ControlFlow<()>, Error> {
        let (kind, count) = (number::<2>(page, 8)? as u16, number::<2>(page, 10)? as usize);
        let elements = (0..count).rev().map(|index| HEADER + index * ELEMENT);
        let field = |at| number::<4>(page, at).map(|number| number as usize);
        if kind == BRANCH && depth < MAX_DEPTH && count > 0 {
            let mut child = Vec::new();
            for at in elements {
                child = self.page(number::<8>(page, at + 8)?, child)?;
                if self.walk(&child, depth + 1, visit)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
                if self.previous.as_deref() < Some(part(page, at + field(at)?, field(at + 4)?)?) {
                    return Err(Error::Torn("a page holds another page's keys"));
                }
            }
            return Ok(ControlFlow::Continue(()));
        }
        let sizes = elements.clone().map(|at| Ok(ELEMENT + field(at + 8)? + field(at + 12)?));
        let filled = sizes.sum::<Result<usize, Error>>()?;
        if kind != LEAF || filled > page.len() {
            return Err(Error::Torn("a page is neither a branch nor a leaf"));
        }
        for at in elements {
            let row = part(page, at + field(at + 4)?, field(at + 8)? + field(at + 12)?)?;
            let (key, value) = row.split_at(field(at + 8)?);
            if self.previous.as_deref().is_some_and(|previous| previous <= key) {
                return Err(Error::Torn("keys are out of order"));
            }
            key.clone_into(self.previous.get_or_insert_default());
            if visit(key, value, ((ELEMENT + row.len()) * page.len() / filled) as u64)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

fn part(page: &[u8], at: usize, length: usize) -> Result<&[u8], Error> {
    page.get(at..at + length).ok_or(Error::Torn("a row lies outside its page"))
}

fn number<const BYTES: usize>(page: &[u8], at: usize) -> Result<u64, Error> {
    let mut bytes = [0; 8];
    bytes[..BYTES].copy_from_slice(part(page, at, BYTES)?);
    Ok(u64::from_le_bytes(bytes))
}
