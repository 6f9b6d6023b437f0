//! A UDP socket with GSO, GRO and `recvmmsg`, so that quiche meets the kernel as revquic does.

use std::io::{ErrorKind, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use anyhow::Result;
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::Connection;

pub const DATAGRAM_LEN: usize = 1452;
const BUFFERS: usize = 4;
const BUFFER_LEN: usize = 1 << 16;
const MAX_SEGMENTS: usize = 65_507 / DATAGRAM_LEN;

pub struct Socket {
    udp: UdpSocket,
    state: UdpSocketState,
    pub local: SocketAddr,
    buffer: Vec<u8>,
}

impl Socket {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let udp = UdpSocket::bind(address)?;
        Ok(Self {
            state: UdpSocketState::new((&udp).into())?,
            local: udp.local_addr()?,
            udp,
            buffer: vec![0; BUFFERS * BUFFER_LEN],
        })
    }

    fn wait(&self, event: PollFlags, timeout: Option<Duration>) -> Result<()> {
        let timeout = timeout.map(Timespec::try_from).transpose()?;
        match poll(&mut [PollFd::new(&self.udp, event)], timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Hands over what has arrived. If that is nothing, it waits for up to `timeout` instead.
    pub fn receive(
        &mut self,
        timeout: Option<Duration>,
        mut each: impl FnMut(&mut [u8], quiche::RecvInfo) -> Result<()>,
    ) -> Result<()> {
        // The limit lets timers and ACKs have their turn under a steady flow.
        const MAX_DATAGRAMS: usize = 128;
        let mut taken = 0;
        while taken < MAX_DATAGRAMS {
            let mut buffers = self.buffer.chunks_mut(BUFFER_LEN);
            let mut slices: [_; BUFFERS] =
                std::array::from_fn(|_| IoSliceMut::new(buffers.next().unwrap_or_default()));
            let mut meta = [RecvMeta::default(); BUFFERS];
            let count = match self.state.recv((&self.udp).into(), &mut slices, &mut meta) {
                Ok(count) => count,
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
                Err(_) if taken > 0 => break,
                Err(_) => return self.wait(PollFlags::IN, timeout),
            };
            for (slice, meta) in slices.iter_mut().zip(&meta[..count]) {
                let (from, to) = (meta.addr, self.local);
                taken += meta.len.div_ceil(meta.stride.max(1)).max(1);
                for datagram in slice[..meta.len].chunks_mut(meta.stride.max(1)) {
                    each(datagram, quiche::RecvInfo { from, to })?;
                }
            }
        }
        Ok(())
    }

    /// Sends all that the connection has, in batches of datagrams of one length.
    pub fn flush(&mut self, quic: &mut Connection) -> Result<()> {
        let max_segments = MAX_SEGMENTS.min(self.state.max_gso_segments());
        loop {
            let (mut len, mut first) = (0, None);
            for _ in 0..max_segments {
                let room = first.map_or(DATAGRAM_LEN, |(segment_len, _)| segment_len);
                let (written, info) = match quic.send(&mut self.buffer[len..len + room]) {
                    Err(quiche::Error::Done) => break,
                    sent => sent?,
                };
                len += written;
                first.get_or_insert((written, info.to));
                if written < room.min(quic.max_send_udp_payload_size()) {
                    break;
                }
            }
            let Some((segment_len, destination)) = first else {
                return Ok(());
            };
            let transmit = Transmit {
                destination,
                ecn: None,
                contents: &self.buffer[..len],
                segment_size: Some(segment_len),
                src_ip: None,
            };
            while let Err(error) = self.state.try_send((&self.udp).into(), &transmit) {
                if error.kind() != ErrorKind::WouldBlock {
                    return Err(error.into());
                }
                self.wait(PollFlags::OUT, None)?;
            }
        }
    }
}
