//! The two directions in which a payload can be laid out.
//!
//! A reversed frame holds the same fields in the same reading order as a standard one; only the
//! end of the slice that is eaten differs. Direction is therefore a type, and the frame codec is
//! written once.

use std::marker::PhantomData;
use std::ops::Range;

pub(crate) trait Order: Copy {
    const REVERSED: bool;
}

/// Standard QUIC: left to right.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Forward;

/// VReverso: right to left, with a varint's length in the low bits of its last byte.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reverse;

impl Order for Forward {
    const REVERSED: bool = false;
}

impl Order for Reverse {
    const REVERSED: bool = true;
}

pub(crate) use octets::varint_len;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Reader<'a, O> {
    rest: &'a [u8],
    order: PhantomData<O>,
}

impl<'a, O: Order> Reader<'a, O> {
    #[inline]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self {
            rest: bytes,
            order: PhantomData,
        }
    }

    #[inline]
    pub(crate) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    #[inline]
    pub(crate) fn peek(&self) -> Option<u8> {
        if O::REVERSED {
            self.rest.last()
        } else {
            self.rest.first()
        }
        .copied()
    }

    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        let taken;
        if O::REVERSED {
            (self.rest, taken) = self.rest.split_at(self.rest.len().checked_sub(len)?);
        } else {
            (taken, self.rest) = self.rest.split_at_checked(len)?;
        }
        Some(taken)
    }

    #[inline]
    pub(crate) fn take_rest(&mut self) -> &'a [u8] {
        self.take(self.rest.len()).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    #[inline]
    pub(crate) fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline(always)]
    pub(crate) fn varint(&mut self) -> Option<u64> {
        let edge = self.peek()?;
        let (raw, bits) = match if O::REVERSED { edge & 3 } else { edge >> 6 } {
            0 => (u64::from(self.byte()?), 6),
            1 => (u64::from(u16::from_be_bytes(self.array()?)), 14),
            2 => (u64::from(u32::from_be_bytes(self.array()?)), 30),
            _ => (u64::from_be_bytes(self.array()?), 62),
        };
        Some(if O::REVERSED {
            raw >> 2
        } else {
            raw & ((1 << bits) - 1)
        })
    }

    /// A byte string behind its varint length.
    #[inline]
    pub(crate) fn sized(&mut self) -> Option<&'a [u8]> {
        let len = self.varint()?;
        self.take(usize::try_from(len).ok()?)
    }

    /// A byte string behind a one-byte length.
    pub(crate) fn short_string(&mut self) -> Option<&'a [u8]> {
        let len = self.byte()?;
        self.take(usize::from(len))
    }

    pub(crate) fn skip_zeros(&mut self) {
        while self.peek() == Some(0) {
            self.byte();
        }
    }
}

/// Fills a range of a buffer from one end. Every call returns `None` when there is no room.
#[derive(Debug)]
pub(crate) struct Writer<'a, O> {
    buf: &'a mut [u8],
    free: Range<usize>,
    order: PhantomData<O>,
}

impl<'a, O: Order> Writer<'a, O> {
    #[inline]
    pub(crate) fn new(buf: &'a mut [u8]) -> Self {
        Self {
            free: 0..buf.len(),
            buf,
            order: PhantomData,
        }
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.free.end - self.free.start
    }

    #[inline]
    pub(crate) fn written(&self) -> usize {
        self.buf.len() - self.room()
    }

    /// What was written after the first `mark` bytes.
    pub(crate) fn since(&self, mark: usize) -> &[u8] {
        match O::REVERSED {
            true => &self.buf[self.free.end..self.buf.len() - mark],
            false => &self.buf[mark..self.free.start],
        }
    }

    #[inline]
    pub(crate) fn claim(&mut self, len: usize) -> Option<&mut [u8]> {
        if len > self.room() {
            return None;
        }
        let at = if O::REVERSED {
            self.free.end -= len;
            self.free.end
        } else {
            self.free.start += len;
            self.free.start - len
        };
        self.buf.get_mut(at..at + len)
    }

    #[inline]
    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> Option<()> {
        self.claim(bytes.len())?.copy_from_slice(bytes);
        Some(())
    }

    #[inline(always)]
    pub(crate) fn varint(&mut self, value: u64) -> Option<()> {
        let tagged = |code: u64, bits: u32| {
            if O::REVERSED {
                value << 2 | code
            } else {
                value | code << bits
            }
        };
        match value {
            0..0x40 => self.bytes(&[tagged(0, 6) as u8]),
            0x40..0x4000 => self.bytes(&(tagged(1, 14) as u16).to_be_bytes()),
            0x4000..0x4000_0000 => self.bytes(&(tagged(2, 30) as u32).to_be_bytes()),
            _ => self.bytes(&tagged(3, 62).to_be_bytes()),
        }
    }

    pub(crate) fn varints(&mut self, values: &[u64]) -> Option<()> {
        values.iter().try_for_each(|&value| self.varint(value))
    }

    pub(crate) fn sized(&mut self, bytes: &[u8]) -> Option<()> {
        self.varint(bytes.len() as u64)?;
        self.bytes(bytes)
    }

    pub(crate) fn short_string(&mut self, bytes: &[u8]) -> Option<()> {
        self.bytes(&[u8::try_from(bytes.len()).ok()?])?;
        self.bytes(bytes)
    }

    /// Runs `write`, and takes back what it wrote if it ran out of room.
    #[inline]
    pub(crate) fn whole(&mut self, write: impl FnOnce(&mut Self) -> Option<()>) -> bool {
        let before = self.free.clone();
        let fits = write(self).is_some();
        if !fits {
            self.free = before;
        }
        fits
    }
}

/// Appends a standard varint to a growing buffer.
pub(crate) fn push_varint(out: &mut Vec<u8>, value: u64) {
    let at = out.len();
    out.resize(at + varint_len(value), 0);
    Writer::<Forward>::new(&mut out[at..]).varint(value);
}

/// Appends a byte string behind its length.
pub(crate) fn push_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    push_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::hex;

    fn check<O: Order>(value: u64, text: &str) {
        let bytes = hex(text);
        let mut reader = Reader::<O>::new(&bytes);
        assert_eq!(
            (reader.varint(), reader.is_empty()),
            (Some(value), true),
            "{text}"
        );
        let mut out = vec![0; bytes.len()];
        Writer::<O>::new(&mut out).varint(value).unwrap();
        assert_eq!(out, bytes);
        assert_eq!(Writer::<O>::new(&mut out[1..]).varint(value), None);
    }

    #[test]
    fn reversed_varint_vectors() {
        for (value, text) in [
            (0, "00"),
            (1, "04"),
            (37, "94"),
            (63, "fc"),
            (64, "0101"),
            (15293, "eef5"),
            (16384, "00010002"),
            (494_878_333, "75fcf9f6"),
            (151_288_809_941_952_652, "0865f17bfc53a233"),
        ] {
            check::<Reverse>(value, text);
        }
        assert_eq!(Reader::<Reverse>::new(&hex("0015")).varint(), Some(5));
        assert_eq!(Reader::<Reverse>::new(&hex("15")).varint(), None);
    }

    #[test]
    fn standard_varint_vectors() {
        for (value, text) in [
            (37, "25"),
            (15293, "7bbd"),
            (494_878_333, "9d7f3e7d"),
            (151_288_809_941_952_652, "c2197c5eff14e88c"),
        ] {
            check::<Forward>(value, text);
        }
        assert_eq!(Reader::<Forward>::new(&hex("4025")).varint(), Some(37));
    }
}
