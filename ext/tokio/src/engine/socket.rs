//! A UDP socket with GSO, GRO and ECN, on tokio's reactor.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::task::{Context, Poll, ready};

use nix::errno::Errno;
use quinn_udp::{EcnCodepoint, RecvMeta, UdpSocketState};
use revquic::{Addrs, Ecn, RecvInfo, Transmit};
use socket2::{Domain, Protocol, SockRef, Type};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::reactor::watch;

/// The most that GRO joins into one read, and that GSO takes in one write.
pub(super) const BATCH_LEN: usize = 1 << 16;
/// Reads per system call. More would leave the cache before they are decrypted.
const READS: usize = if quinn_udp::BATCH_SIZE > 1 { 4 } else { 1 };

/// Shows an IPv4 address as such, also when a dual-stack socket has mapped it.
pub(crate) fn canonical(mut addr: SocketAddr) -> SocketAddr {
    addr.set_ip(addr.ip().to_canonical());
    addr
}

/// Asks the system whether `local` can reach `remote`. Nothing is sent.
pub(crate) fn check_route(mut local: SocketAddr, remote: SocketAddr) -> io::Result<()> {
    if remote.port() == 0 || remote.ip().is_unspecified() {
        let reason = "the address lacks a host or a port";
        return Err(io::Error::new(ErrorKind::InvalidInput, reason));
    }
    local.set_port(0);
    bind_udp(local, false)?.connect(as_seen_from(local, remote))
}

fn as_seen_from(local: SocketAddr, remote: SocketAddr) -> SocketAddr {
    match remote {
        SocketAddr::V4(v4) if local.is_ipv6() => (v4.ip().to_ipv6_mapped(), v4.port()).into(),
        _ => remote,
    }
}

fn bind_udp(addr: SocketAddr, joins_others: bool) -> io::Result<UdpSocket> {
    let socket = socket2::Socket::new(Domain::for_address(addr), Type::DGRAM, Some(Protocol::UDP))?;
    if addr.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    if joins_others {
        socket.set_reuse_port(true)?;
    }
    socket.bind(&addr.into())?;
    Ok(socket.into())
}

/// Binds `count` sockets to one address, among which the system shares the clients.
pub(super) fn bind_group(addr: SocketAddr, count: usize) -> io::Result<Vec<UdpSocket>> {
    // The first binds alone, so that a port in use is an error and not shared with a stranger.
    let first = bind_udp(canonical(addr), false)?;
    if count > 1 {
        SockRef::from(&first).set_reuse_port(true)?;
    }
    let addr = first.local_addr()?;
    let others = (1..count).map(|_| bind_udp(addr, true));
    std::iter::once(Ok(first)).chain(others).collect()
}

/// Datagrams of one sender that lie back to back.
pub(super) struct Read<'a> {
    pub bytes: &'a mut [u8],
    pub segment_len: usize,
    pub info: RecvInfo,
}

pub(super) struct Socket {
    udp: AsyncFd<UdpSocket>,
    /// Watched only while the socket is full: otherwise every send would wake the reactor.
    full: Option<AsyncFd<UdpSocket>>,
    state: UdpSocketState,
    local: SocketAddr,
    /// A server on a wildcard address must answer from the address that was contacted.
    follows_destination: bool,
    max_segments: usize,
    incoming: Box<[u8]>,
    meta: [RecvMeta; READS],
}

impl Socket {
    pub(super) fn new(udp: UdpSocket, buffer_len: usize, is_server: bool) -> io::Result<Self> {
        let state = UdpSocketState::new((&udp).into())?;
        // Linux grants what its cap allows. Where a system refuses, its default still works.
        let buffer_len = buffer_len.min(i32::MAX as usize / 2);
        let grown = (state.set_recv_buffer_size((&udp).into(), buffer_len))
            .and(state.set_send_buffer_size((&udp).into(), buffer_len));
        if let Err(error) = grown {
            log::warn!("cannot have socket buffers of {buffer_len} bytes: {error}");
        }
        // quinn-udp asks for timestamps, which leave no room for the ECN mark in its control buffer.
        #[cfg(target_os = "linux")]
        nix::sys::socket::setsockopt(&udp, nix::sys::socket::sockopt::ReceiveTimestampns, &false)?;
        let local = udp.local_addr()?;
        Ok(Self {
            udp: watch(udp, Interest::READABLE)?,
            full: None,
            max_segments: state.max_gso_segments(),
            state,
            local,
            follows_destination: is_server && local.ip().is_unspecified(),
            incoming: vec![0; READS * BATCH_LEN].into(),
            meta: [RecvMeta::default(); READS],
        })
    }

    pub(super) fn max_segments(&self) -> usize {
        self.max_segments
    }

    /// Receives with one system call.
    pub(super) fn poll_recv(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<impl Iterator<Item = Read<'_>> + use<'_>>> {
        let mut readiness = ready!(self.udp.poll_read_ready(cx))?;
        let mut buffers = self.incoming.chunks_mut(BATCH_LEN);
        let mut buffers: [_; READS] =
            std::array::from_fn(|_| IoSliceMut::new(buffers.next().unwrap_or_default()));
        let udp = self.udp.get_ref();
        let count = match self.state.recv(udp.into(), &mut buffers, &mut self.meta) {
            Ok(READS) => READS,
            // A short batch has emptied the socket, which saves the call that would say so.
            Ok(count) => {
                readiness.clear_ready();
                count
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                readiness.clear_ready();
                0
            }
            Err(error) if is_passing(&error) => 0,
            Err(error) => return Poll::Ready(Err(error)),
        };
        let (bound, follows_destination) = (self.local, self.follows_destination);
        let reads = self.incoming.chunks_mut(BATCH_LEN).zip(&self.meta[..count]);
        Poll::Ready(Ok(reads.map(move |(buffer, meta)| {
            let local = match meta.dst_ip {
                Some(ip) if follows_destination => (ip.to_canonical(), bound.port()).into(),
                _ => bound,
            };
            let ecn = Ecn::from_bits(meta.ecn.map_or(0, |ecn| ecn as u8));
            Read {
                bytes: &mut buffer[..meta.len.min(BATCH_LEN)],
                segment_len: meta.stride.max(1),
                info: RecvInfo::new(Addrs::new(local, canonical(meta.addr))).with_ecn(ecn),
            }
        })))
    }

    /// Sends a batch, or waits while the socket is full. Any other failure counts as packet loss,
    /// since it concerns one destination and the socket serves many.
    pub(super) fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        transmit: &Transmit,
        buffer: &[u8],
    ) -> Poll<()> {
        let failure = loop {
            match self.send(transmit, buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if let Err(error) = ready!(self.poll_room(cx)) {
                        break Some(error);
                    }
                }
                outcome => break outcome.err(),
            }
        };
        if let Some(error) = failure {
            log::debug!("cannot send to {}: {error}", transmit.path.remote);
        }
        self.full = None;
        Poll::Ready(())
    }

    fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let full = match &mut self.full {
            Some(full) => full,
            unwatched => {
                let udp = self.udp.get_ref().try_clone()?;
                unwatched.insert(watch(udp, Interest::WRITABLE)?)
            }
        };
        full.poll_write_ready(cx)
            .map_ok(|mut room| room.clear_ready())
    }

    pub(super) fn send(&mut self, transmit: &Transmit, buffer: &[u8]) -> io::Result<()> {
        let Addrs { local, remote } = transmit.path;
        // The system's EINVAL for a forged port 0 would make quinn-udp give up ECN for all peers.
        if remote.port() == 0 {
            return Err(ErrorKind::InvalidInput.into());
        }
        let write = |contents| {
            let datagrams = quinn_udp::Transmit {
                destination: as_seen_from(self.local, remote),
                ecn: EcnCodepoint::from_bits(transmit.ecn.bits()),
                contents,
                segment_size: Some(transmit.segment_len),
                src_ip: Some(local.ip())
                    .filter(|ip| self.follows_destination && !ip.is_unspecified()),
            };
            self.state.try_send(self.udp.get_ref().into(), &datagrams)
        };
        let batch = &buffer[..transmit.len];
        match write(batch) {
            // Some devices refuse GSO only when it is tried. If single datagrams pass, that was it.
            Err(error) if batch.len() > transmit.segment_len && may_be_gso(&error) => {
                batch.chunks(transmit.segment_len).try_for_each(write)?;
                self.max_segments = 1;
                Ok(())
            }
            outcome => outcome,
        }
    }
}

fn may_be_gso(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(errno, Some(Errno::EIO | Errno::EINVAL))
}

/// Errors that say nothing about the socket's health. Anyone can cause those that ICMP brings.
fn is_passing(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        Interrupted
            | OutOfMemory
            | ConnectionRefused
            | ConnectionReset
            | HostUnreachable
            | NetworkUnreachable
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Loopback never fills a socket, so the wait for room is tried on its own.
    #[tokio::test]
    async fn the_wait_for_room_ends_when_there_is_room() {
        let udp = bind_udp(([127, 0, 0, 1], 0).into(), false).unwrap();
        let mut socket = Socket::new(udp, 1 << 16, false).unwrap();
        assert!(socket.full.is_none());
        let room = std::future::poll_fn(|cx| socket.poll_room(cx)).await;
        assert!(room.is_ok() && socket.full.is_some());
    }
}
