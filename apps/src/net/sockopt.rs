//! Linux socket options that `quinn-udp` turns on and offers no way to turn off.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

pub(super) fn disable_gro(socket: BorrowedFd<'_>) -> io::Result<()> {
    disable(socket, libc::SOL_UDP, libc::UDP_GRO)
}

pub(super) fn disable_timestamps(socket: BorrowedFd<'_>) -> io::Result<()> {
    disable(socket, libc::SOL_SOCKET, libc::SO_TIMESTAMPNS)
}

fn disable(socket: BorrowedFd<'_>, level: libc::c_int, option: libc::c_int) -> io::Result<()> {
    let off: libc::c_int = 0;
    let len = size_of_val(&off) as libc::socklen_t;
    // SAFETY: the descriptor is open while borrowed, and the kernel reads `len` bytes of `off`.
    match unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            option,
            (&raw const off).cast(),
            len,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
