//! An endpoint with its buffers and its simulated socket.

use std::net::SocketAddr;
use std::time::Instant;

use revquic::{Addrs, AppRecvBufMap, Endpoint, Handle, RecvInfo, Segments};

use crate::{Datagram, Side};

/// The most segments in one simulated GSO write or GRO read.
const MAX_SEGMENTS: usize = 44;

/// Names a host of a [`Sim`](crate::Sim); index the simulator with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HostId(pub(crate) usize);

/// Which of the endpoint's calls a host uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delivery {
    /// `send` and `recv`, a datagram at a time.
    #[default]
    Single,
    /// `send_batch` and `recv_batch`, as with GSO and GRO. Arrivals are gathered for up to 0.5 ms.
    Batched,
}

/// One machine.
pub struct Host {
    /// Its endpoint. Replacing it simulates a restart.
    pub endpoint: Endpoint,
    /// Where the endpoint's streams are received.
    pub bufs: AppRecvBufMap,
    /// How it sends and receives.
    pub delivery: Delivery,
    /// The address that it was added with.
    pub addr: SocketAddr,
}

impl Host {
    /// One of its connections, with the buffers. Panics if there is no such connection.
    #[track_caller]
    pub fn side(&mut self, handle: Handle) -> Side<'_> {
        Side {
            conn: self.endpoint.get_mut(handle).expect("live connection"),
            bufs: &mut self.bufs,
        }
    }

    /// Adds one write's datagrams to `out`, or returns false if there is nothing to send.
    pub(crate) fn send(&mut self, room: &mut [u8], now: Instant, out: &mut Vec<Datagram>) -> bool {
        let sent = match self.delivery {
            Delivery::Single => self.endpoint.send(room, now),
            Delivery::Batched => self.endpoint.send_batch(room, MAX_SEGMENTS, now),
        };
        let Some(transmit) = sent.expect("room for a datagram") else {
            return false;
        };
        assert!(transmit.len > 0, "an empty transmit");
        let segments = room[..transmit.len].chunks(transmit.segment_len);
        out.extend(segments.map(|bytes| Datagram {
            from: transmit.path.local,
            to: transmit.path.remote,
            ecn: transmit.ecn,
            bytes: bytes.to_vec(),
        }));
        true
    }

    pub(crate) fn receive(&mut self, datagrams: Vec<Datagram>, now: Instant) {
        let info = |d: &Datagram| RecvInfo::new(Addrs::new(d.to, d.from)).with_ecn(d.ecn);
        if self.delivery == Delivery::Single {
            for mut datagram in datagrams {
                let info = info(&datagram);
                self.endpoint
                    .recv(&mut datagram.bytes, &mut self.bufs, info, now);
            }
            return;
        }
        let mut reads = coalesce(datagrams);
        let mut batch: Vec<_> = (reads.iter_mut())
            .map(|(read, segment_len)| {
                let info = info(read);
                Segments::new(&mut read.bytes, *segment_len, info)
            })
            .collect();
        self.endpoint.recv_batch(&mut batch, &mut self.bufs, now);
    }
}

/// Joins datagrams as GRO does: one path, one ECN mark, and one size except for the last.
fn coalesce(datagrams: Vec<Datagram>) -> Vec<(Datagram, usize)> {
    let mut reads: Vec<(Datagram, usize)> = Vec::new();
    for next in datagrams {
        let len = next.bytes.len();
        match reads.last_mut() {
            Some((read, size))
                if (read.from, read.to, read.ecn) == (next.from, next.to, next.ecn)
                    && (1..=*size).contains(&len)
                    && read.bytes.len() % *size == 0
                    && (1..MAX_SEGMENTS).contains(&(read.bytes.len() / *size)) =>
            {
                read.bytes.extend_from_slice(&next.bytes);
            }
            _ => reads.push((next, len.max(1))),
        }
    }
    reads
}
