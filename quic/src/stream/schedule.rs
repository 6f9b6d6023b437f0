//! The order in which streams get to send (RFC 9218 section 10).

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::base::id::StreamId;
use crate::base::slab::Key;

/// How a stream ranks against the others of its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Priority {
    urgency: u8,
    incremental: bool,
}

impl Priority {
    /// Urgency 0 goes first and 7 last; higher values count as 7.
    ///
    /// Within one urgency, streams that are not incremental go one by one in order of their IDs.
    /// The incremental ones then take turns.
    pub const fn new(urgency: u8, incremental: bool) -> Self {
        Self {
            urgency: if urgency > 7 { 7 } else { urgency },
            incremental,
        }
    }

    /// From 0 to 7.
    pub const fn urgency(self) -> u8 {
        self.urgency
    }

    /// Whether the stream takes turns with its equals.
    pub const fn is_incremental(self) -> bool {
        self.incremental
    }
}

impl Default for Priority {
    /// Urgency 3, incremental: streams share the connection evenly.
    fn default() -> Self {
        Self::new(3, true)
    }
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    heap: BinaryHeap<Reverse<(Priority, u64, Key)>>,
    arrivals: u64,
}

impl Queue {
    pub(super) fn push(&mut self, key: Key, id: StreamId, priority: Priority) {
        self.arrivals += 1;
        let order = if priority.incremental {
            self.arrivals
        } else {
            id.0
        };
        self.heap.push(Reverse((priority, order, key)));
    }

    #[inline]
    pub(super) fn front(&self) -> Option<Key> {
        self.heap.peek().map(|entry| entry.0.2)
    }

    pub(super) fn pop(&mut self) -> Option<Key> {
        self.heap.pop().map(|entry| entry.0.2)
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.heap.len()
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(Key) -> bool) {
        self.heap.retain(|entry| keep(entry.0.2));
    }
}
