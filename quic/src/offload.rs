//! Letting hardware decrypt 1-RTT packets. Needs the `offload` feature.
//!
//! With [`ConfigBuilder::offload`](crate::ConfigBuilder::offload), each connection hands its
//! receive keys to a backend once its handshake is confirmed. Packets that the hardware has
//! authenticated come back through [`Connection::recv_opened`](crate::Connection::recv_opened) or
//! [`Endpoint::recv_opened`](crate::Endpoint::recv_opened). All other packets must reach `recv`
//! unchanged, and `recv` always authenticates: nothing in a packet can claim to be opened.
//!
//! Repeats, key phases and the AEAD limits are still judged here, so a backend may lag, decline or
//! fail at any time.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::base::addr::{Addrs, RecvInfo};
use crate::base::id::ConnectionId;
use crate::base::version::Version;
use crate::crypto::keys::RawKeys;
use crate::tls::CipherSuite;

/// A device that can open packets. It is trusted as much as the cipher is.
pub trait Backend: Send + Sync {
    /// Takes a connection on, or declines it with `None`, and it then stays in software.
    fn attach(&self, state: &State<'_>) -> Option<Box<dyn Session>>;
}

/// A backend's hold on one connection. It is dropped when the connection begins to close, and
/// must then remove the keys from the device.
pub trait Session: Send + Sync {
    /// The keys, the connection IDs or the paths have changed.
    fn update(&mut self, state: &State<'_>);

    /// Software has opened packets, and the next one should have this number. Hardware needs it
    /// to expand packet numbers. It is told at most once for each call that receives.
    fn expect_number(&mut self, number: u64);
}

/// Names one connection's keys. No two in a process are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId(u64);

impl SessionId {
    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// All that hardware needs to open a connection's packets now.
pub struct State<'a> {
    pub(crate) session: SessionId,
    pub(crate) version: Version,
    pub(crate) suite: CipherSuite,
    pub(crate) header_key: &'a [u8],
    pub(crate) generation: u64,
    pub(crate) keys: [RawKeys; 2],
    pub(crate) ids: &'a [ConnectionId],
    pub(crate) paths: &'a [Addrs],
    pub(crate) expected_number: u64,
}

impl State<'_> {
    /// What to pass to [`Opened::new`] for packets opened with these keys.
    pub fn session(&self) -> SessionId {
        self.session
    }

    /// The wire format, which decides how headers are protected.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The cipher of all the keys.
    pub fn suite(&self) -> CipherSuite {
        self.suite
    }

    /// The header protection key. It never changes.
    pub fn header_key(&self) -> &[u8] {
        self.header_key
    }

    /// The key in use, and the one that follows it in a key update.
    pub fn packet_keys(&self) -> [PacketKey<'_>; 2] {
        [0, 1].map(|ahead| PacketKey {
            generation: self.generation + ahead as u64,
            key: self.keys[ahead].key(),
            iv: self.keys[ahead].iv(),
        })
    }

    /// The connection IDs by which the peer may reach us. All have the same length.
    pub fn connection_ids(&self) -> impl Iterator<Item = &[u8]> {
        self.ids.iter().map(|id| &**id)
    }

    /// The paths that the connection knows, the active one first.
    pub fn paths(&self) -> &[Addrs] {
        self.paths
    }

    /// One more than the largest packet number received.
    pub fn expected_number(&self) -> u64 {
        self.expected_number
    }
}

impl fmt::Debug for State<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("State")
            .field("session", &self.session)
            .field("generation", &self.generation)
            .finish_non_exhaustive()
    }
}

/// The AEAD key of one key phase.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct PacketKey<'a> {
    /// How many key updates lie behind it. Its lowest bit is the key phase bit of its packets.
    pub generation: u64,
    /// 16 or 32 bytes.
    pub key: &'a [u8],
    /// What the packet number is combined with to make the nonce.
    pub iv: [u8; 12],
}

impl std::fmt::Debug for PacketKey<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut shown = f.debug_struct("PacketKey");
        shown
            .field("generation", &self.generation)
            .finish_non_exhaustive()
    }
}

/// A 1-RTT packet whose tag a backend has verified.
#[derive(Clone, Copy, Debug)]
pub struct Opened<'a> {
    pub(crate) session: SessionId,
    pub(crate) generation: u64,
    pub(crate) number: u64,
    pub(crate) packet: &'a [u8],
    pub(crate) info: RecvInfo,
}

impl<'a> Opened<'a> {
    /// Vouches that the key of this `generation` of this `session` authenticated `packet` under
    /// the full packet `number`. `packet` is the unmasked header and the plaintext, without the tag.
    ///
    /// **The library cannot check that claim.** Make it only on the device's own word, never from
    /// anything that the network can write.
    pub fn new(
        session: SessionId,
        generation: u64,
        number: u64,
        packet: &'a [u8],
        info: RecvInfo,
    ) -> Self {
        Self {
            session,
            generation,
            number,
            packet,
            info,
        }
    }
}
