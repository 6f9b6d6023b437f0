//! The floor: for each packet one header mask and one out-of-place AEAD call, and nothing else.
//!
//! It carries one stream, with no handshake, and cannot cope with loss. A plain count of the bytes
//! received now and then keeps the sender within the window, so that a socket never overflows.

use std::marker::PhantomData;
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

#[cfg(feature = "peers")]
pub use super::cipher::AwsLc;
pub use super::cipher::BoringSsl;
use super::cipher::{Cipher, TAG_LEN};
use super::shape::Shape;
use super::{Batch, Peer, Settings, Sink, Stack, Stream};
use crate::application;

const STREAM: Stream = Stream {
    connection: 0,
    id: 0,
};
/// Room for what one call of `recv` brings.
const BATCH_ROOM: usize = 1 << 20;

pub struct Floor<C> {
    settings: Settings,
    shape: Shape,
    cipher: PhantomData<C>,
}

impl<C: Cipher> Floor<C> {
    pub fn new(settings: Settings, shape: Shape) -> Self {
        Self {
            settings,
            shape,
            cipher: PhantomData,
        }
    }

    fn peer(&self, settings: Settings, remote: SocketAddr) -> Box<dyn Peer> {
        let message_len = settings.message_len.unwrap_or(1);
        Box::new(FloorPeer {
            cipher: C::new(&[7; 16]),
            shape: self.shape,
            window: self.settings.window,
            message_len,
            remote,
            outgoing: Progress::default(),
            incoming: Progress::default(),
            queued: 0,
            buffer: vec![0; message_len + BATCH_ROOM],
            filled: 0,
        })
    }
}

impl<C: Cipher> Stack for Floor<C> {
    fn client(&self, _: SocketAddr, server: SocketAddr, _: Instant) -> Result<Box<dyn Peer>> {
        Ok(self.peer(self.settings, server))
    }

    fn server(&self, local: SocketAddr, _: Instant) -> Result<Box<dyn Peer>> {
        Ok(self.peer(self.settings.for_server(), local))
    }
}

#[derive(Default)]
struct Progress {
    packets: u64,
    bytes: u64,
    acknowledged: u64,
}

impl Progress {
    /// Counts a packet and returns its nonce.
    fn advance(&mut self, len: usize) -> [u8; 12] {
        self.packets += 1;
        self.bytes += len as u64;
        let mut nonce = [0; 12];
        nonce[4..].copy_from_slice(&self.packets.to_be_bytes());
        nonce
    }
}

struct FloorPeer<C> {
    cipher: C,
    shape: Shape,
    window: u64,
    message_len: usize,
    remote: SocketAddr,
    outgoing: Progress,
    incoming: Progress,
    queued: u64,
    buffer: Vec<u8>,
    filled: usize,
}

impl<C: Cipher> FloorPeer<C> {
    fn toggle_mask(&self, header: &mut [u8], sealed: &[u8]) -> Result<()> {
        let sample = sealed.first_chunk().context("a packet is too short")?;
        header[0] ^= self.cipher.mask(sample)[0];
        Ok(())
    }
}

impl<C: Cipher> Peer for FloorPeer<C> {
    fn recv(&mut self, batches: &mut [Batch], _: Instant) -> Result<()> {
        for batch in batches {
            self.remote = batch.remote;
            for datagram in batch.datagrams_mut() {
                if let Ok(count) = <[u8; 8]>::try_from(&*datagram) {
                    self.outgoing.acknowledged = u64::from_be_bytes(count);
                    continue;
                }
                let (header, sealed) = datagram.split_at_mut(self.shape.header_len);
                self.toggle_mask(header, sealed)?;
                let payload_len = sealed.len() - TAG_LEN;
                let data_len = payload_len - self.shape.framing_len;
                let nonce = self.incoming.advance(data_len);
                let place = &mut self.buffer[self.filled..][..payload_len];
                ensure!(
                    self.cipher.open(&nonce, header, sealed, place),
                    "the floor lost a packet"
                );
                self.filled += data_len;
            }
        }
        Ok(())
    }

    fn read(&mut self, _: Instant, sink: &mut Sink<'_>) -> Result<()> {
        if self.filled >= self.message_len {
            sink(
                STREAM,
                &self.buffer[..std::mem::take(&mut self.filled)],
                false,
            )?;
        }
        Ok(())
    }

    fn open(&mut self) -> Result<Option<Stream>> {
        Ok(Some(STREAM))
    }

    fn write(&mut self, _: Stream, data: Bytes, _: bool) -> Result<usize> {
        self.queued += data.len() as u64;
        Ok(data.len())
    }

    fn send(&mut self, batch: &mut Batch, limit: usize, _: Instant) -> Result<()> {
        let Shape {
            header_len,
            framing_len,
            data_len,
        } = self.shape;
        let overhead = header_len + framing_len + TAG_LEN;
        (batch.remote, batch.segment_len) = (self.remote, data_len + overhead);
        if self.incoming.bytes - self.incoming.acknowledged > self.window / 8 {
            self.incoming.acknowledged = self.incoming.bytes;
            batch.buffer[..8].copy_from_slice(&self.incoming.bytes.to_be_bytes());
            batch.len = 8;
            return Ok(());
        }
        if self.outgoing.bytes - self.outgoing.acknowledged > self.window {
            return Ok(());
        }
        for _ in 0..limit {
            let len = (self.queued - self.outgoing.bytes).min(data_len as u64) as usize;
            if len == 0 {
                break;
            }
            let plain = &application::content(STREAM.id, self.outgoing.bytes)[..len + framing_len];
            let nonce = self.outgoing.advance(len);
            let packet = &mut batch.buffer[batch.len..][..len + overhead];
            let (header, sealed) = packet.split_at_mut(header_len);
            ensure!(
                self.cipher.seal(&nonce, header, plain, sealed),
                "cannot seal"
            );
            self.toggle_mask(header, sealed)?;
            batch.len += len + overhead;
        }
        Ok(())
    }

    fn deadline(&mut self) -> Option<Instant> {
        None
    }

    fn on_timeout(&mut self, _: Instant) {}

    fn established(&self) -> usize {
        1
    }
}
