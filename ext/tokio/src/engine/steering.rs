//! Getting each datagram to the worker that has its connection.
//!
//! The system picks a worker's socket by the client's address, which can change. So the last byte
//! of a connection ID, modulo the number of workers, names the owner. Packets with a long header
//! stay where they arrive, since an address cannot change during the handshake.

use std::sync::Arc;
use std::task::{Context, Poll};

use revquic::{ConnectionIdGenerator, EndpointOptions, RecvInfo};
use tokio::sync::mpsc;

use super::socket::Read;
use crate::Options;

/// What one byte can name, while leaving some of it random.
pub(super) const MAX_WORKERS: usize = 128;
/// Reads of up to 64 KiB that may wait for a worker. More are dropped, as by a full socket.
const INBOX_LEN: usize = 128;
const LONG_HEADER: u8 = 0x80;

/// A read that arrived at another worker.
pub(super) struct Forwarded {
    pub bytes: Vec<u8>,
    pub segment_len: usize,
    pub info: RecvInfo,
}

#[derive(Clone)]
struct Seat {
    index: usize,
    workers: usize,
    id_len: usize,
    /// The application's, for all but the last byte.
    ids: Option<Arc<dyn ConnectionIdGenerator>>,
}

impl Seat {
    fn owner(&self, datagram: &[u8]) -> usize {
        match datagram.get(self.id_len) {
            Some(&last) if datagram[0] & LONG_HEADER == 0 => usize::from(last) % self.workers,
            _ => self.index,
        }
    }
}

impl ConnectionIdGenerator for Seat {
    fn id_len(&self) -> usize {
        self.id_len
    }

    fn generate(&self, id: &mut [u8]) {
        let Some((last, front)) = id.split_last_mut() else {
            return;
        };
        if let Some(ids) = &self.ids {
            ids.generate(front);
        }
        let random = usize::from(*last);
        let named = random - random % self.workers + self.index;
        *last = u8::try_from(named).unwrap_or(self.index as u8);
    }
}

pub(super) struct Steering {
    seat: Seat,
    inbox: mpsc::Receiver<Forwarded>,
    inboxes: Arc<[mpsc::Sender<Forwarded>]>,
}

impl Steering {
    pub(super) fn for_workers(workers: usize, options: &Options) -> impl Iterator<Item = Self> {
        let channels = (0..workers).map(|_| mpsc::channel(INBOX_LEN));
        let (senders, receivers): (Vec<_>, Vec<_>) = channels.unzip();
        let inboxes = Arc::from(senders);
        let seated = receivers.into_iter().enumerate();
        seated.map(move |(index, inbox)| Self {
            seat: Seat {
                index,
                workers,
                id_len: options.ids.as_ref().map_or(8, |ids| ids.id_len() + 1),
                ids: options.ids.clone(),
            },
            inbox,
            inboxes: Arc::clone(&inboxes),
        })
    }

    pub(super) fn endpoint_options(&self, options: &Options) -> EndpointOptions {
        let ours = EndpointOptions::default().connection_ids(Arc::new(self.seat.clone()));
        match &options.reset_secret {
            Some((secret, name)) => {
                ours.reset_secret(secret, &[name, &[self.seat.index as u8][..]].concat())
            }
            None => ours,
        }
    }

    /// Gives `keep` this worker's part of a read, and forwards the rest. One read can hold several
    /// connections of a client's socket.
    pub(super) fn sort<'a>(&self, read: Read<'a>, mut keep: impl FnMut(Read<'a>)) {
        if self.seat.workers == 1 {
            return keep(read);
        }
        let (mut rest, segment_len, info) = (read.bytes, read.segment_len, read.info);
        while !rest.is_empty() {
            let owner = self.seat.owner(&rest[..segment_len.min(rest.len())]);
            let datagrams = rest.chunks(segment_len);
            let run = datagrams.take_while(|datagram| self.seat.owner(datagram) == owner);
            let len = run.map(<[u8]>::len).sum();
            let bytes;
            (bytes, rest) = rest.split_at_mut(len);
            if owner == self.seat.index {
                keep(Read {
                    bytes,
                    segment_len,
                    info,
                });
            } else if let Ok(place) = self.inboxes[owner].try_reserve() {
                place.send(Forwarded {
                    bytes: bytes.to_vec(),
                    segment_len,
                    info,
                });
            }
        }
    }

    pub(super) fn poll_forwarded(&mut self, cx: &mut Context<'_>) -> Option<Forwarded> {
        match self.inbox.poll_recv(cx) {
            Poll::Ready(forwarded) => forwarded,
            Poll::Pending => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use revquic::Addrs;

    use super::*;

    #[test]
    fn any_worker_finds_the_owner_of_any_id() {
        for workers in 1..=MAX_WORKERS {
            let seats: Vec<_> = Steering::for_workers(workers, &Options::default()).collect();
            for (index, random) in (0..workers).flat_map(|i| (0..=255).map(move |r| (i, r))) {
                let mut datagram = [0x40, 0, 0, 0, 0, 0, 0, 0, random];
                seats[index].seat.generate(&mut datagram[1..]);
                assert_eq!(seats[0].seat.owner(&datagram), index);
            }
        }
    }

    #[test]
    fn a_read_is_cut_where_its_owner_changes() {
        let mut workers: Vec<_> = Steering::for_workers(2, &Options::default()).collect();
        workers[0].seat.id_len = 1;
        let addr = ([127, 0, 0, 1], 1).into();
        let read = Read {
            bytes: &mut [0, 1, 0, 3, 0, 2, LONG_HEADER, 1, 0, 5, 0],
            segment_len: 2,
            info: RecvInfo::new(Addrs::new(addr, addr)),
        };
        let mut kept = Vec::new();
        workers[0].sort(read, |read| kept.push(read.bytes.to_vec()));
        assert_eq!(kept, [vec![0, 2, LONG_HEADER, 1], vec![0]]);
        let forwarded = std::iter::from_fn(|| Some(workers[1].inbox.try_recv().ok()?.bytes));
        assert_eq!(
            forwarded.collect::<Vec<_>>(),
            [vec![0, 1, 0, 3], vec![0, 5]]
        );
    }
}
