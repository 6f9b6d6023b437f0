//! UDP datagrams in Ethernet frames.

use std::net::{IpAddr, SocketAddr};

use revquic::Ecn;
use revquic_sim::Datagram;

/// The destination of every frame.
pub const LOCAL_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
const REMOTE_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
const UDP: u8 = 17;

/// What a frame has besides its datagram. The default is nothing, and the checksums are right.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wrapping {
    /// VLAN tags.
    pub tags: usize,
    /// Words of IPv4 options.
    pub option_words: usize,
    /// IPv4's flags and fragment offset.
    pub fragment: u16,
    /// Leaves the UDP checksum at zero.
    pub no_checksum: bool,
    /// Bytes after the IP packet.
    pub padding: usize,
}

impl Wrapping {
    /// The frame.
    pub fn wrap(&self, datagram: &Datagram) -> Vec<u8> {
        let addresses = [octets(datagram.from.ip()), octets(datagram.to.ip())].concat();
        let udp_len = 8 + datagram.bytes.len() as u16;
        let fields = [datagram.from.port(), datagram.to.port(), udp_len, 0];
        let mut udp = [fields.map(u16::to_be_bytes).as_flattened(), &datagram.bytes].concat();
        if !self.no_checksum {
            let checksum = Some(udp_checksum(&addresses, &udp)).filter(|&sum| sum != 0);
            udp[6..8].copy_from_slice(&checksum.unwrap_or(0xffff).to_be_bytes());
        }

        let mut frame = [LOCAL_MAC, REMOTE_MAC].concat();
        for inner_tags in (0..self.tags).rev() {
            frame.extend(if inner_tags > 0 {
                [0x88, 0xa8, 0, 7]
            } else {
                [0x81, 0, 0, 9]
            });
        }
        let ecn = datagram.ecn.bits();
        if datagram.to.is_ipv6() {
            frame.extend([0x86, 0xdd, 0x60, ecn << 4, 0, 0]);
            frame.extend(udp_len.to_be_bytes().into_iter().chain([UDP, 64]));
            frame.extend(addresses);
        } else {
            let words = 5 + self.option_words as u16;
            let first = 0x4000 | words << 8 | u16::from(ecn);
            let fields = [
                first,
                4 * words + udp_len,
                1,
                self.fragment,
                0x4000 | u16::from(UDP),
                0,
            ];
            let no_operations = vec![1; 4 * self.option_words];
            let mut ip = [
                fields.map(u16::to_be_bytes).as_flattened(),
                &addresses,
                &no_operations,
            ]
            .concat();
            let sum = checksum(&ip);
            ip[10..12].copy_from_slice(&sum.to_be_bytes());
            frame.extend([8, 0].into_iter().chain(ip));
        }
        frame.extend(udp);
        frame.resize(frame.len() + self.padding, 0x5a);
        frame
    }
}

/// The plainest frame for `datagram`.
pub fn wrap(datagram: &Datagram) -> Vec<u8> {
    Wrapping::default().wrap(datagram)
}

/// The datagram in a frame, if it is whole and its checksums are right.
pub fn unwrap(frame: &[u8]) -> Option<Datagram> {
    let short = |bytes: &[u8], at| Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    let mut at = 12;
    while at < 20 && matches!(short(frame, at)?, 0x8100 | 0x88a8) {
        at += 4;
    }
    let ip = frame.get(at + 2..)?;
    let (addresses, udp, ecn) = match (short(frame, at)?, ip.first()?) {
        (0x0800, first @ 0x45..=0x4f) => {
            let packet = ip.get(..short(ip, 2)?.into())?;
            let (header, udp) = packet.split_at_checked(4 * usize::from(first & 15))?;
            if header[9] != UDP || short(header, 6)? & 0x3fff != 0 || checksum(header) != 0 {
                return None;
            }
            (&header[12..20], udp, header[1])
        }
        (0x86dd, 0x60..=0x6f) if ip.get(6) == Some(&UDP) => {
            let udp = ip.get(40..40 + usize::from(short(ip, 4)?))?;
            (&ip[8..40], udp, ip[1] >> 4)
        }
        _ => return None,
    };
    let is_intact = match short(udp, 6)? {
        0 => addresses.len() == 8,
        _ => udp_checksum(addresses, udp) == 0,
    };
    let (from, to) = addresses.split_at(addresses.len() / 2);
    (is_intact && usize::from(short(udp, 4)?) == udp.len()).then_some(Datagram {
        from: SocketAddr::new(address(from)?, short(udp, 0)?),
        to: SocketAddr::new(address(to)?, short(udp, 2)?),
        ecn: Ecn::from_bits(ecn & 3),
        bytes: udp[8..].to_vec(),
    })
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

/// A mapped IPv4 address has no place in an IPv6 header.
fn address(bytes: &[u8]) -> Option<IpAddr> {
    match <[u8; 16]>::try_from(bytes) {
        Ok(v6) => Some(IpAddr::from(v6)).filter(|ip| ip.to_canonical().is_ipv6()),
        Err(_) => Some(IpAddr::from(*bytes.first_chunk::<4>()?)),
    }
}

fn udp_checksum(addresses: &[u8], udp: &[u8]) -> u16 {
    checksum(&[addresses, &[0, UDP], &(udp.len() as u16).to_be_bytes(), udp].concat())
}

/// RFC 1071.
pub fn checksum(bytes: &[u8]) -> u16 {
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    let mut sum: u32 = bytes.chunks(2).map(word).sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    !sum as u16
}
