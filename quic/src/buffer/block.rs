//! One allocation, whose front can be lent to other threads while its back is still written.
//!
//! The single invariant: bytes below `lent` may be shared and are never written; bytes from `lent`
//! on are reachable only through the `Block`.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use bytes::Bytes;

/// Frees the allocation when the block and all its loans are gone.
struct Owner(NonNull<[u8]>);

// SAFETY: an `Owner` gives no access to the bytes; it only frees them, once.
unsafe impl Send for Owner {}
// SAFETY: as above.
unsafe impl Sync for Owner {}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `Box::leak`, and everything that reads it holds an `Arc`.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

pub(super) struct Block {
    /// A copy of the owner's pointer, which saves an indirection per packet.
    memory: NonNull<[u8]>,
    owner: Arc<Owner>,
    lent: usize,
}

// SAFETY: writing takes `&mut self`, and never touches what a loan can read.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    pub(super) fn new(len: usize) -> Self {
        let memory = NonNull::from(Box::leak(vec![0; len].into_boxed_slice()));
        Self {
            memory,
            owner: Arc::new(Owner(memory)),
            lent: 0,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.memory.len()
    }

    #[inline]
    pub(super) fn get(&self, range: Range<usize>) -> &[u8] {
        assert!(range.start <= range.end && range.end <= self.len());
        // SAFETY: in bounds and initialised; `&self` rules out a writer.
        unsafe {
            std::slice::from_raw_parts(
                self.memory.cast::<u8>().add(range.start).as_ptr(),
                range.len(),
            )
        }
    }

    /// `None` if the range is out of bounds or any of it is on loan.
    #[inline]
    pub(super) fn get_mut(&mut self, range: Range<usize>) -> Option<&mut [u8]> {
        (self.lent <= range.start && range.start <= range.end && range.end <= self.len()).then(
            || {
                // SAFETY: in bounds, initialised and above every loan; `&mut self` rules out the rest.
                unsafe {
                    std::slice::from_raw_parts_mut(
                        self.memory.cast::<u8>().add(range.start).as_ptr(),
                        range.len(),
                    )
                }
            },
        )
    }

    /// Shares `range`, and freezes everything up to its end.
    pub(super) fn lend(&mut self, range: Range<usize>) -> Bytes {
        let bytes = NonNull::from(self.get(range.clone()));
        self.lent = self.lent.max(range.end);
        Bytes::from_owner(Loan {
            bytes,
            _owner: Arc::clone(&self.owner),
        })
    }

    /// Makes the whole block writable again if no loan is left, and says whether it is.
    #[inline]
    pub(super) fn reclaim(&mut self) -> bool {
        // `get_mut` synchronises with the drop of the last loan.
        if self.lent != 0 && Arc::get_mut(&mut self.owner).is_some() {
            self.lent = 0;
        }
        self.lent == 0
    }
}

struct Loan {
    bytes: NonNull<[u8]>,
    _owner: Arc<Owner>,
}

// SAFETY: a loan only reads bytes that nothing writes while it lives.
unsafe impl Send for Loan {}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `_owner` keeps the memory alive and keeps `reclaim` from lowering `lent`.
        unsafe { self.bytes.as_ref() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loan_freezes_the_front_and_outlives_the_block() {
        let mut block = Block::new(8);
        block.get_mut(0..8).unwrap().copy_from_slice(b"abcdefgh");
        let loan = block.lend(2..4);
        assert!(block.get_mut(3..5).is_none() && block.get_mut(4..9).is_none() && !block.reclaim());
        block.get_mut(4..8).unwrap().fill(0);
        assert_eq!(
            std::thread::spawn(move || loan.to_vec()).join().unwrap(),
            b"cd"
        );
        assert!(block.reclaim() && block.get_mut(0..8).is_some());
        let loan = block.lend(0..2);
        drop(block);
        assert_eq!(loan, &b"ab"[..]);
    }
}
