//! Keeps the C library's allocator from making receive buffers resident.
#![allow(unsafe_code)]

/// Once it has freed a large block, glibc serves the next ones from its heap, and must then clear
/// every page of them. A stream's buffer is mostly untouched, so it should stay a fresh mapping.
pub(crate) fn tune() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes two integers, and the programs call it before they start a thread.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
    }
}
