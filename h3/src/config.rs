//! What an application can choose, and the SETTINGS frame that tells the peer.

use crate::error::{ConnectionError, ErrorCode};
use crate::frame::{read_varint, write_varint};

/// Limits and extensions of an HTTP/3 connection. A value past a setter's maximum counts as that
/// maximum.
///
/// HTTP datagrams have no switch here: they are offered whenever the transport has datagrams on.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Config {
    pub(crate) max_field_section_size: u64,
    pub(crate) qpack_table_capacity: u64,
    pub(crate) qpack_blocked_streams: u64,
    pub(crate) extended_connect: bool,
    pub(crate) grease: bool,
    pub(crate) unsafe_early_requests: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_field_section_size: 64 * 1024,
            qpack_table_capacity: 4096,
            qpack_blocked_streams: 100,
            extended_connect: false,
            grease: true,
            unsafe_early_requests: false,
        }
    }
}

impl Config {
    /// The largest header or trailer section to accept. A field counts its name, its value and 32
    /// bytes. The default is 64 KiB and the maximum 16 MiB.
    pub fn max_field_section_size(mut self, bytes: u64) -> Self {
        self.max_field_section_size = bytes.min(16 << 20);
        self
    }

    /// The size of each of the two QPACK dynamic tables; zero uses the static table alone. The
    /// default is 4096 bytes and the maximum 64 KiB.
    pub fn qpack_table_capacity(mut self, bytes: u64) -> Self {
        self.qpack_table_capacity = bytes.min(64 << 10);
        self
    }

    /// How many streams may wait for table updates, in each direction. Zero rules out such waits,
    /// at some cost in compression. The default is 100 and the maximum 1024.
    pub fn qpack_blocked_streams(mut self, streams: u64) -> Self {
        self.qpack_blocked_streams = streams.min(1024);
        self
    }

    /// Lets clients send CONNECT with `:protocol` (RFC 9220). For servers; off by default.
    pub fn extended_connect(mut self, enabled: bool) -> Self {
        self.extended_connect = enabled;
        self
    }

    /// Sends a reserved setting, frame and stream, which peers must ignore. On by default.
    pub fn grease(mut self, enabled: bool) -> Self {
        self.grease = enabled;
        self
    }

    /// Lets a client send any method in 0-RTT, where an attacker may be able to replay it. By
    /// default only GET, HEAD, OPTIONS and TRACE go before the handshake is complete.
    ///
    /// Under an early key, repeat such a request only if
    /// [`early_key_verdict`](revquic::Connection::early_key_verdict) is `NeverAccepted`.
    pub fn unsafe_early_requests(mut self, enabled: bool) -> Self {
        self.unsafe_early_requests = enabled;
        self
    }

    pub(crate) fn settings(&self, server: bool, datagrams: bool) -> Settings {
        Settings {
            max_field_section_size: Some(self.max_field_section_size),
            qpack_table_capacity: self.qpack_table_capacity,
            qpack_blocked_streams: self.qpack_blocked_streams,
            extended_connect: self.extended_connect && server,
            datagrams,
        }
    }
}

/// What an endpoint announced in its SETTINGS frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The largest header or trailer section that it accepts, if it named one.
    pub max_field_section_size: Option<u64>,
    /// The largest dynamic table that its QPACK decoder keeps.
    pub qpack_table_capacity: u64,
    /// How many streams may wait for table updates at its decoder.
    pub qpack_blocked_streams: u64,
    /// It accepts CONNECT with `:protocol`.
    pub extended_connect: bool,
    /// It accepts HTTP datagrams.
    pub datagrams: bool,
}

const QPACK_MAX_TABLE_CAPACITY: u64 = 0x01;
const MAX_FIELD_SECTION_SIZE: u64 = 0x06;
const QPACK_BLOCKED_STREAMS: u64 = 0x07;
const ENABLE_CONNECT_PROTOCOL: u64 = 0x08;
const H3_DATAGRAM: u64 = 0x33;

impl Settings {
    pub(crate) fn decode(mut payload: &[u8]) -> Result<Self, ConnectionError> {
        let invalid = |reason| ErrorCode::SETTINGS_ERROR.because(reason);
        let mut settings = Self::default();
        let mut seen = Vec::new();
        while !payload.is_empty() {
            let (id, value) = read_varint(&mut payload)
                .zip(read_varint(&mut payload))
                .ok_or(ErrorCode::FRAME_ERROR.because("SETTINGS ends inside a setting"))?;
            match id {
                0x00 | 0x02..=0x05 => return Err(invalid("a setting belongs to HTTP/2")),
                ENABLE_CONNECT_PROTOCOL | H3_DATAGRAM if value > 1 => {
                    return Err(invalid("a switch is neither 0 nor 1"));
                }
                QPACK_MAX_TABLE_CAPACITY => settings.qpack_table_capacity = value,
                MAX_FIELD_SECTION_SIZE => settings.max_field_section_size = Some(value),
                QPACK_BLOCKED_STREAMS => settings.qpack_blocked_streams = value,
                ENABLE_CONNECT_PROTOCOL => settings.extended_connect = value == 1,
                H3_DATAGRAM => settings.datagrams = value == 1,
                _ => {}
            }
            seen.push(id);
        }
        seen.sort_unstable();
        if seen.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(invalid("a setting appears twice"));
        }
        Ok(settings)
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let unless_zero = |value| (value != 0).then_some(value);
        for (id, value) in [
            (
                QPACK_MAX_TABLE_CAPACITY,
                unless_zero(self.qpack_table_capacity),
            ),
            (MAX_FIELD_SECTION_SIZE, self.max_field_section_size),
            (
                QPACK_BLOCKED_STREAMS,
                unless_zero(self.qpack_blocked_streams),
            ),
            (ENABLE_CONNECT_PROTOCOL, self.extended_connect.then_some(1)),
            (H3_DATAGRAM, self.datagrams.then_some(1)),
        ] {
            if let Some(value) = value {
                write_varint(out, id);
                write_varint(out, value);
            }
        }
    }
}
