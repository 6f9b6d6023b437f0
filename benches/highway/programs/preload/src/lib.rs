//! Loaded with `LD_PRELOAD`, this changes the UDP sockets of one program and nothing else on the
//! machine.
//!
//! - `HIGHWAY_RECEIVE_BUFFER`: the size that the kernel is to report for each receive buffer.
//! - `HIGHWAY_UNBATCHED`: a system call for each datagram of `recvmmsg`, and no GSO or GRO.
//! - `HIGHWAY_SOCKET_LOG`: gets a line with the buffer size of each socket, as proof of the effect.
#![allow(unsafe_code)]

use std::fs::OpenOptions;
use std::io::Write;
use std::sync::LazyLock;

use libc::{c_int, c_uint, c_void, mmsghdr, socklen_t, timespec};

static RECEIVE_BUFFER: LazyLock<Option<c_int>> =
    LazyLock::new(|| std::env::var("HIGHWAY_RECEIVE_BUFFER").ok()?.parse().ok());
static UNBATCHED: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("HIGHWAY_UNBATCHED").is_some());

const INT_LEN: socklen_t = size_of::<c_int>() as socklen_t;

fn get(fd: c_int, option: c_int) -> Option<c_int> {
    let (mut value, mut len): (c_int, _) = (0, INT_LEN);
    let pointer = (&raw mut value).cast();
    // SAFETY: the kernel writes at most `len` bytes to `value`.
    let result = unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, option, pointer, &raw mut len) };
    (result == 0).then_some(value)
}

fn set(fd: c_int, option: c_int, value: c_int) -> bool {
    let (level, pointer) = (libc::SOL_SOCKET, &raw const value);
    // SAFETY: the kernel reads `INT_LEN` bytes of `value`.
    unsafe { libc::syscall(libc::SYS_setsockopt, fd, level, option, pointer, INT_LEN) == 0 }
}

fn is_udp(fd: c_int) -> bool {
    get(fd, libc::SO_PROTOCOL) == Some(libc::IPPROTO_UDP)
}

fn prepare(fd: c_int) -> Option<()> {
    // The kernel doubles what it is asked for. Only a privileged process may pass the cap.
    if let Some(size) = *RECEIVE_BUFFER
        && !set(fd, libc::SO_RCVBUFFORCE, size / 2)
    {
        set(fd, libc::SO_RCVBUF, size / 2);
    }
    let path = std::env::var_os("HIGHWAY_SOCKET_LOG")?;
    let log = OpenOptions::new().append(true).create(true).open(path);
    let line = format!("{}\n", get(fd, libc::SO_RCVBUF)?);
    log.ok()?.write_all(line.as_bytes()).ok()
}

/// As socket(2).
#[unsafe(no_mangle)]
pub extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    // SAFETY: the call takes no pointers.
    let fd = unsafe { libc::syscall(libc::SYS_socket, domain, kind, protocol) } as c_int;
    if fd >= 0 && is_udp(fd) {
        prepare(fd);
    }
    fd
}

/// As setsockopt(2).
///
/// # Safety
/// `value` must point to `len` readable bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn setsockopt(
    fd: c_int,
    level: c_int,
    option: c_int,
    value: *const c_void,
    len: socklen_t,
) -> c_int {
    match (level, option) {
        (libc::SOL_SOCKET, libc::SO_RCVBUF | libc::SO_RCVBUFFORCE)
            if RECEIVE_BUFFER.is_some() && is_udp(fd) =>
        {
            0
        }
        (libc::SOL_UDP, libc::UDP_GRO | libc::UDP_SEGMENT) if *UNBATCHED => {
            // SAFETY: this is the calling thread's errno.
            unsafe { *libc::__errno_location() = libc::ENOPROTOOPT };
            -1
        }
        // SAFETY: the caller's arguments are passed on as they are.
        _ => unsafe { libc::syscall(libc::SYS_setsockopt, fd, level, option, value, len) as c_int },
    }
}

/// As recvmmsg(2).
///
/// # Safety
/// `messages` must point to `count` valid headers, and `timeout` must be null or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recvmmsg(
    fd: c_int,
    messages: *mut mmsghdr,
    count: c_uint,
    flags: c_int,
    timeout: *mut timespec,
) -> c_int {
    let receive = |first: c_uint, count: c_uint, flags: c_int| {
        let messages = messages.wrapping_add(first as usize);
        // SAFETY: the caller's arguments are passed on, with some or all of its messages.
        unsafe { libc::syscall(libc::SYS_recvmmsg, fd, messages, count, flags, timeout) as c_int }
    };
    if !*UNBATCHED || count == 0 {
        return receive(0, count, flags);
    }
    // A caller may take a short count for an empty socket, so the batch is still filled.
    match receive(0, 1, flags) {
        1 => (1..count)
            .find(|&next| receive(next, 1, flags | libc::MSG_DONTWAIT) != 1)
            .unwrap_or(count) as c_int,
        failure => failure,
    }
}
