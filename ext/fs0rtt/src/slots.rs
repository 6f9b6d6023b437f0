//! The secret key: an array of points that never moves, and is wiped when dropped.

use std::ops::{Deref, DerefMut, Range};

use zeroize::{Zeroize, Zeroizing};

use crate::kem::Slot;
use crate::system::{self, PAGE};

pub(crate) struct Slots {
    memory: Vec<u8>,
    /// Whole pages, so that what the system is told about them affects nothing else.
    pages: Range<usize>,
    len: usize,
}

impl Slots {
    /// `count` erased slots, if there is memory for them.
    pub(crate) fn new(count: u64) -> Option<Self> {
        let len = usize::try_from(count).ok()?;
        let bytes = (len.checked_mul(size_of::<Slot>())?).checked_next_multiple_of(PAGE)?;
        let mut memory: Vec<u8> = Vec::new();
        memory.try_reserve_exact(bytes.checked_add(PAGE)?).ok()?;
        memory.resize(bytes + PAGE, 0);
        let start = memory.as_ptr().addr().wrapping_neg() % PAGE;
        let pages = start..start + bytes;
        system::set_secret(&mut memory[pages.clone()], true);
        Some(Self { memory, pages, len })
    }

    /// Erases these slots. Returns the first that was not erased yet, and what it held.
    pub(crate) fn erase(&mut self, slots: &[u64]) -> Option<(u64, Box<Zeroizing<Slot>>)> {
        let live = slots.iter().find(|&&slot| self[slot as usize][0] != 0);
        let kept = live.map(|&slot| {
            // Copied from heap to heap, to leave nothing on the stack.
            let mut copy = Box::new(Zeroizing::new([0; size_of::<Slot>()]));
            copy.copy_from_slice(&self[slot as usize]);
            (slot, copy)
        });
        for &slot in slots {
            self[slot as usize].zeroize();
        }
        kept
    }
}

impl Deref for Slots {
    type Target = [Slot];

    fn deref(&self) -> &[Slot] {
        &self.memory[self.pages.clone()].as_chunks().0[..self.len]
    }
}

impl DerefMut for Slots {
    fn deref_mut(&mut self) -> &mut [Slot] {
        &mut self.memory[self.pages.clone()].as_chunks_mut().0[..self.len]
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        let pages = &mut self.memory[self.pages.clone()];
        pages.zeroize();
        system::set_secret(pages, false);
    }
}
