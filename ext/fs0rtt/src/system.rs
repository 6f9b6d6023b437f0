//! Keeping secrets out of places that outlive them, and key generation out of the way.
#![allow(unsafe_code)]

use zeroize::Zeroize;

/// A multiple of every common page size.
pub(crate) const PAGE: usize = 64 * 1024;
/// Well above what any work under [`scrubbed`] uses.
const STACK_WORDS: usize = 128 * 1024 / 8;

/// Runs `work`, and then wipes the stack that it used. Neither Rust nor `blst` wipes temporaries,
/// and the stack of a thread that has ended is kept for the next.
pub(crate) fn scrubbed<T>(work: impl FnOnce() -> T) -> T {
    #[inline(never)]
    fn run<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    #[inline(never)]
    fn wipe() {
        [0u64; STACK_WORDS].as_mut_slice().zeroize();
    }

    let result = run(work);
    wipe();
    result
}

/// Keeps whole pages out of core dumps, forked processes and swap, or undoes that. The last needs
/// a high enough `RLIMIT_MEMLOCK`, so failures are not errors.
#[cfg(target_os = "linux")]
pub(crate) fn set_secret(pages: &mut [u8], is_secret: bool) {
    let (start, len) = (pages.as_mut_ptr().cast(), pages.len());
    // SAFETY: the pages are ours alone, and none of these calls changes them in this process. In a
    // child they read as zero, which is valid for bytes.
    unsafe {
        if is_secret {
            libc::madvise(start, len, libc::MADV_DONTDUMP);
            libc::madvise(start, len, libc::MADV_WIPEONFORK);
            libc::mlock(start, len);
        } else {
            libc::munlock(start, len);
            libc::madvise(start, len, libc::MADV_KEEPONFORK);
            libc::madvise(start, len, libc::MADV_DODUMP);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn set_secret(_: &mut [u8], _: bool) {}

/// Gives this thread, and those that it starts, a low priority. Only Linux has one per thread.
pub(crate) fn step_back() {
    #[cfg(target_os = "linux")]
    // SAFETY: it takes no pointers.
    unsafe {
        libc::nice(10);
    }
}
