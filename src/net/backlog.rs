//! Bytes on their way to a socket: small pieces are copied together, and large ones stay where they are.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

use super::buffer_pool::{self, BUFFER_BYTES};

/// The limit on copied and shared bytes together. A shared piece keeps its whole request alive until it has gone.
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Backlog {
    copied: Vec<u8>,
    /// How much of `copied` has gone.
    sent: usize,
    /// The pieces that were not copied, each with the offset in `copied` at which it belongs.
    shared: VecDeque<(usize, Bytes)>,
    remaining: usize,
}

impl Backlog {
    pub(super) fn is_full(&self) -> bool {
        self.copied.len() >= BUFFER_BYTES || self.remaining >= MAX_BYTES
    }

    /// Says how much of `bytes` there was room for.
    pub(super) fn copy(&mut self, bytes: &[u8]) -> usize {
        if self.copied.capacity() == 0 && !bytes.is_empty() {
            // A new buffer starts small, since thousands of connections may be greeted in one turn.
            self.copied = buffer_pool::for_socket();
        }
        let fitting = bytes.get(..BUFFER_BYTES - self.copied.len()).unwrap_or(bytes);
        self.copied.extend_from_slice(fitting);
        self.remaining += fitting.len();
        fitting.len()
    }

    pub(super) fn share(&mut self, bytes: Bytes) {
        self.remaining += bytes.len();
        self.shared.extend((!bytes.is_empty()).then_some((self.copied.len(), bytes)));
    }

    /// Unlike a buffer, a mapping returns to the system when it is dropped.
    pub(super) fn move_to_mapping(&mut self) {
        if !self.copied.is_empty()
            && let Ok(mut map) = memmap2::MmapMut::map_anon(self.remaining)
        {
            self.copy_to_slice(&mut map);
            self.share(Bytes::from_owner(map));
        }
    }

    pub(super) fn is_contiguous(&self) -> bool {
        self.shared.is_empty()
    }

    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let mut from = self.sent;
        let shared = self.shared.iter().map(|(offset, bytes)| (*offset, bytes.as_ref()));
        let pairs = shared.chain([(self.copied.len(), &[][..])]).map(move |(offset, bytes)| {
            [self.copied.get(std::mem::replace(&mut from, offset)..offset).unwrap_or_default(), bytes]
        });
        pairs.flatten().filter(|piece| !piece.is_empty())
    }
}

impl Buf for Backlog {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn chunk(&self) -> &[u8] {
        self.pieces().next().unwrap_or_default()
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        slices.iter_mut().zip(self.pieces()).map(|(slice, piece)| *slice = IoSlice::new(piece)).count()
    }

    fn advance(&mut self, mut count: usize) {
        self.remaining -= count;
        while let Some((offset, bytes)) = self.shared.front_mut().filter(|(offset, _)| *offset < self.sent + count) {
            count -= *offset - std::mem::replace(&mut self.sent, *offset);
            if count < bytes.len() {
                return bytes.advance(count);
            }
            count -= bytes.len();
            self.shared.pop_front();
        }
        self.sent += count;
        if self.remaining == 0 {
            buffer_pool::return_from_socket(std::mem::take(self).copied);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn bytes_leave_in_order_however_few_the_socket_takes(
            steps in vec((any::<bool>(), vec(any::<u8>(), 0..20), 0..25_usize), 0..40),
        ) {
            let (mut backlog, mut waiting) = (Backlog::default(), Vec::new());
            for (shared, bytes, taken) in steps {
                waiting.extend(&bytes);
                match shared {
                    true => backlog.share(bytes.into()),
                    false => prop_assert_eq!(backlog.copy(&bytes), bytes.len()),
                }
                if taken == 0 {
                    backlog.move_to_mapping();
                }
                let taken = taken.min(waiting.len());
                backlog.advance(taken);
                waiting.drain(..taken);

                let mut slices = [IoSlice::new(&[]); 100];
                let count = backlog.chunks_vectored(&mut slices);
                let left: Vec<u8> = slices[..count].iter().flat_map(|slice| slice.to_vec()).collect();
                prop_assert_eq!((backlog.remaining(), &left), (waiting.len(), &waiting));
                prop_assert_eq!(backlog.chunk(), &*slices[0]);
                prop_assert!(!waiting.is_empty() || backlog.copied.capacity() == 0);
            }
        }
    }
}
