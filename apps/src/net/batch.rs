//! The buffers that one receive call fills.

use std::io::IoSliceMut;
use std::net::SocketAddr;

use quinn_udp::RecvMeta;
use revquic::{Addrs, Ecn, RecvInfo};

/// Buffers per system call. More would push the first out of the cache before it is decrypted.
pub(super) const BUFFERS: usize = if quinn_udp::BATCH_SIZE < 4 {
    quinn_udp::BATCH_SIZE
} else {
    4
};

/// The most that GRO joins into one buffer.
const BUFFER_LEN: usize = 1 << 16;

/// Room for several GRO reads, reused from call to call.
#[derive(Debug)]
pub struct RecvBatch {
    storage: Box<[u8]>,
    meta: [RecvMeta; BUFFERS],
    pub(super) filled: usize,
    pub(super) local: SocketAddr,
    /// Report each datagram's own destination address, and not `local`.
    pub(super) by_destination: bool,
}

impl RecvBatch {
    /// Allocates the buffers.
    pub fn new() -> Self {
        Self {
            storage: vec![0; BUFFERS * BUFFER_LEN].into(),
            meta: [RecvMeta::default(); BUFFERS],
            filled: 0,
            local: ([0; 4], 0).into(),
            by_destination: false,
        }
    }

    /// Each read of the last call: its bytes, the length of its datagrams and their path.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&mut [u8], usize, RecvInfo)> {
        let (local, by_destination) = (self.local, self.by_destination);
        let reads = self
            .storage
            .chunks_mut(BUFFER_LEN)
            .zip(&self.meta[..self.filled]);
        reads
            .filter(|(_, meta)| meta.len > 0)
            .map(move |(buffer, meta)| {
                let local = match meta.dst_ip {
                    Some(ip) if by_destination => SocketAddr::new(ip.to_canonical(), local.port()),
                    _ => local,
                };
                let ecn = Ecn::from_bits(meta.ecn.map_or(0, |ecn| ecn as u8));
                let info = RecvInfo::new(Addrs::new(local, unmapped(meta.addr))).with_ecn(ecn);
                (&mut buffer[..meta.len], meta.stride.max(1), info)
            })
    }

    pub(super) fn slots(&mut self) -> ([IoSliceMut<'_>; BUFFERS], &mut [RecvMeta]) {
        let mut buffers = self.storage.chunks_mut(BUFFER_LEN);
        let slices = std::array::from_fn(|_| IoSliceMut::new(buffers.next().unwrap_or_default()));
        (slices, &mut self.meta)
    }
}

impl Default for RecvBatch {
    fn default() -> Self {
        Self::new()
    }
}

/// A dual-stack socket shows IPv4 peers as `::ffff:a.b.c.d`.
pub(super) fn unmapped(mut addr: SocketAddr) -> SocketAddr {
    addr.set_ip(addr.ip().to_canonical());
    addr
}
