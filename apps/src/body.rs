//! An outgoing message body, fed to its stream one chunk at a time.

use std::fs::File;
use std::io::{self, Read};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use revquic::{Connection, StreamId};
use revquic_h3 as h3;

use crate::chunks::{CHUNK_LEN, ChunkPool};

/// Byte `i` of a generated body is `i % 251`. A prime period shows up misplaced data.
const PATTERN_PERIOD: usize = 251;

static PATTERN: LazyLock<Bytes> = LazyLock::new(|| {
    (0..CHUNK_LEN + PATTERN_PERIOD)
        .map(|i| (i % PATTERN_PERIOD) as u8)
        .collect()
});

/// How many chunks are read per turn of the event loop: a little more than a turn sends.
pub(crate) const CHUNKS_PER_TURN: usize = 3;

/// Whether `stream` has enough unsent bytes for the next turn.
///
/// While the processor sets the pace, reading further ahead than that only means that the bytes
/// have left the cache by the time they are sealed.
pub(crate) fn has_backlog(quic: &Connection, stream: StreamId) -> bool {
    let held = quic.stream_unacked(stream).unwrap_or(0);
    held.saturating_sub(quic.stats().in_flight) >= 2 * CHUNK_LEN as u64
}

#[derive(Clone, Debug)]
pub(crate) enum Source {
    Memory(Bytes),
    File(Arc<File>),
    /// Read once, to its end.
    Pipe(Arc<File>),
    Pattern,
}

#[derive(Clone, Debug)]
pub(crate) struct Body {
    source: Source,
    start: u64,
    len: Option<u64>,
    sent: u64,
}

/// Where a body stands after [`Body::feed`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fed {
    /// It can be fed again at once.
    More,
    /// The stream is full. `Writable` follows.
    Blocked,
    /// The pipe is empty for now.
    Starved,
    Done,
    /// The stream takes no more: the peer stopped it, or the connection ended.
    Unwanted,
}

impl Body {
    pub(crate) fn new(source: Source, start: u64, len: Option<u64>) -> Self {
        Self {
            source,
            start,
            len,
            sent: 0,
        }
    }

    pub(crate) fn memory(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        let len = bytes.len() as u64;
        Self::new(Source::Memory(bytes), 0, Some(len))
    }

    pub(crate) fn len(&self) -> Option<u64> {
        self.len
    }

    pub(crate) fn sent(&self) -> u64 {
        self.sent
    }

    pub(crate) fn pipe(&self) -> Option<&File> {
        match &self.source {
            Source::Pipe(pipe) => Some(pipe),
            _ => None,
        }
    }

    /// Goes back to the start, unless some of a pipe is already gone.
    pub(crate) fn rewind(&mut self) -> bool {
        let possible = self.sent == 0 || self.pipe().is_none();
        if possible {
            self.sent = 0;
        }
        possible
    }

    /// Reads as much as the stream takes now, up to a chunk, and hands it over without a copy.
    pub(crate) fn feed(
        &mut self,
        http: &mut h3::Connection,
        quic: &mut Connection,
        stream: StreamId,
        pool: &mut ChunkPool,
    ) -> io::Result<Fed> {
        let room = match http.body_capacity(quic, stream) {
            Ok(0) => return Ok(Fed::Blocked),
            Ok(room) => room.min(CHUNK_LEN),
            Err(_) => return Ok(Fed::Unwanted),
        };
        let left = self.len.map_or(u64::MAX, |len| len - self.sent);
        let mut chunk = match self.read(left.min(room as u64) as usize, pool) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(Fed::Starved),
            result => result?,
        };
        if chunk.is_empty() && self.len.is_some() && left > 0 {
            return Err(io::Error::other("the file shrank while it was being sent"));
        }
        let last = chunk.is_empty() || chunk.len() as u64 == left;
        self.sent += chunk.len() as u64;
        match http.send_body_shared(quic, stream, &mut chunk, last) {
            Ok(_) if !chunk.is_empty() => {
                Err(io::Error::other("the stream took less than it offered"))
            }
            Ok(_) if last => Ok(Fed::Done),
            Ok(_) => Ok(Fed::More),
            Err(error @ h3::Error::BodyLength) => Err(io::Error::other(error)),
            Err(_) => Ok(Fed::Unwanted),
        }
    }

    fn read(&self, len: usize, pool: &mut ChunkPool) -> io::Result<Bytes> {
        let offset = self.start + self.sent;
        match &self.source {
            Source::Memory(bytes) => Ok(bytes.slice(offset as usize..offset as usize + len)),
            Source::File(file) => pool.read_at(file, offset, len),
            Source::Pipe(pipe) => pool.fill(len, |buffer| (&**pipe).read(buffer)),
            Source::Pattern => {
                let phase = (offset % PATTERN_PERIOD as u64) as usize;
                Ok(PATTERN.slice(phase..phase + len))
            }
        }
    }
}
