//! Seals packets with BoringSSL, and says with BoringSSL what the engine must do with a frame.

use std::net::SocketAddr;

use boring::symm::{Cipher, decrypt_aead, encrypt, encrypt_aead};
use revquic::{Addrs, RecvInfo};
use revquic_fpga::Entry;
use revquic_fpga::device::{PacketKeys, Route, Slot};
use revquic_fpga::map::*;
use revquic_sim::{Datagram, Rng};

use crate::board::{Board, Burst, Frame};
use crate::frame::unwrap;

/// One more than the largest packet number.
pub const NUMBER_LIMIT: u64 = 1 << 62;

/// A connection, as both its peer and the engine know it.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct Flow {
    pub slot: u32,
    pub queue: u32,
    pub cookie: u32,
    pub reverso: bool,
    pub id: Vec<u8>,
    pub path: Addrs,
    pub header_key: [u8; 16],
    pub keys: PacketKeys,
    pub expected: u64,
}

/// The choices of a sender.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The full packet number.
    pub number: u64,
    /// Bytes of the packet number, and in VReverso of the stream ID and the offset.
    pub lens: [usize; 3],
    /// Whether the next key seals it.
    pub next_phase: bool,
    /// Bytes of plaintext.
    pub payload_len: usize,
}

/// What a ring entry says.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Opened {
    pub slot: u32,
    pub cookie: u32,
    pub generation: u32,
    pub number: u64,
    pub info: RecvInfo,
    pub header_len: usize,
    pub packet: Vec<u8>,
}

impl From<&Burst> for Opened {
    fn from(burst: &Burst) -> Self {
        let bytes = burst.entry();
        let entry = Entry::parse(&bytes).expect("lengths that fit");
        // The banks serve all queues, so anything but zeros could be another user's plaintext.
        let start = DESCRIPTOR_BYTES + entry.header_len.next_multiple_of(16) - entry.header_len;
        let padding = [
            &burst.bytes[DESCRIPTOR_BYTES..start],
            &burst.bytes[start + entry.packet.len()..],
        ];
        assert!(padding.concat().iter().all(|&byte| byte == 0));
        Self {
            slot: entry.slot,
            cookie: entry.cookie,
            generation: entry.generation,
            number: entry.number,
            info: entry.info,
            header_len: entry.header_len,
            packet: entry.packet.to_vec(),
        }
    }
}

/// Random bytes.
pub fn random<const N: usize>(rng: &mut Rng) -> [u8; N] {
    let mut bytes = [0; N];
    rng.fill(&mut bytes);
    bytes
}

impl Flow {
    /// A flow on queue 0 with random keys and addresses, which expects packet 0.
    pub fn new(rng: &mut Rng, slot: u32, id_len: usize, reverso: bool, ipv6: bool) -> Self {
        let mut address = || {
            let port = rng.range(1..65536) as u16;
            match ipv6 {
                true => SocketAddr::from((random::<16>(rng), port)),
                false => SocketAddr::from((random::<4>(rng), port)),
            }
        };
        Self {
            path: Addrs::new(address(), address()),
            slot,
            queue: 0,
            cookie: rng.next_u64() as u32,
            reverso,
            id: random::<20>(rng)[..id_len].to_vec(),
            header_key: random(rng),
            keys: PacketKeys {
                generation: rng.range(0..1 << 31) as u32,
                keys: [random(rng), random(rng)],
                ivs: [random(rng), random(rng)],
            },
            expected: 0,
        }
    }

    /// What leads to it.
    pub fn route(&self) -> Route {
        Route {
            id: self.id.clone(),
            local: self.path.local,
            remote: self.id.is_empty().then_some(self.path.remote),
        }
    }

    /// Puts its keys and its ID into the engine, and returns the ID's entry.
    pub fn install(&self, board: &mut Board) -> u32 {
        let contents = Slot {
            reverso: self.reverso,
            cookie: self.cookie,
            expected_number: self.expected,
            header_key: &self.header_key,
            keys: &self.keys,
        };
        board.install(self.slot, self.queue, &contents);
        board.add_route(self.slot, &self.route()).unwrap()
    }

    /// Makes the next key the current one.
    pub fn next_generation(&mut self, rng: &mut Rng) {
        self.keys = PacketKeys {
            generation: self.keys.generation + 1,
            keys: [self.keys.keys[1], random(rng)],
            ivs: [self.keys.ivs[1], random(rng)],
        };
    }

    /// The bits of a packet number that travel in `len` bytes.
    pub fn number_bits(&self, len: usize) -> usize {
        8 * len - if self.reverso { 2 } else { 0 }
    }

    /// A packet with a random payload. One that is too short to sample is not masked.
    pub fn seal(&self, rng: &mut Rng, shape: Shape) -> Datagram {
        let (key, [number_len, stream_len, offset_len]) =
            (usize::from(shape.next_phase), shape.lens);
        let phase = (self.keys.generation as u8 ^ key as u8) & 1;
        // The fixed, spin and reserved bits are for software to judge.
        let mut packet = vec![rng.next_u64() as u8 & 0x78 | phase << 2 | (number_len as u8 - 1)];
        packet.extend(&self.id);
        let at = packet.len();
        packet.extend(&shape.number.to_be_bytes()[8 - number_len..]);
        if self.reverso {
            packet.extend(&random::<8>(rng)[..stream_len + offset_len]);
            for (field, next_len) in [(at, stream_len), (at + number_len, offset_len)] {
                packet[field] = packet[field] & 0x3f | (next_len as u8 - 1) << 6;
            }
        }
        let (header_len, mut payload, mut tag) =
            (packet.len(), vec![0; shape.payload_len], [0; 16]);
        rng.fill(&mut payload);
        let (cipher, nonce) = (Cipher::aes_128_gcm(), self.nonce(key, shape.number));
        let sealed = encrypt_aead(
            cipher,
            &self.keys.keys[key],
            Some(&nonce),
            &packet,
            &payload,
            &mut tag,
        );
        packet.extend(sealed.unwrap().into_iter().chain(tag));
        if let Some(mask) = self.mask(&packet) {
            packet[0] ^= mask[0] & 0x1f;
            (at..header_len).for_each(|i| packet[i] ^= mask[1 + i - at]);
        }
        Datagram::new(self.path.remote, self.path.local, packet)
    }

    fn nonce(&self, key: usize, number: u64) -> [u8; 12] {
        std::array::from_fn(|i| self.keys.ivs[key][i] ^ u128::from(number).to_be_bytes()[4 + i])
    }

    fn mask(&self, packet: &[u8]) -> Option<Vec<u8>> {
        let at = 1 + self.id.len() + if self.reverso { 12 } else { 4 };
        let sample = packet.get(at..at + 16)?;
        Some(encrypt(Cipher::aes_128_ecb(), &self.header_key, None, sample).unwrap())
    }

    fn open(&mut self, datagram: &Datagram) -> Result<Opened, usize> {
        let mut packet = datagram.bytes.clone();
        let (at, mask) = (1 + self.id.len(), self.mask(&packet).ok_or(COUNT_UNKNOWN)?);
        packet[0] ^= mask[0] & 0x1f;
        let number_len = usize::from(packet[0] & 3) + 1;
        let (mut end, mut len) = (at, number_len);
        for _ in 0..if self.reverso { 3 } else { 1 } {
            (end..end + len).for_each(|i| packet[i] ^= mask[1 + i - at]);
            (end, len) = (end + len, usize::from(packet[end] >> 6) + 1);
        }
        let field =
            (packet[at..at + number_len].iter()).fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        let number = expand(field, self.number_bits(number_len), self.expected);
        let key = usize::from((packet[0] >> 2 ^ self.keys.generation as u8) & 1);
        let (header, sealed) = packet.split_at(end);
        let (text, tag) = sealed.split_at(sealed.len() - 16);
        let (cipher, nonce) = (Cipher::aes_128_gcm(), self.nonce(key, number));
        let plain = decrypt_aead(
            cipher,
            &self.keys.keys[key],
            Some(&nonce),
            header,
            text,
            tag,
        );
        let plain = plain.map_err(|_| COUNT_FAILED)?;
        self.expected = self.expected.max(number + 1);
        Ok(Opened {
            slot: self.slot,
            cookie: self.cookie,
            generation: self.keys.generation + key as u32,
            number,
            info: RecvInfo::new(Addrs::new(datagram.to, datagram.from)).with_ecn(datagram.ecn),
            header_len: end,
            packet: [header, &plain].concat(),
        })
    }
}

/// RFC 9000 appendix A.3.
fn expand(field: u64, bits: usize, expected: u64) -> u64 {
    let window = 1 << bits;
    match expected & !(window - 1) | field & (window - 1) {
        low if low + window / 2 <= expected && low < NUMBER_LIMIT - window => low + window,
        high if high > expected + window / 2 && high >= window => high - window,
        right => right,
    }
}

/// The entry that `frame` must become, or the counter that it must pass through under.
pub fn judge(flows: &mut [Flow], frame: &Frame) -> Result<Opened, usize> {
    let datagram = unwrap(&frame.bytes).filter(|datagram| {
        let fits = (1..=MAX_PACKET).contains(&datagram.bytes.len()) && frame.bytes.len() <= 2048;
        fits && !frame.bad && !datagram.is_long()
    });
    let datagram = datagram.ok_or(COUNT_OTHER)?;
    let matching = flows.iter_mut().filter(|flow| {
        flow.path.local == datagram.to
            && datagram.bytes[1..].starts_with(&flow.id)
            && (!flow.id.is_empty() || flow.path.remote == datagram.from)
    });
    let flow = matching.max_by_key(|flow| flow.id.len());
    flow.ok_or(COUNT_UNKNOWN)?.open(&datagram)
}
