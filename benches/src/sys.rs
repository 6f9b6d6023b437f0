//! The few Linux and glibc calls that the standard library lacks.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

/// The CPU time that this thread has used.
pub fn thread_cpu_time() -> Duration {
    let mut time = libc::timespec::default();
    // SAFETY: `time` is a valid place to write to.
    let status = unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    assert_eq!(status, 0, "this system has no thread CPU clock");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The bytes that malloc has handed out, to Rust and to C alike, with its own headers.
pub fn heap_in_use() -> usize {
    // SAFETY: the call has no preconditions.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

/// Stops malloc from returning memory to the system, so that no contender pays for page faults
/// that depend on what the one before it freed.
pub fn keep_freed_memory() {
    // SAFETY: both are documented options of glibc, with values in their ranges.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
    }
}

/// The CPUs that this thread may run on.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    // SAFETY: zeros are the empty set, the size given is the set's, and every index is within it.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        check(libc::sched_getaffinity(0, size_of_val(&set), &mut set))?;
        let all = 0..libc::CPU_SETSIZE as usize;
        Ok(all.filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect())
    }
}

/// Confines this thread, and the processes that it starts from now on, to one CPU.
pub fn pin(cpu: usize) -> io::Result<()> {
    // SAFETY: zeros are the empty set, `CPU_SET` checks its index, and the size is the set's.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        check(libc::sched_setaffinity(0, size_of_val(&set), &set))
    }
}

/// Sleeps until one of `sources` can be read or has ended, and tells which.
pub fn wait_readable<const N: usize>(
    sources: [BorrowedFd<'_>; N],
    limit: Duration,
) -> io::Result<[bool; N]> {
    let mut watched = sources.map(|source| libc::pollfd {
        fd: source.as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    });
    let limit = libc::timespec {
        tv_sec: limit.as_secs() as _,
        tv_nsec: limit.subsec_nanos().into(),
    };
    // SAFETY: `watched` holds N entries, and a null signal mask is allowed.
    let status = unsafe { libc::ppoll(watched.as_mut_ptr(), N as _, &limit, std::ptr::null()) };
    match check(status) {
        Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
        _ => Ok(watched.map(|entry| entry.revents != 0)),
    }
}

fn check(status: libc::c_int) -> io::Result<()> {
    match status {
        0.. => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
