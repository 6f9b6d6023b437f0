//! The system calls that the standard library lacks.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

/// Makes a TUN device that lives as long as the file, in whichever namespace it is moved to.
pub fn create(name: &str) -> io::Result<File> {
    let file = (File::options().read(true).write(true))
        .custom_flags(libc::O_NONBLOCK)
        .open("/dev/net/tun")?;
    // SAFETY: all zeros are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    let room = &mut request.ifr_name[..libc::IFNAMSIZ - 1];
    for (slot, byte) in room.iter_mut().zip(name.bytes()) {
        *slot = byte as libc::c_char;
    }
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
    // SAFETY: TUNSETIFF reads and writes one `ifreq`.
    match unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request) } {
        0 => Ok(file),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Waits until a device has a packet or `timeout` has passed.
pub fn wait(devices: &[File; 2], timeout: Duration) -> io::Result<()> {
    let mut watched = devices.each_ref().map(|device| libc::pollfd {
        fd: device.as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    });
    let timeout = libc::timespec {
        tv_sec: timeout.as_secs() as _,
        tv_nsec: timeout.subsec_nanos() as _,
    };
    let no_mask = std::ptr::null();
    // SAFETY: both pointers are valid for the call, and `watched` has two entries.
    match unsafe { libc::ppoll(watched.as_mut_ptr(), 2, &raw const timeout, no_mask) } {
        -1 => Some(io::Error::last_os_error())
            .filter(|error| error.kind() != io::ErrorKind::Interrupted)
            .map_or(Ok(()), Err),
        _ => Ok(()),
    }
}
