//! Identifiers of streams and connections, and application error codes.

use std::fmt;
use std::ops::Deref;

use super::error::OutOfRange;
use super::{MAX_VARINT, Side};

/// Whether a stream carries data both ways.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StreamKind {
    /// Both ends send.
    Bidi,
    /// Only the end that opened it sends.
    Uni,
}

/// Names a stream within its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(pub(crate) u64);

impl StreamId {
    /// The ID with this number, if it is below 2^62.
    pub const fn new(number: u64) -> Option<Self> {
        if number <= MAX_VARINT {
            Some(Self(number))
        } else {
            None
        }
    }

    /// The number on the wire.
    pub const fn get(self) -> u64 {
        self.0
    }

    /// Whether the stream is bidirectional.
    pub const fn kind(self) -> StreamKind {
        if self.0 & 2 == 0 {
            StreamKind::Bidi
        } else {
            StreamKind::Uni
        }
    }

    /// Whether the client opened the stream.
    pub const fn is_client_initiated(self) -> bool {
        self.0 & 1 == 0
    }

    pub(crate) const fn initiator(self) -> Side {
        if self.is_client_initiated() {
            Side::Client
        } else {
            Side::Server
        }
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An error code whose meaning the application protocol defines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AppCode(pub(crate) u64);

impl AppCode {
    /// The code with this number. Use `try_from` for numbers up to 2^62.
    pub const fn new(code: u32) -> Self {
        Self(code as u64)
    }

    /// The number on the wire.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl TryFrom<u64> for AppCode {
    type Error = OutOfRange;

    fn try_from(code: u64) -> Result<Self, OutOfRange> {
        if code <= MAX_VARINT {
            Ok(Self(code))
        } else {
            Err(OutOfRange)
        }
    }
}

impl fmt::Display for AppCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// The last 16 bytes of a stateless reset.
pub(crate) type ResetToken = [u8; 16];

/// A connection ID of up to 20 bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct ConnectionId {
    len: u8,
    bytes: [u8; Self::MAX_LEN],
}

impl ConnectionId {
    pub(crate) const MAX_LEN: usize = 20;

    pub(crate) fn new(id: &[u8]) -> Option<Self> {
        let mut bytes = [0; Self::MAX_LEN];
        bytes.get_mut(..id.len())?.copy_from_slice(id);
        Some(Self {
            len: id.len() as u8,
            bytes,
        })
    }

    /// `len` bytes that `fill` chooses.
    pub(crate) fn generate(len: usize, fill: impl FnOnce(&mut [u8])) -> Self {
        let mut bytes = [0; Self::MAX_LEN];
        fill(&mut bytes[..len]);
        Self {
            len: len as u8,
            bytes,
        }
    }

    /// The ID followed by zeros: copying a fixed size needs no call.
    pub(crate) fn padded(&self) -> &[u8; Self::MAX_LEN] {
        &self.bytes
    }
}

impl Deref for ConnectionId {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }
}

impl fmt::Debug for ConnectionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
