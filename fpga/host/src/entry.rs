//! The format of a ring entry.

use std::net::{Ipv6Addr, SocketAddr};

use revquic::{Addrs, Ecn, RecvInfo};

use crate::map::*;

/// An authenticated packet with its descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry<'a> {
    /// The slot whose keys opened it.
    pub slot: u32,
    /// That slot's cookie at the time.
    pub cookie: u32,
    /// The generation of the key.
    pub generation: u32,
    /// The full packet number.
    pub number: u64,
    /// The addresses and ECN bits of its datagram.
    pub info: RecvInfo,
    /// The length of the header in `packet`.
    pub header_len: usize,
    /// The unmasked header and the plaintext, without the tag.
    pub packet: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Reads an entry, unless its lengths do not fit.
    pub fn parse(bytes: &'a [u8; ENTRY_BYTES]) -> Option<Self> {
        fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
            std::array::from_fn(|i| bytes[at + i])
        }
        let short = |at| u16::from_le_bytes(field(bytes, at));
        let address = |ip_at, port_at| {
            let ip = Ipv6Addr::from(field::<16>(bytes, ip_at));
            SocketAddr::new(ip.to_canonical(), short(port_at))
        };
        let path = Addrs::new(
            address(DESC_LOCAL_ADDRESS, DESC_LOCAL_PORT),
            address(DESC_REMOTE_ADDRESS, DESC_REMOTE_PORT),
        );
        let header_len = usize::from(bytes[DESC_HEADER_LEN]);
        let payload_at = DESCRIPTOR_BYTES + header_len.next_multiple_of(16);
        let end = payload_at + usize::from(short(DESC_PAYLOAD_LEN));
        Some(Self {
            slot: short(DESC_SLOT).into(),
            cookie: u32::from_le_bytes(field(bytes, DESC_COOKIE)),
            generation: u32::from_le_bytes(field(bytes, DESC_GENERATION)),
            number: u64::from_le_bytes(field(bytes, DESC_NUMBER)),
            info: RecvInfo::new(path).with_ecn(Ecn::from_bits(bytes[DESC_ECN])),
            header_len,
            packet: bytes.get(payload_at - header_len..end)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_must_fit_the_entry() {
        let mut bytes = [0; ENTRY_BYTES];
        bytes[DESC_HEADER_LEN] = 17;
        let room = ENTRY_BYTES - DESCRIPTOR_BYTES - 32;
        for (payload_len, expected) in [(room, Some(17 + room)), (room + 1, None), (65535, None)] {
            bytes[DESC_PAYLOAD_LEN..][..2].copy_from_slice(&(payload_len as u16).to_le_bytes());
            let len = Entry::parse(&bytes).map(|entry| entry.packet.len());
            assert_eq!(len, expected);
        }
    }
}
