//! Bytes that wait for a slow reader.
//!
//! A chunk from h2 keeps its whole read buffer alive, and the allocator seldom returns such buffers to the system.
//! So chunks that are small, or that may wait long, are moved into a memory mapping, which is freed with the queue.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use memmap2::MmapMut;

use super::buffer_pool::BUFFER_BYTES;

/// The largest chunk that h2 gives.
const CHUNK_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct ChunkQueue {
    /// The oldest bytes, and where they are in the mapping.
    mapped: Option<(MmapMut, Range<usize>)>,
    chunks: VecDeque<Bytes>,
    chunk_bytes: usize,
}

impl ChunkQueue {
    pub(crate) fn push(&mut self, chunk: Bytes, may_wait_long: bool) {
        self.chunk_bytes += chunk.len();
        self.chunks.push_back(chunk);
        // Copying the few, full chunks of a large reply would only slow it down.
        if may_wait_long || self.chunks.len() > 4 + self.chunk_bytes / (CHUNK_BYTES / 2) {
            self.move_to_mapping();
        }
    }

    pub(crate) fn pop(&mut self) -> Option<Bytes> {
        let Some((map, waiting)) = &mut self.mapped else {
            return self.chunks.pop_front().inspect(|chunk| self.chunk_bytes -= chunk.len());
        };
        let chunk = Bytes::copy_from_slice(map.get(waiting.clone())?.chunks(CHUNK_BYTES).next().unwrap_or_default());
        waiting.start += chunk.len();
        self.mapped.take_if(|(_, waiting)| waiting.start == waiting.end);
        Some(chunk)
    }

    /// A mapping takes memory only as far as it has been written.
    pub(crate) fn memory(&self) -> usize {
        self.chunk_bytes + self.mapped.as_ref().map_or(0, |(_, waiting)| waiting.end)
    }

    /// If that fails, the chunks stay where they are.
    fn move_to_mapping(&mut self) -> Option<()> {
        if self.mapped.as_ref().is_none_or(|(map, waiting)| waiting.end + self.chunk_bytes > map.len()) {
            let old = self.mapped.as_ref().and_then(|(map, waiting)| map.get(waiting.clone())).unwrap_or_default();
            let mut map = MmapMut::map_anon(BUFFER_BYTES.max(2 * (old.len() + self.chunk_bytes))).ok()?;
            // A huge page would make 2 MiB resident for the first byte.
            #[cfg(target_os = "linux")]
            let _ = map.advise(memmap2::Advice::NoHugePage);
            map.get_mut(..old.len())?.copy_from_slice(old);
            self.mapped = Some((map, 0..old.len()));
        }
        let (map, waiting) = self.mapped.as_mut()?;
        for chunk in self.chunks.drain(..) {
            map.get_mut(waiting.end..waiting.end + chunk.len())?.copy_from_slice(&chunk);
            waiting.end += chunk.len();
        }
        self.chunk_bytes = 0;
        Some(())
    }
}
