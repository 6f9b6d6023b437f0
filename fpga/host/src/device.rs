//! What the backend needs of a driver. The Linux one is built in; implement these to reach the
//! hardware in another way.

use std::io;
use std::net::{IpAddr, SocketAddr};

use zeroize::Zeroize;

use crate::map::ENTRY_BYTES;

/// The packet keys of both phases. They are wiped when dropped.
#[derive(Clone)]
pub struct PacketKeys {
    /// How many key updates lie behind the first key.
    pub generation: u32,
    /// The key in use, and the next.
    pub keys: [[u8; 16]; 2],
    /// Their IVs.
    pub ivs: [[u8; 12]; 2],
}

impl Drop for PacketKeys {
    fn drop(&mut self) {
        self.keys.zeroize();
        self.ivs.zeroize();
    }
}

/// The contents of a slot of the key memory.
pub struct Slot<'a> {
    /// Whether headers are those of VReverso.
    pub reverso: bool,
    /// Comes back in each [`Entry`](crate::Entry), to tell the users of one slot apart.
    pub cookie: u32,
    /// The largest packet number received, plus one.
    pub expected_number: u64,
    /// The header protection key.
    pub header_key: &'a [u8; 16],
    /// The packet keys.
    pub keys: &'a PacketKeys,
}

/// Which packets belong to a slot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// Their connection ID, of up to 20 bytes.
    pub id: Vec<u8>,
    /// Their destination.
    pub local: SocketAddr,
    /// Their source. It is given exactly if the ID is empty.
    pub remote: Option<SocketAddr>,
}

/// An address as the device holds it: IPv4 is mapped into IPv6.
pub fn address_bytes(address: SocketAddr) -> [u8; 16] {
    match address.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

/// Changes to the device's tables. Each takes effect between two packets.
pub trait Control: Send + Sync {
    /// Fills a free slot, and returns its number.
    fn install(&self, contents: &Slot<'_>) -> io::Result<u32>;

    /// Replaces the keys of both phases.
    fn update(&self, slot: u32, keys: &PacketKeys) -> io::Result<()>;

    /// Raises the packet number that a slot expects.
    fn raise(&self, slot: u32, expected_number: u64) -> io::Result<()>;

    /// Wipes a slot, and removes its routes.
    fn remove(&self, slot: u32) -> io::Result<()>;

    /// Leads packets to a slot, and returns the route's number.
    fn add_route(&self, slot: u32, route: &Route) -> io::Result<u32>;

    /// Removes one route.
    fn remove_route(&self, route: u32) -> io::Result<()>;
}

/// The ring that the device fills for the slots of one [`Control`].
pub trait Ring {
    /// Gives the entries of the last call back to the device, and returns how many are waiting.
    fn advance(&mut self) -> io::Result<usize>;

    /// One of the waiting entries. Panics if `index` is past them.
    fn entry(&self, index: usize) -> &[u8; ENTRY_BYTES];
}
