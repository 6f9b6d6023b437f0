//! The interface that every contender implements, and the settings that they all get.

mod batch;
mod cipher;
pub mod floor;
pub mod revquic;
pub mod shape;

#[cfg(feature = "peers")]
pub mod quiceh;
#[cfg(feature = "peers")]
pub mod quiche;
#[cfg(feature = "peers")]
mod quiche_family;
#[cfg(feature = "peers")]
pub mod quinn;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;

pub use batch::{Batch, Flight};

pub const DATAGRAM_LEN: usize = 1350;
/// The datagrams of one GSO write or GRO read.
pub const MAX_SEGMENTS: usize = 48;
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

/// Who is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Contender {
    /// One header mask and one AEAD call a packet, at the lengths that revquic uses in VReverso
    Floor,
    /// The floor at the lengths that revquic uses in v1
    FloorV1,
    /// revquic in VReverso
    Reverso,
    /// revquic in QUIC v1
    V1,
    /// revquic in VReverso with placement off
    ReversoCopying,
    /// revquic in QUIC v1 with placement off
    V1Copying,
    /// quiche
    Quiche,
    /// quinn-proto
    Quinn,
    /// quiceh in VReverso
    Quiceh,
    /// The floor with quiceh's cipher library, aws-lc
    FloorAwsLc,
}

impl Contender {
    /// Its name on the command line and in reports.
    pub fn name(self) -> String {
        let value = clap::ValueEnum::to_possible_value(&self);
        value.map_or_else(String::new, |value| value.get_name().to_owned())
    }

    /// Whether this build has it. Other stacks need the feature `peers`.
    pub fn is_built(self) -> bool {
        use Contender::{FloorAwsLc, Quiceh, Quiche, Quinn};
        cfg!(feature = "peers") || !matches!(self, Quiche | Quinn | Quiceh | FloorAwsLc)
    }
}

#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "peers"), expect(dead_code))]
pub struct Settings {
    pub http3: bool,
    /// The flow-control window of each stream and of the connection. It does not grow.
    pub window: u64,
    pub max_streams: u32,
    /// If set, the client takes data only in slices of this length.
    pub message_len: Option<usize>,
    /// Whether streams are short, for stacks that size their buffers in advance.
    pub short_streams: bool,
    pub on_socket: bool,
}

impl Settings {
    pub const DEFAULT: Self = Self {
        http3: false,
        window: 16 << 20,
        max_streams: 100,
        message_len: None,
        short_streams: false,
        on_socket: false,
    };

    /// Requests are never read as messages.
    pub fn for_server(self) -> Self {
        Self {
            message_len: None,
            ..self
        }
    }

    pub fn alpn(&self) -> &'static [u8] {
        if self.http3 { b"h3" } else { b"bench" }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream {
    /// Which of a server's connections; 0 on a client.
    pub connection: usize,
    pub id: u64,
}

/// Takes contiguous bytes of a stream, and whether they are its last.
pub type Sink<'a> = dyn FnMut(Stream, &[u8], bool) -> Result<()> + 'a;

/// A contender with its settings, from which clients and servers are made.
pub trait Stack {
    fn client(&self, local: SocketAddr, server: SocketAddr, now: Instant) -> Result<Box<dyn Peer>>;
    fn server(&self, local: SocketAddr, now: Instant) -> Result<Box<dyn Peer>>;

    /// Whether it reads the system's clock itself, and so cannot run in virtual time.
    fn reads_clock(&self) -> bool {
        false
    }
}

/// A client with one connection, or a server with any number. Calls are per batch, not per packet.
pub trait Peer {
    /// Moves datagrams to where a socket would have put them for this stack. Not timed.
    fn stage(&mut self, _batches: &[Batch]) {}

    fn recv(&mut self, batches: &mut [Batch], now: Instant) -> Result<()>;

    /// Hands all that can be read to `sink`. An HTTP/3 server also sends the response's headers.
    fn read(&mut self, now: Instant, sink: &mut Sink<'_>) -> Result<()>;

    /// Opens a stream; in HTTP/3, with a complete GET request on it.
    fn open(&mut self) -> Result<Option<Stream>>;

    /// Queues `data` without copying it, and returns how much was taken.
    fn write(&mut self, stream: Stream, data: Bytes, fin: bool) -> Result<usize>;

    /// Fills the empty `batch` with up to `limit` datagrams, if there are any to send.
    fn send(&mut self, batch: &mut Batch, limit: usize, now: Instant) -> Result<()>;

    fn deadline(&mut self) -> Option<Instant>;

    fn on_timeout(&mut self, now: Instant);

    /// The connections whose handshake is complete.
    fn established(&self) -> usize;

    /// The share of received stream bytes that were never copied, where the stack counts them.
    fn placed_share(&self) -> Option<f64> {
        None
    }
}

pub const REQUEST_FIELDS: [(&str, &str); 6] = [
    (":method", "GET"),
    (":scheme", "https"),
    (":authority", "localhost"),
    (":path", "/assets/images/logo.png"),
    ("user-agent", "revquic-bench/0.1"),
    ("accept", "*/*"),
];

pub const RESPONSE_FIELDS: [(&str, &str); 4] = [
    (":status", "200"),
    ("content-type", "image/png"),
    ("server", "revquic-bench/0.1"),
    ("cache-control", "max-age=604800"),
];

/// Assembles messages for stacks that cannot hold one contiguously themselves.
#[cfg(feature = "peers")]
pub struct Assembly {
    buffer: Vec<u8>,
    filled: usize,
    whole_messages: bool,
}

#[cfg(feature = "peers")]
impl Assembly {
    pub fn new(settings: &Settings) -> Self {
        // Without messages, a buffer that stays in the cache is the fastest.
        let len = settings.message_len.unwrap_or(32 << 10);
        Self {
            buffer: vec![0; len],
            filled: 0,
            whole_messages: settings.message_len.is_some(),
        }
    }

    pub fn room(&mut self) -> &mut [u8] {
        &mut self.buffer[self.filled..]
    }

    /// Records `len` new bytes, and delivers the buffer if that fills it.
    pub fn advance(&mut self, stream: Stream, len: usize, sink: &mut Sink<'_>) -> Result<()> {
        self.filled += len;
        if self.filled == self.buffer.len() {
            self.filled = 0;
            sink(stream, &self.buffer, false)?;
        }
        Ok(())
    }

    /// Delivers what there is, once the stream has no more for now.
    pub fn pause(&mut self, stream: Stream, fin: bool, sink: &mut Sink<'_>) -> Result<()> {
        if fin || (self.filled > 0 && !self.whole_messages) {
            sink(
                stream,
                &self.buffer[..std::mem::take(&mut self.filled)],
                fin,
            )?;
        }
        Ok(())
    }
}
