//! Frames as plain numbers and strings, so that a script can say things that are wrong.

use std::ops::Range;

/// Frame types (RFC 9000 section 19, RFC 9221, and the ACK frequency extension).
#[allow(missing_docs)]
pub mod kind {
    pub const PADDING: u64 = 0x00;
    pub const PING: u64 = 0x01;
    pub const ACK: u64 = 0x02;
    pub const ACK_ECN: u64 = 0x03;
    pub const RESET_STREAM: u64 = 0x04;
    pub const STOP_SENDING: u64 = 0x05;
    pub const CRYPTO: u64 = 0x06;
    pub const NEW_TOKEN: u64 = 0x07;
    /// The first of eight.
    pub const STREAM: u64 = 0x08;
    pub const MAX_DATA: u64 = 0x10;
    pub const MAX_STREAM_DATA: u64 = 0x11;
    pub const MAX_STREAMS_BIDI: u64 = 0x12;
    pub const MAX_STREAMS_UNI: u64 = 0x13;
    pub const DATA_BLOCKED: u64 = 0x14;
    pub const STREAM_DATA_BLOCKED: u64 = 0x15;
    pub const STREAMS_BLOCKED_BIDI: u64 = 0x16;
    pub const STREAMS_BLOCKED_UNI: u64 = 0x17;
    pub const NEW_CONNECTION_ID: u64 = 0x18;
    pub const RETIRE_CONNECTION_ID: u64 = 0x19;
    pub const PATH_CHALLENGE: u64 = 0x1a;
    pub const PATH_RESPONSE: u64 = 0x1b;
    pub const TRANSPORT_CLOSE: u64 = 0x1c;
    pub const APPLICATION_CLOSE: u64 = 0x1d;
    pub const HANDSHAKE_DONE: u64 = 0x1e;
    pub const IMMEDIATE_ACK: u64 = 0x1f;
    pub const DATAGRAM: u64 = 0x30;
    pub const SIZED_DATAGRAM: u64 = 0x31;
    pub const ACK_FREQUENCY: u64 = 0xaf;
    /// VReverso only: the frame of an extension.
    pub const ENVELOPE: u64 = 0x2f7e;
}

use kind::*;

const OFF: u64 = 4;
const LEN: u64 = 2;
const FIN: u64 = 1;

/// Any frame: variable-length integers, the first of which is its type, and then byte strings.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// The integers in reading order, lengths included.
    pub ints: Vec<u64>,
    /// The strings in reading order.
    pub strings: Vec<Vec<u8>>,
}

/// What a STREAM frame says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Data<'a> {
    pub id: u64,
    pub offset: u64,
    pub bytes: &'a [u8],
    pub fin: bool,
}

impl Frame {
    /// A frame of these integers.
    pub fn new(ints: &[u64]) -> Self {
        Self {
            ints: ints.to_vec(),
            strings: Vec::new(),
        }
    }

    /// Adds a string as it is.
    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.strings.push(bytes.to_vec());
        self
    }

    /// Adds a string and its length.
    pub fn sized(mut self, bytes: &[u8]) -> Self {
        self.ints.push(bytes.len() as u64);
        self.bytes(bytes)
    }

    /// A PING frame.
    pub fn ping() -> Self {
        Self::new(&[PING])
    }

    /// `len` PADDING frames.
    pub fn padding(len: usize) -> Self {
        Self::default().bytes(&vec![0; len])
    }

    /// A CRYPTO frame.
    pub fn crypto(offset: u64, data: &[u8]) -> Self {
        Self::new(&[CRYPTO, offset]).sized(data)
    }

    /// A STREAM frame with an offset and a length.
    pub fn stream(id: u64, offset: u64, data: &[u8]) -> Self {
        Self::new(&[STREAM | OFF | LEN, id, offset]).sized(data)
    }

    /// Sets the FIN bit of a STREAM frame.
    pub fn fin(mut self) -> Self {
        self.ints[0] |= FIN;
        self
    }

    /// Takes the length out of a STREAM frame, which must then be read last.
    pub fn without_length(mut self) -> Self {
        self.ints[0] &= !LEN;
        self.ints.pop();
        self
    }

    /// A NEW_CONNECTION_ID frame.
    pub fn new_id(sequence: u64, retire_prior_to: u64, id: &[u8], token: [u8; 16]) -> Self {
        let frame = Self::new(&[NEW_CONNECTION_ID, sequence, retire_prior_to]);
        frame.bytes(&[id.len() as u8]).bytes(id).bytes(&token)
    }

    /// An ACK frame for at least one number, given in any order.
    pub fn ack(numbers: impl IntoIterator<Item = u64>) -> Self {
        let mut numbers: Vec<_> = numbers.into_iter().collect();
        numbers.sort_unstable_by(|a, b| b.cmp(a));
        numbers.dedup();
        let runs: Vec<_> = numbers.chunk_by(|high, low| *high == low + 1).collect();
        let span = |run: &[u64]| run.len() as u64 - 1;
        let mut frame = Self::new(&[ACK, numbers[0], 0, runs.len() as u64 - 1, span(runs[0])]);
        for pair in runs.windows(2) {
            let lowest_above = pair[0][0] - span(pair[0]);
            frame
                .ints
                .extend([lowest_above - pair[1][0] - 2, span(pair[1])]);
        }
        frame
    }

    /// Its type.
    pub fn kind(&self) -> u64 {
        self.ints.first().copied().unwrap_or(PADDING)
    }

    /// Its contents, if it is a whole STREAM frame.
    pub fn data(&self) -> Option<Data<'_>> {
        let kind = Some(self.kind()).filter(|kind| kind & !7 == STREAM)?;
        Some(Data {
            id: *self.ints.get(1)?,
            offset: if kind & OFF == 0 {
                0
            } else {
                *self.ints.get(2)?
            },
            bytes: self.strings.first()?,
            fin: kind & FIN != 0,
        })
    }

    /// What it acknowledges, highest first. Empty unless it is an ACK frame.
    pub fn acked(&self) -> Vec<Range<u64>> {
        let [ACK | ACK_ECN, largest, _, count, first, ref rest @ ..] = self.ints[..] else {
            return Vec::new();
        };
        let (mut start, mut ranges) = (largest - first, Vec::new());
        ranges.push(start..largest + 1);
        for pair in rest.chunks(2).take(count as usize) {
            let end = start - pair[0] - 1;
            start = end - pair[1] - 1;
            ranges.push(start..end);
        }
        ranges
    }
}

/// A variable-length integer in its shortest form.
pub fn varint(value: u64, reversed: bool) -> Vec<u8> {
    let code = [6, 14, 30, 62].iter().position(|bits| value >> bits == 0);
    let code = code.expect("a value below 2^62");
    let len = 1 << code;
    let tagged = match reversed {
        true => 4 * value + code as u64,
        false => value + ((code as u64) << (8 * len - 2)),
    };
    tagged.to_be_bytes()[8 - len..].to_vec()
}

/// The payload in which a receiver meets `frames` in this order.
pub(super) fn encode(frames: &[Frame], reversed: bool) -> Vec<u8> {
    let mut fields = Vec::new();
    for frame in frames {
        fields.extend(frame.ints.iter().map(|&int| varint(int, reversed)));
        fields.extend_from_slice(&frame.strings);
    }
    if reversed {
        fields.reverse();
    }
    fields.concat()
}

/// A big-endian number.
pub(super) fn number(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// Reads from the start of `rest`, or from its end.
pub(super) struct Cursor<'a> {
    pub(super) rest: &'a [u8],
    pub(super) reversed: bool,
}

impl<'a> Cursor<'a> {
    pub(super) fn forward(rest: &'a [u8]) -> Self {
        Self {
            rest,
            reversed: false,
        }
    }

    pub(super) fn take(&mut self, len: u64) -> Option<&'a [u8]> {
        match self.reversed {
            true => self
                .rest
                .split_off(self.rest.len().checked_sub(len as usize)?..),
            false => self.rest.split_off(..len as usize),
        }
    }

    pub(super) fn int(&mut self) -> Option<u64> {
        if self.reversed {
            let len = 1 << (self.rest.last()? % 4);
            return Some(number(self.take(len)?) / 4);
        }
        let len = 1 << (self.rest.first()? / 64);
        Some(number(self.take(len)?) % (1 << (8 * len - 2)))
    }

    pub(super) fn sized(&mut self) -> Option<&'a [u8]> {
        self.int().and_then(|len| self.take(len))
    }

    fn ints(&mut self, frame: &mut Frame, count: u64) -> Option<()> {
        (0..count).try_for_each(|_| self.int().map(|int| frame.ints.push(int)))
    }

    fn frame(&mut self) -> Option<Frame> {
        let kind = self.int()?;
        let mut frame = Frame::new(&[kind]);
        let count = match kind {
            PADDING | PING | HANDSHAKE_DONE | IMMEDIATE_ACK | NEW_TOKEN => 0,
            PATH_CHALLENGE | PATH_RESPONSE | DATAGRAM | SIZED_DATAGRAM => 0,
            CRYPTO | MAX_DATA | MAX_STREAMS_BIDI | MAX_STREAMS_UNI | APPLICATION_CLOSE => 1,
            DATA_BLOCKED | STREAMS_BLOCKED_BIDI | STREAMS_BLOCKED_UNI | RETIRE_CONNECTION_ID => 1,
            STOP_SENDING | MAX_STREAM_DATA | STREAM_DATA_BLOCKED => 2,
            NEW_CONNECTION_ID | TRANSPORT_CLOSE => 2,
            RESET_STREAM => 3,
            ACK | ACK_ECN | ACK_FREQUENCY => 4,
            STREAM..MAX_DATA => 1 + u64::from(kind & OFF != 0),
            ENVELOPE if self.reversed => return Some(frame.sized(self.sized()?)),
            _ if self.reversed => return None,
            // Only its extension knows where such a frame ends.
            _ => return Some(frame.bytes(self.take(self.rest.len() as u64)?)),
        };
        self.ints(&mut frame, count)?;
        Some(match kind {
            ACK | ACK_ECN => {
                let more = 2 * frame.ints[3] + 3 * (kind - ACK);
                self.ints(&mut frame, more).map(|()| frame)?
            }
            STREAM..MAX_DATA | DATAGRAM if kind & LEN == 0 => {
                frame.bytes(self.take(self.rest.len() as u64)?)
            }
            STREAM..MAX_DATA | CRYPTO | NEW_TOKEN | SIZED_DATAGRAM => frame.sized(self.sized()?),
            TRANSPORT_CLOSE | APPLICATION_CLOSE => frame.sized(self.sized()?),
            PATH_CHALLENGE | PATH_RESPONSE => frame.bytes(self.take(8)?),
            NEW_CONNECTION_ID => {
                let len = self.take(1)?;
                frame
                    .bytes(len)
                    .bytes(self.take(number(len))?)
                    .bytes(self.take(16)?)
            }
            _ => frame,
        })
    }
}

/// The frames of a payload in reading order, without padding.
pub(super) fn decode(payload: &[u8], reversed: bool) -> Option<Vec<Frame>> {
    let (mut cursor, mut frames) = (
        Cursor {
            rest: payload,
            reversed,
        },
        Vec::new(),
    );
    while let Some(&edge) = if reversed {
        cursor.rest.last()
    } else {
        cursor.rest.first()
    } {
        if edge == 0 {
            cursor.take(1);
        } else {
            frames.push(cursor.frame()?);
        }
    }
    Some(frames)
}
