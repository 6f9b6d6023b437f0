//! Randomness: the system's for secrets, and a replayable generator for protocol choices.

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
