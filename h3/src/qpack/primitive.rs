//! Prefixed integers and string literals (RFC 9204 section 4.1).

use super::huffman;
use crate::frame::MAX_VARINT;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// At least this many more bytes are needed.
    Short(u64),
    Invalid(&'static str),
}

/// Writes `value` into the low `bits` bits of `first`, and further bytes as needed.
#[inline]
pub(super) fn write_int(out: &mut Vec<u8>, first: u8, bits: u32, value: u64) {
    let full = (1 << bits) - 1;
    out.push(first | value.min(full) as u8);
    if let Some(mut rest) = value.checked_sub(full) {
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }
}

#[inline]
pub(super) fn read_int(input: &mut &[u8], bits: u32) -> Result<u64, Fault> {
    let mut next = || {
        input
            .split_off_first()
            .map(|&byte| u64::from(byte))
            .ok_or(Fault::Short(1))
    };
    let full = (1 << bits) - 1;
    let mut value = next()? & full;
    if value < full {
        return Ok(value);
    }
    for shift in (0..63).step_by(7) {
        let byte = next()?;
        value += (byte & 0x7f) << shift;
        if byte < 0x80 && value <= MAX_VARINT {
            return Ok(value);
        }
        if byte < 0x80 {
            break;
        }
    }
    Err(Fault::Invalid("an integer has more than 62 bits"))
}

/// Writes a string whose length has a prefix of `bits` bits, with the Huffman flag above them.
pub(super) fn write_string(out: &mut Vec<u8>, first: u8, bits: u32, text: &[u8]) {
    match huffman::shorter_len(text) {
        Some(len) => {
            write_int(out, first | 1 << bits, bits, len as u64);
            huffman::encode(text, out);
        }
        None => {
            write_int(out, first, bits, text.len() as u64);
            out.extend_from_slice(text);
        }
    }
}

/// A string where it lies, not yet decoded.
#[derive(Clone, Copy)]
pub(super) struct Literal<'a> {
    bytes: &'a [u8],
    huffman: bool,
}

impl<'a> Literal<'a> {
    pub fn plain(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            huffman: false,
        }
    }

    /// Refuses, from its length alone, a string that must decode to more than `max_len` bytes.
    pub fn read(input: &mut &'a [u8], bits: u32, max_len: u64) -> Result<Self, Fault> {
        let huffman = input.first().is_some_and(|first| first & 1 << bits != 0);
        let len = read_int(input, bits)?;
        let at_least = if huffman {
            len / huffman::MAX_CODE_BITS * 8
        } else {
            len
        };
        if at_least > max_len {
            return Err(Fault::Invalid("an entry is larger than the table"));
        }
        if len > input.len() as u64 {
            return Err(Fault::Short(len - input.len() as u64));
        }
        let (bytes, rest) = input.split_at(len as usize);
        *input = rest;
        Ok(Self { bytes, huffman })
    }

    #[inline]
    pub fn append_to(self, out: &mut Vec<u8>) -> Result<(), Fault> {
        if self.huffman {
            return huffman::decode(self.bytes, out)
                .ok_or(Fault::Invalid("invalid Huffman coding"));
        }
        out.extend_from_slice(self.bytes);
        Ok(())
    }
}
