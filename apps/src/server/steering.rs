//! Getting each datagram to the thread that owns its connection.
//!
//! `SO_REUSEPORT` picks a socket by the sender's address, so a client that migrates lands on any
//! thread. The first byte of every connection ID therefore names its owner, and a thread passes
//! on what is not its own. Handshakes stay where they arrive: an address may not change in them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use revquic::{ConnectionIdGenerator, EndpointOptions, RecvInfo, destination_id};

use crate::net::Waker;

const ID_LEN: usize = 8;
const LONG_HEADER: u8 = 0x80;

/// Reads, of at most 64 KiB each, that may wait for a thread. More are dropped.
const QUEUE_LEN: usize = 256;

/// Datagrams that arrived on another thread's socket.
pub(super) struct Parcel {
    pub bytes: Vec<u8>,
    pub segment_len: usize,
    pub info: RecvInfo,
}

/// One thread's view of all the threads.
pub(super) struct Shard {
    ids: ShardIds,
    inbox: Receiver<Parcel>,
    threads: Arc<[Thread]>,
}

struct Thread {
    outbox: SyncSender<Parcel>,
    waker: Waker,
    drained: AtomicBool,
}

pub(super) fn shards(wakers: &[Waker]) -> Vec<Shard> {
    let (senders, inboxes): (Vec<_>, Vec<_>) =
        wakers.iter().map(|_| sync_channel(QUEUE_LEN)).unzip();
    let thread = |(outbox, waker)| Thread {
        outbox,
        waker,
        drained: AtomicBool::new(false),
    };
    let threads: Arc<[_]> = senders
        .into_iter()
        .zip(wakers.iter().cloned())
        .map(thread)
        .collect();
    let shard = |(index, inbox)| Shard {
        ids: ShardIds {
            index,
            count: wakers.len(),
        },
        inbox,
        threads: threads.clone(),
    };
    inboxes.into_iter().enumerate().map(shard).collect()
}

impl Shard {
    pub(super) fn endpoint_options(&self) -> EndpointOptions {
        EndpointOptions::default().connection_ids(Arc::new(self.ids))
    }

    /// Passes a read on, and returns true, unless all of it belongs to this thread.
    pub(super) fn divert(&self, bytes: &[u8], segment_len: usize, info: RecvInfo) -> bool {
        let owners = || {
            bytes
                .chunks(segment_len)
                .map(|datagram| self.ids.owner(datagram))
        };
        if self.ids.count == 1 || owners().all(|owner| owner == self.ids.index) {
            return false;
        }
        // One read can hold several connections of the same client socket.
        let mut owners = owners().peekable();
        let mut rest = bytes;
        while let Some(owner) = owners.next() {
            let run = 1 + std::iter::from_fn(|| owners.next_if_eq(&owner)).count();
            let (run, after) = rest.split_at(rest.len().min(run * segment_len));
            rest = after;
            let Thread { outbox, waker, .. } = &self.threads[owner];
            if outbox
                .try_send(Parcel {
                    bytes: run.to_vec(),
                    segment_len,
                    info,
                })
                .is_ok()
            {
                waker.wake();
            }
        }
        true
    }

    /// What other threads have passed to this one, up to a full queue.
    pub(super) fn parcels(&self) -> impl Iterator<Item = Parcel> {
        self.inbox.try_iter().take(QUEUE_LEN)
    }

    /// Tells the other threads that this one is stopping and has no connection left.
    pub(super) fn set_drained(&self) {
        if !self.threads[self.ids.index]
            .drained
            .swap(true, Ordering::SeqCst)
        {
            self.threads.iter().for_each(|thread| thread.waker.wake());
        }
    }

    pub(super) fn all_drained(&self) -> bool {
        self.threads
            .iter()
            .all(|thread| thread.drained.load(Ordering::SeqCst))
    }
}

#[derive(Clone, Copy, Debug)]
struct ShardIds {
    index: usize,
    count: usize,
}

impl ShardIds {
    fn owner(&self, datagram: &[u8]) -> usize {
        match (datagram.first(), destination_id(datagram, ID_LEN)) {
            (Some(first), Some([shard, ..])) if first & LONG_HEADER == 0 => {
                usize::from(*shard) % self.count
            }
            _ => self.index,
        }
    }
}

impl ConnectionIdGenerator for ShardIds {
    fn id_len(&self) -> usize {
        ID_LEN
    }

    /// Keeps as much of the first byte's randomness as naming the thread leaves over.
    fn generate(&self, id: &mut [u8]) {
        let multiple = usize::from(id[0]) % (256 / self.count);
        id[0] = (multiple * self.count + self.index) as u8;
    }
}

#[cfg(test)]
mod tests {
    use revquic::Addrs;

    use super::*;
    use crate::net::EventLoop;

    #[test]
    fn every_id_names_its_thread() {
        for count in [1, 2, 3, 7, 100, 255] {
            for (index, random) in
                (0..count).flat_map(|index| (0..=255).map(move |byte| (index, byte)))
            {
                let mut datagram = [random; 40];
                datagram[0] = 0x40;
                ShardIds { index, count }.generate(&mut datagram[1..=ID_LEN]);
                assert_eq!(ShardIds { index: 0, count }.owner(&datagram), index);
            }
        }
    }

    #[test]
    fn a_mixed_read_is_split_between_its_owners() {
        let net = EventLoop::without_sockets().unwrap();
        let shards = shards(&[net.waker(), net.waker()]);
        let addr = ([127, 0, 0, 1], 1).into();
        let info = RecvInfo::new(Addrs::new(addr, addr));
        let read = [&[1; 40][..], &[1; 40], &[0; 40], &[1; 30]].concat();
        assert!(!shards[1].divert(&read[..80], 40, info));
        assert!(shards[0].divert(&read, 40, info));
        let received = |shard: &Shard| {
            shard
                .parcels()
                .map(|parcel| parcel.bytes)
                .collect::<Vec<_>>()
        };
        assert_eq!(received(&shards[0]), [vec![0; 40]]);
        assert_eq!(received(&shards[1]), [vec![1; 80], vec![1; 30]]);
    }
}
