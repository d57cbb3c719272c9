//! Reuses large buffers. The allocator would give each back to the kernel, and faulting in fresh
//! pages costs more than filling them.

use std::cell::RefCell;

use bytes::Bytes;
use parking_lot::Mutex;

/// The size of a socket's buffer. A request smaller than this is left to the allocator.
pub(super) const BUFFER_BYTES: usize = 128 << 10;
const MAX_SOCKET_BUFFERS_BYTES: usize = 8 * BUFFER_BYTES;
const MAX_REQUEST_BUFFERS_BYTES: usize = 3 << 20;

// Every read and write takes a socket buffer, so each thread has its own and needs no lock.
thread_local!(static SOCKET_BUFFERS: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });
/// Shared, because the analysis thread is often the last to drop a request.
static REQUEST_BUFFERS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// An empty buffer of any capacity. A socket holds one only while it has bytes in it.
pub(super) fn for_socket() -> Vec<u8> {
    SOCKET_BUFFERS.with_borrow_mut(Vec::pop).unwrap_or_default()
}

pub(super) fn return_from_socket(buffer: Vec<u8>) {
    SOCKET_BUFFERS.with_borrow_mut(|free| recycle(free, buffer, MAX_SOCKET_BUFFERS_BYTES));
}

/// An empty buffer with room for `bytes` and little more, since memory bounds count only its length.
pub(crate) fn for_request(bytes: usize) -> Vec<u8> {
    if bytes < BUFFER_BYTES {
        return Vec::with_capacity(bytes);
    }
    let mut free = REQUEST_BUFFERS.lock();
    match free.iter().rposition(|buffer| (bytes..=bytes + bytes / 8).contains(&buffer.capacity())) {
        Some(position) => free.remove(position),
        // The next value of the same key is seldom exactly as long.
        None => Vec::with_capacity(bytes + bytes / 64),
    }
}

/// A request's buffer returns to the pool when the last slice of it is dropped.
pub(crate) fn freeze(buffer: Vec<u8>) -> Bytes {
    let reusable = (BUFFER_BYTES..=MAX_REQUEST_BUFFERS_BYTES).contains(&buffer.capacity());
    if reusable { Bytes::from_owner(Pooled(buffer)) } else { buffer.into() }
}

/// Frees the oldest buffers to stay within `max_bytes`.
fn recycle(free: &mut Vec<Vec<u8>>, mut buffer: Vec<u8>, max_bytes: usize) {
    buffer.clear();
    free.extend((buffer.capacity() > 0).then_some(buffer));
    while free.iter().map(Vec::capacity).sum::<usize>() > max_bytes {
        free.remove(0);
    }
}

struct Pooled(Vec<u8>);

impl AsRef<[u8]> for Pooled {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        recycle(&mut REQUEST_BUFFERS.lock(), std::mem::take(&mut self.0), MAX_REQUEST_BUFFERS_BYTES);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_comes_back_empty_once_nothing_refers_to_it_and_few_are_kept() {
        let filled = || {
            let mut buffer = for_request(700_000);
            buffer.resize(700_000, 7);
            freeze(buffer)
        };
        let first = filled();
        let (address, slice) = (first.as_ptr(), first.slice(5..));
        drop(first);
        assert!(REQUEST_BUFFERS.lock().is_empty());
        drop(slice);
        let again = for_request(700_100);
        assert_eq!((again.as_ptr(), again.len()), (address, 0));
        drop([(); 10].map(|()| filled()));
        assert_eq!(REQUEST_BUFFERS.lock().len(), 4);
    }
}
