//! The protected fields at the end of a header: the packet number and VReverso's stream hint.
//!
//! In VReverso's 0-RTT and 1-RTT packets the packet number is followed by a stream ID and an
//! offset. Each of the three has 1 to 4 bytes, announced by two bits of the field before it.

use crate::base::MAX_VARINT;

/// The most bytes that the three fields take.
pub(crate) const MAX_FIELDS_LEN: usize = 12;

/// Stream IDs from here on do not fit in a hint.
pub(crate) const HINT_ID_LIMIT: u64 = 1 << 30;

/// How far the header protection sample lies behind the start of the packet number.
#[inline]
pub(crate) const fn sample_offset(hinted: bool) -> usize {
    if hinted { MAX_FIELDS_LEN } else { 4 }
}

/// The number nearest to `expected` that ends in these `bits` (RFC 9000 appendix A.3).
///
/// Never past the last packet number, which a peer can reach by leaps: no ACK could name it.
#[inline]
pub(crate) fn expand(truncated: u64, bits: u32, expected: u64) -> u64 {
    let window = 1u64 << bits;
    let candidate = (expected & !(window - 1)) | truncated;
    if candidate + window / 2 <= expected && candidate < (1 << 62) - window {
        candidate + window
    } else if candidate > (expected + window / 2).min(MAX_VARINT) && candidate >= window {
        candidate - window
    } else {
        candidate
    }
}

/// Bytes for a packet number this far past the largest acknowledged one.
///
/// Never one byte: that tolerates too little reordering.
#[inline]
pub(crate) fn number_len(unacked: u64) -> usize {
    match unacked {
        0..0x1000 => 2,
        0x1000..0x10_0000 => 3,
        _ => 4,
    }
}

/// Where the sender says that the payload's first byte belongs. Stream 0 means nowhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hint {
    pub(crate) stream: u64,
    /// Only the low `offset_len` bytes travel.
    pub(crate) offset: u64,
    pub(crate) offset_len: usize,
}

impl Hint {
    pub(crate) const NONE: Self = Self {
        stream: 0,
        offset: 0,
        offset_len: 1,
    };

    #[inline]
    fn stream_len(&self) -> usize {
        match self.stream {
            0..0x40 => 1,
            0x40..0x4000 => 2,
            0x4000..0x40_0000 => 3,
            _ => 4,
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.stream_len() + self.offset_len
    }

    /// The full offset, given how many bytes of the stream have arrived without a gap.
    #[inline]
    pub(crate) fn expand_offset(&self, contiguous: u64) -> u64 {
        expand(self.offset, 8 * self.offset_len as u32, contiguous.max(1))
    }
}

#[inline]
fn low_bits(value: u64, bits: usize) -> u64 {
    value & ((1 << bits) - 1)
}

/// The fields in wire order at the start of an array, and their length.
#[inline]
pub(crate) fn encode_fields(
    number: u64,
    number_len: usize,
    hint: Option<Hint>,
) -> ([u8; 16], usize) {
    let field = |value: u64, len: usize, next_len: usize| {
        u128::from(low_bits(value, 8 * len - 2) | (next_len as u64 - 1) << (8 * len - 2))
    };
    let (packed, len) = match hint {
        None => (u128::from(low_bits(number, 8 * number_len)), number_len),
        Some(hint) => {
            let stream_len = hint.stream_len();
            let front = field(number, number_len, stream_len) << (8 * stream_len)
                | field(hint.stream, stream_len, hint.offset_len);
            let offset = u128::from(low_bits(hint.offset, 8 * hint.offset_len));
            (
                front << (8 * hint.offset_len) | offset,
                number_len + hint.len(),
            )
        }
    };
    ((packed << (128 - 8 * len)).to_be_bytes(), len)
}

/// The unmasked fields of a received header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fields {
    pub(crate) number: u64,
    pub(crate) hint: Hint,
    pub(crate) len: usize,
}

/// Reads the fields from the top of `plain`, the 16 unmasked bytes at the packet number.
#[inline(always)]
pub(crate) fn decode_fields(plain: u128, number_len: usize, hinted: bool, expected: u64) -> Fields {
    // Each field is at most four bytes, so it fits the top word of what remains.
    let top = |rest: u128, len: usize| (rest >> 64) as u64 >> (64 - 8 * len);
    let raw = top(plain, number_len);
    if !hinted {
        return Fields {
            number: expand(raw, 8 * number_len as u32, expected),
            hint: Hint::NONE,
            len: number_len,
        };
    }
    let number_bits = 8 * number_len - 2;
    let stream_len = (raw >> number_bits) as usize + 1;
    let rest = (plain << (8 * number_len) >> 64) as u64;
    let stream = rest >> (64 - 8 * stream_len);
    let offset_len = (rest >> 62) as usize + 1;
    Fields {
        number: expand(low_bits(raw, number_bits), number_bits as u32, expected),
        hint: Hint {
            stream: low_bits(stream, 8 * stream_len - 2),
            offset: rest << (8 * stream_len) >> (64 - 8 * offset_len),
            offset_len,
        },
        len: number_len + stream_len + offset_len,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expansion_examples() {
        assert_eq!(expand(0x9b32, 16, 0xa82f_30eb), 0xa82f_9b32);
        let hint = Hint {
            stream: 4,
            offset: 0x1170,
            offset_len: 2,
        };
        assert_eq!(hint.expand_offset(68_000), 70_000);
        assert_eq!(hint.expand_offset(130_000), 135_536);
    }

    #[test]
    fn no_number_expands_past_the_last() {
        for bits in [6, 8, 14, 16, 22, 24, 30, 32] {
            for expected in [MAX_VARINT - 1, MAX_VARINT, MAX_VARINT + 1] {
                for truncated in [0, 1, 1 << (bits - 1), (1 << bits) - 1] {
                    let last_window = MAX_VARINT + 1 - (1 << bits);
                    assert_eq!(expand(truncated, bits, expected), last_window + truncated);
                }
            }
        }
    }

    #[test]
    fn fields_survive_every_size_boundary() {
        let streams = [
            (0, 1),
            (63, 1),
            (64, 2),
            (16383, 2),
            (16384, 3),
            ((1 << 22) - 1, 3),
            (1 << 22, 4),
            (HINT_ID_LIMIT - 1, 4),
        ];
        for (stream, stream_len) in streams {
            for offset in [0, 255, 65_536, (1 << 32) - 1, 1 << 32, (1 << 45) + 77] {
                for (number_len, offset_len) in (1..=4).flat_map(|p| (1..=4).map(move |o| (p, o))) {
                    let number = 0x1_ffff_fffe;
                    let (bytes, len) = encode_fields(
                        number,
                        number_len,
                        Some(Hint {
                            stream,
                            offset,
                            offset_len,
                        }),
                    );
                    assert_eq!(len, number_len + stream_len + offset_len);
                    let ciphertext_follows = u128::from_be_bytes(bytes) | u128::MAX >> (8 * len);
                    let read = decode_fields(ciphertext_follows, number_len, true, number + 5);
                    assert_eq!(
                        (read.number, read.hint.stream, read.len),
                        (number, stream, len)
                    );
                    assert_eq!(read.hint.expand_offset(offset.saturating_sub(100)), offset);
                }
            }
        }
    }
}
