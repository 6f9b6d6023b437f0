//! What the client and the server need from either application protocol.

use std::fs::File;
use std::time::Instant;

use revquic::{AppRecvBufMap, Bytes, Connection, Event, StreamId};
use url::Url;

use crate::Result;
use crate::hq::Hq;

#[derive(Clone, Copy)]
pub enum Protocol {
    Hq,
    Http3,
}

impl Protocol {
    pub fn alpn(self) -> &'static [u8] {
        match self {
            Self::Hq => b"hq-interop",
            Self::Http3 => revquic_h3::ALPN,
        }
    }

    pub fn start(self) -> Box<dyn Http> {
        match self {
            Self::Hq => Box::new(Hq::default()),
            Self::Http3 => Box::new(revquic_h3::Connection::new(&revquic_h3::Config::default())),
        }
    }
}

pub enum Step {
    /// A client asks for this path.
    Request(StreamId, Vec<u8>),
    Writable(StreamId),
    Body(StreamId),
    End(StreamId),
    Failed(StreamId, String),
    Transport(Event),
}

pub trait Http {
    fn step(
        &mut self,
        quic: &mut Connection,
        bufs: &mut AppRecvBufMap,
        now: Instant,
    ) -> Option<Step>;

    /// Sends a GET. `None` means that no stream can be opened yet.
    fn get(&mut self, quic: &mut Connection, url: &Url) -> Result<Option<StreamId>>;

    /// Appends to `file` what has arrived of a response.
    fn save(
        &mut self,
        quic: &mut Connection,
        id: StreamId,
        bufs: &mut AppRecvBufMap,
        file: &mut File,
    ) -> Result;

    fn start_response(&mut self, quic: &mut Connection, id: StreamId) -> Result;

    /// How many bytes [`Self::write`] takes whole. After 0, [`Step::Writable`] follows.
    fn capacity(&mut self, quic: &mut Connection, id: StreamId) -> Result<usize>;

    fn write(&mut self, quic: &mut Connection, id: StreamId, data: Bytes, fin: bool) -> Result;

    fn abandon(&mut self, quic: &mut Connection, id: StreamId);

    fn finish(&mut self, quic: &mut Connection, now: Instant);
}
