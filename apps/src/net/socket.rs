//! A non-blocking UDP socket with GSO, GRO, ECN and control of the source address.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use quinn_udp::{EcnCodepoint, TransportErrorPayload, UdpSocketState};
use revquic::{Addrs, Ecn};
use socket2::{Domain, Protocol, SockRef, Type};

use super::batch::{RecvBatch, unmapped};
use super::segments::Segmenter;

/// The most bytes in one GSO write: the largest UDP payload over IPv4.
pub const MAX_BATCH_BYTES: usize = 65_507;

/// How a [`Socket`] is set up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SocketOptions {
    /// The kernel buffer to ask for in each direction. The default is 4 MiB, about twenty times
    /// Linux's own, with which a fast sender overruns the receiver.
    pub buffer_size: usize,
    /// Send many datagrams per system call where the system can. On by default.
    pub gso: bool,
    /// Let the kernel join received datagrams where it can. On by default.
    pub gro: bool,
    /// Share the address with other sockets (`SO_REUSEPORT`).
    pub reuse_port: bool,
    /// Set `SO_REUSEADDR`, with which a later socket can take the address over.
    pub reuse_address: bool,
    /// Keep a socket on `[::]` from taking IPv4 too.
    pub ipv6_only: bool,
}

impl Default for SocketOptions {
    fn default() -> Self {
        Self {
            buffer_size: 4 << 20,
            gso: true,
            gro: true,
            reuse_port: false,
            reuse_address: false,
            ipv6_only: false,
        }
    }
}

/// A UDP socket set up for QUIC.
#[derive(Debug)]
pub struct Socket {
    udp: UdpSocket,
    state: UdpSocketState,
    segmenter: Segmenter,
    local: SocketAddr,
    /// The server that a client's socket was made for.
    pub(super) server: Option<SocketAddr>,
    wanted_buffer: usize,
}

impl Socket {
    /// Binds `addr`. On a wildcard address, it answers from the address that was contacted.
    pub fn bind(addr: SocketAddr, options: &SocketOptions) -> io::Result<Self> {
        let addr = unmapped(addr);
        let socket =
            socket2::Socket::new(Domain::for_address(addr), Type::DGRAM, Some(Protocol::UDP))?;
        if addr.is_ipv6() {
            socket.set_only_v6(options.ipv6_only)?;
        }
        if options.reuse_port {
            socket.set_reuse_port(true)?;
        }
        if options.reuse_address {
            socket.set_reuse_address(true)?;
        }
        // The kernel keeps twice the size in a C int.
        let wanted_buffer = options.buffer_size.min(i32::MAX as usize / 2);
        grow_buffer(wanted_buffer, |size| socket.set_recv_buffer_size(size));
        grow_buffer(wanted_buffer, |size| socket.set_send_buffer_size(size));
        socket.bind(&addr.into())?;

        let udp = UdpSocket::from(socket);
        let state = UdpSocketState::new((&udp).into())?;
        #[cfg(target_os = "linux")]
        {
            // They cost time, and crowd the ECN mark out of quinn-udp's control buffer.
            let _ = super::sockopt::disable_timestamps(udp.as_fd());
            if !options.gro && state.gro_segments() > 1 {
                super::sockopt::disable_gro(udp.as_fd())?;
            }
        }
        let max_segments = if options.gso {
            state.max_gso_segments()
        } else {
            1
        };
        let local = udp.local_addr()?;
        Ok(Self {
            udp,
            state,
            segmenter: Segmenter { max_segments },
            local,
            server: None,
            wanted_buffer,
        })
    }

    /// Makes a client's socket for reaching `remote`. It learns of ICMP errors, yet is not tied
    /// to that address, so it can follow a server to its preferred one.
    pub fn connect(remote: SocketAddr, options: &SocketOptions) -> io::Result<Self> {
        let any = match remote {
            SocketAddr::V4(_) => IpAddr::from(Ipv4Addr::UNSPECIFIED),
            SocketAddr::V6(_) => IpAddr::from(Ipv6Addr::UNSPECIFIED),
        };
        // Connecting sends nothing. It finds the source address, or that there is no route.
        let route = UdpSocket::bind((any, 0))?;
        route.connect(remote)?;
        let mut socket = Self::bind((any, 0).into(), options)?;
        socket.state.enable_transport_errors((&socket.udp).into())?;
        socket.local.set_ip(route.local_addr()?.ip());
        socket.server = Some(remote);
        Ok(socket)
    }

    /// The local end of this socket's paths. After [`bind`](Self::bind) it may be a wildcard.
    pub fn local_addr(&self) -> SocketAddr {
        self.local
    }

    /// Says how to raise the system's cap, if it kept the buffers smaller than was asked.
    pub fn buffer_hint(&self) -> Option<String> {
        let socket = SockRef::from(&self.udp);
        let reported = socket
            .recv_buffer_size()
            .ok()?
            .min(socket.send_buffer_size().ok()?);
        let wanted = self.wanted_buffer;
        // Linux reports twice the size that it granted.
        let (granted, settings) = if cfg!(target_os = "linux") {
            (
                reported / 2,
                format!("net.core.rmem_max={wanted} net.core.wmem_max={wanted}"),
            )
        } else {
            (reported, format!("kern.ipc.maxsockbuf={}", 2 * wanted))
        };
        (granted < wanted).then(|| {
            format!(
                "the system caps socket buffers at {granted} bytes, which slows fast transfers; \
                 raise the cap with: sudo sysctl -w {settings}"
            )
        })
    }

    /// The most datagrams that one [`send`](Self::send) should carry; 1 without GSO.
    pub fn max_segments(&self) -> usize {
        self.segmenter.max_segments
    }

    /// Sends `bytes` as datagrams of `segment_len` bytes; the last may be shorter.
    ///
    /// If the system refuses GSO, it is turned off and the datagrams are sent one by one.
    pub fn send(
        &mut self,
        path: Addrs,
        ecn: Ecn,
        mut bytes: &[u8],
        segment_len: usize,
    ) -> io::Result<()> {
        self.send_rest(path, ecn, &mut bytes, segment_len)
    }

    /// Like `send`, but leaves in `bytes` what an error kept from being sent.
    pub(super) fn send_rest(
        &mut self,
        path: Addrs,
        ecn: Ecn,
        bytes: &mut &[u8],
        segment_len: usize,
    ) -> io::Result<()> {
        // The kernel's EINVAL for this would make quinn-udp stop marking ECN for every peer.
        if path.remote.port() == 0 {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let destination = match path.remote {
            SocketAddr::V4(v4) if self.local.is_ipv6() => {
                (v4.ip().to_ipv6_mapped(), v4.port()).into()
            }
            remote => remote,
        };
        let src_ip = Some(path.local.ip()).filter(|ip| self.is_wildcard() && !ip.is_unspecified());
        self.segmenter.send(bytes, segment_len, |contents| {
            let transmit = quinn_udp::Transmit {
                destination,
                ecn: EcnCodepoint::from_bits(ecn.bits()),
                contents,
                segment_size: Some(segment_len),
                src_ip,
            };
            self.state.try_send((&self.udp).into(), &transmit)
        })
    }

    /// Fills `batch` with one system call, and returns the number of buffers used.
    pub fn recv(&self, batch: &mut RecvBatch) -> io::Result<usize> {
        batch.filled = 0;
        batch.local = self.local;
        batch.by_destination = self.is_wildcard();
        let (mut buffers, meta) = batch.slots();
        batch.filled = self.state.recv((&self.udp).into(), &mut buffers, meta)?;
        Ok(batch.filled)
    }

    /// Empties the queue of ICMP errors, and returns one that says the peer is out of reach.
    pub(super) fn take_unreachable(&self) -> Option<io::Error> {
        // Under a flood the rest can wait: each new error wakes the loop again.
        const MAX_ERRORS: usize = 256;
        std::iter::from_fn(|| self.state.recv_transport_error((&self.udp).into()).ok()?)
            .take(MAX_ERRORS)
            .filter(|error| matches!(error.payload, TransportErrorPayload::Unreachable))
            .last()
            .map(|error| io::Error::from_raw_os_error(error.raw_errno))
    }

    /// Whether a wildcard address makes this the socket for paths from `local`.
    pub(super) fn covers(&self, local: SocketAddr) -> bool {
        self.is_wildcard()
            && self.local.port() == local.port()
            && (self.local.is_ipv6() || local.is_ipv4())
    }

    fn is_wildcard(&self) -> bool {
        self.local.ip().is_unspecified()
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.udp.as_fd()
    }
}

/// Linux grants as much as its cap allows. Other systems refuse, so ask them for less.
fn grow_buffer(mut size: usize, set: impl Fn(usize) -> io::Result<()>) {
    while set(size).is_err() && size > 1 << 16 {
        size /= 2;
    }
}
