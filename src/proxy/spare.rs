//! Reuses the buffers of large requests. The allocator would give each back to the kernel, and
//! faulting in fresh pages costs more than filling them.

use bytes::Bytes;
use parking_lot::Mutex;

/// The allocator reuses smaller ones by itself.
const SMALLEST: usize = 128 << 10;
const SPARE_BYTES: usize = 3 << 20;

/// Oldest first.
static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// An empty buffer with room for `bytes`, and little more: whoever keeps it counts only its length.
pub(super) fn take(bytes: usize) -> Vec<u8> {
    if bytes < SMALLEST {
        return Vec::with_capacity(bytes);
    }
    let mut spare = SPARE.lock();
    match spare.iter().rposition(|buffer| (bytes..=bytes + bytes / 8).contains(&buffer.capacity())) {
        Some(position) => spare.remove(position),
        // The next value of the same key is seldom exactly as long.
        None => Vec::with_capacity(bytes + bytes / 64),
    }
}

/// The buffer becomes spare when the last slice of it is dropped.
pub(super) fn share(buffer: Vec<u8>) -> Bytes {
    if (SMALLEST..=SPARE_BYTES).contains(&buffer.capacity()) { Bytes::from_owner(Lent(buffer)) } else { buffer.into() }
}

struct Lent(Vec<u8>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        self.0.clear();
        let mut spare = SPARE.lock();
        spare.push(std::mem::take(&mut self.0));
        while spare.iter().map(Vec::capacity).sum::<usize>() > SPARE_BYTES {
            spare.remove(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_comes_back_empty_once_nothing_refers_to_it_and_few_are_kept() {
        let filled = || {
            let mut buffer = take(700_000);
            buffer.resize(700_000, 7);
            share(buffer)
        };
        let first = filled();
        let (address, slice) = (first.as_ptr(), first.slice(5..));
        drop(first);
        assert!(SPARE.lock().is_empty());
        drop(slice);
        let again = take(700_100);
        assert_eq!((again.as_ptr(), again.len()), (address, 0));
        drop([(); 10].map(|()| filled()));
        assert_eq!(SPARE.lock().len(), 4);
    }
}
