//! Queues of bounded length.

use std::collections::VecDeque;

/// Gives back the oldest entry if there is no room for it.
pub(super) fn push_capped<T>(queue: &mut VecDeque<T>, entry: T, most: usize) -> Option<T> {
    let oldest = (queue.len() >= most).then(|| queue.pop_front()).flatten();
    queue.push_back(entry);
    oldest
}
