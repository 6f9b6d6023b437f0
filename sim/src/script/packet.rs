//! Building and reading the packets of one end of a connection.

use std::net::SocketAddr;

use revquic::Version;

use super::frame::{self, Cursor, Frame, number, varint};
use super::keys::Keys;
use crate::{KeyLog, Role};

/// How many key updates a reader looks ahead.
const LOOK_AHEAD: usize = 8;

/// The type of a packet that has frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Level {
    Initial,
    ZeroRtt,
    Handshake,
    OneRtt,
}

impl Level {
    /// Every type, in the order of their bits in a version 1 header.
    pub const ALL: [Self; 4] = [Self::Initial, Self::ZeroRtt, Self::Handshake, Self::OneRtt];

    pub(super) fn space(self) -> usize {
        [0, 2, 1, 2][self as usize]
    }
}

/// The extension of a VReverso header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hint {
    /// The stream, or 0 for none.
    pub stream: u64,
    /// The offset, of which only the low `offset_len` bytes travel.
    pub offset: u64,
    /// From 1 to 4.
    pub stream_len: usize,
    /// From 1 to 4.
    pub offset_len: usize,
}

impl Hint {
    /// A hint with the widest fields.
    pub fn new(stream: u64, offset: u64) -> Self {
        Self {
            stream,
            offset,
            stream_len: 4,
            offset_len: 4,
        }
    }
}

/// A packet to seal.
#[derive(Clone, Debug)]
pub struct Packet {
    /// Its type.
    pub level: Level,
    /// Its frames in reading order. In VReverso the last one is leftmost.
    pub frames: Vec<Frame>,
    /// By default it names the leftmost frame, if that is a STREAM frame.
    pub hint: Option<Hint>,
    /// By default the next.
    pub number: Option<u64>,
    /// Bits of the first byte to invert before sealing.
    pub flipped_bits: u8,
    /// The token of an Initial packet.
    pub token: Vec<u8>,
}

impl Packet {
    /// A well-formed packet of these frames.
    pub fn new(level: Level, frames: &[Frame]) -> Self {
        Self {
            level,
            frames: frames.to_vec(),
            hint: None,
            number: None,
            flipped_bits: 0,
            token: Vec::new(),
        }
    }

    /// A 1-RTT packet with this hint, which formats other than VReverso leave out.
    pub fn hinted(hint: Hint, frames: &[Frame]) -> Self {
        Self {
            hint: Some(hint),
            ..Self::new(Level::OneRtt, frames)
        }
    }
}

/// A packet that was read.
#[derive(Clone, Debug)]
pub struct Opened {
    /// Its type.
    pub level: Level,
    /// Its packet number.
    pub number: u64,
    /// Its hint, if it has that field.
    pub hint: Option<Hint>,
    /// Its frames in reading order, without padding.
    pub frames: Vec<Frame>,
    /// Its plaintext.
    pub payload: Vec<u8>,
    /// Its destination connection ID.
    pub dcid: Vec<u8>,
    /// Where its datagram went.
    pub to: SocketAddr,
}

/// The keys, IDs and packet numbers of one end. It writes in that end's name and reads its packets.
pub struct Voice {
    /// The wire format that it writes.
    pub version: Version,
    /// The destination connection ID that it writes.
    pub dcid: Vec<u8>,
    /// Its own first connection ID.
    pub scid: Vec<u8>,
    /// How many updates lie behind the 1-RTT key that it uses.
    pub generation: usize,
    role: Role,
    key_log: KeyLog,
    /// By level, then by generation.
    keys: [Vec<Keys>; 4],
    next_number: [u64; 3],
    expected: [u64; 3],
}

impl Voice {
    /// The end in `role` of a connection whose Initial keys come from `key_id`.
    pub fn new(version: Version, role: Role, key_id: &[u8], key_log: KeyLog) -> Self {
        Self {
            version,
            dcid: key_id.to_vec(),
            scid: key_id.to_vec(),
            generation: 0,
            role,
            key_log,
            keys: [
                vec![Keys::initial(version, key_id, role)],
                vec![],
                vec![],
                vec![],
            ],
            next_number: [0; 3],
            expected: [0; 3],
        }
    }

    /// Whether the secret of this level is known.
    pub fn has_keys(&mut self, level: Level) -> bool {
        self.keys(level, 0).is_some()
    }

    fn keys(&mut self, level: Level, generation: usize) -> Option<&Keys> {
        let keys = &mut self.keys[level as usize];
        if keys.is_empty() {
            let end = if self.role == Role::Client {
                "CLIENT"
            } else {
                "SERVER"
            };
            let name = [
                "",
                "EARLY_TRAFFIC_SECRET",
                "HANDSHAKE_TRAFFIC_SECRET",
                "TRAFFIC_SECRET_0",
            ];
            let secret = self
                .key_log
                .secret(&format!("{end}_{}", name[level as usize]))?;
            keys.push(Keys::new(self.version, &secret));
        }
        while keys.len() <= generation {
            keys.push(keys[keys.len() - 1].next());
        }
        keys.get(generation)
    }

    fn has_hint(&self, level: Level) -> bool {
        self.version == Version::Reverso && level.space() == 2
    }

    fn type_bits(&self, level: Level) -> u8 {
        level as u8 + u8::from(self.version == Version::V2)
    }

    /// One datagram with this packet. An Initial is followed by zeros up to 1200 bytes.
    #[track_caller]
    pub fn seal(&mut self, packet: &Packet) -> Vec<u8> {
        let (level, next) = (packet.level, &mut self.next_number[packet.level.space()]);
        let packet_number = packet.number.unwrap_or(*next);
        *next = (*next).max(packet_number + 1);
        let low_bytes = |value: u64, len: usize| value.to_be_bytes()[8 - len..].to_vec();
        let mut fields = low_bytes(packet_number, 4);
        let mut payload = frame::encode(&packet.frames, self.version == Version::Reverso);
        if self.has_hint(level) {
            let lead = packet.frames.last().and_then(Frame::data);
            let truthful = lead.map_or(Hint::new(0, 0), |lead| Hint::new(lead.id, lead.offset));
            let hint = packet.hint.unwrap_or(truthful);
            fields.extend(low_bytes(hint.stream, hint.stream_len));
            fields.extend(low_bytes(hint.offset, hint.offset_len));
            fields[0] = fields[0] & 0x3f | (hint.stream_len as u8 - 1) << 6;
            fields[4] = fields[4] & 0x3f | (hint.offset_len as u8 - 1) << 6;
            payload.resize(payload.len().max(12 - fields.len()), 0);
        }

        let generation = if level == Level::OneRtt {
            self.generation
        } else {
            0
        };
        let mut bytes = Vec::new();
        if level == Level::OneRtt {
            bytes.push(0x43 | (generation as u8 % 2) << 2);
            bytes.extend(&self.dcid);
        } else {
            bytes.push(0xc3 | self.type_bits(level) << 4);
            bytes.extend(self.version.number().to_be_bytes());
            for id in [&self.dcid, &self.scid] {
                bytes.push(id.len() as u8);
                bytes.extend(id);
            }
            if level == Level::Initial {
                bytes.extend(varint(packet.token.len() as u64, false));
                bytes.extend(&packet.token);
            }
            bytes.extend(varint((fields.len() + payload.len() + 16) as u64, false));
        }
        bytes[0] ^= packet.flipped_bits;
        let number_at = bytes.len();
        let sample_at = number_at + if self.has_hint(level) { 12 } else { 4 };
        bytes.extend(&fields);
        let keys = self
            .keys(level, generation)
            .expect("the keys of this level");
        keys.seal(packet_number, &bytes, &mut payload);
        bytes.extend(payload);
        let mask = keys.mask(&bytes[sample_at..sample_at + 16]);
        bytes[0] ^= mask[0] & if level == Level::OneRtt { 0x1f } else { 0x0f };
        (0..fields.len()).for_each(|index| bytes[number_at + index] ^= mask[1 + index]);
        if level == Level::Initial {
            bytes.resize(bytes.len().max(1200), 0);
        }
        bytes
    }

    /// The packets of a datagram that this end sent to `to`. `None` if one does not open.
    pub fn open(&mut self, mut datagram: &[u8], to: SocketAddr) -> Option<Vec<Opened>> {
        let mut packets = Vec::new();
        while let Some(&first) = datagram.first() {
            if first & 0x80 == 0 {
                let mut id_lens = std::iter::once(self.dcid.len()).chain(0..=20);
                packets.push(id_lens.find_map(|len| {
                    self.unprotect(Level::OneRtt, datagram, 1 + len, datagram.get(1..=len)?, to)
                })?);
                break;
            }
            let mut cursor = Cursor::forward(datagram.get(5..)?);
            let (dcid, scid) = (cursor.sized()?, cursor.sized()?);
            let mut levels = Level::ALL[..3].iter().copied();
            let level = levels.find(|&level| self.type_bits(level) == first >> 4 & 3)?;
            if level == Level::Initial {
                cursor.sized()?;
            }
            let protected = cursor.sized()?.len();
            let packet = datagram.split_off(..datagram.len() - cursor.rest.len())?;
            packets.push(self.unprotect(level, packet, packet.len() - protected, dcid, to)?);
            self.scid = scid.to_vec();
        }
        Some(packets)
    }

    fn unprotect(
        &mut self,
        level: Level,
        packet: &[u8],
        number_at: usize,
        dcid: &[u8],
        to: SocketAddr,
    ) -> Option<Opened> {
        let (has_hint, is_short) = (self.has_hint(level), level == Level::OneRtt);
        let sample_at = number_at + if has_hint { 12 } else { 4 };
        let mask = self
            .keys(level, 0)?
            .mask(packet.get(sample_at..sample_at + 16)?);
        let mut header = packet[..number_at].to_vec();
        header[0] ^= mask[0] & if is_short { 0x1f } else { 0x0f };
        let first = header[0];
        // A field's value, and the size of the next field if its top two bits give that.
        let mut field = |len: usize, announces: bool| {
            let at = header.len();
            header.extend((at..at + len).map(|at| packet[at] ^ mask[1 + at - number_at]));
            let bits = 8 * len - if announces { 2 } else { 0 };
            let raw = number(&header[at..]);
            (raw % (1 << bits), (raw >> bits) as usize + 1, bits)
        };
        let (low, stream_len, bits) = field(usize::from(first & 3) + 1, has_hint);
        let hint = has_hint.then(|| {
            let (stream, offset_len, _) = field(stream_len, true);
            Hint {
                stream,
                offset: field(offset_len, false).0,
                stream_len,
                offset_len,
            }
        });
        let floor = self.expected[level.space()].saturating_sub(1 << (bits - 1));
        let packet_number = floor + low.wrapping_sub(floor) % (1 << bits);

        let generations = if is_short {
            self.generation..self.generation + LOOK_AHEAD
        } else {
            0..1
        };
        let (generation, payload) = generations
            .filter(|generation| !is_short || generation % 2 == usize::from(first >> 2 & 1))
            .find_map(|generation| {
                let keys = self.keys(level, generation)?;
                Some((
                    generation,
                    keys.open(packet_number, &header, &packet[header.len()..])?,
                ))
            })?;
        self.generation = self.generation.max(generation);
        let expected = &mut self.expected[level.space()];
        // A repeated Initial can start another connection, with the same public keys.
        assert!(
            packet_number >= *expected || level == Level::Initial,
            "packet number {packet_number} was used twice"
        );
        *expected = packet_number + 1;
        let frames = frame::decode(&payload, self.version == Version::Reverso);
        Some(Opened {
            level,
            number: packet_number,
            hint,
            frames: frames.expect("an authentic packet has well-formed frames"),
            payload,
            dcid: dcid.to_vec(),
            to,
        })
    }
}
