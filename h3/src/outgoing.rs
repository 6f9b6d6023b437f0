//! The sending side of one request stream: keeps frames in order and the body at its length.

use bytes::Bytes;
use revquic::{StreamId, WriteError, Written};

use crate::error::{Error, ErrorCode};
use crate::frame::{self, MAX_DATA_HEADER, write_varint};
use crate::message::Content;
use crate::stream::{Writer, write_error};

/// A payload up to this size is joined with its frame header into one write, which is cheaper
/// than two, and is always taken whole.
const SMALL_PAYLOAD: usize = 256;

/// Body bytes on offer. Writing takes them off the front.
pub(crate) trait Source: AsRef<[u8]> {
    fn skip(&mut self, len: usize);

    /// Writes up to `len` bytes.
    fn write(
        &mut self,
        quic: &mut revquic::Connection,
        id: StreamId,
        len: usize,
        fin: bool,
    ) -> Result<Written, WriteError>;
}

impl Source for &[u8] {
    fn skip(&mut self, len: usize) {
        *self = &self[len..];
    }

    fn write(
        &mut self,
        quic: &mut revquic::Connection,
        id: StreamId,
        len: usize,
        fin: bool,
    ) -> Result<Written, WriteError> {
        quic.stream_send(id, &self[..len], fin)
            .inspect(|written| self.skip(written.len))
    }
}

impl Source for Bytes {
    fn skip(&mut self, len: usize) {
        bytes::Buf::advance(self, len);
    }

    fn write(
        &mut self,
        quic: &mut revquic::Connection,
        id: StreamId,
        len: usize,
        fin: bool,
    ) -> Result<Written, WriteError> {
        if len == self.len() {
            return quic.stream_send_shared(id, self, fin);
        }
        quic.stream_send_shared(id, &mut self.slice(..len), fin)
            .inspect(|written| self.skip(written.len))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Phase {
    #[default]
    Head,
    Body,
    Tunnel,
    /// The application has given us the whole message.
    Ended,
    Delivered,
    Stopped(ErrorCode),
}

#[derive(Debug, Default)]
pub(crate) struct Outgoing {
    pub phase: Phase,
    pub writer: Writer,
    /// What is still owed of the DATA frame whose header has been written.
    data_left: u64,
    /// What `content-length` leaves for bytes not yet written.
    expected: Option<u64>,
}

impl Outgoing {
    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Head | Phase::Body | Phase::Tunnel)
    }

    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Delivered | Phase::Stopped(_))
    }

    pub fn require(&self, allowed: &[Phase]) -> Result<(), Error> {
        match self.phase {
            Phase::Stopped(code) => Err(Error::Stopped(code)),
            phase if allowed.contains(&phase) => Ok(()),
            _ => Err(Error::OutOfOrder),
        }
    }

    /// Checks that `len` more bytes fit the body and, with `fin`, complete it.
    pub fn check_length(&self, len: usize, fin: bool) -> Result<(), Error> {
        let len = len as u64;
        let too_long = self.expected.is_some_and(|expected| len > expected);
        let too_short = fin && len < self.expected.unwrap_or(0).max(self.data_left);
        if too_long || too_short {
            Err(Error::BodyLength)
        } else {
            Ok(())
        }
    }

    /// Writes a whole HEADERS frame. `content` is what it announces, if it is a final head.
    pub fn write_headers(
        &mut self,
        quic: &mut revquic::Connection,
        id: StreamId,
        frame: &[u8],
        content: Option<Content>,
        fin: bool,
    ) -> Result<(), Error> {
        self.writer
            .write(quic, id, frame, fin)
            .map_err(write_error)?;
        if fin {
            self.phase = Phase::Ended;
        } else if let Some(content) = content {
            self.phase = if content.tunnel {
                Phase::Tunnel
            } else {
                Phase::Body
            };
            self.expected = content.length;
        }
        Ok(())
    }

    pub fn write_body(
        &mut self,
        quic: &mut revquic::Connection,
        id: StreamId,
        data: &mut impl Source,
        fin: bool,
        scratch: &mut Vec<u8>,
    ) -> Result<Written, Error> {
        let offered = data.as_ref().len();
        self.require(&[Phase::Body, Phase::Tunnel])?;
        self.check_length(offered, fin)?;
        let outcome = self.write_frames(quic, id, data, fin, scratch);
        let len = offered - data.as_ref().len();
        if let Some(expected) = &mut self.expected {
            *expected -= len as u64;
        }
        let fin = outcome.map_err(write_error)?;
        if fin {
            self.phase = Phase::Ended;
        }
        Ok(Written { len, fin })
    }

    /// Completes the frame in progress and puts the rest in a new one. Returns whether the stream
    /// has ended.
    fn write_frames(
        &mut self,
        quic: &mut revquic::Connection,
        id: StreamId,
        data: &mut impl Source,
        fin: bool,
        scratch: &mut Vec<u8>,
    ) -> Result<bool, WriteError> {
        if data.as_ref().is_empty() {
            return if fin {
                self.writer.write(quic, id, &[], true).map(|()| true)
            } else {
                Ok(false)
            };
        }
        while self.writer.flush(quic, id)? {
            let offered = data.as_ref().len();
            if self.data_left == 0 {
                scratch.clear();
                write_varint(scratch, frame::DATA);
                write_varint(scratch, offered as u64);
                if offered <= SMALL_PAYLOAD {
                    scratch.extend_from_slice(data.as_ref());
                    self.writer.write(quic, id, scratch, fin)?;
                    data.skip(offered);
                    return Ok(fin);
                }
                self.writer.write(quic, id, scratch, false)?;
                self.data_left = offered as u64;
                continue;
            }
            let len = self.data_left.min(offered as u64) as usize;
            let written = data.write(quic, id, len, fin && len == offered)?;
            self.data_left -= written.len as u64;
            self.writer.offset += written.len as u64;
            if written.len < len || len == offered {
                return Ok(written.fin);
            }
        }
        Ok(false)
    }

    pub fn capacity(
        &mut self,
        quic: &mut revquic::Connection,
        id: StreamId,
    ) -> Result<usize, Error> {
        self.require(&[Phase::Body, Phase::Tunnel])?;
        if !self.writer.flush(quic, id).map_err(write_error)? {
            return Ok(0);
        }
        // Zero promises a `Writable`, and only a transport with no room at all sends one.
        Ok(match quic.stream_capacity(id).map_err(write_error)? {
            0 => 0,
            room => room.saturating_sub(MAX_DATA_HEADER).max(1),
        })
    }
}
