//! An allocator that counts, for tests of memory use.
//!
//! A test binary installs it with `#[global_allocator]`. The counts are per thread, so tests do not
//! disturb each other. BoringSSL's own allocations are not seen.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// What this thread has done with the heap so far.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// How many allocations it made.
    pub allocations: u64,
    /// Their size together.
    pub requested: usize,
    /// That, less what it freed.
    pub live: isize,
}

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage { allocations: 0, requested: 0, live: 0 }) };
}

/// The counts of the calling thread. Panics unless [`Counting`] is installed.
pub fn usage() -> Usage {
    let usage = USAGE.get();
    assert!(usage.allocations > 0, "the allocator counts nothing");
    usage
}

/// The system's allocator, with counts.
pub struct Counting;

fn count(size: usize) {
    USAGE.with(|usage| {
        usage.update(|old| Usage {
            allocations: old.allocations + 1,
            requested: old.requested + size,
            live: old.live + size as isize,
        })
    });
}

// SAFETY: every call is passed on to the system allocator unchanged. The default `realloc` goes
// through `alloc` and `dealloc`, so it is counted too.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size());
        // SAFETY: the caller keeps the contract of `alloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size());
        // SAFETY: the caller keeps the contract of `alloc_zeroed`.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, ptr: *mut u8, layout: Layout) {
        USAGE.with(|usage| {
            usage.update(|old| Usage {
                live: old.live - layout.size() as isize,
                ..old
            })
        });
        // SAFETY: `ptr` came from `System` with this layout.
        unsafe { System.dealloc(ptr, layout) }
    }
}
