//! The unprotected part of packet headers, and the packets that have no payload.

use super::order::{Forward, Reader, Writer};
use crate::base::Space;
use crate::base::id::ConnectionId;
use crate::base::version::Version;

pub(crate) const LONG_FORM: u8 = 0x80;
pub(crate) const FIXED_BIT: u8 = 0x40;
pub(crate) const SPIN_BIT: u8 = 0x20;
pub(crate) const KEY_PHASE: u8 = 0x04;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PacketType {
    Initial,
    ZeroRtt,
    Handshake,
    Retry,
    OneRtt,
}

impl PacketType {
    #[inline]
    pub(crate) fn space(self) -> Space {
        match self {
            Self::Initial | Self::Retry => Space::Initial,
            Self::Handshake => Space::Handshake,
            Self::ZeroRtt | Self::OneRtt => Space::Data,
        }
    }

    #[inline]
    pub(crate) fn carries_streams(self) -> bool {
        matches!(self, Self::ZeroRtt | Self::OneRtt)
    }

    /// The bits of the first byte that must be zero once unmasked.
    #[inline]
    pub(crate) fn reserved_bits(self) -> u8 {
        if self == Self::OneRtt { 0x18 } else { 0x0c }
    }

    /// The first byte of a long header, without the packet number length.
    fn long_first_byte(self, version: Version) -> u8 {
        LONG_FORM | FIXED_BIT | ((self as u8 + u8::from(version == Version::V2)) & 3) << 4
    }

    fn from_long_first_byte(first: u8, version: Version) -> Self {
        let bits = (first >> 4).wrapping_sub(u8::from(version == Version::V2)) & 3;
        [Self::Initial, Self::ZeroRtt, Self::Handshake, Self::Retry][usize::from(bits)]
    }
}

/// The part of a long header that every version shares (RFC 8999).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Invariant<'a> {
    pub(crate) version: u32,
    pub(crate) dcid: &'a [u8],
    pub(crate) scid: &'a [u8],
    pub(crate) rest: &'a [u8],
}

impl<'a> Invariant<'a> {
    pub(crate) fn parse(packet: &'a [u8]) -> Option<Self> {
        let mut r = Reader::<Forward>::new(packet);
        r.byte().filter(|first| first & LONG_FORM != 0)?;
        Some(Self {
            version: u32::from_be_bytes(r.array()?),
            dcid: r.short_string()?,
            scid: r.short_string()?,
            rest: r.rest(),
        })
    }
}

/// The destination connection ID of a datagram's first packet.
///
/// Short headers do not state its length, so give that of the IDs that this server issues. Use it
/// to steer datagrams to the thread or machine that owns their connection.
#[inline]
pub fn destination_id(datagram: &[u8], short_len: usize) -> Option<&[u8]> {
    match datagram.split_first()? {
        (first, rest) if first & LONG_FORM == 0 => rest.get(..short_len),
        _ => Invariant::parse(datagram).map(|header| header.dcid),
    }
}

/// A long header of a version that we speak.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LongHeader<'a> {
    pub(crate) kind: PacketType,
    pub(crate) version: Version,
    pub(crate) dcid: ConnectionId,
    pub(crate) scid: ConnectionId,
    /// Empty except in Initial and Retry packets.
    pub(crate) token: &'a [u8],
}

/// Where the parts of a long-header packet lie in its datagram.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub(crate) number_at: usize,
    pub(crate) len: usize,
}

impl<'a> LongHeader<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<(Self, Extent)> {
        let invariant = Invariant::parse(bytes)?;
        let version = Version::from_number(invariant.version)?;
        let kind = PacketType::from_long_first_byte(bytes[0], version);
        let mut r = Reader::<Forward>::new(invariant.rest);
        let token = match kind {
            PacketType::Initial => r.sized()?,
            PacketType::Retry => r.take(r.rest().len().checked_sub(16)?)?,
            _ => &[],
        };
        let protected = if kind == PacketType::Retry {
            r.take_rest()
        } else {
            r.sized()?
        };
        let len = bytes.len() - r.rest().len();
        let (dcid, scid) = (
            ConnectionId::new(invariant.dcid)?,
            ConnectionId::new(invariant.scid)?,
        );
        Some((
            Self {
                kind,
                version,
                dcid,
                scid,
                token,
            },
            Extent {
                number_at: len - protected.len(),
                len,
            },
        ))
    }

    /// Writes everything before the packet number or Retry tag, and returns its length.
    ///
    /// The two-byte Length field is left for [`set_length`].
    pub(crate) fn encode(&self, out: &mut [u8]) -> Option<usize> {
        let mut w = Writer::<Forward>::new(out);
        w.bytes(&[self.kind.long_first_byte(self.version)])?;
        w.bytes(&self.version.number().to_be_bytes())?;
        w.short_string(&self.dcid)?;
        w.short_string(&self.scid)?;
        match self.kind {
            PacketType::Retry => w.bytes(self.token)?,
            PacketType::Initial => w.sized(self.token).and_then(|()| w.bytes(&[0; 2]))?,
            _ => w.bytes(&[0; 2])?,
        }
        Some(w.written())
    }
}

/// Fills in the Length field of a long-header packet that is otherwise complete.
pub(crate) fn set_length(packet: &mut [u8], number_at: usize) {
    let length = (packet.len() - number_at) as u16 | 0x4000;
    packet[number_at - 2..number_at].copy_from_slice(&length.to_be_bytes());
}

/// The Version Negotiation packet that answers `request`.
pub(crate) fn version_negotiation(
    request: &Invariant<'_>,
    random: u8,
    versions: impl Iterator<Item = u32>,
) -> Vec<u8> {
    let mut packet = vec![LONG_FORM | FIXED_BIT | random, 0, 0, 0, 0];
    for id in [request.scid, request.dcid] {
        packet.push(id.len() as u8);
        packet.extend_from_slice(id);
    }
    packet.extend(versions.flat_map(u32::to_be_bytes));
    packet
}

/// The 32-bit numbers of a version list, if it is a whole number of them.
pub(crate) fn version_list(bytes: &[u8]) -> Option<impl Iterator<Item = u32> + Clone> {
    let (numbers, rest) = bytes.as_chunks();
    rest.is_empty()
        .then(|| numbers.iter().copied().map(u32::from_be_bytes))
}
