//! The Huffman code of RFC 7541 appendix B.
//!
//! `octets` encodes. Its decoder allocates for each string, so decoding is done here, into the
//! caller's buffer, with tables derived from that encoder.

use std::convert::Infallible;
use std::sync::LazyLock;

use octets::OctetsWriter;

/// The length of the longest code. The shortest has 5 bits.
pub(super) const MAX_CODE_BITS: u64 = 30;

/// Codes up to this length, which cover nearly all text, take one table look-up.
const SHORT_BITS: u32 = 11;

struct Sink<'a>(&'a mut Vec<u8>);

impl OctetsWriter for Sink<'_> {
    type Error = Infallible;

    #[inline]
    fn put_bytes(&mut self, bytes: &[u8]) -> Result<(), Infallible> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

/// The coded length, if it is shorter than the text.
pub(super) fn shorter_len(text: &[u8]) -> Option<usize> {
    octets::huffman_encoding_len::<false>(text)
        .ok()
        .filter(|&len| len < text.len())
}

pub(super) fn encode(text: &[u8], out: &mut Vec<u8>) {
    let Ok(()) = Sink(out).put_huffman_encoded::<false>(text);
}

#[derive(Clone, Copy, Default)]
struct Symbol {
    byte: u8,
    bits: u8,
}

struct Tables {
    /// By the next bits of input. Zero `bits` marks a longer code.
    short: [Symbol; 1 << SHORT_BITS],
    /// The longer codes, aligned to the left and sorted.
    long: Vec<(u32, Symbol)>,
}

static TABLES: LazyLock<Tables> = LazyLock::new(|| {
    let mut tables = Tables {
        short: [Symbol::default(); 1 << SHORT_BITS],
        long: Vec::new(),
    };
    for byte in 0..=u8::MAX {
        // Eight copies take as many bytes as one takes bits.
        let mut coded = Vec::new();
        encode(&[byte; 8], &mut coded);
        let bits = coded.len() as u32;
        let code =
            u32::from_be_bytes([coded[0], coded[1], coded[2], coded[3]]) & !(u32::MAX >> bits);
        let symbol = Symbol {
            byte,
            bits: bits as u8,
        };
        match SHORT_BITS.checked_sub(bits) {
            Some(spare) => {
                tables.short[(code >> (32 - SHORT_BITS)) as usize..][..1 << spare].fill(symbol);
            }
            None => tables.long.push((code, symbol)),
        }
    }
    tables.long.sort_unstable_by_key(|&(code, _)| code);
    tables
});

impl Tables {
    /// The symbol that `window` begins with. `None` is the end-of-string code.
    #[inline]
    fn symbol(&self, window: u64) -> Option<Symbol> {
        let symbol = self.short[(window >> (64 - SHORT_BITS)) as usize];
        if symbol.bits != 0 {
            return Some(symbol);
        }
        let window = (window >> 32) as u32;
        if u64::from(window.leading_ones()) >= MAX_CODE_BITS {
            return None;
        }
        Some(self.long[self.long.partition_point(|&(code, _)| code <= window) - 1].1)
    }
}

/// Appends the text, which is at most 8/5 as long as `coded`. `None` means an invalid coding.
pub(super) fn decode(mut coded: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let tables = &*TABLES;
    // The next `held` bits of input are at the top of `window`, with zeros below them.
    let (mut window, mut held) = (0u64, 0u32);
    loop {
        if held < 32 {
            if let Some((word, rest)) = coded.split_first_chunk() {
                window |= u64::from(u32::from_be_bytes(*word)) << (32 - held);
                held += 32;
                coded = rest;
            } else {
                for &byte in std::mem::take(&mut coded) {
                    window |= u64::from(byte) << (56 - held);
                    held += 8;
                }
                // Padding is fewer than eight one-bits, and no code looks like that.
                if held < 8 && window.leading_ones() == held {
                    return Some(());
                }
            }
        }
        let symbol = tables.symbol(window)?;
        held = held.checked_sub(symbol.bits.into())?;
        window <<= symbol.bits;
        out.push(symbol.byte);
    }
}
