//! Randomness: the system's for secrets, and a replayable generator for protocol choices.

use std::sync::{Mutex, PoisonError};

use ring::rand::{SecureRandom, SystemRandom};

pub(crate) fn fill_secure(out: &mut [u8]) {
    SystemRandom::new()
        .fill(out)
        .expect("the system has no source of randomness");
}

pub(crate) fn secure_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    fill_secure(&mut bytes);
    bytes
}

/// Secure bytes for IDs and seeds, fetched ahead so that a handshake makes fewer system calls.
/// Keys and nonces must not come from here: a cloned process would repeat them.
pub(crate) struct Stock(Mutex<([u8; STOCK_LEN], usize)>);

const STOCK_LEN: usize = 256;

impl Stock {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(([0; STOCK_LEN], 0)))
    }

    /// `out` is no longer than the stock.
    pub(crate) fn fill(&self, out: &mut [u8]) {
        let (bytes, left) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if *left < out.len() {
            fill_secure(bytes);
            *left = STOCK_LEN;
        }
        *left -= out.len();
        out.copy_from_slice(&bytes[*left..][..out.len()]);
    }
}

/// SplitMix64. One output reveals the rest, so visible and hidden choices never share one.
#[derive(Clone, Debug)]
pub(crate) struct Rng(u64);

impl Rng {
    pub(crate) fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub(crate) fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub(crate) fn below(&mut self, bound: u64) -> u64 {
        self.next() % bound
    }

    /// A version number of the form 0x?a?a?a?a (RFC 9000 section 15).
    pub(crate) fn reserved_version(&mut self) -> u32 {
        (self.next() as u32 & 0xf0f0_f0f0) | 0x0a0a_0a0a
    }
}

#[cfg(test)]
#[test]
fn a_stock_hands_no_bytes_out_twice() {
    let stock = Stock::new();
    let draw = |_| {
        let mut id = [0; 20];
        stock.fill(&mut id);
        id
    };
    let ids: Vec<_> = (0..100).map(draw).collect();
    let pieces = ids.iter().flat_map(|id| id.windows(8));
    assert_eq!(
        pieces.collect::<std::collections::HashSet<_>>().len(),
        100 * 13
    );
}
