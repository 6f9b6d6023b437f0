//! Registering a socket with the reactor for one direction, which tokio's own socket cannot.
#![allow(unsafe_code)]

use std::io;
use std::net::UdpSocket;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub(super) fn watch(udp: UdpSocket, interest: Interest) -> io::Result<AsyncFd<UdpSocket>> {
    // SAFETY: the socket owns its descriptor, and this crate never replaces it in the `AsyncFd`.
    Ok(unsafe { AsyncFd::register_with_interest(udp, interest) }?)
}
