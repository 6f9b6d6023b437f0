//! The STREAM frame, which the packet path reads and writes without going through [`Frame`].
//!
//! [`Frame`]: super::Frame

use super::STREAM as TYPE;
use crate::base::MAX_VARINT;
use crate::base::id::StreamId;
use crate::wire::order::{Order, Reader, Writer, varint_len};

const HAS_OFFSET: u64 = 0x04;
const HAS_LENGTH: u64 = 0x02;
const FIN: u64 = 0x01;

/// A STREAM frame without its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StreamHead {
    pub(crate) id: StreamId,
    pub(crate) offset: u64,
    pub(crate) len: usize,
    pub(crate) fin: bool,
}

impl StreamHead {
    /// The most bytes that the fields of a STREAM frame take in a packet.
    pub(crate) const MAX_LEN: usize = 1 + 8 + 8 + 4;

    #[inline]
    pub(crate) fn end(&self) -> u64 {
        self.offset + self.len as u64
    }

    /// Reads the fields after the type, and the data.
    #[inline(always)]
    pub(super) fn decode<'a, O: Order>(
        r: &mut Reader<'a, O>,
        kind: u64,
    ) -> Option<(Self, &'a [u8])> {
        let id = StreamId(r.varint()?);
        let offset = if kind & HAS_OFFSET != 0 {
            r.varint()?
        } else {
            0
        };
        let data = if kind & HAS_LENGTH != 0 {
            r.sized()?
        } else {
            r.take_rest()
        };
        let head = Self {
            id,
            offset,
            len: data.len(),
            fin: kind & FIN != 0,
        };
        (head.end() <= MAX_VARINT).then_some((head, data))
    }

    /// The frame that makes up all of `payload`, if it is a single STREAM frame.
    #[inline(always)]
    pub(crate) fn decode_sole<O: Order>(payload: &[u8]) -> Option<Self> {
        let mut r = Reader::<O>::new(payload);
        // Only the one-byte form of the type is legal.
        let edge = u64::from(r.byte()?);
        let kind = Some(if O::REVERSED {
            edge.rotate_right(2)
        } else {
            edge
        })
        .filter(|kind| kind & !7 == TYPE)?;
        let (head, _) = Self::decode(&mut r, kind)?;
        r.is_empty().then_some(head)
    }

    /// The size of the fields of a frame that has no length.
    #[inline]
    pub(crate) fn unsized_len(id: StreamId, offset: u64) -> usize {
        1 + varint_len(id.0) + if offset == 0 { 0 } else { varint_len(offset) }
    }

    /// The next offset above this one that makes the fields longer.
    pub(crate) fn next_longer_offset(offset: u64) -> u64 {
        [1, 1 << 6, 1 << 14, 1 << 30]
            .into_iter()
            .find(|&next| next > offset)
            .unwrap_or(u64::MAX)
    }

    /// Writes the fields. Without a length, the data must fill the rest of the payload.
    #[inline(always)]
    pub(crate) fn encode<O: Order>(&self, w: &mut Writer<'_, O>, with_length: bool) -> Option<()> {
        let flag = |set: bool, bit: u64| if set { bit } else { 0 };
        w.varint(
            TYPE | flag(self.offset != 0, HAS_OFFSET)
                | flag(with_length, HAS_LENGTH)
                | flag(self.fin, FIN),
        )?;
        w.varint(self.id.0)?;
        if self.offset != 0 {
            w.varint(self.offset)?;
        }
        if with_length {
            w.varint(self.len as u64)?;
        }
        Some(())
    }
}
